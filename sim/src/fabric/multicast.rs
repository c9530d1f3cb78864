//! The kernel's view of multicast groups, which counts each port's users.

use std::net::IpAddr;

use totemiba::fabric::{Call, CmEvent, Gid, PortSpace, Remote, Result, Route};
use totemiba::wire::address_bytes;

use super::cm::{BoundAddress, Id, IdKey};
use super::fault::Fault;
use super::ipoib::{BROADCAST_MGID, Record};
use super::topology::{InterfaceId, PortId};
use super::wire::{MULTICAST_QPN, QKEY};
use super::world::{Step, World, violation};

/// What librdmacm reports for an IPv6 group on RoCE v2.
const ENOTSUPP: i32 = 524;

#[derive(Clone, Copy)]
pub(super) struct Membership {
    pub mgid: Gid,
    state: JoinState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JoinState {
    Waiting,
    Member,
    /// The membership has failed, and stays so until the id leaves.
    Failed,
}

pub(super) struct KernelGroup {
    mgid: Gid,
    /// The MLID, or `None` while the subnet administrator is being asked.
    mlid: Option<u16>,
}

impl World {
    pub(super) fn join(&mut self, id: IdKey, group: IpAddr) -> Result<()> {
        let BoundAddress { port, .. } = self.begin_blocking_on(id, Call::Join)?;
        let mut mgid = address_bytes(group);
        if !self.is_infiniband(port) {
            if group.is_ipv6() && !self.traits(port).always_grh {
                return Err(Call::Join.failed(ENOTSUPP));
            }
        } else {
            mgid[..12].copy_from_slice(&[0xff, 0x12, 0x40, 0x01, 0xff, 0xff, 0, 0, 0, 0, 0, 0]);
            mgid[12] &= 0x0f;
        }
        self.join_mgid(id, port, mgid)
    }

    pub(super) fn join_broadcast(&mut self, id: IdKey) -> Result<()> {
        let BoundAddress { port, .. } = self.begin_blocking_on(id, Call::Join)?;
        if self.ids[id].space != PortSpace::Ipoib || !self.is_infiniband(port) {
            violation!(
                self,
                "{} pins where there is no IPoIB",
                self.paths[self.ids[id].path].name
            );
        }
        if self.ports[port].ipoib.record != Record::Present {
            return Err(Call::Join.failed(libc::ENETDOWN));
        }
        self.join_mgid(id, port, BROADCAST_MGID)
    }

    fn join_mgid(&mut self, id: IdKey, port: PortId, mgid: Gid) -> Result<()> {
        let Id {
            path,
            membership,
            listening,
            ..
        } = self.ids[id];
        if membership.is_some() || listening || self.ids[id].resolution.is_some() {
            violation!(
                self,
                "{} joins on an id that is in use",
                self.paths[path].name
            );
        }
        let record = self.broadcast_record(port);
        if record == Record::Absent {
            return Err(Call::Join.failed(libc::EADDRNOTAVAIL));
        }
        self.ids[id].membership = Some(Membership {
            mgid,
            state: JoinState::Waiting,
        });
        self.ids[id].joins += 1;
        if record == Record::Blank {
            self.conclude_join(id, Err(-libc::EINVAL));
        } else {
            self.update_group_soon(port, mgid);
        }
        Ok(())
    }

    pub(super) fn leave(&mut self, id: IdKey) -> Result<()> {
        let Id {
            path,
            channel,
            membership,
            ..
        } = self.ids[id];
        self.require_acknowledged(path, "a leave");
        if membership.is_none() {
            self.block(path, &Call::Leave);
            return Ok(());
        }
        if let Err(error) = self.begin_blocking_on(id, Call::Leave) {
            self.channels[channel].poisoned = true;
            return Err(error);
        }
        self.drop_membership(id);
        self.channels[channel].events.retain(|(owner, event)| {
            *owner != id || !matches!(event, CmEvent::Joined(_) | CmEvent::MulticastError { .. })
        });
        Ok(())
    }

    pub(super) fn drop_membership(&mut self, id: IdKey) {
        if let (Some(membership), Some(bound)) =
            (self.ids[id].membership.take(), self.ids[id].bound)
        {
            self.update_group_soon(bound.port, membership.mgid);
        }
    }

    /// Defers the update as the kernel's work queue does, so a leave and an immediate rejoin never
    /// reach the subnet.
    fn update_group_soon(&mut self, port: PortId, mgid: Gid) {
        let delay = self.between(10, 2000);
        self.after(delay, Step::UpdateGroup(port, mgid));
    }

    fn users(&self, port: PortId, wanted: impl Fn(Membership) -> bool) -> Vec<IdKey> {
        self.ids_where(|id| {
            id.membership.is_some_and(&wanted)
                && id
                    .bound
                    .is_some_and(|it| it.port == port && !self.contexts[it.context].removed)
        })
    }

    fn waiting(&self, port: PortId, mgid: Gid) -> Vec<IdKey> {
        self.users(port, |it| it.mgid == mgid && it.state == JoinState::Waiting)
    }

