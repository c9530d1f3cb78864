//! The one send queue: its slots, and the address handles that its requests name.
//!
//! Sends are numbered, take the slots in turn and complete in order. So `completed`, `posted` and
//! `staged` give the state of every slot, and a completion frees all slots before its own.

use std::net::IpAddr;
use std::time::Duration;

use super::task::{Garbage, Jobs};
use super::types::To;
use super::work_id::{Kind, WorkId};
use crate::fabric::{Completion, Fabric, POLL_BATCH, Remote, Result, SendRequest};
use crate::report::{Buffers, Counters, DropCause, Drops, QpFailure};
use crate::time::Time;

/// A queue pair counts as stalled if it has sends outstanding and completes none for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Destination<F: Fabric> {
    ah: F::Ah,
    remote: Remote,
    /// The IP address of the peer or the group.
    address: IpAddr,
    /// The handle is in use until this many sends have completed.
    used_until: u64,
}

impl<F: Fabric> Destination<F> {
    pub fn new(ah: F::Ah, remote: Remote, address: IpAddr) -> Self {
        Self {
            ah,
            remote,
            address,
            used_until: 0,
        }
    }
}

/// The queue pair goes first when this is dropped, so that no send outlives its address handle.
pub(super) struct SendQueue<F: Fabric> {
    pub qp: F::Qp,
    destinations: [Option<Destination<F>>; 3],
    /// Replaced destinations, whose handles outstanding sends still use.
    retired: Vec<Destination<F>>,
    pub cq: F::Cq,
    slots: u64,
    completed: u64,
    posted: u64,
    /// The destination and length of each datagram in the slots after `posted`.
    staged: Vec<(To, u16)>,
    /// The start of the wait for the next completion. `None` until the clock is read again, since
    /// the time at which a turn began can be long past when it posts.
    waiting_since: Option<Time>,
    completions: Vec<Completion>,
    /// Datagrams are staged but not posted while there is a failure.
    pub failure: Option<QpFailure>,
    /// Datagrams are staged but not posted while the worker is reviving the queue pair.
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
        Some(self.destinations[to as usize].as_ref()?.remote)
    }

    pub fn address(&self, to: To) -> Option<IpAddr> {
        Some(self.destinations[to as usize].as_ref()?.address)
    }

    /// Datagrams that are staged for `to` go to the new destination.
    pub fn set_destination(&mut self, jobs: &mut impl Jobs<F>, to: To, new: Destination<F>) {
        let old = self.destinations[to as usize].replace(new);
        self.retired.extend(old);
        self.release_retired(jobs);
    }

    /// Slots are used in turn, so this drops all that is staged from the first for `to` onward.
    pub fn clear_destination(&mut self, jobs: &mut impl Jobs<F>, to: To, drops: &mut Drops) {
        if let Some(first) = self.staged.iter().position(|staged| staged.0 == to) {
            drops.add(DropCause::NoRoute, self.staged.drain(first..).count());
        }
        self.retired.extend(self.destinations[to as usize].take());
        self.release_retired(jobs);
    }

    /// Takes a new address handle for a destination, unless that has changed meanwhile.
    pub fn renew(&mut self, jobs: &mut impl Jobs<F>, to: To, remote: Remote, ah: F::Ah) {
        match self.address(to).filter(|_| self.remote(to) == Some(remote)) {
            Some(address) => self.set_destination(jobs, to, Destination::new(ah, remote, address)),
            None => jobs.destroy(Garbage::Ah(ah)),
        }
    }

    /// Copies a datagram into the next slot. A slot must be free, and `to` must be set.
    pub fn stage(&mut self, fabric: &F, slab: &mut F::Slab, to: To, parts: [&[u8]; 2]) {
        let number = self.posted + self.staged.len() as u64;
        fabric.fill_send_slot(slab, work_id(number, self.slots).slot, parts);
        self.staged
            .push((to, (parts[0].len() + parts[1].len()) as u16));
    }

    /// Posts all that is staged as one chain. Only the last send is signalled, and only the last to
    /// each destination is solicited.
    pub fn post(&mut self, fabric: &F, slab: &mut F::Slab, counters: &mut Counters) {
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
        let taken = match fabric.post_sends(&self.qp, slab, chain) {
            Ok(()) => self.staged.len(),
            Err(partly) => {
                self.failure = Some(QpFailure::Call(partly.error));
                partly.posted
            }
        };
        if self.all_completed() {
            self.waiting_since = None;
        }
        for &(to, _) in self.staged.iter().take(taken) {
            self.posted += 1;
            if let Some(destination) = &mut self.destinations[to as usize] {
                destination.used_until = self.posted;
            }
        }
        counters.frames_sent += taken as u64;
        counters
            .drops
            .add(DropCause::SendQueue, self.staged.len() - taken);
        self.staged.clear();
    }

    /// Frees the slots of completed sends. Returns whether a send succeeded.
    pub fn reap(&mut self, jobs: &mut impl Jobs<F>, now: Time) -> Result<bool> {
        let mut succeeded = false;
        while !self.all_completed() {
            self.completions.clear();
            jobs.fabric().poll(&self.cq, &mut self.completions)?;
            for index in 0..self.completions.len() {
                succeeded |= self.complete(self.completions[index]);
            }
            if self.completions.len() < POLL_BATCH {
                break;
            }
        }
        let is_overdue = |since| now >= since + STALL_TIMEOUT;
        if !self.all_completed() && self.waiting_since.is_some_and(is_overdue) {
            self.failure = Some(QpFailure::Stalled);
        }
        self.release_retired(jobs);
        Ok(succeeded)
    }

    /// Starts the stall timer with a time that was read after the last post.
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
                .get_or_insert(QpFailure::Completion(completion.status));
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

    /// Frees the posted slots after a reset of the queue pair, since they will not be read.
    pub fn forget_posted(&mut self) {
        self.completed = self.posted;
    }

    fn release_retired(&mut self, jobs: &mut impl Jobs<F>) {
        let is_unused = |old: &mut Destination<F>| old.used_until <= self.completed;
        for old in self.retired.extract_if(.., is_unused) {
            jobs.destroy(Garbage::Ah(old.ah));
        }
    }

    pub fn can_post(&self) -> bool {
        !self.staged.is_empty() && self.failure.is_none() && !self.paused
    }

    fn all_completed(&self) -> bool {
        self.completed == self.posted
    }

    pub fn is_empty(&self) -> bool {
        self.all_completed() && self.staged.is_empty()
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
