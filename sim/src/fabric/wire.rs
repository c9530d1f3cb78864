//! A datagram's way from one queue pair to another.

use std::rc::Rc;
use std::time::Duration;

use totemiba::fabric::{Completion, GRH_BYTES, Gid, QpState, Sender};
use totemiba::wire::address_bytes;

use super::completion::{LENGTH_ERROR, OPERATION_ERROR};
use super::fault::{Fault, Flow};
use super::header::{self, Header};
use super::path::PathId;
use super::queue_pair::{Qp, QpKey, Send};
use super::route::{Ah, Domain, is_multicast};
use super::topology::{InterfaceId, PortId, SubnetId, address_of};
use super::world::{Step, World, trace, violation};
use crate::digest::Observed;

pub(super) const QKEY: u32 = 0x0123_4567;
pub(super) const MULTICAST_QPN: u32 = 0xff_ffff;

/// A datagram that an adapter has sent.
#[derive(Clone, Debug)]
pub struct Tapped {
    pub path: PathId,
    pub multicast: bool,
    pub solicited: bool,
    pub service_level: u8,
    pub traffic_class: u8,
    pub payload: Vec<u8>,
}

pub struct Packet {
    to: Destination,
    sender: Sender,
    header: Header,
    solicited: bool,
    payload: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Destination {
    Qp(u32),
    Group(Gid, u16),
}

/// Whether a frame is one of totemiba's own, which upstream neither sends nor understands.
fn is_totemiba_frame(payload: &[u8]) -> bool {
    matches!(payload, [0x40..=0x6f, ..])
}

impl World {
    fn can_send(&self, port: PortId) -> bool {
        self.carries(port) && !self.has(Fault::Mute(self.ports[port].interface))
    }

    fn can_hear(&self, port: PortId) -> bool {
        self.carries(port) && !self.has(Fault::Deaf(self.ports[port].interface))
    }

    pub(super) fn reaches(&self, from: PortId, to: PortId) -> bool {
        self.ports[from].subnet == self.ports[to].subnet
            && self.can_send(from)
            && self.can_hear(to)
            && !self.has(Fault::SwitchDead(self.ports[to].subnet))
            && !self.has(Fault::OneWay(
                self.ports[from].interface,
                self.ports[to].interface,
            ))
            && self.pkey_index(from).and(self.pkey_index(to)).is_some()
    }

    /// The delay of each copy that gets through: none, one or two.
    pub(super) fn transit(&mut self, subnet: SubnetId) -> [Option<Duration>; 2] {
        let latency = self.subnets[subnet].traits.latency;
        let mut copies = [Some(latency), None];
        for index in 0..self.faults.len() {
            let fault = self.faults[index];
            match fault {
                Fault::Loss(it, percent) if it == subnet && self.chance(percent) => {
                    return [None; 2];
                }
                Fault::Duplication(it) if it == subnet && self.chance(30) => {
                    copies[1] = Some(latency * self.rng.u32(1..4));
                }
                Fault::Reordering(it) if it == subnet => {
                    copies[0] = Some(latency + latency * self.rng.u32(..300) / 100);
                }
                _ => (),
            }
        }
        copies
    }

    /// The adapter works through the send queue.
    pub(super) fn transmit(&mut self, qp: QpKey) {
        let Some(state) = self.qps.get_mut(qp) else {
            return;
        };
        state.transmit_due = false;
        let bound = state.domain.bound;
        if self.contexts[bound.context].revoked {
            return;
        }
        let stalled = self.has(Fault::SendsStalled(self.ports[bound.port].interface))
            || self.traits(bound.port).stalls_when_down && !self.ports[bound.port].active;
        while let Some(&send) = self.qps[qp].sends.get(self.qps[qp].executed) {
            if self.qps[qp].state != QpState::ReadyToSend {
                return self.flush_sends(qp);
            }
            if stalled {
                return;
            }
            let status = self.emit(qp, send);
            self.finish_send(qp, status);
            if status != 0 && self.is_soft(bound.port) {
                self.break_qp(qp);
            } else if status != 0 {
                self.qps[qp].state = QpState::SendError;
            }
        }
    }

