//! Datagram queue pairs: their states, their finite queues and their attachments.

use std::collections::VecDeque;

use slotmap::new_key_type;
use totemiba::fabric::{AsyncEvent, Call, Completion, Gid, QpState, ReceiveRequest, Result, Route};

use super::completion::{CqKey, Entry, FLUSHED, Frees};
use super::memory::SlabKey;
use super::path::PathId;
use super::route::{AhKey, Domain};
use super::topology::{Device, FIRST_QPN, QpNumbers};
use super::world::{Step, World, trace, violation};

new_key_type! { pub struct QpKey; }

#[derive(Clone, Copy)]
pub(super) struct Parts {
    pub send_cq: CqKey,
    pub receive_cq: CqKey,
    pub slab: SlabKey,
    pub send_depth: usize,
    pub receive_depth: usize,
}

pub(super) struct Qp {
    pub domain: Domain,
    pub parts: Parts,
    pub number: u32,
    /// The number that unicast must name. It differs from `number` only on an upstream node.
    pub reached_as: u32,
    pub state: QpState,
    pub groups: Vec<(Gid, u16)>,
    pub resets: u32,
    /// The send queue. A send stays until its completion, or a later send's, is polled.
    pub sends: VecDeque<Send>,
    /// How many of `sends` the adapter has finished.
    pub executed: usize,
    /// The sequence number of the first of `sends`.
    pub retired: u64,
    pub transmit_due: bool,
    pub receives: VecDeque<ReceiveRequest>,
}

/// A posted send. The adapter reads its slot and address handle only when it executes the send.
#[derive(Clone, Copy)]
pub(super) struct Send {
    pub wr_id: u64,
    pub slot: u16,
    pub len: u16,
    pub ah: AhKey,
    pub qpn: u32,
    pub qkey: u32,
    pub signalled: bool,
    pub solicited: bool,
}

impl Qp {
    /// Whether the library must assume that the adapter has yet to read the address handle.
    pub fn may_read(&self, ah: AhKey) -> bool {
        self.state != QpState::Error && self.sends.iter().any(|send| send.ah == ah)
    }

    pub fn receives_frames(&self) -> bool {
        matches!(
            self.state,
            QpState::ReadyToReceive | QpState::ReadyToSend | QpState::SendError
        )
    }
}

impl World {
    pub(super) fn create_qp(&mut self, domain: &Domain, parts: Parts) -> Result<QpKey> {
        self.begin_blocking_in(domain, Call::CreateQp)?;
        let number = self.next_qpn(domain);
        let qp = self.qps.insert(Qp {
            domain: *domain,
            parts,
            number,
            reached_as: number,
            state: QpState::Reset,
            groups: Vec::new(),
            resets: 0,
            sends: VecDeque::new(),
            executed: 0,
            retired: 0,
            transmit_due: false,
            receives: VecDeque::with_capacity(parts.receive_depth),
        });
        self.ports[domain.bound.port].qps.push(qp);
        Ok(qp)
    }

    fn next_qpn(&mut self, domain: &Domain) -> u32 {
        let port = domain.bound.port;
        let (device, numbers) = (self.ports[port].device, self.traits(port).qp_numbers);
        self.devices[device].last_qpn += 1;
        let Device {
            last_qpn, machine, ..
        } = self.devices[device];
        let is_free = |qpn: &u32| {
            !self.qps.values().any(|qp| {
                self.ports[qp.domain.bound.port].device == device
                    && [qp.number, qp.reached_as].contains(qpn)
            })
        };
        match numbers {
            QpNumbers::Equal => last_qpn,
            QpNumbers::Shifted => last_qpn + machine as u32,
            QpNumbers::Reused => (FIRST_QPN..).find(is_free).unwrap_or(last_qpn),
        }
    }

    /// Replaces an upstream node's token queue pair, as each request does. The old QPN dies.
    pub(super) fn replace_token_qp(&mut self, path: PathId, qpn: u32) -> u32 {
        let found = self
            .qps
            .iter()
            .find(|(_, qp)| qp.domain.path == path && qp.number == qpn);
        let Some((qp, &Qp { domain, .. })) = found else {
            return qpn;
        };
        self.qps[qp].reached_as = self.next_qpn(&domain);
        self.qps[qp].reached_as
    }

    pub(super) fn destroy_qp(&mut self, qp: QpKey) {
        self.reset(qp);
        if let Some(state) = self.qps.remove(qp) {
            self.ports[state.domain.bound.port]
                .qps
                .retain(|other| *other != qp);
        }
    }

