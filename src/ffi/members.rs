//! The nodelist of corosync 3, which names a token's target by its node id.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;

use super::lock;
use super::types::totem_ip_address;

#[derive(Default)]
pub(super) struct Members(Mutex<BTreeMap<u32, IpAddr>>);

impl Members {
    pub fn add(&self, member: &totem_ip_address) -> bool {
        member
            .ip()
            .map(|ip| lock(&self.0).insert(member.nodeid, ip))
            .is_some()
    }

    /// By address, since a reload can give a node's id to its new address before it removes the old.
    pub fn remove(&self, member: &totem_ip_address) -> bool {
        let mut members = lock(&self.0);
        let before = members.len();
        members.retain(|_, ip| Some(*ip) != member.ip());
        members.len() < before
    }

    pub fn get(&self, nodeid: u32) -> Option<IpAddr> {
        lock(&self.0).get(&nodeid).copied()
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
