//! Which of a ring's one or two paths each message takes.

use std::net::IpAddr;

use super::failover::{Actions, Failover};
use super::peers::Peers;
use super::ring_path::RingPath;
use crate::fabric::{MTU_MAX, SourceAddress};
use crate::path::{Path, To, Worker};
use crate::time::{Time, earliest};
use crate::wire::path_set::PathSet;
use crate::wire::probe::NodeKey;
use crate::wire::signal::Signal;
use crate::wire::{probe, tunnel};

pub(super) struct Routing<W: Worker> {
    pub paths: Vec<RingPath<W>>,
    /// `None` with one path, and until the host has been started.
    pub failover: Option<Failover>,
    /// The host's last token, kept only with two paths, and empty while the host has no ring.
    last_token: Vec<u8>,
    /// A buffer for probes and tunnels.
    scratch: Vec<u8>,
}

impl<W: Worker> Routing<W> {
    pub fn new(paths: Vec<RingPath<W>>) -> Self {
        let bytes = (paths.len() - 1) * MTU_MAX.max(probe::MAX_BYTES);
        Self {
            paths,
            failover: None,
            last_token: Vec::with_capacity(bytes),
            scratch: Vec::with_capacity(bytes),
        }
    }

    pub fn each_path(&mut self, action: impl FnMut(&mut Path<W>)) {
        let paths = self.paths.iter_mut();
        paths.map(|it| &mut it.path).for_each(action);
    }

    fn among(&mut self, set: PathSet) -> impl Iterator<Item = &mut RingPath<W>> {
        let paths = self.paths.iter_mut().enumerate();
        paths.filter_map(move |(index, path)| set.contains(index).then_some(path))
    }

    /// The paths that have an active port and a group record.
    pub fn up(&self) -> PathSet {
        PathSet::matching(|index| self.paths.get(index).is_some_and(|it| it.path.is_up()))
    }

    pub fn deadline(&self) -> Option<Time> {
        let paths = self.paths.iter().filter_map(RingPath::deadline).min();
        earliest([
            paths,
            self.failover.as_ref().map(|it| it.deadline(self.up())),
        ])
    }

    /// Runs the failover, and does what it decides.
    pub fn tick(&mut self, peers: &mut Peers, now: Time) {
        let up = self.failover.is_some().then(|| self.up());
        if let Some((failover, up)) = self.failover.as_mut().zip(up) {
            let actions = failover.tick(peers, up, now);
            self.perform(actions, peers);
        }
    }

    fn perform(&mut self, actions: Actions, peers: &Peers) {
        let notices = actions.notices.into_iter().enumerate();
        let notices = notices.filter_map(|(index, notice)| Some((index, notice?)));
        for (index, notice) in notices.chain(actions.migration) {
            self.paths[index].path.report(notice);
        }
        for RingPath { path, target, .. } in self.among(actions.retry) {
            path.inspect();
            target.refresh();
        }
        let stale = self.among(actions.resolve_again);
        stale.for_each(|it| it.target.resolve_again());
        self.among(actions.rejoin).for_each(|it| it.path.rejoin());
        let Some(failover) = &self.failover else {
            return;
        };
        if let Some(peer) = failover.target_alternate(peers)
            && !self.paths[1].target.leads_to(peer)
        {
            self.paths[1].set_target(Some(peer));
        }
        if actions.probe {
            let alternate = self.paths[1].path.local;
            for (index, it) in self.paths.iter_mut().enumerate() {
                let port = it.path.config.port;
                failover.write_probe(peers, index, port, alternate, &mut self.scratch);
                it.stage(To::Group, &self.scratch);
                if it.target.is_ours {
                    it.stage(To::Target, &self.scratch);
                }
            }
        }
        if actions.resend_token && !self.last_token.is_empty() {
            self.route_last_token(false);
        }
    }

    /// Stages a multicast. A membership message goes `on_both` paths, so that a late diagnosis of a
    /// path never costs the ring. Returns false if no path took it.
    pub fn multicast(&mut self, message: &[u8], on_both: bool) -> bool {
        let failover = self.failover.as_ref().filter(|_| !on_both);
        let paths = self.among(failover.map_or(PathSet::BOTH, |it| it.multicast));
        paths.fold(false, |taken, it| it.stage(To::Group, message) | taken)
    }

    /// Returns false if no path took or holds the token.
    pub fn send_token(&mut self, token: &[u8]) -> bool {
        if self.failover.is_none() {
            return self.paths[0].send_token(token);
        }
        let is_repeat = token == self.last_token;
        token.clone_into(&mut self.last_token);
        self.route_last_token(is_repeat)
    }

    fn route_last_token(&mut self, on_both: bool) -> bool {
        let Some(route) = self.failover.as_ref().map(|failover| failover.token) else {
            return false;
        };
        let (token, mut taken) = (&self.last_token, false);
        for (index, it) in self.paths.iter_mut().enumerate() {
            if on_both || route.paths.contains(index) {
                taken |= it.send_token(token);
            } else {
                it.target.forget_token();
            }
            if let Some(target) = route.tunnel {
                tunnel::wrap(it.path.config.port, target, token, &mut self.scratch);
                taken |= it.stage(To::Group, &self.scratch);
            }
        }
        taken
    }

    /// `peer` is `None` for this node itself, and for a node whose address is not known.
    pub fn set_target(&mut self, peers: &Peers, peer: Option<IpAddr>, now: Time) {
        self.paths[0].set_target(peer);
        if let Some(failover) = &mut self.failover {
            failover.set_target(peers, peer.map(NodeKey::from), now);
            self.paths[1].set_target(failover.target_alternate(peers));
        }
    }

    /// Stops sending tokens on all paths, as the host has given up its token.
    pub fn suspend_target(&mut self) {
        self.last_token.clear();
        let paths = self.paths.iter_mut();
        paths.for_each(|it| it.target.suspend(&mut it.path));
    }

    pub fn set_ring_size(&mut self, size: u32) {
        self.each_path(|path| path.set_alone(size == 1));
        if let Some(failover) = &mut self.failover {
            failover.ring_size = size;
        }
    }

    /// Repeats a peer's multicast on the other path, if some peer can hear it only there.
    pub fn relay(&mut self, index: usize, source: SourceAddress, frame: &[u8]) {
        let failover = self.failover.as_ref();
        if !failover.is_some_and(|it| it.relays(index, source)) {
            return;
        }
        let port = self.paths[index].path.config.port;
        let other = &mut self.paths[1 - index];
        match tunnel::unwrap(frame, port) {
            Some((target, token)) => {
                tunnel::wrap(other.path.config.port, target, token, &mut self.scratch);
                other.stage(To::Group, &self.scratch)
            }
            None => other.stage(To::Group, frame),
        };
    }

    /// Stages a watchdog signal, except to a target that may run upstream's transport.
    pub fn signal(&mut self, paths: PathSet, to: To, signal: Signal) {
        let paths = self.among(paths);
        for it in paths.filter(|it| to != To::Target || it.target.is_ours) {
            it.stage(to, &signal.encode(it.path.config.port));
        }
    }

    pub fn post(&mut self) {
        self.each_path(Path::post);
    }

    pub fn repost(&mut self) {
        self.each_path(Path::repost);
    }
}
