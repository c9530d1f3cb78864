//! Keeps out nodes that the host does not list. The port is no part of a group's identity, so
//! another cluster with the same `mcastaddr` is heard here, and in plaintext nothing marks it.

use std::net::IpAddr;
use std::time::Duration;

use super::Time;
use crate::wire::totem::ClaimedSender;

const REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// A node's address on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listed {
    pub node_id: u32,
    pub address: IpAddr,
}

/// A copy of the host's list, which a reload can change without telling the transport.
#[derive(Default)]
pub(super) struct Nodelist {
    addresses: Vec<IpAddr>,
    node_ids: Vec<u32>,
    pub stale: bool,
    read_at: Time,
}

pub(super) enum Admission {
    Listed,
    /// Not in a copy that may be out of date.
    Doubtful,
    Unlisted,
}

impl Nodelist {
    pub fn replace(&mut self, nodes: &[Listed], now: Time) {
        self.addresses = nodes.iter().map(|node| node.address).collect();
        self.node_ids = nodes.iter().map(|node| node.node_id).collect();
        self.addresses.sort_unstable();
        self.node_ids.sort_unstable();
        (self.stale, self.read_at) = (false, now);
    }

    /// With no list, everyone is listed.
    pub fn admit(&mut self, sender: ClaimedSender, now: Time) -> Admission {
        let found = match sender {
            ClaimedSender::Address(address) => self.addresses.binary_search(&address),
            ClaimedSender::NodeId(id) => self.node_ids.binary_search(&id),
        };
        if found.is_ok() || self.addresses.is_empty() {
            return Admission::Listed;
        }
        self.stale |= now >= self.read_at + REFRESH_INTERVAL;
        if self.stale {
            Admission::Doubtful
        } else {
            Admission::Unlisted
        }
    }
}
