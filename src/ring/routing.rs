//! A ring's one or two paths as a single way onto the fabric.

use std::net::IpAddr;
use std::time::Duration;

use super::failover::{Failover, Verdict};
use crate::config::FailoverConfig;
use crate::fabric::MTU_MAX;
use crate::path::{Datagram, Path, SourceAddress, To, Traffic, Worker};
use crate::report::{Level, LogLimiter, Notice};
use crate::time::{Time, earliest};
use crate::wire::path_set::PathSet;
use crate::wire::probe::{self, NodeKey, Probe};
use crate::wire::signal::Signal;
use crate::wire::totem::Dialect;
use crate::wire::tunnel;

/// How long the path that joins first waits for the other, so that a start is no migration.
const START_GRACE: Duration = Duration::from_millis(500);

pub(super) struct Routing<W: Worker> {
    pub all: Vec<Path<W>>,
    /// There once the ring has started, if it has two paths.
    pub failover: Option<Failover>,
    /// For what concerns the ring as a whole.
    pub log: LogLimiter,
    failover_config: Option<FailoverConfig>,
    started: bool,
    start_by: Option<Time>,
    /// Both are kept only with two paths. The token is empty while the host has no ring.
    last_token: Vec<u8>,
    scratch: Vec<u8>,
}

impl<W: Worker> Routing<W> {
    pub fn new(preferred: Path<W>, alternate: Option<(Path<W>, FailoverConfig)>) -> Self {
        let (alternate, failover_config) = alternate.unzip();
        let buffer =
            || Vec::with_capacity(failover_config.map_or(0, |_| MTU_MAX.max(probe::MAX_BYTES)));
        Self {
            all: [preferred].into_iter().chain(alternate).collect(),
            failover: None,
            log: LogLimiter::default(),
            failover_config,
            started: false,
            start_by: None,
            last_token: buffer(),
            scratch: buffer(),
        }
    }

    pub fn preferred(&self) -> &Path<W> {
        &self.all[0]
    }

    fn now(&self) -> Time {
        self.preferred().cx.now
    }

    /// The address by which Totem knows this node. Corosync 3 has it from the nodelist.
    pub fn identity(&self) -> Option<IpAddr> {
        let Path { local, cx, .. } = self.preferred();
        local.or((cx.config.dialect == Dialect::V3).then_some(cx.config.configured_address))
    }

    pub fn is_started(&self) -> bool {
        self.started
    }

    /// Returns this node's identity, once: when the host is to be started.
    pub fn try_start(&mut self) -> Option<IpAddr> {
        let has_joined = |path: &Path<W>| path.cx.counters.joins > 0;
        let identity = self
            .identity()
            .filter(|_| !self.started && self.all.iter().any(has_joined))?;
        let now = self.now();
        let start_by = *self.start_by.get_or_insert(now + START_GRACE);
        if now < start_by && !self.all.iter().all(has_joined) {
            return None;
        }
        (self.started, self.start_by) = (true, None);
        self.failover = self
            .failover_config
            .map(|config| Failover::new(config, identity.into(), now));
        Some(identity)
    }

    fn up(&self) -> PathSet {
        PathSet::matching(|path| self.all.get(path).is_some_and(Path::is_up))
    }

    /// The paths that work between us and `peer`, as far as is known.
    pub fn reaching(&self, peer: IpAddr) -> PathSet {
        match &self.failover {
            Some(failover) if Some(peer) != self.identity() => failover.paths_to(peer.into()),
            _ => self.up(),
        }
    }

    fn among(&mut self, set: PathSet) -> impl Iterator<Item = &mut Path<W>> {
        self.all
            .iter_mut()
            .enumerate()
            .filter_map(move |(index, path)| set.contains(index).then_some(path))
    }

    pub fn deadline(&self) -> Option<Time> {
        earliest([
            self.all.iter().filter_map(Path::deadline).min(),
            self.failover
                .as_ref()
                .map(|failover| failover.deadline(self.up())),
            self.start_by,
        ])
    }

    /// Does what is due. Returns the paths whose endpoint was destroyed, and its slots with it.
    pub fn tick(&mut self) -> PathSet {
        let (up, now) = (self.up(), self.now());
        if let Some(verdict) = self
            .failover
            .as_mut()
            .map(|failover| failover.tick(up, now))
        {
            self.carry_out(verdict);
        }
        PathSet::matching(|path| self.all.get_mut(path).is_some_and(Path::tick))
    }

    fn carry_out(&mut self, verdict: Verdict) {
        let notices = verdict
            .notices
            .into_iter()
            .enumerate()
            .filter_map(|(path, notice)| Some((path, notice?)));
        for (path, notice) in notices.chain(verdict.migration) {
            self.all[path].cx.report(notice);
        }
        for path in self.among(verdict.retry) {
            path.inspect();
            path.target.refresh();
        }
        for path in self.among(verdict.resolve_again) {
            path.target.resolve_again();
        }
        self.among(verdict.register_again)
            .for_each(Path::register_again);
        let Some(failover) = &self.failover else {
            return;
        };
        if let Some(peer) = failover
            .target_alternate()
            .filter(|&peer| !self.all[1].target.leads_to(peer))
        {
            self.all[1].set_target(Some(peer));
        }
        if verdict.probe {
            let alternate = self.all[1].local;
            for (index, path) in self.all.iter_mut().enumerate() {
                failover.write_probe(index, path.cx.config.port, alternate, &mut self.scratch);
                path.stage(To::Group, &self.scratch);
                if path.target.is_ours() {
                    path.stage(To::Target, &self.scratch);
                }
            }
        }
        if verdict.resend_token && !self.last_token.is_empty() {
            self.route_last_token(false);
        }
    }

