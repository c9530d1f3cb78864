//! All of a ring's state, and its turns in the host's loop. It never calls the host.

use std::net::IpAddr;
use std::time::Duration;

use super::inbox::{Delivery, Inbox, Slots};
use super::membership::Membership;
use super::moderation::Moderation;
use super::routing::Routing;
use super::token_filter::TokenFilter;
use super::watchdog::{Actions, Watchdog};
use crate::config::{Config, TOKEN_RESERVE};
use crate::fabric::Ready;
use crate::framing::Pool;
use crate::path::{Path, To, Worker};
use crate::report::Status;
use crate::time::{Time, earliest};
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::signal::Signal;

/// Beyond a visit's data: membership messages, and those of other threads.
const SPARE_COPIES: usize = 16;
/// More of our own messages than this can only pile up if the loop has stopped.
const MAX_COPIES: usize = 1024;

pub(super) struct Ring<W: Worker> {
    pub paths: Routing<W>,
    pub inbox: Inbox<Slots<W>>,
    /// For this node's own messages, which it hears without the fabric.
    pub copies: Pool,
    pub membership: Membership,
    pub watchdog: Watchdog,
    pub moderation: Moderation,
    pub token_filter: TokenFilter,
    pub target_is_self: bool,
    /// Each path's receive slots that the host is reading.
    pub slots_lent: [usize; PATHS],
    /// Multicasts in a row that no path could take.
    pub multicast_failures: u32,
}

impl<W: Worker> Ring<W> {
    pub fn new(paths: Routing<W>, token_timeout: Duration) -> Self {
        let cx = &paths.preferred().cx;
        let copies = (cx.config.max_messages as usize)
            .saturating_add(SPARE_COPIES)
            .min(MAX_COPIES);
        Self {
            inbox: Inbox::new(copies + paths.all.len() * usize::from(cx.sizes.slab.receive_slots)),
            copies: Pool::new(copies, MAX_COPIES + TOKEN_RESERVE, cx.sizes.frame_bytes),
            membership: Membership::new(cx.config.dialect, cx.config.ring_number),
            watchdog: Watchdog::new(token_timeout, cx.now),
            moderation: Moderation::new(&cx.config),
            token_filter: TokenFilter::default(),
            target_is_self: false,
            slots_lent: [0; PATHS],
            multicast_failures: 0,
            paths,
        }
    }

    pub fn now(&self) -> Time {
        self.paths.preferred().cx.now
    }

    pub fn config(&self) -> &Config {
        &self.paths.preferred().cx.config
    }

    pub fn advance(&mut self, now: Time) {
        self.paths.all.iter_mut().for_each(|path| path.advance(now));
    }

    /// A reload can change it, and corosync 2 does not tell the transport.
    pub fn set_token_timeout(&mut self, token_timeout: Duration) {
        self.watchdog.token_timeout = token_timeout;
        self.paths.all[0].screening.token_timeout = token_timeout;
    }

    /// The start of a turn. Returns this node's identity if the host is now to be started.
    pub fn begin_turn(&mut self, ready: Ready) -> Option<IpAddr> {
        self.paths
            .all
            .iter_mut()
            .for_each(|path| path.catch_up(ready));
        let identity = self.paths.try_start();
        if identity.is_some() {
            self.watchdog.start_listening(self.now());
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
        let actions = self.watchdog.tick(self.now());
        self.perform(actions);
        if let Some(closed) = self.paths.tick().any() {
            self.inbox.forget_slots(closed);
        }
        self.release_screened();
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
            self.paths.preferred().screening.release_deadline(),
            self.watchdog.deadline(token.is_some()),
            self.moderation.deadline(self.now()),
        ])
    }

    pub fn perform(&mut self, actions: Actions) {
        if let Some(notice) = actions.notice {
            self.paths.report(notice);
        }
        if actions.beacon {
            self.paths.signal(PathSet::BOTH, To::Group, Signal::Beacon);
        }
        if actions.question {
            self.paths
                .signal(PathSet::BOTH, To::Target, Signal::Question);
        }
        if actions.inspect {
            self.paths.all.iter_mut().for_each(Path::inspect);
        }
        if actions.register_again {
            self.paths.all.iter_mut().for_each(Path::register_again);
        }
    }

    /// `None` for a node whose address is not known.
    pub fn set_target(&mut self, target: Option<IpAddr>) {
        self.end_ring();
        self.target_is_self = target.is_some() && target == self.paths.identity();
        self.paths.post();
        self.paths
            .set_target(target.filter(|_| !self.target_is_self));
        self.doubt_nodelists();
    }

    /// The host says this when its commit token has gone round.
    pub fn set_ring_size(&mut self, size: u32) {
        self.membership.on_ring_formed();
        let Path { cx, screening, .. } = &mut self.paths.all[0];
        screening.on_ring_formed(cx, |node| self.membership.has(node));
        self.watchdog.ring_size = size;
        self.paths.set_ring_size(size);
    }

    /// The host has given up its token and is looking for a new membership.
    pub fn end_ring(&mut self) {
        self.paths.suspend_target();
        if self.watchdog.stands_aside(self.now()) {
            self.discard_tokens();
        }
        self.watchdog.on_ring_end(self.now());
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
        let faults = [status.last_error, self.paths.log.last_fault()];
        status.last_error = faults.into_iter().flatten().max_by_key(|(_, at)| *at);
        status.cut_off = self.watchdog.is_known_deaf();
        Some(status)
    }
}
