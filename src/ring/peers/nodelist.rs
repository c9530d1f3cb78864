//! Keeps out nodes that the host does not list. The port is no part of a group's identity, so
//! another cluster with the same `mcastaddr` is heard here, and its plaintext looks like ours.

use std::net::IpAddr;
use std::time::Duration;

use crate::ring::host::{Host, Listed};
use crate::time::Time;
use crate::wire::bits_of;
use crate::wire::totem::ClaimedSender;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// A copy of the host's list, which a reload can change without telling the transport.
#[derive(Default)]
pub(crate) struct Nodelist {
    /// In order, and empty if everyone is admitted. Numbers are quicker to compare than addresses.
    addresses: Vec<u128>,
    /// The listed nodes, sorted by id.
    nodes: Vec<Listed>,
    pub stale: bool,
    read_at: Time,
}

impl Nodelist {
    /// Calls the host, so the ring's lock must not be held.
    pub fn read(host: &impl Host, path: usize, now: Time) -> Self {
        let mut nodes = host.nodelist(path);
        let mut addresses: Vec<_> = nodes.iter().map(|node| bits_of(node.address)).collect();
        if nodes.is_empty() {
            nodes = match path {
                0 => host.known_nodes(),
                _ => host.known_alternates(),
            };
        }
        addresses.sort_unstable();
        nodes.sort_unstable_by_key(|node| node.node_id);
        Self {
            addresses,
            nodes,
            stale: false,
            read_at: now,
        }
    }

    pub fn nodes(&self) -> &[Listed] {
        &self.nodes
    }

    pub fn is_enforced(&self) -> bool {
        !self.addresses.is_empty()
    }

    pub fn address_of(&self, id: u32) -> Option<IpAddr> {
        let index = self.nodes.binary_search_by_key(&id, |node| node.node_id);
        Some(self.nodes[index.ok()?].address)
    }

    /// With no list, everyone is admitted. An unlisted sender makes an old copy stale.
    #[inline(always)]
    pub fn admits(&mut self, sender: ClaimedSender, now: Time) -> bool {
        let is_admitted = self.addresses.is_empty()
            || match sender {
                ClaimedSender::Address(address) => {
                    self.addresses.binary_search(&bits_of(address)).is_ok()
                }
                ClaimedSender::NodeId(id) => self.address_of(id).is_some(),
            };
        self.stale |= !is_admitted && now >= self.read_at + REFRESH_INTERVAL;
        is_admitted
    }
}
