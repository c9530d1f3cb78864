//! From a receive completion to a datagram and its sender.

use super::Path;
use super::endpoint::Endpoint;
use super::receive_queue::traffic_of;
use super::types::Datagram;
use super::worker::Worker;
use crate::fabric::{
    CompletedSlot, Completion, Fabric, GRH_BYTES, LinkLayer, MTU_MAX, Origin, ReceiveSlots, Sender,
    SourceAddress, Traffic, Wake,
};
use crate::wire::{address_of, grh};

/// A receive slot that holds a datagram.
///
/// A slot is made only from a polled completion, and is posted again only after
/// [`Path::release`] has consumed it. So the device never writes to the bytes that it lends. They
/// stay valid even after the port has been closed.
pub(crate) struct Slot<R> {
    lease: R,
    index: u16,
}

impl<R: ReceiveSlots> Slot<R> {
    /// The datagram, and the rest of the slot after it.
    pub fn bytes(&self) -> &[u8] {
        &self.lease.slot(self.index)[GRH_BYTES..]
    }
}

/// The type of the leases in a worker's [`Slot`]s.
pub(crate) type Lease<W> = <<W as Worker>::Fabric as Fabric>::ReceiveSlots;

impl<W: Worker> Path<W> {
    /// Whether any receive has completed. If so, take every [`Self::next_datagram`].
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.endpoint.as_mut().is_some_and(|endpoint| {
            let result = endpoint.receives.poll(self.worker.fabric());
            endpoint.require(result) == Some(true)
        })
    }

    /// The next datagram that is no echo of this path's own multicast.
    #[inline]
    pub fn next_datagram(&mut self) -> Option<(Datagram, Slot<Lease<W>>)> {
        let (endpoint, fabric) = (self.endpoint.as_mut()?, self.worker.fabric());
        loop {
            let next = endpoint.receives.next(fabric);
            let (index, completion) = endpoint.require(next)??;
            if let Some(datagram) = endpoint.identify(index, completion) {
                let lease = fabric.lease(&endpoint.slab, CompletedSlot(index));
                return Some((datagram, Slot { lease, index }));
            }
            endpoint.receives.release(index);
        }
    }

    /// Whether the datagram is this path's own multicast.
    pub fn has_sent(&self, datagram: &Datagram) -> bool {
        let (origin, endpoint) = (&datagram.origin, self.endpoint.as_ref());
        endpoint.is_some_and(|it| it.is_own(origin.sender, it.source_gid(origin)))
    }

    /// Gives a datagram's slot back, for the next [`Self::repost`].
    pub fn release(&mut self, slot: Slot<Lease<W>>) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.receives.release(slot.index);
        }
    }

    pub fn repost(&mut self) {
        if let Some(Endpoint { receives, slab, .. }) = self.endpoint.as_deref_mut() {
            receives.repost(self.worker.fabric(), slab);
        }
    }

    pub fn arm(&mut self, wake: Wake) {
        if let Some(endpoint) = &mut self.endpoint {
            let result = endpoint.receives.arm(self.worker.fabric(), wake);
            endpoint.require(result);
        }
    }

    /// Returns whether the completion queue had raised a notification.
    pub fn take_notification(&mut self) -> bool {
        self.endpoint.as_mut().is_some_and(|endpoint| {
            let result = endpoint.receives.take_notification(self.worker.fabric());
            endpoint.require(result) == Some(true)
        })
    }
}

impl<F: Fabric> Endpoint<F> {
    fn is_own(&self, sender: Sender, gid: u128) -> bool {
        sender.qpn == self.qpn
            && sender.has_grh
            && gid == u128::from_be_bytes(self.device.port.binding.gid)
    }

    fn is_on_ethernet(&self) -> bool {
        self.device.port.link_layer == LinkLayer::Ethernet
    }

    /// The sender's GID, which is meaningless if the datagram has no route header.
    fn source_gid(&self, origin: &Origin) -> u128 {
        grh::source_bits(&origin.grh, self.is_on_ethernet())
    }

    /// Returns `None` for an echo, and for a length that no datagram can have.
    fn identify(&self, slot: u16, completion: Completion) -> Option<Datagram> {
        let len = (completion.byte_len as usize).checked_sub(GRH_BYTES)?;
        let (sender, grh) = (completion.sender, self.receive_slots.route_header(slot));
        let origin = Origin { sender, grh };
        let (gid, qpn) = (self.source_gid(&origin), sender.qpn);
        // A stale LID can be our own by now, and then a unicast copy comes back too.
        let is_own_copy = || {
            traffic_of(slot) == Traffic::Multicast
                && !sender.has_grh
                && (sender.lid, qpn) == (self.device.port.lid, self.qpn)
        };
        if len > MTU_MAX || self.is_own(sender, gid) || is_own_copy() {
            return None;
        }
        let (port, ip) = match self.is_on_ethernet() && sender.has_grh {
            true => (gid, Some(address_of(gid))),
            false => (sender.lid.into(), None),
        };
        Some(Datagram {
            len,
            traffic: traffic_of(slot),
            source: SourceAddress { port, qpn },
            ip,
            origin,
        })
    }
}
