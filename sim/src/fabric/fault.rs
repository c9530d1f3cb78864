//! What can go wrong, and what the fabric does when it starts and when it ends.

use std::time::Duration;

use totemiba::fabric::{Call, CmEvent, PortChange};

use super::topology::{InterfaceId, MachineId, PortId, SubnetId};
use super::world::{World, trace};

/// The frames that a switch drops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// `None` stands for any interface.
    pub from: Option<InterfaceId>,
    pub to: Option<InterfaceId>,
    pub flow: Flow,
    /// Frames with this many bytes of payload, or fewer, pass.
    pub above: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flow {
    #[default]
    Any,
    Unicast,
    Multicast,
}

/// A condition that lasts until it is healed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    CableOut(InterfaceId),
    InterfaceDown(InterfaceId),
    AddressRemoved(InterfaceId),
    DeviceRemoved(InterfaceId),
    /// The bond uses its other port, on another adapter. Healing is the failback.
    BondFailover(InterfaceId),
    PkeyRemoved(InterfaceId),
    MtuHalved(InterfaceId),
    /// The link trains to a lower rate than the others'.
    SlowLink(InterfaceId),
    /// The port's joins ask for this service level.
    ServiceLevel(InterfaceId, u8),
    Deaf(InterfaceId),
    DeafToMulticast(InterfaceId),
    DeafToUnicast(InterfaceId),
    /// The kernel keeps the port's unicast until the end, as for a neighbour that does not answer.
    UnicastHeld(InterfaceId),
    Mute(InterfaceId),
    /// No frame gets from the first interface to the second.
    OneWay(InterfaceId, InterfaceId),
    Dropped(Filter),
    /// Nothing is forwarded, and every link stays up.
    SwitchDead(SubnetId),
    /// The kernel's management queue pair is dead, so no SIDR message comes or goes.
    SidrDead(InterfaceId),
    /// An outsider answers the port's SIDR requests first, with upstream's reply and a bad QPN.
    SidrForged(InterfaceId),
    SendsFail(InterfaceId),
    SendsStalled(InterfaceId),
    /// The subnet administrator refuses IPoIB's joins and ours, which get this status.
    JoinsRefused(InterfaceId, i32),
    /// Joins work, but no event says so.
    JoinsUnanswered(InterfaceId),
    /// Addresses and routes are not resolved, and no event says so.
    ResolutionsUnanswered(InterfaceId),
    /// The subnet manager is down. No event is raised, and the switches keep their tables.
    SubnetManagerDown(SubnetId),
    /// The subnet loses this percentage of frames.
    Loss(SubnetId, u8),
    Duplication(SubnetId),
    Reordering(SubnetId),
    SidrDelayed(SubnetId, Duration),
    ModuleMissing(MachineId),
    LockedMemoryLimit(MachineId, u64),
    CallFails(MachineId, Call),
    /// The adapter lacks something for good, and the call says so with this errno.
    CallUnsupported(MachineId, Call, i32),
    CallBlocks(MachineId, Call, Duration),
}

/// A one-off fault. It has no effect on a kind of fabric where it cannot happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The port is told to register again, while the switches go on forwarding to it.
    Reregister(InterfaceId),
    /// The subnet forgets the port's memberships, with no event.
    Eviction(InterfaceId),
    /// A new subnet manager starts with no groups, and announces only that it is new.
    NewSubnetManager(SubnetId),
    /// A new subnet manager rotates the ports' LIDs by this many places.
    LidsReassigned(SubnetId, usize),
    /// A new LID or MAC. Peers' address handles go stale.
    NewLinkAddress(InterfaceId),
    /// Members of the IPoIB broadcast group get an error with this status.
    BroadcastError(InterfaceId, i32),
    PkeyMoved(InterfaceId),
    GidMoved(InterfaceId),
    /// The address is removed and added again at once, at the same index.
    GidReplaced(InterfaceId),
    /// A spurious port event.
    FalseAlarm(InterfaceId, PortChange),
    /// An outsider sends a SIDR request to each listener on the port.
    StrangerAsks(InterfaceId),
    /// Each completion queue yields its first completions once more.
    CompletionsRepeated(InterfaceId),
    QpFatal(InterfaceId),
    CqError(InterfaceId),
}

