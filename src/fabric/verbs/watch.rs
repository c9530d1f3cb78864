//! A path's subscription to a device's asynchronous events.

use std::collections::HashMap;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};

use once_cell::sync::Lazy;
use rdma_sys as sys;

use super::async_event;
use super::gate::Gate;
use super::id::Id;
use super::poller::{Poller, Source, Watched};
use crate::fabric::{AsyncEvent, Call, Fanout, Result, Subscriber};
use crate::os::thread::lock;

/// The event state that all paths on one device context share. Each holder drops it before the id
/// that keeps the context open, so a new context at the same address gets a new one.
#[derive(Default)]
pub(super) struct DeviceEvents {
    /// Nothing that blocks is done under this lock.
    fanout: Mutex<Fanout<Arc<Poller>>>,
    /// Keeps destroying a queue and fetching apart. On a removed adapter, libibverbs frees a queue
    /// without waiting for the acknowledgement of an event that points at it.
    pub destroying: Gate,
}

impl DeviceEvents {
    pub fn of(context: *mut sys::ibv_context) -> Arc<Self> {
        static DEVICES: Lazy<Mutex<HashMap<usize, Weak<DeviceEvents>>>> = Lazy::new(Mutex::default);
        let mut devices = lock(&DEVICES);
        devices.retain(|_, events| events.strong_count() > 0);
        let entry = devices.entry(context.addr()).or_default();
        let events = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&events);
        events
    }
}

pub struct Watch {
    events: Arc<DeviceEvents>,
    subscriber: Subscriber,
    /// A duplicate of the context's descriptor, since epoll takes each descriptor only once and a
    /// path's old and new watches overlap. It is closed before `id` releases the context.
    watched: Watched<OwnedFd>,
    id: Arc<Id>,
}

impl Watch {
    pub(super) fn subscribe(id: &Arc<Id>, poller: &Arc<Poller>) -> Result<Self> {
        let failed = |error| Call::Watch.failed_with(&error);
        let context = id.context(Call::Watch)?;
        // SAFETY: the id keeps the context open, and so its descriptor.
        let shared_fd = unsafe { BorrowedFd::borrow_raw((*context).async_fd) };
        let async_fd = shared_fd.try_clone_to_owned().map_err(failed)?;
        let watched = poller.watch(async_fd, Source::Events).map_err(failed)?;
        let events = DeviceEvents::of(context);
        let subscriber = lock(&events.fanout).subscribe(Arc::clone(poller));
        Ok(Self {
            events,
            subscriber,
            watched,
            id: Arc::clone(id),
        })
    }

    pub(super) fn next(&self) -> Option<AsyncEvent> {
        let context = self.id.context(Call::Watch).ok()?;
        let mut fanout = lock(&self.events.fanout);
        if let Some(waiting) = fanout.take(self.subscriber) {
            return Some(waiting);
        }
        // SAFETY: the id keeps the context open, and subscribing made its descriptor non-blocking.
        let fetch = || unsafe { async_event::fetch(context) };
        let event = self
            .events
            .destroying
            .pass(self.watched.poller(), fetch)??;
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
        lock(&self.events.fanout).unsubscribe(self.subscriber);
    }
}
