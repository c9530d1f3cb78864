//! A subscription to a device's asynchronous events, and the process-wide readers behind it.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use once_cell::sync::Lazy;
use rdma_sys as sys;

use super::async_event;
use super::id::Id;
use super::poller::{Poller, Source, Watched};
use crate::fabric::{AsyncEvent, Call, Fanout, Result, Subscriber};

/// The subscribers of each context, by its address. An entry goes with its last subscriber, before
/// the context can be closed. Nothing that blocks is done under the lock.
type Readers = HashMap<usize, Fanout<Arc<Poller>>>;

fn readers() -> MutexGuard<'static, Readers> {
    static READERS: Lazy<Mutex<Readers>> = Lazy::new(Mutex::default);
    READERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Watch {
    context_key: usize,
    subscriber: Subscriber,
    // Fields drop in order: out of the poller, closed, and only then the context released.
    watched: Watched,
    /// A duplicate, since epoll takes a descriptor once, and a path's old and new watches overlap.
    _async_fd: OwnedFd,
    id: Arc<Id>,
}

impl Watch {
    pub(super) fn subscribe(id: &Arc<Id>, poller: &Arc<Poller>) -> Result<Self> {
        let failed = |error| Call::Watch.failed_with(&error);
        let context = id.context(Call::Watch)?;
        // SAFETY: the id keeps the context open, and so its descriptor.
        let shared_fd = unsafe { BorrowedFd::borrow_raw((*context).async_fd) };
        let async_fd = shared_fd.try_clone_to_owned().map_err(failed)?;
        let watched = poller
            .watch(async_fd.as_raw_fd(), Source::Events)
            .map_err(failed)?;
        let context_key = context.addr();
        let subscriber = readers()
            .entry(context_key)
            .or_default()
            .subscribe(Arc::clone(poller));
        Ok(Self {
            context_key,
            subscriber,
            watched,
            _async_fd: async_fd,
            id: Arc::clone(id),
        })
    }

    pub(super) fn next(&self) -> Option<AsyncEvent> {
        let context: *mut sys::ibv_context = self.id.context(Call::Watch).ok()?;
        let mut readers = readers();
        let fanout = readers.get_mut(&self.context_key)?;
        if let Some(waiting) = fanout.take(self.subscriber) {
            return Some(waiting);
        }
        // SAFETY: the id keeps the context open, and subscribing made its descriptor non-blocking.
        let event = unsafe { async_event::fetch(context) }?;
        fanout.publish(event, |poller| {
            if !Arc::ptr_eq(poller, self.watched.poller()) {
                poller.announce_events();
            }
        });
        fanout.take(self.subscriber)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut readers = readers();
        if let Some(fanout) = readers.get_mut(&self.context_key) {
            fanout.unsubscribe(self.subscriber);
            if fanout.is_empty() {
                readers.remove(&self.context_key);
            }
        }
    }
}
