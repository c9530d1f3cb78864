//! Subnets, machines, adapters, ports and network interfaces.

use std::net::IpAddr;
use std::time::Duration;

use totemiba::fabric::Gid;
use totemiba::wire::address_bytes;

use super::device::ContextId;
use super::fault::Fault;
use super::ipoib::Ipoib;
use super::multicast::KernelGroup;
use super::path::PathId;
use super::queue_pair::QpKey;
use super::subnet_manager::{Forwarding, Group, Rate};
use super::world::World;
use crate::agenda::{Time, us};

pub type SubnetId = usize;
pub type MachineId = usize;
pub type DeviceId = usize;
pub type PortId = usize;
pub type InterfaceId = usize;

pub(super) const FIRST_QPN: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Personality {
    InfiniBand,
    Roce,
    SoftRoce,
}

/// A subnet's fixed properties, including those in which real equipment differs.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub personality: Personality,
    pub mtu: u16,
    /// The latency from port to port.
    pub latency: Duration,
    /// How long switches take to follow a join or a leave.
    pub switch_lag: Duration,
    /// Whether a multicast comes back to the port that sent it.
    pub loopback: bool,
    /// Whether every frame has a GRH: InfiniBand's global routes, and RoCE v1.
    pub always_grh: bool,
    /// Whether sends wait while the port is down, or are discarded.
    pub stalls_when_down: bool,
    /// Whether a reset removes the queue pair's completions from its queues.
    pub reset_purges: bool,
    pub qp_numbers: QpNumbers,
}

/// How adapters number their queue pairs, which decides what a stale address reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpNumbers {
    /// Machines with the same history have the same numbers, and no number is reused.
    Equal,
    /// Each machine's numbers are one above the previous machine's.
    Shifted,
    /// The lowest free number is used, so numbers stay equal across restarts.
    Reused,
}

impl Traits {
    pub fn of(personality: Personality) -> Self {
        Self {
            personality,
            mtu: if personality == Personality::InfiniBand {
                2048
            } else {
                1024
            },
            latency: us(500),
            switch_lag: us(2000),
            loopback: true,
            always_grh: false,
            stalls_when_down: false,
            reset_purges: personality != Personality::SoftRoce,
            qp_numbers: QpNumbers::Equal,
        }
    }
}

pub(super) struct Subnet {
    pub traits: Traits,
    pub ports: Vec<PortId>,
    /// The subnet administrator's records.
    pub groups: Vec<Group>,
    /// The rate of groups that the partition file makes beforehand, if it does.
    pub predefined_rate: Option<Rate>,
    pub last_mlid: u16,
    /// The port that has each LID or MAC.
    pub link_addresses: Vec<Option<PortId>>,
}

#[derive(Default)]
pub(super) struct Machine {
    /// Whether the machine's token listener behaves as upstream's transport does.
    pub upstream: bool,
    /// Whether its SIDR private data ends where that of the first release does.
    pub first_release: bool,
    /// Since when the machine's host has been sending tokens and no joins.
    pub passing_since: Option<Time>,
    pub locked_bytes: u64,
}

pub(super) struct Device {
    pub machine: MachineId,
    pub name: String,
    pub ports: u8,
    /// The device's context, or `None` while the device is removed.
    pub context: Option<ContextId>,
    /// A Soft-RoCE context that holds up the device's deletion.
    pub lingering: Option<ContextId>,
    pub last_qpn: u32,
}

pub(super) struct Port {
    pub device: DeviceId,
    pub number: u8,
    pub subnet: SubnetId,
    pub interface: InterfaceId,
    /// The LID or the MAC.
    pub link_address: u16,
    pub gid_index: u8,
    /// Counts the GIDs that have been at the port's GID index.
    pub gid_generation: u32,
    pub pkey_index: u16,
    /// The port state that was last reported to its users.
    pub active: bool,
    pub ipoib: Ipoib,
    pub groups: Vec<KernelGroup>,
    pub forwarded: Vec<Forwarding>,
    pub qps: Vec<QpKey>,
}

pub(super) struct Interface {
    pub machine: MachineId,
    pub addresses: Vec<IpAddr>,
    pub primary: PortId,
    /// The other member of the bond, on another adapter, made when it is first needed.
    pub standby: Option<PortId>,
    pub port: PortId,
    /// When each peer last answered ARP.
    pub neighbours: Vec<(InterfaceId, Time)>,
}

impl World {
    pub fn add_subnet(&mut self, traits: Traits) -> SubnetId {
        self.subnets.push(Subnet {
            traits,
            ports: Vec::new(),
            groups: Vec::new(),
            predefined_rate: None,
            last_mlid: 0xC000,
            link_addresses: vec![None],
        });
        self.subnets.len() - 1
    }

    pub fn set_first_release(&mut self, machine: MachineId, is_first: bool) {
        self.machines[machine].first_release = is_first;
    }

    pub fn add_machine(&mut self, upstream: bool) -> MachineId {
        self.machines.push(Machine {
            upstream,
            first_release: false,
            ..Machine::default()
        });
        self.machines.len() - 1
    }

    /// Notes that the path's host has sent a token (`is_passing`) or a join.
    pub fn note_passing(&mut self, path: PathId, is_passing: bool) {
        let since = &mut self.machines[self.paths[path].machine].passing_since;
        *since = is_passing.then(|| since.unwrap_or(self.now));
    }

