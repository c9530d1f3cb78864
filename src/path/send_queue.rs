//! The one send queue: its slots, and the work requests that send them.
//!
//! Datagrams are numbered and take the slots in turn. Each becomes one request for each of its
//! destinations, and requests complete in order. So a slot is free once every request before the
//! next datagram's first has completed.

use std::time::Duration;

use super::destinations::{Destinations, Recipient};
use super::task::Jobs;
use super::types::To;
use super::work_id::{Kind, WorkId};
use crate::fabric::{Completion, Fabric, POLL_BATCH, Result, SendRequest};
use crate::report::{Buffers, Counters, DropCause, QpFailure};
use crate::time::Time;

/// A queue pair counts as stalled if it has sends outstanding and completes none for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(1);
/// The retry interval for copies that found the queue pair full, as no completion wakes the loop.
const BACKLOG_RETRY: Duration = Duration::from_millis(2);

struct Request {
    id: WorkId,
    to: Recipient,
    slot: u16,
    len: u16,
    solicited: bool,
}

/// The queue pair goes first when this is dropped, so that no send outlives its address handle.
pub(super) struct SendQueue<F: Fabric> {
    pub qp: F::Qp,
    pub destinations: Destinations<F>,
    pub cq: F::Cq,
    /// The number of slots, which is also the queue pair's depth.
    slots: u64,
    /// How many requests have completed, and been posted.
    completed: u64,
    posted: u64,
    /// The number of each outstanding request's datagram, at the request's number modulo the depth.
    datagram_of: Box<[u64]>,
    /// The number of the first datagram in `staged`.
    first_staged: u64,
    /// The destination and length of each datagram that has requests still to be posted.
    staged: Vec<(To, u16)>,
    /// How many of its audience the first staged datagram has been posted to.
    copies_posted: usize,
    chain: Vec<Request>,
    /// When to post what did not fit the queue pair.
    backlog_retry: Time,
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
            destinations: Destinations::new(),
            cq,
            slots: slots.into(),
            completed: 0,
            posted: 0,
            datagram_of: vec![0; slots.into()].into(),
            first_staged: 0,
            staged: Vec::with_capacity(slots.into()),
            copies_posted: 0,
            chain: Vec::with_capacity(slots.into()),
            backlog_retry: Time::ZERO,
            waiting_since: None,
            completions: Vec::with_capacity(POLL_BATCH),
            failure: None,
            paused: false,
        }
    }

    /// Changes the destinations. Staged datagrams go to the new ones, or are dropped.
    pub fn redirect(&mut self, jobs: &mut impl Jobs<F>, change: impl FnOnce(&mut Destinations<F>)) {
        change(&mut self.destinations);
        self.destinations.release(jobs, self.completed, self.posted);
    }

    /// Copies a datagram into the next slot, which must be free.
    #[inline]
    pub fn stage(&mut self, fabric: &F, slab: &mut F::Slab, to: To, parts: [&[u8]; 2]) {
        let number = self.first_staged + self.staged.len() as u64;
        fabric.fill_send_slot(slab, (number % self.slots) as u16, parts);
        let len = parts[0].len() + parts[1].len();
        self.staged.push((to, len as u16));
    }

    /// Posts what is staged as one chain, as far as it fits. Only the last send is signalled.
    pub fn post(&mut self, fabric: &F, slab: &mut F::Slab, counters: &mut Counters, now: Time) {
        if !self.can_post() {
            return;
        }
        let unrouted = self.make_chain();
        counters.drops.add(DropCause::NoRoute, unrouted);
        if !self.staged.is_empty() {
            self.backlog_retry = now + BACKLOG_RETRY;
        }
        if self.chain.is_empty() {
            return;
        }
        let end = self.posted + self.chain.len() as u64;
        let chain = (self.posted..).zip(&self.chain).filter_map(|(number, it)| {
            let destination = self.destinations.of(it.to)?;
            Some(SendRequest {
                wr_id: it.id.encode(),
                slot: it.slot,
                len: it.len,
                ah: &destination.ah,
                qpn: it.to.qpn,
                qkey: destination.address.remote.qkey,
                signalled: number + 1 == end,
                solicited: it.solicited,
            })
        });
        let taken = match fabric.post_sends(&self.qp, slab, chain) {
            Ok(()) => self.chain.len(),
            Err(partly) => {
                self.failure = Some(QpFailure::Call(partly.error));
                partly.posted
            }
        };
        if self.all_completed() {
            self.waiting_since = None;
        }
        self.posted += taken as u64;
        counters.frames_sent += taken as u64;
        let untaken = self.chain.len() - taken;
        counters.drops.add(DropCause::SendQueue, untaken);
    }

    /// Turns staged datagrams into requests. Returns how many had nowhere to go.
    fn make_chain(&mut self) -> usize {
        let room = (self.slots - (self.posted - self.completed)) as usize;
        let (mut datagram, mut unrouted) = (self.first_staged, 0);
        // Both numbers run on without a gap, so one division each is enough.
        let depth = self.slots as u16;
        let mut id = work_id(self.posted, self.slots);
        let mut place = work_id(datagram, self.slots);
        self.chain.clear();
        'staged: for (index, &(to, len)) in self.staged.iter().enumerate() {
            // Only the end of a burst wakes its receivers, and not the peer whose token comes next.
            let next = self.staged.get(index + 1).map(|next| next.0);
            let is_last = next != Some(to);
            let awaits_token =
                |it: Recipient| matches!(next, Some(To::Token(peer)) if it.is_at(peer));
            let single;
            let recipients = match to {
                To::All(audience) => self.destinations.audience(audience),
                _ => {
                    single = self.destinations.recipient(to);
                    single.as_slice()
                }
            };
            unrouted += usize::from(recipients.is_empty());
            for &to in recipients.get(self.copies_posted..).unwrap_or_default() {
                if self.chain.len() == room {
                    break 'staged;
                }
                self.datagram_of[usize::from(id.slot)] = datagram;
                self.chain.push(Request {
                    id,
                    to,
                    slot: place.slot,
                    len,
                    solicited: is_last && !awaits_token(to),
                });
                (id, self.copies_posted) = (id.next(depth), self.copies_posted + 1);
            }
            place = place.next(depth);
            (datagram, self.copies_posted) = (datagram + 1, 0);
        }
        self.staged.drain(..(datagram - self.first_staged) as usize);
        self.first_staged = datagram;
        unrouted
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
        self.destinations.release(jobs, self.completed, self.posted);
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

    /// The number of the request that has this id, unless it has completed before.
    fn outstanding(&self, wr_id: u64) -> Option<u64> {
        let id = WorkId::decode(Kind::Send, wr_id)?;
        let oldest = self.completed % self.slots;
        let number = self.completed + (u64::from(id.slot) + self.slots - oldest) % self.slots;
        (number < self.posted && work_id(number, self.slots) == id).then_some(number)
    }

    /// Frees the posted slots after a reset of the queue pair, since they will not be read.
    pub fn forget_posted(&mut self) {
        self.completed = self.posted;
    }

    pub fn can_post(&self) -> bool {
        !self.staged.is_empty() && self.failure.is_none() && !self.paused
    }

    pub fn deadline(&self) -> Option<Time> {
        self.can_post().then_some(self.backlog_retry)
    }

    fn all_completed(&self) -> bool {
        self.completed == self.posted
    }

    pub fn is_empty(&self) -> bool {
        self.all_completed() && self.staged.is_empty()
    }

    fn datagram_of(&self, request: u64) -> u64 {
        self.datagram_of[(request % self.slots) as usize]
    }

    #[inline]
    pub fn free_slots(&self) -> usize {
        let oldest = match self.all_completed() {
            true => self.first_staged,
            false => self.datagram_of(self.completed),
        };
        (self.slots - (self.first_staged - oldest)) as usize - self.staged.len()
    }

    pub fn count(&self, buffers: &mut Buffers) {
        let is_first_copy =
            |&it: &u64| it == self.completed || self.datagram_of(it - 1) != self.datagram_of(it);
        buffers.send_free = self.free_slots();
        buffers.send_posted = (self.completed..self.posted).filter(is_first_copy).count();
        buffers.send_staged = self.slots as usize - buffers.send_free - buffers.send_posted;
    }
}

fn work_id(number: u64, depth: u64) -> WorkId {
    WorkId {
        kind: Kind::Send,
        slot: (number % depth) as u16,
        generation: (number / depth) as u32,
    }
}