impl World {
    pub(super) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub(super) fn find_fault<T>(&self, matching: impl Fn(Fault) -> Option<T>) -> Option<T> {
        self.faults.iter().copied().find_map(matching)
    }

    /// Whether a filter drops the frame. A frame of [`Flow::Any`] passes those for one kind.
    pub(super) fn is_dropped(&self, from: PortId, to: PortId, flow: Flow, len: usize) -> bool {
        let hits = |it: Option<InterfaceId>, port: PortId| {
            it.is_none_or(|it| it == self.ports[port].interface)
        };
        self.faults.iter().any(|fault| matches!(*fault, Fault::Dropped(it) if hits(it.from, from) && hits(it.to, to) && [Flow::Any, flow].contains(&it.flow) && len > it.above))
    }

    pub fn inject(&mut self, fault: Fault) {
        trace!(self, "FAULT {fault:?}");
        let is_new = !self.has(fault);
        self.faults.push(fault);
        if is_new {
            self.apply_fault(fault, true);
        }
    }

    pub fn heal(&mut self, fault: Fault) {
        trace!(self, "HEALED {fault:?}");
        if let Some(index) = self.faults.iter().position(|other| *other == fault) {
            self.faults.remove(index);
            if !self.has(fault) {
                self.apply_fault(fault, false);
            }
        }
    }

    fn apply_fault(&mut self, fault: Fault, begins: bool) {
        match fault {
            Fault::InterfaceDown(interface) | Fault::AddressRemoved(interface) => {
                let port = self.interfaces[interface].port;
                if !self.is_infiniband(port) {
                    // A GID that comes back takes any free index.
                    self.ports[port].gid_index += u8::from(!begins && self.rng.bool());
                    self.ports[port].gid_generation += 1;
                    self.raise_port(port, PortChange::Gid);
                } else if fault == Fault::InterfaceDown(interface) {
                    self.ipoib_restart(port);
                }
            }
            Fault::DeviceRemoved(interface) if begins => {
                self.remove_device(self.interfaces[interface].primary);
            }
            Fault::DeviceRemoved(_) => self.return_devices(),
            Fault::UnicastHeld(_) => self.release_held(),
            Fault::BondFailover(interface) => self.switch_bond(interface, begins),
            Fault::PkeyRemoved(interface) => self.change_pkey(self.interfaces[interface].port),
            _ => (),
        }
        self.update_ports();
        // Stalled send queues may be free to move again.
        for qp in self.qps.keys().collect::<Vec<_>>() {
            self.ring_doorbell(qp);
        }
    }

    fn switch_bond(&mut self, interface: InterfaceId, to_standby: bool) {
        let (primary, machine) = (
            self.interfaces[interface].primary,
            self.interfaces[interface].machine,
        );
        let standby = self.interfaces[interface].standby.unwrap_or_else(|| {
            let device = self.add_device(machine);
            self.add_port(device, self.ports[primary].subnet, interface)
        });
        let (old, new) = if to_standby {
            (primary, standby)
        } else {
            (standby, primary)
        };
        self.interfaces[interface].standby = Some(standby);
        self.interfaces[interface].port = new;
        for id in self.ids_where(|id| id.bound.is_some_and(|bound| bound.port == old)) {
            self.report(id, CmEvent::AddressChange);
        }
    }

    fn change_pkey(&mut self, port: PortId) {
        if self.is_infiniband(port) {
            self.raise_port(port, PortChange::Pkey);
            self.void_memberships(port);
            self.ipoib_restart(port);
        }
    }