    fn begin_call_on_qp(&mut self, qp: QpKey, call: Call) -> Result<()> {
        let Domain { path, bound, .. } = self.qps[qp].domain;
        self.begin_call(path, call)?;
        if self.contexts[bound.context].revoked {
            Err(call.failed(libc::EIO))
        } else {
            Ok(())
        }
    }

    /// Begins a blocking call on a queue pair. Such calls are firmware commands.
    fn begin_blocking_on_qp(&mut self, qp: QpKey, call: Call) -> Result<()> {
        self.begin_blocking(self.qps[qp].domain.path, call)?;
        self.begin_call_on_qp(qp, call)
    }

    fn misuse(&mut self, qp: QpKey, what: &str) {
        violation!(self, "{} {what}", self.paths[self.qps[qp].domain.path].name);
    }

    pub(super) fn qp_state(&mut self, qp: QpKey) -> Result<QpState> {
        self.begin_blocking_on_qp(qp, Call::QueryQp)?;
        Ok(self.qps[qp].state)
    }

    pub(super) fn modify_qp(&mut self, qp: QpKey, from: QpState, to: QpState) -> Result<()> {
        use QpState::{Error, Init, ReadyToReceive, ReadyToSend, Reset, SendError};
        self.begin_blocking_on_qp(qp, Call::ModifyQp)?;
        let Qp {
            state,
            number,
            domain,
            ..
        } = self.qps[qp];
        trace!(
            self,
            "{} moves QP {number} from {state:?} to {to:?}", self.paths[domain.path].name
        );
        match (state, to) {
            (_, Reset) => {
                self.paths[domain.path].was_reset = true;
                self.reset(qp);
            }
            (_, Error) => self.break_qp(qp),
            (Reset, Init) | (Init, ReadyToReceive) | (ReadyToReceive | SendError, ReadyToSend)
                if state == from =>
            {
                self.qps[qp].state = to;
            }
            _ => return Err(Call::ModifyQp.failed(libc::EINVAL)),
        }
        Ok(())
    }

    /// Resets the queue pair. Its work requests vanish without completions.
    fn reset(&mut self, key: QpKey) {
        let purges = self.traits(self.qps[key].domain.bound.port).reset_purges;
        let qp = &mut self.qps[key];
        let slab = &mut self.slabs[qp.parts.slab];
        for send in qp.sends.drain(..) {
            slab.free_send(send.slot);
        }
        for request in qp.receives.drain(..) {
            slab.free_receive(request.slot);
        }
        for cq in [qp.parts.send_cq, qp.parts.receive_cq] {
            self.cqs[cq].entries.retain(|entry| {
                if let (true, Frees::Receive { slot }) =
                    ((entry.qp, entry.resets) == (key, qp.resets), entry.frees)
                {
                    slab.free_receive(slot);
                }
                entry.qp != key || !purges
            });
        }
        (qp.state, qp.executed, qp.resets) = (QpState::Reset, 0, qp.resets + 1);
    }

    /// Moves to the error state, and flushes both queues.
    pub(super) fn break_qp(&mut self, qp: QpKey) {
        self.qps[qp].state = QpState::Error;
        self.flush_sends(qp);
        self.flush_receives(qp);
    }

    /// Fails the queue pair as an adapter error would.
    pub(super) fn kill_qp(&mut self, qp: QpKey) {
        let Qp { number, domain, .. } = self.qps[qp];
        self.break_qp(qp);
        self.raise(domain.bound.context, AsyncEvent::QpError { qpn: number });
    }

    pub(super) fn flush_sends(&mut self, qp: QpKey) {
        while self.qps[qp].executed < self.qps[qp].sends.len() {
            self.finish_send(qp, FLUSHED);
        }
    }

    fn flush_receives(&mut self, qp: QpKey) {
        while let Some(request) = self.qps[qp].receives.pop_front() {
            let completion = self.failed_completion(request.wr_id, FLUSHED);
            self.finish_receive(qp, request.slot, completion, false);
        }
    }

