//! All of a ring's state, and its turns in the host's loop. It never calls the host.

mod receiving;
mod sending;

use std::net::IpAddr;
use std::time::Duration;

pub use self::sending::Outgoing;
use super::hearing::{Duties, Hearing};
use super::inbox::{Delivery, Inbox, Slots};
use super::job::Worker;
use super::moderation::Moderation;
use super::path::Path;
use super::paths::Paths;
use super::pool::Pool;
use super::send_queue::To;
use super::token_filter::TokenFilter;
use super::{Config, Status, Time, earliest};
use crate::fabric::Ready;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::signal::Signal;

/// Beyond a visit's data: membership messages, and those of other threads.
const SPARE_COPIES: usize = 16;
/// More of our own messages than this can only pile up if the loop has stopped.
const MAX_COPIES: usize = 1024;

pub(super) struct Node<W: Worker> {
    pub paths: Paths<W>,
    inbox: Inbox<Slots<W>>,
    /// For this node's own messages, which it hears without the fabric.
    copies: Pool,
    hearing: Hearing,
    moderation: Moderation,
    token_filter: TokenFilter,
    target_is_self: bool,
    /// Each path's receive slots that the host is reading.
    slots_lent: [usize; PATHS],
    /// Multicasts in a row that no path could take.
    pub multicast_failures: u32,
}

impl<W: Worker> Node<W> {
    pub fn new(paths: Paths<W>, token_timeout: Duration) -> Self {
        let cx = &paths.preferred().cx;
        let copies = (cx.config.max_messages as usize)
            .saturating_add(SPARE_COPIES)
            .min(MAX_COPIES);
        Self {
            inbox: Inbox::new(copies + paths.all.len() * usize::from(cx.sizes.slab.receive_slots)),
            copies: Pool::new(copies, MAX_COPIES, cx.sizes.frame_bytes),
            hearing: Hearing::new(token_timeout, cx.now),
            moderation: Moderation::new(&cx.config),
            token_filter: TokenFilter::default(),
            target_is_self: false,
            slots_lent: [0; PATHS],
            multicast_failures: 0,
            paths,
        }
    }

    fn now(&self) -> Time {
        self.paths.preferred().cx.now
    }

    fn config(&self) -> &Config {
        &self.paths.preferred().cx.config
    }

    /// Threads read the clock before they have the lock, so they can bring an earlier time.
    pub fn advance(&mut self, now: Time) {
        for path in &mut self.paths.all {
            path.cx.now = path.cx.now.max(now);
        }
    }

    /// The start of a turn. Returns this node's identity if the host is now to be started.
    pub fn begin_turn(&mut self, ready: Ready) -> Option<IpAddr> {
        self.paths
            .all
            .iter_mut()
            .for_each(|path| path.catch_up(ready));
        let identity = self.paths.try_start();
        if identity.is_some() {
            self.hearing.start_listening(self.now());
        }
        self.harvest();
        self.tick();
        identity
    }

    /// The end of a turn: nothing stays unposted, and the next arrival will wake the loop. If
    /// only a marked one will, it may return a time after which to wake the loop anyway.
    pub fn end_turn(&mut self) -> Option<Duration> {
        self.tick();
        let (wake, alarm) = self.moderation.tick(self.now());
        self.paths.all.iter_mut().for_each(|path| path.arm(wake));
        self.harvest();
        self.paths.post();
        self.paths.repost();
        alarm
    }

    fn tick(&mut self) {
        let duties = self.hearing.tick(self.now());
        self.perform(duties);
        if let Some(closed) = self.paths.tick().any() {
            self.inbox.forget_slots(closed);
        }
        self.paths.post();
    }

    /// When the loop is needed next; now or earlier if there is work already.
    pub fn deadline(&self) -> Option<Time> {
        let token = self.inbox.tokens.front();
        if !self.inbox.multicasts.is_empty() || token.is_some_and(Delivery::is_own) {
            return Some(self.now());
        }
        earliest([
            self.paths.deadline(),
            self.hearing.deadline(token.is_some()),
            self.moderation.deadline(self.now()),
        ])
    }

    fn perform(&mut self, duties: Duties) {
        if let Some(notice) = duties.notice {
            self.paths.all[0].cx.report(notice);
        }
        if duties.beacon {
            self.paths.signal(PathSet::BOTH, To::Group, Signal::Beacon);
        }
        if duties.question {
            self.paths
                .signal(PathSet::BOTH, To::Target, Signal::Question);
        }
        if duties.inspect {
            self.paths.all.iter_mut().for_each(Path::inspect);
        }
        if duties.register_again {
            self.paths.all.iter_mut().for_each(Path::register_again);
        }
    }

    /// `None` for a node whose address is not known.
    pub fn set_target(&mut self, target: Option<IpAddr>, token_timeout: Duration) {
        self.end_ring();
        self.hearing.token_timeout = token_timeout;
        self.target_is_self = target.is_some() && target == self.paths.identity();
        self.paths.post();
        self.paths
            .set_target(target.filter(|_| !self.target_is_self));
        self.doubt_nodelists();
    }

    pub fn set_ring_size(&mut self, size: u32) {
        self.hearing.ring_size = size;
        self.paths.set_ring_size(size);
    }

    /// The host has given up its token and is looking for a new membership.
    pub fn end_ring(&mut self) {
        self.paths.suspend_target();
        if self.hearing.stands_aside(self.now()) {
            self.discard_tokens();
        }
        self.hearing.on_ring_end(self.now());
        self.moderation.on_ring_end(self.now());
    }

    /// Has the lists read again in the next turn.
    pub fn doubt_nodelists(&mut self) {
        self.paths
            .all
            .iter_mut()
            .for_each(|path| path.nodelist.stale = true);
    }

    /// Pushes the last sends out. Returns true when they have left, or cannot.
    pub fn drain_sends(&mut self) -> bool {
        self.paths
            .all
            .iter_mut()
            .map(Path::drain_sends)
            .filter(|drained| !drained)
            .count()
            == 0
    }

    /// Releases everything. Returns false if a worker is still blocked.
    pub fn close(self) -> bool {
        let Self {
            mut paths, inbox, ..
        } = self;
        drop(inbox);
        paths.all.iter_mut().for_each(Path::close);
        paths
            .all
            .into_iter()
            .map(|path| path.cx.worker.shut_down())
            .filter(|ended| !ended)
            .count()
            == 0
    }

    pub fn status(&self, path: usize) -> Option<Status> {
        let mut status = self.paths.all.get(path)?.status();
        status.buffers.receive_held = self.inbox.slots_held(path) + self.slots_lent[path];
        status.cut_off = self.hearing.is_known_deaf();
        Some(status)
    }
}
