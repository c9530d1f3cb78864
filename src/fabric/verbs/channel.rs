//! An rdma_cm event channel.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use rdma_sys as sys;

use super::gate::{Gate, LIBRDMACM};
use super::handle::Handle;
use super::poller::{Poller, Source, Watched};
use super::{devices, removal};
use crate::fabric::{Call, Error, Result};

/// This file exists while the kernel's `rdma_ucm` is loaded.
const UCM_IN_SYSFS: &str = "/sys/class/misc/rdma_cm";

pub struct Channel {
    watched: Watched<RawChannel>,
    /// Keeps leaving and fetching apart. When the kernel refuses a leave, librdmacm still frees its
    /// record of the membership, and queued events then point at freed memory.
    leaving: Gate,
    dangling: AtomicBool,
}

struct RawChannel(Handle<sys::rdma_event_channel>);

impl Channel {
    pub(super) fn open(poller: &Arc<Poller>) -> Result<Arc<Self>> {
        prepare_for_fork();
        removal::link();
        let raw = RawChannel::open().map_err(blame_missing_module)?;
        let watched = poller
            .watch(raw, Source::Events)
            .map_err(|e| Call::OpenChannel.failed_with(&e))?;
        Ok(Arc::new(Self {
            watched,
            leaving: Gate::new(),
            dangling: AtomicBool::new(false),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::rdma_event_channel {
        self.watched.file().0.as_ptr()
    }

    /// Passes the next event to `copy`, and acknowledges it. It never waits for a worker.
    pub(super) fn fetch<T>(
        &self,
        copy: impl FnOnce(&sys::rdma_cm_event) -> T,
    ) -> Result<Option<T>> {
        let fetch = || {
            if self.dangling.load(Ordering::Relaxed) {
                return Ok(None);
            }
            let mut event = ptr::null_mut();
            // SAFETY: the channel is alive, and so is every membership that its events point at.
            // The acknowledgement touches the membership too, so it stays inside the gates.
            unsafe {
                if !Call::GetCmEvent.fetched(sys::rdma_get_cm_event(self.as_ptr(), &mut event))? {
                    return Ok(None);
                }
                let copy = copy(&*event);
                sys::rdma_ack_cm_event(event);
                Ok(Some(copy))
            }
        };
        let poller = self.watched.poller();
        let fetched = self.leaving.pass(poller, || LIBRDMACM.pass(poller, fetch));
        fetched.flatten().unwrap_or(Ok(None))
    }

    /// Runs `leave` while no event is being fetched. If it fails, the channel yields no more
    /// events.
    pub(super) fn leave_with(&self, leave: impl FnOnce() -> Result<()>) -> Result<()> {
        let dangle = |_: &Error| self.dangling.store(true, Ordering::Relaxed);
        self.leaving.close_during(|| leave().inspect_err(dangle))
    }
}

impl RawChannel {
    fn open() -> Result<Self> {
        devices::rescan()?;
        // SAFETY: the call has no precondition.
        let channel = unsafe { sys::rdma_create_event_channel() };
        Call::OpenChannel.created(channel).map(Self)
    }
}

impl AsFd for RawChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw((*self.0.as_ptr()).fd) }
    }
}

impl Drop for RawChannel {
    fn drop(&mut self) {
        // SAFETY: every id keeps its channel alive, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.0.as_ptr()) };
    }
}

/// Without `ibv_fork_init`, a fork on an older kernel can detach queue memory from the adapter.
fn prepare_for_fork() {
    static PREPARED: Once = Once::new();
    // SAFETY: the call has no precondition. If it fails, the slab still has `MADV_DONTFORK`.
    PREPARED.call_once(|| _ = unsafe { sys::ibv_fork_init() });
}

/// Turns `ENODEV` into `ENOENT` if the real cause is that `rdma_ucm` is not loaded.
fn blame_missing_module(error: Error) -> Error {
    if error.errno == libc::ENODEV && !Path::new(UCM_IN_SYSFS).exists() {
        return error.call.failed(libc::ENOENT);
    }
    error
}