    /// Ends the oldest unexecuted send. A failed send completes even if it is unsignalled.
    pub(super) fn finish_send(&mut self, qp: QpKey, status: u32) {
        let state = &mut self.qps[qp];
        let Send {
            wr_id, signalled, ..
        } = state.sends[state.executed];
        let frees = Frees::Sends {
            through: state.retired + state.executed as u64,
        };
        let (cq, resets) = (state.parts.send_cq, state.resets);
        state.executed += 1;
        let completion = match status {
            0 if !signalled => return,
            0 => Completion {
                wr_id,
                ..Completion::default()
            },
            _ => self.failed_completion(wr_id, status),
        };
        self.complete(
            cq,
            Entry {
                completion,
                qp,
                resets,
                frees,
                solicited: false,
            },
        );
    }

    pub(super) fn finish_receive(
        &mut self,
        qp: QpKey,
        slot: u16,
        completion: Completion,
        solicited: bool,
    ) {
        let Qp { parts, resets, .. } = self.qps[qp];
        self.complete(
            parts.receive_cq,
            Entry {
                completion,
                qp,
                resets,
                frees: Frees::Receive { slot },
                solicited,
            },
        );
    }

    pub(super) fn retire(&mut self, entry: &Entry) {
        let Some(qp) = self
            .qps
            .get_mut(entry.qp)
            .filter(|qp| qp.resets == entry.resets)
        else {
            return;
        };
        let slab = &mut self.slabs[qp.parts.slab];
        match entry.frees {
            Frees::Receive { slot } => slab.free_receive(slot),
            Frees::Sends { through } => {
                let count = (through + 1 - qp.retired) as usize;
                for send in qp.sends.drain(..count) {
                    slab.free_send(send.slot);
                }
                (qp.retired, qp.executed) = (through + 1, qp.executed - count);
            }
        }
    }

    /// Accepts one work request. A fault refuses some at random, so chains are posted in part.
    fn admit_request(&mut self, qp: QpKey, call: Call) -> Result<()> {
        match self.begin_call_on_qp(qp, call) {
            Err(error) if error.errno == libc::ENOMEM && self.chance(70) => Ok(()),
            result => result,
        }
    }

    pub(super) fn post_send(&mut self, qp: QpKey, slab: SlabKey, send: Send) -> Result<()> {
        self.admit_request(qp, Call::PostSend)?;
        let state = &mut self.qps[qp];
        if state.sends.len() == state.parts.send_depth {
            return Err(Call::PostSend.failed(libc::ENOMEM));
        }
        if matches!(
            state.state,
            QpState::Reset | QpState::Init | QpState::ReadyToReceive
        ) {
            return Err(Call::PostSend.failed(libc::EINVAL));
        }
        if slab != state.parts.slab || self.ahs[send.ah].domain != state.domain.id {
            self.misuse(qp, "sends with another domain's memory or address handle");
            return Err(Call::PostSend.failed(libc::EINVAL));
        }
        state.sends.push_back(send);
        self.slabs[slab].hold_send(send.slot);
        self.ring_doorbell(qp);
        Ok(())
    }

    pub(super) fn ring_doorbell(&mut self, qp: QpKey) {
        if !std::mem::replace(&mut self.qps[qp].transmit_due, true) {
            let delay = self.between(1, 5);
            self.after(delay, Step::Transmit(qp));
        }
    }

    pub(super) fn post_receive(&mut self, qp: QpKey, request: ReceiveRequest) -> Result<()> {
        self.admit_request(qp, Call::PostReceive)?;
        let state = &mut self.qps[qp];
        if state.state == QpState::Reset {
            return Err(Call::PostReceive.failed(libc::EINVAL));
        }
        if state.receives.len() == state.parts.receive_depth {
            return Err(Call::PostReceive.failed(libc::ENOMEM));
        }
        let held = self.slabs[state.parts.slab].hold_receive(request.slot, &self.delivering);
        state.receives.push_back(request);
        if state.state == QpState::Error {
            self.flush_receives(qp);
        }
        if let Err(complaint) = held {
            self.misuse(qp, complaint);
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, qp: QpKey, route: &Route) -> Result<()> {
        let domain = self.qps[qp].domain;
        self.begin_blocking_in(&domain, Call::Attach)?;
        if self.qps[qp]
            .groups
            .iter()
            .any(|(mgid, _)| *mgid == route.dgid)
        {
            self.misuse(qp, "attaches twice to one group");
        }
        self.qps[qp].groups.push((route.dgid, route.dlid));
        Ok(())
    }

    pub(super) fn detach(&mut self, qp: QpKey, mgid: Gid) {
        self.qps[qp]
            .groups
            .retain(|(attached, _)| *attached != mgid);
    }
}
