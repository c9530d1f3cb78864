//! The one send queue: its slots, and the address handles that its requests name.
//!
//! Sends are numbered, take the slots in turn and complete in order. So three numbers say who has
//! every slot, and a completion frees all that came before it.

use std::time::Duration;

use super::context::Context;
use super::job::{Garbage, Worker};
use super::work_id::{Kind, WorkId};
use crate::fabric::{Completion, Fabric, POLL_BATCH, Remote, Result, SendRequest};
use crate::report::{Buffers, DropCause, Failure};
use crate::time::Time;
use crate::wire::seal::Stream;

/// Sends that take longer than this are taken to be stuck.
const STALL_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum To {
    Group,
    Target,
    /// The node that asked a question.
    Reply,
}

pub(crate) struct Destination<F: Fabric> {
    ah: F::Ah,
    remote: Remote,
    stream: Stream,
    /// The handle is in use until this many sends have completed.
    used_until: u64,
}

impl<F: Fabric> Destination<F> {
    pub fn new(ah: F::Ah, remote: Remote, stream: Stream) -> Self {
        Self {
            ah,
            remote,
            stream,
            used_until: 0,
        }
    }
}

/// The queue pair goes first when this is dropped, so that no send outlives its address handle.
pub(crate) struct SendQueue<F: Fabric> {
    pub qp: F::Qp,
    destinations: [Option<Destination<F>>; 3],
    retired: Vec<Destination<F>>,
    pub cq: F::Cq,
    slots: u64,
    completed: u64,
    posted: u64,
    /// Frames that are in the slots after `posted`. Each has a destination.
    staged: Vec<(To, u16)>,
    /// Since when no send has completed. `None` until the clock is read again, since the time
    /// that a turn started with can be long past by its post.
    waiting_since: Option<Time>,
    completions: Vec<Completion>,
    /// While this is set, frames are staged but not posted.
    pub failure: Option<Failure>,
    /// Likewise while the worker is reviving the queue pair.
    pub paused: bool,
}

impl<F: Fabric> SendQueue<F> {
    pub fn new(qp: F::Qp, cq: F::Cq, slots: u16) -> Self {
        Self {
            qp,
            destinations: [None, None, None],
            retired: Vec::new(),
            cq,
            slots: slots.into(),
            completed: 0,
            posted: 0,
            staged: Vec::with_capacity(slots.into()),
            waiting_since: None,
            completions: Vec::with_capacity(POLL_BATCH),
            failure: None,
            paused: false,
        }
    }

    pub fn remote(&self, to: To) -> Option<Remote> {
        self.destinations[to as usize]
            .as_ref()
            .map(|destination| destination.remote)
    }

    pub fn stream(&self, to: To) -> Option<Stream> {
        self.destinations[to as usize]
            .as_ref()
            .map(|destination| destination.stream)
    }

