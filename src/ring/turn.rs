//! A ring's turn in the host's loop: events, deadlines, and the start and the end of its life.

use std::net::IpAddr;
use std::time::Duration;

use super::failover::Failover;
use super::inbox::Delivery;
use super::ring_path::RingPath;
use super::state::{Ring, Start};
use super::watchdog::Actions;
use crate::fabric::Ready;
use crate::path::{Event, Path, Purpose, To, Worker};
use crate::time::{Time, earliest};
use crate::wire::path_set::PathSet;
use crate::wire::signal::Signal;

/// How long the path that joins first waits for the other, so that a start causes no migration.
const START_GRACE: Duration = Duration::from_millis(500);

impl<W: Worker> Ring<W> {
    /// Returns this node's identity if the host is now to be started.
    pub fn begin_turn(&mut self, ready: Ready) -> Option<IpAddr> {
        for index in 0..self.routing.paths.len() {
            let (path, handler) = self.event_handler(index);
            path.process(ready, handler);
        }
        let identity = self.try_start();
        self.receive();
        self.tick();
        identity
    }

    /// Leaves nothing unposted, and has the next arrival wake the loop. If only a solicited arrival
    /// will do that, this may return a delay after which to wake the loop anyway.
    pub fn end_turn(&mut self) -> Option<Duration> {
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
            target,
        } = &mut self.routing.paths[index];
        let (screening, peers, now) = (&mut self.screening, &mut self.peers, self.now);
        let handler = move |path: &mut Path<W>, event| match event {
            Event::Opened(local) => framing.on_port_opened(local, now),
            Event::Joined => framing.on_group_joined(now),
            Event::TargetStale => target.refresh(),
            Event::TargetReady { moved } => target.on_ready(path, framing, moved),
            Event::Resolved(Purpose::Target, result) => target.on_resolved(path, result),
            Event::Resolved(Purpose::Check, result) => {
                screening.on_resolved(path, peers, result.map(drop))
            }
        };
        (path, handler)
    }

    fn try_start(&mut self) -> Option<IpAddr> {
        let deadline = match self.start {
            Start::NoPathJoined => self.now + START_GRACE,
            Start::By(deadline) => deadline,
            Start::Done => return None,
        };
        let paths = self.routing.paths.iter();
        let joined = paths.filter(|it| it.path.counters.joins > 0).count();
        let identity = self.identity().filter(|_| joined > 0)?;
        if self.now < deadline && joined < self.routing.paths.len() {
            self.start = Start::By(deadline);
            return None;
        }
        self.start = Start::Done;
        let failover = |config| Failover::new(config, identity.into(), self.now);
        self.routing.failover = self.failover_config.map(failover);
        self.watchdog.start_listening(self.now);
        Some(identity)
    }

    fn tick(&mut self) {
        if let Some(actions) = self.watchdog.tick(self.now) {
            self.perform(actions);
        }
        self.routing.tick(&mut self.peers, self.now);
        for (index, it) in self.routing.paths.iter_mut().enumerate() {
            let has_closed = it.tick(|peer| self.peers.take_join_qpn(index, peer));
            if has_closed {
                self.inbox.forget_slots(index);
            }
            match index {
                0 if has_closed => self.screening.on_port_closed(),
                0 => self.screening.tick(&mut it.path, &mut self.peers),
                _ => {}
            }
        }
        self.release_screened();
        self.routing.post();
    }

    /// When the loop is needed next, which is now or earlier if there is work already.
    pub fn deadline(&self) -> Option<Time> {
        let token = self.inbox.tokens.front();
        if !self.inbox.multicasts.is_empty() || token.is_some_and(Delivery::is_own) {
            return Some(self.now);
        }
        let start = match self.start {
            Start::By(deadline) => Some(deadline),
            _ => None,
        };
        let (path_0, peers) = (&self.routing.paths[0].path, &self.peers);
        earliest([
            start,
            self.routing.deadline(),
            self.screening.deadline(path_0, peers),
            self.peers.next_release(self.now).map(|(time, _)| time),
            self.watchdog.deadline(token.is_some()),
            self.moderation.deadline(self.now),
        ])
    }

    /// Does what the multicast watchdog asks for.
    pub fn perform(&mut self, actions: Actions) {
        self.log.report(actions.notice, self.now);
        let routing = &mut self.routing;
        if actions.beacon {
            routing.signal(PathSet::BOTH, To::Group, Signal::Beacon);
        }
        if actions.question {
            routing.signal(PathSet::BOTH, To::Target, Signal::Question);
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
        (0..self.routing.paths.len()).fold(true, |drained, index| {
            let (path, handler) = self.event_handler(index);
            path.collect_results(handler);
            path.drain_sends() && drained
        })
    }

    /// Releases everything. Returns false if a worker is still blocked.
    pub fn close(mut self) -> bool {
        drop(self.inbox);
        self.routing.each_path(Path::close);
        let paths = self.routing.paths.into_iter();
        let ended = Vec::from_iter(paths.map(|it| it.path.shut_down()));
        !ended.contains(&false)
    }
}
