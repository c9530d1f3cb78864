//! The queue pairs from which peers' joins came: the way to a target that does not answer SIDR.
//!
//! SIDR needs the kernel's management queue pair at both ends, and Soft-RoCE on Linux 6.12 never
//! revives that after `ip link set down`. Multicast still works then, so without this the cluster
//! would agree on a membership that it can never commit, over and over. Our nodes receive tokens
//! on the queue pair that sends, and on Ethernet an address is all the route that is needed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::fabric::{Remote, Route};
use crate::wire::address_bytes;
use crate::wire::totem::NODES_MAX;

#[derive(Default)]
pub(crate) struct Acquaintances(BTreeMap<IpAddr, u32>);

impl Acquaintances {
    pub fn on_join(&mut self, peer: IpAddr, qpn: u32) {
        if self.0.insert(peer, qpn).is_none() && self.0.len() > NODES_MAX {
            self.0.retain(|&known, _| known == peer);
        }
    }

    /// Once for each join, so that a peer that has died since is not tried for ever.
    pub fn take(&mut self, peer: IpAddr, group: Remote) -> Option<Remote> {
        Some(Remote {
            route: Route {
                dgid: address_bytes(peer),
                dlid: 0,
                ..group.route
            },
            qpn: self.0.remove(&peer)?,
            qkey: group.qkey,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_leads_to_its_sender_once_and_strangers_take_bounded_memory() {
        let route = Route {
            sgid_index: 3,
            dlid: 0xC001,
            ..Route::default()
        };
        let group = Remote {
            route,
            qpn: 0xFF_FFFF,
            qkey: 9,
        };
        let peer = |number: u32| IpAddr::V4(number.into());
        let mut known = Acquaintances::default();
        for number in 1..=1000 {
            known.on_join(peer(number), number + 1);
            assert_eq!(known.0.len(), (number as usize - 1) % NODES_MAX + 1);
        }

        let dgid = 0xFFFF_0000_03E8_u128.to_be_bytes();
        let expected = Remote {
            route: Route {
                dgid,
                dlid: 0,
                ..route
            },
            qpn: 1001,
            qkey: 9,
        };
        assert_eq!(known.take(peer(1000), group), Some(expected));
        assert_eq!(known.take(peer(1000), group), None);
    }
}