    /// Returns the completion's status. Success says nothing about delivery.
    fn emit(&mut self, qp: QpKey, send: Send) -> u32 {
        let Qp {
            domain:
                Domain {
                    path,
                    bound,
                    pkey_index,
                    ..
                },
            number,
            parts,
            ..
        } = self.qps[qp];
        let (port, soft) = (bound.port, self.is_soft(bound.port));
        let slot = &self.slabs[parts.slab].send[usize::from(send.slot)].bytes;
        let (Some(&ah), Some(payload)) = (self.ahs.get(send.ah), slot.get(..send.len.into()))
        else {
            violation!(
                self,
                "{} sends with a released handle or an unfilled slot",
                self.paths[path].name
            );
            return OPERATION_ERROR;
        };
        let payload = payload.to_vec();
        self.observe(path, Observed::Datagram, &payload);
        self.check_recipient(path, &payload);
        let has_source = self.gid_index(port) == Some(ah.sgid_index)
            && self.ports[port].gid_generation == ah.gid_generation;
        let unroutable = soft && (!has_source || self.contexts[bound.context].removed);
        if unroutable || self.has(Fault::SendsFail(self.ports[port].interface)) {
            trace!(self, "{} fails a send", self.paths[path].name);
            return OPERATION_ERROR;
        }
        if send.len > self.mtu(port) {
            return if soft { 0 } else { LENGTH_ERROR };
        }
        let valid = has_source && pkey_index == self.pkey_index(port) && send.qkey == QKEY;
        if valid && !(self.is_upstream(port) && is_totemiba_frame(&payload)) {
            if let Some(tap) = &mut self.tap {
                tap.push(Tapped {
                    path,
                    multicast: is_multicast(&ah.dgid),
                    solicited: send.solicited,
                    service_level: ah.service_level,
                    traffic_class: ah.traffic_class,
                    payload: payload.clone(),
                });
            }
            self.launch(
                port,
                self.gid(port, bound.local.ip()),
                number,
                &ah,
                send,
                payload,
            );
        }
        0
    }

    /// Older nodes know neither heartbeats nor relays. Both name the node that they go to.
    fn check_recipient(&mut self, path: PathId, payload: &[u8]) {
        let recipient = match payload {
            [0x49, _, _, _, _, _, flags, ..] if flags & 2 != 0 => payload.get(40..56),
            [0x48 | 0x49, ..] => payload.get(24..40),
            _ => None,
        };
        let address = recipient.and_then(|it| it.try_into().ok()).map(address_of);
        if let Some(interface) = address.and_then(|it| self.interface_with(it)) {
            let machine = &self.machines[self.interfaces[interface].machine];
            if machine.upstream || machine.first_release {
                violation!(
                    self,
                    "{} sends an older node a frame that it does not know",
                    self.paths[path].name
                );
            }
        }
    }

    fn launch(
        &mut self,
        port: PortId,
        source: Gid,
        from_qpn: u32,
        ah: &Ah,
        Send { qpn, solicited, .. }: Send,
        payload: Vec<u8>,
    ) {
        let (traits, subnet) = (*self.traits(port), self.ports[port].subnet);
        let multicast = is_multicast(&ah.dgid);
        let lid = if self.is_infiniband(port) {
            self.ports[port].link_address
        } else {
            0
        };
        // Upstream sends tokens from a separate queue pair.
        let from_qpn = if self.is_upstream(port) && !multicast {
            from_qpn | 1 << 23
        } else {
            from_qpn
        };
        let packet = Rc::new(Packet {
            to: if multicast {
                Destination::Group(ah.dgid, ah.link_address)
            } else {
                Destination::Qp(qpn)
            },
            sender: Sender {
                qpn: from_qpn,
                lid,
                has_grh: ah.is_global,
                ..Sender::default()
            },
            header: match ah.is_global {
                true => header::build(&traits, &source, &ah.dgid, payload.len()),
                false => header::junk(),
            },
            // Upstream never sets the solicited flag.
            solicited: solicited && !self.is_upstream(port),
            payload,
        });
        if !multicast {
            // Soft-RoCE leaves the MAC to the IP stack, which looks it up for each frame.
            let to = if self.is_soft(port) {
                self.interface_with(address_of(ah.dgid))
                    .map(|it| self.interfaces[it].port)
            } else {
                let table = &self.subnets[subnet].link_addresses;
                table.get(usize::from(ah.link_address)).copied().flatten()
            };
            let to = to.filter(|to| !self.has(Fault::DeafToUnicast(self.ports[*to].interface)));
            return to
                .into_iter()
                .for_each(|to| self.carry_or_hold(port, to, &packet));
        }
        if qpn != MULTICAST_QPN {
            return;
        }
        for index in 0..self.subnets[subnet].ports.len() {
            let to = self.subnets[subnet].ports[index];
            if to == port {
                if traits.loopback {
                    self.arrive(port, &packet);
                }
            } else if self.is_forwarded(to, &ah.dgid, ah.link_address)
                && !self.has(Fault::DeafToMulticast(self.ports[to].interface))
            {
                self.carry(port, to, &packet);
            }
        }
    }

