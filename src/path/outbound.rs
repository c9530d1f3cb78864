//! From a datagram to a posted send.

use std::net::IpAddr;

use super::Path;
use super::endpoint::Endpoint;
use super::types::To;
use super::worker::Worker;

impl<W: Worker> Path<W> {
    /// The largest datagram that may be sent to `to`, if it has a handle. `None` while the port is
    /// down, since on Soft-RoCE such a send would fail the whole queue pair.
    #[inline]
    pub fn route(&self, to: To) -> Option<u16> {
        let Endpoint { sends, device, .. } = self.endpoint.as_deref()?;
        let is_routed = match to {
            To::All(audience) => !sends.destinations.audience(audience).is_empty(),
            _ => sends.destinations.recipient(to).is_some(),
        };
        (is_routed && device.port.active).then(|| self.config.mtu(&device.port))
    }

    /// The IP address of a single destination.
    pub fn ip_of(&self, to: To) -> Option<IpAddr> {
        Some(self.endpoint.as_ref()?.sends.destinations.get(to)?.ip)
    }

    pub fn free_send_slots(&self) -> usize {
        self.endpoint.as_ref().map_or(0, |it| it.sends.free_slots())
    }

    /// Makes sure of this many free send slots. Returns a function that copies a datagram, given
    /// in two parts, into the next of them. `to` must have a [route](Self::route).
    #[inline(always)]
    pub fn reserve(&mut self, to: To, slots: usize) -> Option<impl FnMut([&[u8]; 2])> {
        if self.free_send_slots() < slots && !self.make_room(slots) {
            return None;
        }
        let Endpoint { sends, slab, .. } = self.endpoint.as_deref_mut()?;
        let fabric = self.worker.fabric();
        Some(move |parts: [&[u8]; 2]| sends.stage(fabric, slab, to, parts))
    }

    /// The slots of the last post are usually enough, and then this burst stays a single post.
    #[cold]
    fn make_room(&mut self, slots: usize) -> bool {
        self.reap();
        if self.free_send_slots() < slots {
            self.post();
            self.reap();
        }
        self.free_send_slots() >= slots
    }

    /// Posts what is staged. Most calls find nothing, so only the test for that is inlined.
    #[inline]
    pub fn post(&mut self) {
        if self.endpoint.as_ref().is_some_and(|it| it.sends.can_post()) {
            self.post_staged();
        }
    }

    #[inline(never)]
    fn post_staged(&mut self) {
        // Send completions wake nobody, so this is where a failed send is noticed.
        self.reap();
        if let Some(Endpoint { sends, slab, .. }) = self.endpoint.as_deref_mut() {
            sends.post(self.worker.fabric(), slab, &mut self.counters, self.now);
        }
    }

    pub(super) fn reap(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.reap(&mut self.worker, &mut self.log, self.now);
        }
    }

    /// Pushes the last sends out. Returns true when they have left, or cannot.
    pub fn drain_sends(&mut self) -> bool {
        self.reap();
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.revive(&mut self.worker, &mut self.log, self.now);
        }
        self.post();
        let endpoint = self.endpoint.as_ref();
        endpoint.is_none_or(|it| it.sends.is_empty() || it.broken.is_some())
    }
}