    /// Takes a frame for the next [`Self::post`]. A membership message goes on both paths, so
    /// that a late diagnosis never costs the ring. False if no path took it.
    pub fn multicast(&mut self, frame: &[u8], on_both: bool) -> bool {
        let chosen = self
            .failover
            .as_ref()
            .filter(|_| !on_both)
            .map(|failover| failover.multicast);
        let paths = self.among(chosen.unwrap_or(PathSet::BOTH));
        paths.fold(false, |taken, path| path.stage(To::Group, frame) | taken)
    }

    /// False if no path took or holds it.
    pub fn send_token(&mut self, token: &[u8]) -> bool {
        if self.failover.is_none() {
            return self.all[0].send_token(token);
        }
        let repeated = token == self.last_token;
        token.clone_into(&mut self.last_token);
        self.route_last_token(repeated)
    }

    fn route_last_token(&mut self, on_both: bool) -> bool {
        let Some(route) = self.failover.as_ref().map(|failover| failover.token) else {
            return false;
        };
        let mut taken = false;
        for (index, path) in self.all.iter_mut().enumerate() {
            if on_both || route.paths.contains(index) {
                taken |= path.send_token(&self.last_token);
            } else {
                path.target.forget_token();
            }
            if let Some(target) = route.tunnel {
                tunnel::wrap(
                    path.cx.config.port,
                    target,
                    &self.last_token,
                    &mut self.scratch,
                );
                taken |= path.stage(To::Group, &self.scratch);
            }
        }
        taken
    }

    /// `None` for this node itself, or for one whose address is not known.
    pub fn set_target(&mut self, peer: Option<IpAddr>) {
        let now = self.now();
        self.all[0].set_target(peer);
        if let Some(failover) = &mut self.failover {
            failover.set_target(peer.map(NodeKey::from), now);
            self.all[1].set_target(failover.target_alternate());
        }
    }

    /// The host has given up its token.
    pub fn suspend_target(&mut self) {
        self.last_token.clear();
        for path in &mut self.all {
            path.target.suspend(&mut path.cx);
        }
    }

    pub fn set_ring_size(&mut self, size: u32) {
        self.all
            .iter_mut()
            .for_each(|path| path.set_alone(size == 1));
        if let Some(failover) = &mut self.failover {
            failover.ring_size = size;
        }
    }

    /// With both paths on one fabric, our own multicast can come back through the other.
    pub fn is_echo_of_other_path(&self, path: usize, arrival: &Datagram) -> bool {
        let other = self
            .all
            .get(1 - path)
            .and_then(|path| path.endpoint.as_ref());
        other.is_some_and(|endpoint| endpoint.sent(&arrival.origin))
    }

    /// Returns whether the frame is a peer's probe, and counts.
    pub fn on_probe(&mut self, path: usize, arrival: &Datagram, frame: &[u8]) -> bool {
        let (port, now) = (self.all[path].cx.config.port, self.now());
        Probe::decode(frame, port).is_some_and(|probe| {
            let traffic = Traffic::of(arrival.slot);
            // To a node with one path, a probe is still a sign of life.
            self.failover.as_mut().is_none_or(|failover| {
                failover.on_probe(path, traffic, arrival.station, probe, now)
            })
        })
    }

    /// Repeats a peer's multicast on the other path, if someone can hear it only there.
    pub fn relay(&mut self, path: usize, from: SourceAddress, frame: &[u8]) {
        if !self
            .failover
            .as_ref()
            .is_some_and(|failover| failover.relays(path, from))
        {
            return;
        }
        let port = self.all[path].cx.config.port;
        let other = &mut self.all[1 - path];
        match tunnel::unwrap(frame, port) {
            Some((target, token)) => {
                tunnel::wrap(other.cx.config.port, target, token, &mut self.scratch);
                other.stage(To::Group, &self.scratch)
            }
            None => other.stage(To::Group, frame),
        };
    }

    /// Only our own nodes are sent unicast that is no token.
    pub fn signal(&mut self, paths: PathSet, to: To, signal: Signal) {
        for path in self
            .among(paths)
            .filter(|path| to != To::Target || path.target.is_ours())
        {
            path.stage(to, &signal.encode(path.cx.config.port));
        }
    }

    pub fn post(&mut self) {
        self.all.iter_mut().for_each(Path::post);
    }

    pub fn repost(&mut self) {
        self.all.iter_mut().for_each(Path::repost);
    }

    /// Reports what is no single path's.
    pub fn report(&mut self, notice: Notice) {
        self.log.report(notice, self.now());
    }

    pub fn has_lines(&self) -> bool {
        self.log.has_lines() || self.all.iter().any(|path| path.cx.log.has_lines())
    }

    pub fn take_lines(&mut self) -> Vec<(Level, String)> {
        let is_labelled = self.all.len() > 1;
        let mut lines = Vec::new();
        for (index, path) in self.all.iter_mut().enumerate() {
            for (level, mut line) in path.cx.log.take_lines() {
                if is_labelled {
                    line.insert_str(0, &format!("path {index}: "));
                }
                lines.push((level, line));
            }
        }
        lines.append(&mut self.log.take_lines());
        lines
    }
}