    /// Brings each port up or down, as the faults now demand.
    pub(super) fn update_ports(&mut self) {
        for port in 0..self.ports.len() {
            let (interface, infiniband) = (self.ports[port].interface, self.is_infiniband(port));
            let down = self.devices[self.ports[port].device].context.is_none()
                || self.has(Fault::CableOut(interface))
                || self.has(Fault::InterfaceDown(interface)) && !infiniband
                || self.has(Fault::BondFailover(interface))
                    && self.interfaces[interface].primary == port;
            if self.ports[port].active != down {
                continue;
            }
            self.ports[port].active = !down;
            self.raise_port(
                port,
                if down {
                    PortChange::Error
                } else {
                    PortChange::Active
                },
            );
            self.ipoib_restart(port);
            if down && infiniband {
                self.void_memberships(port);
                self.evict(port);
            }
        }
    }

    pub fn cause(&mut self, mishap: Mishap) {
        trace!(self, "MISHAP {mishap:?}");
        let port_of = |world: &Self, interface: InterfaceId| world.interfaces[interface].port;
        match mishap {
            Mishap::Reregister(it) => self.reregister(port_of(self, it), PortChange::Reregister),
            Mishap::Eviction(it) => self.evict(port_of(self, it)),
            Mishap::NewSubnetManager(subnet) => {
                let ports = self.subnets[subnet].ports.clone();
                if ports.iter().all(|port| self.is_infiniband(*port)) {
                    self.evict_all(subnet);
                    ports
                        .into_iter()
                        .for_each(|it| self.raise_port(it, PortChange::SubnetManager));
                }
            }
            Mishap::LidsReassigned(subnet, by) => {
                let ports = self.subnets[subnet].ports.clone();
                if !ports.is_empty() && ports.iter().all(|port| self.is_infiniband(*port)) {
                    self.evict_all(subnet);
                    self.rotate_lids(subnet, by);
                    self.has_moved_lids = true;
                    ports
                        .into_iter()
                        .for_each(|it| self.reregister(it, PortChange::Lid));
                }
            }
            Mishap::NewLinkAddress(it) => {
                let port = port_of(self, it);
                self.renumber(port);
                self.reregister(port, PortChange::Lid);
                if !self.is_infiniband(port) {
                    self.report_new_mac(port);
                }
            }
            Mishap::PkeyMoved(it) => {
                let port = port_of(self, it);
                self.ports[port].pkey_index += u16::from(self.is_infiniband(port));
                self.change_pkey(port);
            }
            Mishap::GidMoved(it) => {
                let port = port_of(self, it);
                self.ports[port].gid_index += 1;
                self.raise_port(port, PortChange::Gid);
            }
            Mishap::GidReplaced(it) => {
                let port = port_of(self, it);
                self.ports[port].gid_generation += u32::from(!self.is_infiniband(port));
                self.raise_port(port, PortChange::Gid);
            }
            Mishap::BroadcastError(it, status) => self.fail_broadcast(port_of(self, it), status),
            Mishap::CompletionsRepeated(it) => self.repeat_completions(port_of(self, it)),
            Mishap::StrangerAsks(it) => self.ask_as_stranger(port_of(self, it)),
            Mishap::FalseAlarm(it, change) => self.raise_port(port_of(self, it), change),
            Mishap::QpFatal(it) | Mishap::CqError(it) => {
                let candidates = self.ports[port_of(self, it)].qps.clone();
                let Some(qp) = self.rng.choice(candidates) else {
                    return;
                };
                let parts = self.qps[qp].parts;
                if mishap == Mishap::QpFatal(it) {
                    self.kill_qp(qp);
                } else {
                    let cq = if self.rng.bool() {
                        parts.send_cq
                    } else {
                        parts.receive_cq
                    };
                    self.break_cq(cq);
                }
            }
        }
    }

    fn reregister(&mut self, port: PortId, change: PortChange) {
        if self.is_infiniband(port) {
            self.raise_port(port, change);
            self.void_memberships(port);
            self.ipoib_restart(port);
        }
    }
}
