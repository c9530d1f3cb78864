//! The subnet administrator's group records, and the switch tables that follow them.
//!
//! On Ethernet only the tables exist, and IGMP snooping fills them.

use std::time::Duration;

use totemiba::fabric::Gid;

use super::fault::Fault;
use super::topology::{PortId, SubnetId};
use super::world::World;
use crate::agenda::{Time, ms};

/// How long the kernel waits for the subnet administrator.
const QUERY_TIMEOUT: Duration = ms(3000);

pub(super) struct Group {
    mgid: Gid,
    mlid: u16,
    /// That of the first member. Weaker ports are refused.
    mtu: u16,
    members: Vec<PortId>,
}

/// A switch's order to copy a group's frames to a port.
pub(super) struct Forwarding {
    mgid: Gid,
    mlid: u16,
    from: Time,
    until: Time,
}

impl Forwarding {
    pub fn serves(&self, mgid: &Gid, mlid: u16) -> bool {
        self.mlid == mlid && self.mgid == *mgid
    }
}

impl World {
    pub(super) fn administrator_answers(&self, port: PortId) -> bool {
        let state = &self.ports[port];
        let obstacles = [
            Fault::Mute(state.interface),
            Fault::Deaf(state.interface),
            Fault::SubnetManagerDown(state.subnet),
            Fault::SwitchDead(state.subnet),
        ];
        state.active && !obstacles.into_iter().any(|fault| self.has(fault))
    }

    pub(super) fn administrator_delay(&mut self, port: PortId) -> Duration {
        // Without a link the kernel has no address to ask, and says so at once.
        if !self.is_infiniband(port) || !self.ports[port].active {
            Duration::ZERO
        } else if self.administrator_answers(port) {
            self.between(100, 3000)
        } else {
            self.impose(QUERY_TIMEOUT)
        }
    }

    /// The status with which a join from the port fails now, if it does.
    pub(super) fn refusal(&self, port: PortId) -> Option<i32> {
        let state = &self.ports[port];
        if !state.active {
            return Some(-libc::EAGAIN);
        }
        if !self.administrator_answers(port) {
            return Some(-libc::ETIMEDOUT);
        }
        self.pkey_index(port).is_none().then_some(-libc::EINVAL)
    }

    /// Returns the MLID, or rdma_cm's status.
    pub(super) fn register(&mut self, port: PortId, mgid: Gid) -> Result<u16, i32> {
        let mlid = if self.is_infiniband(port) {
            self.admit(port, mgid)?
        } else {
            0
        };
        let lag = self.traits(port).switch_lag;
        let from = self.now + self.impose(lag);
        let now = self.now;
        let table = &mut self.ports[port].forwarded;
        table.retain(|entry| entry.until > now);
        match table.iter_mut().find(|entry| entry.serves(&mgid, mlid)) {
            Some(entry) => entry.until = Time::MAX,
            None => table.push(Forwarding {
                mgid,
                mlid,
                from,
                until: Time::MAX,
            }),
        }
        Ok(mlid)
    }

    fn admit(&mut self, port: PortId, mgid: Gid) -> Result<u16, i32> {
        let interface = self.ports[port].interface;
        let refused = self.find_fault(|fault| match fault {
            Fault::JoinsRefused(it, status) if it == interface => Some(status),
            _ => None,
        });
        if let Some(status) = self.refusal(port).or(refused) {
            return Err(status);
        }
        let mtu = self.mtu(port);
        let subnet = &mut self.subnets[self.ports[port].subnet];
        let Some(group) = subnet.groups.iter_mut().find(|group| group.mgid == mgid) else {
            subnet.last_mlid += 1;
            subnet.groups.push(Group {
                mgid,
                mlid: subnet.last_mlid,
                mtu,
                members: vec![port],
            });
            return Ok(subnet.last_mlid);
        };
        if mtu < group.mtu {
            return Err(-libc::EINVAL);
        }
        if !group.members.contains(&port) {
            group.members.push(port);
        }
        Ok(group.mlid)
    }

    /// The last member to leave takes the group with it, and its successor has a new MLID.
    pub(super) fn deregister(&mut self, port: PortId, mgid: Gid) {
        if self.is_infiniband(port) && !self.administrator_answers(port) {
            return;
        }
        let groups = &mut self.subnets[self.ports[port].subnet].groups;
        for group in groups.iter_mut().filter(|group| group.mgid == mgid) {
            group.members.retain(|member| *member != port);
        }
        groups.retain(|group| !group.members.is_empty());
        let until = self.now + self.traits(port).switch_lag;
        for entry in self.ports[port]
            .forwarded
            .iter_mut()
            .filter(|entry| entry.mgid == mgid)
        {
            entry.until = entry.until.min(until);
        }
    }

    /// The administrator and the switches forget the port. Its kernel is not told.
    pub(super) fn evict(&mut self, port: PortId) {
        let groups = &mut self.subnets[self.ports[port].subnet].groups;
        for group in groups.iter_mut() {
            group.members.retain(|member| *member != port);
        }
        groups.retain(|group| !group.members.is_empty());
        self.ports[port].forwarded.clear();
    }

    pub(super) fn evict_all(&mut self, subnet: SubnetId) {
        for port in self.subnets[subnet].ports.clone() {
            self.evict(port);
        }
    }

    pub(super) fn is_forwarded(&self, port: PortId, mgid: &Gid, mlid: u16) -> bool {
        self.ports[port]
            .forwarded
            .iter()
            .any(|entry| entry.serves(mgid, mlid) && (entry.from..entry.until).contains(&self.now))
    }
}
