//! From a completion to a datagram and its sender.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::endpoint::Endpoint;
use crate::fabric::{
    Completion, Fabric, GRH_BYTES, LinkLayer, MTU_MAX, Origin, ReceiveSlots, Sender,
};
use crate::wire::grh;

/// A sender, named the same in its unicast and its multicast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourceAddress {
    /// The GID on Ethernet. InfiniBand unicast carries none, so there it is the LID.
    address: u128,
    pub qpn: u32,
}

/// A datagram, in a slot that is the receiver's to release.
pub(crate) struct Datagram {
    pub slot: u16,
    pub len: usize,
    pub station: SourceAddress,
    /// Only Ethernet tells it, or a seal.
    pub source: Option<IpAddr>,
    /// A fresh hello goes no further, but shows that a peer's multicast arrives.
    pub is_hello: bool,
    pub origin: Origin,
}

impl<F: Fabric> Endpoint<F> {
    /// The next datagram that is no echo of this endpoint's own multicast.
    #[inline]
    pub fn next_arrival(&mut self, fabric: &F) -> Option<Datagram> {
        loop {
            let next = self.receives.next(fabric);
            let (slot, completion) = self.require(next)??;
            match self.identify(slot, completion) {
                None => self.receives.release(slot),
                arrival => return arrival,
            }
        }
    }

    /// A view of the receive slots, which can outlive the endpoint.
    pub fn receive_slots(&self) -> F::ReceiveSlots {
        self.received.clone()
    }

    /// Whether this is our own multicast, which some fabrics echo.
    pub fn sent(&self, origin: &Origin) -> bool {
        self.is_own(origin.sender, self.source_gid(origin))
    }

    fn is_own(&self, sender: Sender, gid: u128) -> bool {
        sender.qpn == self.qpn
            && sender.has_grh
            && gid == u128::from_be_bytes(self.device.port.binding.gid)
    }

    fn is_on_ethernet(&self) -> bool {
        self.device.port.link_layer == LinkLayer::Ethernet
    }

    /// Junk if the datagram has no route header.
    fn source_gid(&self, origin: &Origin) -> u128 {
        u128::from_be_bytes(grh::source_gid(&origin.grh, self.is_on_ethernet()))
    }

    /// `None` for an echo, and for a length that no datagram can have.
    fn identify(&self, slot: u16, completion: Completion) -> Option<Datagram> {
        let Completion {
            byte_len, sender, ..
        } = completion;
        let len = (byte_len as usize).checked_sub(GRH_BYTES)?;
        let origin = Origin {
            sender,
            grh: self.received.route_header(slot),
        };
        let gid = self.source_gid(&origin);
        if len > MTU_MAX || self.is_own(sender, gid) {
            return None;
        }
        let (address, source) = if self.is_on_ethernet() && sender.has_grh {
            (gid, Some(ip_of(gid)))
        } else {
            (sender.lid.into(), None)
        };
        Some(Datagram {
            slot,
            len,
            station: SourceAddress {
                address,
                qpn: sender.qpn,
            },
            source,
            is_hello: false,
            origin,
        })
    }
}

/// As `to_canonical`, which works byte by byte.
fn ip_of(gid: u128) -> IpAddr {
    if gid >> 32 == 0xFFFF {
        Ipv4Addr::from_bits(gid as u32).into()
    } else {
        Ipv6Addr::from_bits(gid).into()
    }
}

#[cfg(test)]
impl SourceAddress {
    pub fn numbered(qpn: u32) -> Self {
        Self { address: 1, qpn }
    }
}
