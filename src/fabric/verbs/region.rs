//! A memory region: pages that the device may use.

use std::ffi::c_int;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rdma_sys as sys;

use super::domain::Domain;
use super::handle::Handle;
use super::pages::Pages;
use crate::fabric::{Call, Result, SlabLayout};

pub(super) struct Region {
    raw: Handle<sys::ibv_mr>,
    abandoned: AtomicBool,
    pub pages: Arc<Pages>,
    _domain: Arc<Domain>,
}

impl Region {
    pub fn register(domain: &Arc<Domain>, layout: SlabLayout) -> Result<Arc<Self>> {
        let pages = Pages::map(layout)?;
        let access = sys::ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as c_int;
        let (start, len) = (pages.as_ptr().cast(), layout.bytes());
        // SAFETY: the domain is alive, and the pages stay mapped while they are registered.
        let raw = unsafe { sys::ibv_reg_mr(domain.as_ptr(), start, len, access) };
        Ok(Arc::new(Self {
            raw: Call::Register.created(raw)?,
            abandoned: AtomicBool::new(false),
            pages,
            _domain: Arc::clone(domain),
        }))
    }

    pub fn local_key(&self) -> u32 {
        // SAFETY: the region is alive.
        unsafe { (*self.raw.as_ptr()).lkey }
    }

    /// Leaks the memory, because a queue pair that could not be destroyed may still write to it.
    pub fn abandon(&self) {
        self.abandoned.store(true, Ordering::Relaxed);
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and every queue pair that names it has been destroyed.
        if *self.abandoned.get_mut() || unsafe { sys::ibv_dereg_mr(self.raw.as_ptr()) } != 0 {
            mem::forget(Arc::clone(&self.pages));
        }
    }
}
