//! A ring's turn in the host's loop: events, deadlines, and the start and the end of its life.

use std::net::IpAddr;
use std::time::Duration;

use super::addresses;
use super::inbox::Delivery;
use super::ring_path::RingPath;
use super::state::{Ring, Start};
use super::watchdog::Actions;
use crate::config::Multicast;
use crate::fabric::Ready;
use crate::path::{Event, Path, Purpose, ResolveError, Worker};
use crate::time::{Time, earliest, is_due};
use crate::wire::path_set::PathSet;

/// How long a start waits for a second path, so that it causes no migration.
const START_GRACE: Duration = Duration::from_millis(500);
/// How long a single path waits for its join if it can do without. A sound join is quicker, and
/// spares the node a ring of its own.
const JOIN_GRACE: Duration = Duration::from_millis(100);

impl<W: Worker> Ring<W> {
    /// Returns this node's identity if the host is now to be started.
    pub fn begin_turn(&mut self, ready: Ready) -> Option<IpAddr> {
        let identity = self.identity();
        for index in 0..self.routing.paths.len() {
            let (path, handler) = self.event_handler(index);
            path.identity = identity;
            path.process(ready, handler);
            let RingPath { path, finder, .. } = &mut self.routing.paths[index];
            finder.reschedule(path, &self.peers);
        }
        self.peers.has_changed |= self.routing.ports() != self.routing.plan.ports;
        let identity = self.try_start();
        self.receive();
        self.tick();
        identity
    }

    /// Leaves nothing unposted, and has the next arrival wake the loop. If only a solicited arrival
    /// will do that, this may return a delay after which to wake the loop anyway.
    pub fn end_turn(&mut self) -> Option<Duration> {
        // After a long turn, what shows that our token has arrived may not have been read yet.
        if is_due(self.routing.bundler.token_deadline(), self.now) {
            self.receive();
        }
        self.tick();
        let (wake, alarm) = self.moderation.tick(self.now);
        self.routing.each_path(|path| path.arm(wake));
        self.receive();
        self.routing.post();
        self.routing.repost();
        alarm
    }

    /// A path, and the function that hands its events to the parts of the ring that they concern.
    fn event_handler(&mut self, index: usize) -> (&mut Path<W>, impl FnMut(&mut Path<W>, Event)) {
        let RingPath {
            path,
            framing,
            finder,
            target,
            ..
        } = &mut self.routing.paths[index];
        let (screening, peers, now) = (&mut self.screening, &mut self.peers, self.now);
        let token = &self.routing.token;
        let handler = move |path: &mut Path<W>, event| match event {
            Event::Opened(local) => {
                framing.on_port_opened(local, now);
                addresses::restore(path, index, peers);
            }
            Event::HandlesLost => addresses::restore(path, index, peers),
            Event::Joined => {
                framing.on_group_joined(now);
                addresses::suspect_all(PathSet::NONE, peers);
            }
            Event::Changed => addresses::on_port_changed(path, index, peers),
            Event::Asked(introduction) => addresses::on_asked(index, peers, introduction, now),
            Event::HandleMade { peer, moved } => {
                if target.awaits(peer, moved) {
                    target.send(path, framing, token, false);
                }
                addresses::on_handle_made(path, index, peers, peer);
            }
            Event::HandleFailed(peer, cause) => {
                addresses::on_handle_failed(path, index, peers, peer);
                finder.on_failure(path, peers, peer, ResolveError::before_request(cause));
            }
            Event::Resolved(Purpose::Check, result) => {
                let asked = screening.asked().and_then(|it| peers.find(it));
                if let (Some(id), Ok(answer)) = (asked.map(|it| it.id), result) {
                    finder.on_answer(path, peers, id, answer);
                }
                screening.on_resolved(path, peers, result.map(drop));
            }
            Event::Resolved(purpose, result) => finder.on_resolved(path, peers, purpose, result),
        };
        (path, handler)
    }