    pub fn add_device(&mut self, machine: MachineId) -> DeviceId {
        let siblings = self
            .devices
            .iter()
            .filter(|device| device.machine == machine)
            .count();
        let name = format!("sim{siblings}");
        let device = Device {
            machine,
            name,
            ports: 0,
            context: None,
            lingering: None,
            last_qpn: FIRST_QPN - 1,
        };
        self.devices.push(device);
        self.plug(self.devices.len() - 1);
        self.devices.len() - 1
    }

    /// Gives the device another port, with an interface on it.
    pub fn add_interface(&mut self, device: DeviceId, subnet: SubnetId) -> InterfaceId {
        let interface = self.interfaces.len();
        let port = self.add_port(device, subnet, interface);
        self.interfaces.push(Interface {
            machine: self.devices[device].machine,
            addresses: Vec::new(),
            primary: port,
            standby: None,
            port,
            neighbours: Vec::new(),
        });
        interface
    }

    pub fn add_address(&mut self, interface: InterfaceId, address: IpAddr) {
        self.interfaces[interface].addresses.push(address);
    }

    pub(super) fn add_port(
        &mut self,
        device: DeviceId,
        subnet: SubnetId,
        interface: InterfaceId,
    ) -> PortId {
        let port = self.ports.len();
        self.devices[device].ports += 1;
        self.subnets[subnet].ports.push(port);
        self.ports.push(Port {
            device,
            number: self.devices[device].ports,
            subnet,
            interface,
            link_address: 0,
            gid_index: 0,
            gid_generation: 0,
            pkey_index: 0,
            active: true,
            ipoib: Ipoib::default(),
            groups: Vec::new(),
            forwarded: Vec::new(),
            qps: Vec::new(),
        });
        self.renumber(port);
        port
    }

    /// Gives the port a new LID or MAC.
    pub(super) fn renumber(&mut self, port: PortId) {
        let state = &mut self.ports[port];
        let table = &mut self.subnets[state.subnet].link_addresses;
        table[usize::from(state.link_address)] = None;
        state.link_address = table.len() as u16;
        table.push(Some(port));
    }

    /// Rotates the subnet's LIDs among its ports by `by` places.
    pub(super) fn rotate_lids(&mut self, subnet: SubnetId, by: usize) {
        let Subnet {
            ports,
            link_addresses,
            ..
        } = &mut self.subnets[subnet];
        let mut lids: Vec<_> = ports
            .iter()
            .map(|port| self.ports[*port].link_address)
            .collect();
        lids.rotate_left(by % ports.len());
        for (&port, lid) in ports.iter().zip(lids) {
            self.ports[port].link_address = lid;
            link_addresses[usize::from(lid)] = Some(port);
        }
    }

    pub(super) fn traits(&self, port: PortId) -> &Traits {
        &self.subnets[self.ports[port].subnet].traits
    }

    pub(super) fn is_infiniband(&self, port: PortId) -> bool {
        self.traits(port).personality == Personality::InfiniBand
    }

    pub(super) fn is_soft(&self, port: PortId) -> bool {
        self.traits(port).personality == Personality::SoftRoce
    }

    pub fn subnet_of(&self, interface: InterfaceId) -> SubnetId {
        self.ports[self.interfaces[interface].port].subnet
    }

    /// The interface that has the address now.
    pub fn interface_with(&self, address: IpAddr) -> Option<InterfaceId> {
        let found = self
            .interfaces
            .iter()
            .position(|it| it.addresses.contains(&address))?;
        (!self.has(Fault::AddressRemoved(found))).then_some(found)
    }

    /// Whether the port is up and is the one that its interface uses.
    pub(super) fn carries(&self, port: PortId) -> bool {
        let state = &self.ports[port];
        state.active && self.interfaces[state.interface].port == port
    }

    pub(super) fn mtu(&self, port: PortId) -> u16 {
        let mtu = self.traits(port).mtu;
        if self.has(Fault::MtuHalved(self.ports[port].interface)) {
            mtu / 2
        } else {
            mtu
        }
    }

    /// The port's GID, which on RoCE is the address itself.
    pub(super) fn gid(&self, port: PortId, address: IpAddr) -> Gid {
        if self.is_infiniband(port) {
            (0xfe80 << 112 | 0x0002_c903 << 32 | port as u128).to_be_bytes()
        } else {
            address_bytes(address)
        }
    }

    /// The GID's index in the port's table. On RoCE, GIDs come and go with the addresses.
    pub(super) fn gid_index(&self, port: PortId) -> Option<u8> {
        let state = &self.ports[port];
        let gone = !self.is_infiniband(port)
            && (self.has(Fault::AddressRemoved(state.interface))
                || self.has(Fault::InterfaceDown(state.interface))
                || self.interfaces[state.interface].port != port);
        (!gone).then_some(state.gid_index)
    }

    pub(super) fn pkey_index(&self, port: PortId) -> Option<u16> {
        let state = &self.ports[port];
        let gone = self.has(Fault::PkeyRemoved(state.interface)) && self.is_infiniband(port);
        (!gone).then_some(state.pkey_index)
    }
}

pub(super) fn address_of(gid: Gid) -> IpAddr {
    IpAddr::from(gid).to_canonical()
}
