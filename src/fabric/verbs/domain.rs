//! A protection domain.

use std::sync::Arc;

use rdma_sys as sys;

use super::handle::Handle;
use super::id::Id;
use super::watch::DeviceEvents;
use crate::fabric::{Call, Result};

/// Each path has its own, not librdmacm's default, so that paths cannot use each other's memory.
pub struct Domain {
    raw: Handle<sys::ibv_pd>,
    events: Arc<DeviceEvents>,
    pub(super) id: Arc<Id>,
}

impl Domain {
    pub(super) fn create(id: &Arc<Id>) -> Result<Arc<Self>> {
        let context = id.context(Call::CreateDomain)?;
        // SAFETY: the id keeps the context open.
        let raw = Call::CreateDomain.created(unsafe { sys::ibv_alloc_pd(context) })?;
        Ok(Arc::new(Self {
            raw,
            events: DeviceEvents::of(context),
            id: Arc::clone(id),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_pd {
        self.raw.as_ptr()
    }

    /// Runs `destroy` while none of the device's asynchronous events is being fetched.
    pub(super) fn destroy_queue<T>(&self, destroy: impl FnOnce() -> T) -> T {
        self.events.destroying.close_during(destroy)
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: the domain is ours. If a child could not be destroyed, this fails harmlessly.
        unsafe { sys::ibv_dealloc_pd(self.as_ptr()) };
    }
}