    fn try_start(&mut self) -> Option<IpAddr> {
        let deadline = match self.start {
            Start::NoPathReady if self.routing.paths.len() == 1 => self.now + JOIN_GRACE,
            Start::NoPathReady => self.now + START_GRACE,
            Start::By(deadline) => deadline,
            Start::Done => return None,
        };
        // A node that knows whom to ask can find its ring by unicast.
        let needs_group =
            self.options.multicast == Multicast::Yes || self.peers.nodelists[0].nodes().is_empty();
        let mut paths = self.routing.paths.iter().map(|it| &it.path);
        let can_start = |it: &Path<W>| it.counters.joins > 0 || !needs_group && it.is_active();
        let is_ready = |it: &Path<W>| it.counters.joins > 0 || it.is_unicast_only();
        let identity = self.identity().filter(|_| paths.clone().any(can_start));
        let Some(identity) = identity else {
            self.start = Start::NoPathReady;
            return None;
        };
        if self.now < deadline && !paths.all(is_ready) {
            self.start = Start::By(deadline);
            return None;
        }
        self.start = Start::Done;
        (self.routing.identity, self.peers.us) = (Some(identity), Some(identity));
        self.peers.track_listed(self.now);
        self.start_failover();
        self.watchdog.start_listening(self.now);
        // knet has started a host that runs it.
        Some(identity).filter(|_| self.beside.is_none())
    }

    fn tick(&mut self) {
        self.replan();
        if is_due(self.schedule.next_round, self.now) {
            self.send_heartbeats();
        }
        if is_due(self.next_review(), self.now) {
            self.review();
            (0..self.routing.paths.len()).for_each(|path| self.review_contact(path));
        }
        if let Some(actions) = self.watchdog.tick(self.now) {
            self.perform(actions);
        }
        self.routing.tick(&mut self.peers, self.now);
        self.replan();
        for (index, it) in self.routing.paths.iter_mut().enumerate() {
            let has_closed = it.tick(&self.routing.token);
            if has_closed {
                self.inbox.forget_slots(index);
                self.peers.has_changed = true;
            }
            it.finder.tick(&mut it.path, &mut self.peers);
            match index {
                0 if has_closed => self.screening.on_port_closed(),
                0 => self.screening.tick(&mut it.path, &mut self.peers),
                _ => {}
            }
        }
        self.release_screened();
        self.replan();
        self.routing.post();
    }

    fn next_review(&self) -> Option<Time> {
        let is_changing_keys = self.authkeys.as_ref().is_some_and(|it| it.is_changing());
        (self.peers.tracked_count() > 0 || is_changing_keys).then_some(self.schedule.next_review)
    }

    /// When the loop is needed next, which is now or earlier if there is work already.
    pub fn deadline(&self) -> Option<Time> {
        let token = self.inbox.tokens.front();
        if self.peers.has_changed
            || !self.inbox.multicasts.is_empty()
            || token.is_some_and(Delivery::is_own)
        {
            return Some(self.now);
        }
        let start = match self.start {
            Start::By(deadline) => Some(deadline),
            _ => None,
        };
        let (path_0, peers) = (&self.routing.paths[0].path, &self.peers);
        earliest([
            start,
            self.schedule.next_round,
            self.next_review(),
            self.routing.deadline(),
            self.screening.deadline(path_0, peers),
            self.peers.release_deadline(),
            self.watchdog.deadline(token.is_some()),
            self.moderation.deadline(self.now),
            self.beside.as_ref().and_then(|it| it.selector.deadline()),
        ])
    }

    /// Does what the multicast watchdog asks for.
    pub fn perform(&mut self, actions: Actions) {
        self.log.report(actions.notice, self.now);
        let routing = &mut self.routing;
        if actions.beacon {
            routing.beacon();
        }
        if actions.question {
            routing.question();
        }
        if actions.inspect {
            routing.each_path(Path::inspect);
        }
        if actions.rejoin {
            routing.each_path(Path::rejoin);
        }
    }

    /// Pushes the last sends out. Returns true when they have left, or cannot.
    pub fn drain_sends(&mut self) -> bool {
        self.routing.post();
        (0..self.routing.paths.len()).fold(true, |drained, index| {
            let (path, handler) = self.event_handler(index);
            path.collect_results(handler);
            path.drain_sends() && drained
        })
    }

    /// Has the workers release everything, and hands each to `end`.
    pub fn close<T>(mut self, end: impl Fn(W) -> T) -> Vec<T> {
        drop((self.inbox, self.loans));
        self.routing.each_path(Path::close);
        let paths = self.routing.paths.into_iter();
        paths.map(|it| end(it.path.into_worker())).collect()
    }
}