    /// Whether any id refers to the group, even one whose membership has failed.
    pub(super) fn is_referenced(&self, port: PortId, mgid: Gid) -> bool {
        !self.users(port, |it| it.mgid == mgid).is_empty()
    }

    pub(super) fn update_group(&mut self, port: PortId, mgid: Gid) {
        let known = self.ports[port]
            .groups
            .iter()
            .find(|it| it.mgid == mgid)
            .map(|it| it.mlid);
        let waiting = self.waiting(port, mgid);
        match known {
            // IPoIB is a member too, but its traffic is not modelled.
            _ if mgid == BROADCAST_MGID => {
                let joined = self.ports[port].ipoib.record == Record::Present;
                let result = if joined {
                    Ok(0xC000)
                } else {
                    Err(-libc::EAGAIN)
                };
                waiting
                    .into_iter()
                    .for_each(|id| self.conclude_join(id, result));
            }
            Some(None) => (),
            Some(Some(mlid)) => {
                waiting
                    .into_iter()
                    .for_each(|id| self.conclude_join(id, Ok(mlid)));
                if self
                    .users(port, |it| it.mgid == mgid && it.state == JoinState::Member)
                    .is_empty()
                {
                    self.ports[port].groups.retain(|it| it.mgid != mgid);
                    self.deregister(port, mgid);
                }
            }
            None if waiting.is_empty() => (),
            None => {
                self.ports[port]
                    .groups
                    .push(KernelGroup { mgid, mlid: None });
                let delay = self.administrator_delay(port);
                self.after(delay, Step::AnswerJoin(port, mgid));
            }
        }
    }

    pub(super) fn answer_join(&mut self, port: PortId, mgid: Gid) {
        let result = self.register(port, mgid);
        self.ports[port].groups.retain(|it| it.mgid != mgid);
        match result {
            Ok(mlid) => self.ports[port].groups.push(KernelGroup {
                mgid,
                mlid: Some(mlid),
            }),
            Err(status) => {
                for id in self.waiting(port, mgid) {
                    self.conclude_join(id, Err(status));
                }
            }
        }
        self.update_group(port, mgid);
    }

    /// Whether the kernel believes in a membership for which the switches have no entry.
    pub fn has_silent_loss(&self, interface: InterfaceId) -> bool {
        let port = &self.ports[self.interfaces[interface].port];
        let is_served = |mgid, mlid| port.forwarded.iter().any(|entry| entry.serves(mgid, mlid));
        port.groups
            .iter()
            .any(|group| group.mlid.is_some_and(|mlid| !is_served(&group.mgid, mlid)))
    }

    /// The kernel forgets the port's memberships, and tells their users.
    pub(super) fn void_memberships(&mut self, port: PortId) {
        self.ports[port].groups.retain(|it| it.mlid.is_none());
        for id in self.users(port, |it| it.state == JoinState::Member) {
            self.conclude_join(id, Err(-libc::ENETRESET));
        }
    }

    pub(super) fn fail_broadcast(&mut self, port: PortId, status: i32) {
        for id in self.users(port, |it| it.mgid == BROADCAST_MGID) {
            self.conclude_join(id, Err(status));
        }
    }

    fn conclude_join(&mut self, id: IdKey, result: Result<u16, i32>) {
        let Id {
            membership: Some(Membership { mgid, .. }),
            bound: Some(bound),
            joins,
            ..
        } = self.ids[id]
        else {
            return;
        };
        let state = if result.is_ok() {
            JoinState::Member
        } else {
            JoinState::Failed
        };
        self.ids[id].membership = Some(Membership { mgid, state });
        if result.is_ok() && self.has(Fault::JoinsUnanswered(self.ports[bound.port].interface)) {
            return;
        }
        // A source GID that is not found is reported with a status of zero.
        let result = result.and_then(|mlid| {
            let record = self.group_record(bound.port, mlid);
            let route = Route {
                service_level: record.map_or(0, |it| it.service_level),
                static_rate: record.map_or(0, |it| it.rate as u8),
                dgid: mgid,
                dlid: mlid,
                sgid_index: self.gid_index(bound.port).ok_or(0)?,
                hop_limit: 1,
                is_global: true,
                port: self.ports[bound.port].number,
                ..Route::default()
            };
            Ok(Remote {
                route,
                qpn: MULTICAST_QPN,
                qkey: QKEY,
            })
        });
        // The delay is fixed, because an error must not overtake the join that it voids.
        self.after(
            crate::agenda::us(300),
            Step::ReportJoin(id, joins, Box::new(result)),
        );
    }

    pub(super) fn report_join(&mut self, id: IdKey, attempt: u32, result: Result<Remote, i32>) {
        if self
            .ids
            .get(id)
            .is_some_and(|it| it.joins == attempt && it.membership.is_some())
        {
            let event =
                result.map_or_else(|status| CmEvent::MulticastError { status }, CmEvent::Joined);
            self.report_now(id, event);
        }
    }
}
