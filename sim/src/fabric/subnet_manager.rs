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

/// A link's speed, numbered as an address handle's static rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rate {
    Ddr = 6,
    Qdr = 7,
}

/// The attributes that a group's first member fixes. A slower or smaller port is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct GroupRecord {
    pub mlid: u16,
    pub rate: Rate,
    pub service_level: u8,
    mtu: u16,
}

pub(super) struct Group {
    mgid: Gid,
    record: GroupRecord,
    members: Vec<PortId>,
}

/// A switch table entry that forwards a group's frames to a port.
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
        // Without a link the kernel cannot address the administrator, and fails at once.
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
        let (mtu, service_level) = (self.mtu(port), self.service_level(port));
        let rate = if self.has(Fault::SlowLink(interface)) {
            Rate::Ddr
        } else {
            Rate::Qdr
        };
        let subnet = &mut self.subnets[self.ports[port].subnet];
        let known = subnet.groups.iter().position(|group| group.mgid == mgid);
        let index = known.unwrap_or_else(|| {
            subnet.last_mlid += 1;
            let record = GroupRecord {
                mlid: subnet.last_mlid,
                rate: subnet.predefined_rate.unwrap_or(rate),
                service_level,
                mtu,
            };
            subnet.groups.push(Group {
                mgid,
                record,
                members: Vec::new(),
            });
            subnet.groups.len() - 1
        });
        let group = &mut subnet.groups[index];
        if mtu < group.record.mtu || rate < group.record.rate {
            return Err(-libc::EINVAL);
        }
        if !group.members.contains(&port) {
            group.members.push(port);
        }
        Ok(group.record.mlid)
    }

    /// The service level that the port's joins copy from its IPoIB broadcast record.
    fn service_level(&self, port: PortId) -> u8 {
        let level = self.find_fault(|fault| match fault {
            Fault::ServiceLevel(it, level) if it == self.ports[port].interface => Some(level),
            _ => None,
        });
        level.unwrap_or(0)
    }

    pub(super) fn group_record(&self, port: PortId, mlid: u16) -> Option<GroupRecord> {
        let groups = self.subnets[self.ports[port].subnet].groups.iter();
        groups.map(|group| group.record).find(|it| it.mlid == mlid)
    }

    /// Predefines groups at `rate`. Existing groups are unchanged.
    pub fn predefine_groups(&mut self, subnet: SubnetId, rate: Rate) {
        self.subnets[subnet].predefined_rate = Some(rate);
    }

    /// Removes a member. The group ends with its last member, and gets a new MLID if recreated.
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