    fn carry_or_hold(&mut self, from: PortId, to: PortId, packet: &Rc<Packet>) {
        if self.has(Fault::UnicastHeld(self.ports[from].interface)) {
            self.held.push((from, to, packet.clone()));
        } else {
            self.carry(from, to, packet);
        }
    }

    pub(super) fn release_held(&mut self) {
        for (from, to, packet) in std::mem::take(&mut self.held) {
            self.carry_or_hold(from, to, &packet);
        }
    }

    fn carry(&mut self, from: PortId, to: PortId, packet: &Rc<Packet>) {
        let flow = match packet.to {
            Destination::Qp(_) => Flow::Unicast,
            Destination::Group(..) => Flow::Multicast,
        };
        let passes =
            self.reaches(from, to) && !self.is_dropped(from, to, flow, packet.payload.len());
        // An adapter loops a frame for its own LID back.
        if (from == to || passes) && packet.payload.len() <= self.mtu(to).into() {
            for delay in self.transit(self.ports[to].subnet).into_iter().flatten() {
                self.after(delay, Step::Arrive(to, packet.clone()));
            }
        }
    }

    pub(super) fn arrive(&mut self, port: PortId, packet: &Packet) {
        if self.is_upstream(port) && is_totemiba_frame(&packet.payload) {
            return;
        }
        for index in 0..self.ports[port].qps.len() {
            let key = self.ports[port].qps[index];
            let qp = &self.qps[key];
            let addressed = match packet.to {
                Destination::Qp(qpn) => qp.reached_as == qpn,
                Destination::Group(mgid, mlid) => qp.groups.contains(&(mgid, mlid)),
            };
            if addressed
                && qp.receives_frames()
                && qp.domain.pkey_index == self.pkey_index(port)
                && !self.contexts[qp.domain.bound.context].removed
            {
                self.receive(key, packet);
            }
        }
    }

    fn receive(&mut self, qp: QpKey, packet: &Packet) {
        let state = &mut self.qps[qp];

        let Some(request) = state.receives.pop_front() else {
            let path = state.domain.path;
            self.paths[path].overruns += 1;
            trace!(self, "{} has no buffer for a frame", self.paths[path].name);
            return;
        };
        self.slabs[state.parts.slab].receive.borrow_mut()[usize::from(request.slot)]
            .write(&packet.header, &packet.payload);
        let byte_len = (GRH_BYTES + packet.payload.len()) as u32;
        let completion = Completion {
            wr_id: request.wr_id,
            status: 0,
            byte_len,
            sender: packet.sender,
        };
        self.finish_receive(qp, request.slot, completion, packet.solicited);
    }

    /// Sends `payload` from outside the cluster to each queue pair on the interface.
    pub fn send_from_stranger(&mut self, interface: InterfaceId, payload: &[u8]) {
        let port = self.interfaces[interface].port;
        let source = address_bytes([192, 0, 2, 99].into());
        let header = header::build(self.traits(port), &source, &source, payload.len());
        for qp in self.ports[port].qps.clone() {
            // The sender uses the receiver's own QPN, so a QPN alone cannot identify an echo.
            let qpn = self.qps[qp].reached_as;
            let sender = Sender {
                qpn,
                lid: 0x7fff,
                has_grh: true,
                ..Sender::default()
            };
            let payload = payload.to_vec();
            self.arrive(
                port,
                &Packet {
                    to: Destination::Qp(qpn),
                    sender,
                    header,
                    solicited: false,
                    payload,
                },
            );
        }
    }
}