    /// Frames that are staged go to the new destination, or nowhere.
    pub fn set_destination<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        to: To,
        destination: Option<Destination<F>>,
    ) {
        if destination.is_none()
            && let Some(first) = self.staged.iter().position(|staged| staged.0 == to)
        {
            cx.counters
                .drops
                .add(DropCause::NoRoute, self.staged.drain(first..).count());
        }
        self.retired.extend(std::mem::replace(
            &mut self.destinations[to as usize],
            destination,
        ));
        self.release_retired(cx);
    }

    /// Takes a new handle for a destination, unless that has changed meanwhile.
    pub fn renew<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        to: To,
        remote: Remote,
        ah: F::Ah,
    ) {
        match self.stream(to).filter(|_| self.remote(to) == Some(remote)) {
            Some(stream) => {
                self.set_destination(cx, to, Some(Destination::new(ah, remote, stream)))
            }
            None => cx.release(Garbage::Ah(ah)),
        }
    }

    /// Copies a datagram into the next slot. There must be one, and a destination.
    pub fn stage(&mut self, fabric: &F, slab: &mut F::Slab, to: To, parts: [&[u8]; 2]) {
        let number = self.posted + self.staged.len() as u64;
        fabric.fill_send_slot(slab, work_id(number, self.slots).slot, parts);
        self.staged
            .push((to, (parts[0].len() + parts[1].len()) as u16));
    }

    /// Posts all that is staged as one chain. Only its last send is signalled, and only the last
    /// to each destination asks to wake the receivers.
    pub fn post<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, slab: &mut F::Slab) {
        if !self.can_post() {
            return;
        }
        let end = self.posted + self.staged.len() as u64;
        let mut last_to = [0; 3];
        for (number, &(to, _)) in (self.posted..).zip(&self.staged) {
            last_to[to as usize] = number;
        }
        let chain = (self.posted..)
            .zip(&self.staged)
            .filter_map(|(number, &(to, len))| {
                let Destination { ah, remote, .. } = self.destinations[to as usize].as_ref()?;
                let id = work_id(number, self.slots);
                let (qpn, qkey, signalled) = (remote.qpn, remote.qkey, number + 1 == end);
                Some(SendRequest {
                    wr_id: id.encode(),
                    slot: id.slot,
                    len,
                    ah,
                    qpn,
                    qkey,
                    signalled,
                    solicited: number == last_to[to as usize],
                })
            });
        let taken = match cx.fabric().post_sends(&self.qp, slab, chain) {
            Ok(()) => self.staged.len(),
            Err(partly) => {
                self.failure = Some(Failure::Call(partly.error));
                partly.posted
            }
        };
        if self.is_settled() {
            self.waiting_since = None;
        }
        for &(to, _) in self.staged.iter().take(taken) {
            self.posted += 1;
            if let Some(destination) = &mut self.destinations[to as usize] {
                destination.used_until = self.posted;
            }
        }
        cx.counters.frames_sent += taken as u64;
        cx.counters
            .drops
            .add(DropCause::SendQueue, self.staged.len() - taken);
        self.staged.clear();
    }

    /// Frees what has completed. Returns whether a send succeeded.
    pub fn reap<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) -> Result<bool> {
        let mut succeeded = false;
        while !self.is_settled() {
            self.completions.clear();
            cx.fabric().poll(&self.cq, &mut self.completions)?;
            for index in 0..self.completions.len() {
                succeeded |= self.complete(self.completions[index]);
            }
            if self.completions.len() < POLL_BATCH {
                break;
            }
        }
        let is_overdue = |since| cx.now >= since + STALL_LIMIT;
        if !self.is_settled() && self.waiting_since.is_some_and(is_overdue) {
            self.failure = Some(Failure::Stalled);
        }
        self.release_retired(cx);
        Ok(succeeded)
    }

    /// The clock has just been read.
    pub fn on_clock(&mut self, now: Time) {
        self.waiting_since.get_or_insert(now);
    }

    fn complete(&mut self, completion: Completion) -> bool {
        let Some(number) = self.outstanding(completion.wr_id) else {
            return false;
        };
        self.completed = number + 1;
        self.waiting_since = None;
        if completion.status != 0 {
            self.failure
                .get_or_insert(Failure::Completion(completion.status));
        }
        completion.status == 0
    }

    /// The number of the send that has this id, unless its slot has been freed since.
    fn outstanding(&self, wr_id: u64) -> Option<u64> {
        let id = WorkId::decode(Kind::Send, wr_id)?;
        let oldest_slot = self.completed % self.slots;
        let number = self.completed + (u64::from(id.slot) + self.slots - oldest_slot) % self.slots;
        (number < self.posted && work_id(number, self.slots) == id).then_some(number)
    }

    /// The queue pair was reset, so nothing that was posted will be read.
    pub fn forget_posted(&mut self) {
        self.completed = self.posted;
    }

    fn release_retired<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        let completed = self.completed;
        for old in self
            .retired
            .extract_if(.., |old| old.used_until <= completed)
        {
            cx.release(Garbage::Ah(old.ah));
        }
    }

    pub fn can_post(&self) -> bool {
        !self.staged.is_empty() && self.failure.is_none() && !self.paused
    }

    /// Whether everything that was posted has completed.
    fn is_settled(&self) -> bool {
        self.completed == self.posted
    }

    pub fn is_empty(&self) -> bool {
        self.is_settled() && self.staged.is_empty()
    }

    pub fn free_slots(&self) -> usize {
        (self.slots - (self.posted - self.completed)) as usize - self.staged.len()
    }

    pub fn count(&self, buffers: &mut Buffers) {
        buffers.send_free = self.free_slots();
        buffers.send_staged = self.staged.len();
        buffers.send_posted = (self.posted - self.completed) as usize;
    }
}

fn work_id(number: u64, slots: u64) -> WorkId {
    WorkId {
        kind: Kind::Send,
        slot: (number % slots) as u16,
        generation: (number / slots) as u32,
    }
}
