//! Failover between a ring's two paths. This module decides, and its caller sends.
//!
//! Every node probes both paths in rounds, to the group and to the token's target. Each probe
//! reports on which paths the others' probes arrive, so a node learns for each peer, direction
//! and kind of traffic what works.

mod choice;
mod migration;

use std::net::IpAddr;
use std::time::Duration;

pub(super) use self::choice::hears_third_node;
use self::migration::{Health, Migration};
use super::peers::{Peers, ProbingPeer};
use crate::config::{FailoverConfig, LinkMode};
use crate::fabric::{SourceAddress, Traffic};
use crate::report::{FailoverStatus, Notice, PathFault};
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::{MAX_REPORTS, NodeKey, Probe, Reports};

const MIN_ROUND: Duration = Duration::from_millis(40);
/// Rounds grow with the cluster, so that no node gets more than 1000 probes a second.
const ROUND_PER_PEER: Duration = Duration::from_millis(2);
/// After this many silent rounds, a peer's report on our unicast is out of date.
const FRESH_ROUNDS: u32 = 6;
const FORGET_ROUNDS: u32 = 25;
/// How long a new target may take to be resolved on both paths before that counts against one.
const RESOLUTION_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TokenRoute {
    pub paths: PathSet,
    /// The target, if the token is also to be multicast in a tunnel.
    pub tunnel: Option<NodeKey>,
}

#[derive(Default)]
pub(super) struct Actions {
    pub probe: bool,
    /// The failed paths to check for faults, and on which to resolve the target again.
    pub retry: PathSet,
    /// The paths of `retry` on which also to rejoin the group.
    pub rejoin: PathSet,
    /// The paths on which the target's probes show that our address handle does not lead to it.
    pub resolve_again: PathSet,
    /// Whether the token's route has gained a path or a tunnel that the last token did not take.
    pub resend_token: bool,
    pub notices: [Option<Notice>; PATHS],
    /// The path that has become the active one, and its log line.
    pub migration: Option<(usize, Notice)>,
}

struct TargetNode {
    node: NodeKey,
    since: Time,
    /// Whether the target's probes arrive here or at another peer. If so, it understands tunnels.
    sends_probes: bool,
    /// The paths on which the target's probes have just changed their source address.
    moved: PathSet,
}

pub(super) struct Failover {
    us: NodeKey,
    pub ring_size: u32,
    mode: LinkMode,
    migration: Migration,
    target: Option<TargetNode>,
    up: PathSet,
    narrow: Option<(usize, u16)>,
    round: u32,
    next_round: Time,
    /// Where the next probe's reports start, if they do not all fit.
    first_report: usize,
    /// Whether a probe has shown a change that cannot wait for the next round.
    has_changed: bool,
    pub multicast: PathSet,
    pub token: TokenRoute,
    /// The paths and source addresses whose multicast this node repeats on the other path.
    relayed: Vec<(usize, SourceAddress)>,
}

impl Failover {
    pub fn new(config: FailoverConfig, preferred: usize, us: NodeKey, now: Time) -> Self {
        Self {
            us,
            ring_size: 0,
            mode: config.mode,
            migration: Migration::new(config.failback_delay, preferred, now),
            target: None,
            up: PathSet::NONE,
            narrow: None,
            round: 0,
            next_round: now,
            first_report: 0,
            has_changed: false,
            multicast: PathSet::BOTH,
            token: TokenRoute {
                paths: PathSet::BOTH,
                tunnel: None,
            },
            relayed: Vec::new(),
        }
    }

    /// The ring moves to this path once it has been armed for the failback delay.
    pub fn prefer(&mut self, path: usize) {
        self.migration.prefer(path);
    }

    /// Call this if the ring is running on path 0, and path 1 has yet to be opened.
    pub fn on_added_live(&mut self, now: Time) {
        self.migration.on_added_live(now);
    }

    pub fn set_target(&mut self, peers: &Peers, node: Option<NodeKey>, now: Time) {
        if node != self.target.as_ref().map(|target| target.node) {
            self.target = node.map(|node| TargetNode {
                node,
                since: now,
                sends_probes: false,
                moved: PathSet::NONE,
            });
            self.token = self.token_route(peers, now);
        }
    }

    /// `narrow` is the path on which a fault keeps datagrams small, and its limit.
    pub fn set_narrow_path(&mut self, narrow: Option<(usize, u16)>) {
        self.has_changed |= std::mem::replace(&mut self.narrow, narrow) != narrow;
    }

    /// Returns false for a probe that is our own, or is the other path's on a shared fabric.
    pub fn on_probe(
        &mut self,
        peers: &mut Peers,
        path: usize,
        (traffic, source): (Traffic, SourceAddress),
        (probe, reports): (Probe, Reports<'_>),
        now: Time,
    ) -> bool {
        if probe.node == self.us || probe.path != path {
            return false;
        }
        let view = |peers: &Peers| {
            let ProbingPeer { probes, routes, .. } = peers.probing_peer(probe.node)?;
            Some((probes.reached_on(), probes.unicast_on(), routes[1].address))
        };
        let before = view(peers);
        let last_source = peers
            .probing_peer(probe.node)
            .and_then(|it| it.routes[path].source);
        peers.on_probe(&probe, (traffic, source), reports.about(self.us), now);
        self.has_changed |= view(peers) != before;
        if let Some(target) = &mut self.target {
            let is_target = probe.node == target.node;
            if is_target && last_source.is_some_and(|last| last != source) {
                target.moved = target.moved | PathSet::only(path);
            }
            target.sends_probes =
                target.sends_probes || is_target || reports.about(target.node).is_some();
        }
        true
    }

    pub fn deadline(&self, up: PathSet) -> Time {
        if self.has_changed || up != self.up {
            Time::ZERO
        } else {
            self.next_round
        }
    }

    /// `up` is the paths whose own end works.
    pub fn tick(&mut self, peers: &mut Peers, up: PathSet, now: Time) -> Actions {
        if now < self.deadline(up) {
            return Actions::default();
        }
        // A local change is sent at once, under the old round's number: a burst of new rounds would
        // make a path that is merely slower look dead.
        let mut actions = Actions {
            probe: up != self.up || now >= self.next_round,
            ..Actions::default()
        };
        (self.up, self.has_changed) = (up, false);
        if now >= self.next_round {
            peers.judge_probes(now, FORGET_ROUNDS * round_time(peers));
            let first_report = (self.first_report + MAX_REPORTS).checked_rem(peers.probing_count());
            self.first_report = first_report.unwrap_or(0);
            self.round = self.round.wrapping_add(1);
            self.next_round = now + round_time(peers);
        }
        self.assess(peers, &mut actions, now);
        let token = self.token_route(peers, now);
        let new_paths = token.paths & self.token.paths != token.paths;
        actions.resend_token = new_paths || token.tunnel.is_some() && self.token.tunnel.is_none();
        self.token = token;
        self.multicast = self.multicast_paths(peers);
        self.relayed.clear();
        self.relayed.extend(choice::relayed(self.us, up, peers));
        actions
    }

    fn assess(&mut self, peers: &Peers, actions: &mut Actions, now: Time) {
        let is_past_grace = |target: &&TargetNode| now >= target.since + RESOLUTION_GRACE;
        let target = self.target.as_ref().filter(is_past_grace);
        let target = target.map(|target| (target.node, self.unicast_paths(peers, now)));
        let mut health = std::array::from_fn(|path| choice::health(path, self.up, peers, target));
        // Small datagrams are better than none.
        if let Some((path, limit)) = self.narrow
            && health == [Health::Confirmed; PATHS]
        {
            health[path] = Health::Failed(PathFault::Narrow { limit });
        }
        let steps: [_; PATHS] =
            std::array::from_fn(|path| self.migration.observe(path, health[path], now));
        actions.retry = PathSet::matching(|path| steps[path].retry);
        actions.rejoin = actions.retry & PathSet::matching(|path| choice::is_isolated(path, peers));
        let unreached = PathSet::matching(|path| {
            let notice = &steps[path].notice;
            matches!(notice, Some(Notice::PathFailed(PathFault::NoUnicast(_))))
        });
        let moved = self.target.as_mut().map(|it| std::mem::take(&mut it.moved));
        actions.resolve_again = unreached | moved.unwrap_or_default();
        actions.notices = steps.map(|step| step.notice);
        let notice = self.migration.choose(health, now);
        actions.migration = notice.map(|notice| (self.migration.active, notice));
    }

    /// The paths that are known to carry our unicast to the target.
    fn unicast_paths(&self, peers: &Peers, now: Time) -> PathSet {
        let peer = self
            .target
            .as_ref()
            .and_then(|it| peers.probing_peer(it.node));
        let peer = peer.filter(|it| now < it.probes.heard_at + FRESH_ROUNDS * round_time(peers));
        peer.map_or(PathSet::NONE, |it| it.probes.unicast_on() & self.up)
    }

    fn token_route(&self, peers: &Peers, now: Time) -> TokenRoute {
        let working = self.unicast_paths(peers, now);
        let paths = match self.mode {
            LinkMode::Passive => choice::prefer(self.migration.active, working),
            LinkMode::Active => PathSet::BOTH,
        };
        let tunnel = self.target.as_ref().filter(|target| {
            let overdue = now >= target.since + FRESH_ROUNDS * round_time(peers);
            working == PathSet::NONE && target.sends_probes && overdue
        });
        TokenRoute {
            paths,
            tunnel: tunnel.map(|target| target.node),
        }
    }

    fn multicast_paths(&self, peers: &Peers) -> PathSet {
        if self.mode == LinkMode::Active {
            return PathSet::BOTH;
        }
        let reaching_all = choice::reaching_all(self.up, peers);
        let paths = choice::prefer(self.migration.active, reaching_all);
        // A member that does not probe has path 0 alone.
        let all_probe = peers.probing_count() + 1 >= self.ring_size as usize;
        if all_probe {
            paths
        } else {
            paths | PathSet::only(0)
        }
    }

    pub fn write_probe(
        &self,
        peers: &Peers,
        path: usize,
        port: u16,
        alternate: Option<IpAddr>,
        frame: &mut Vec<u8>,
    ) {
        let probe = Probe {
            path,
            up: self.up,
            round: self.round,
            node: self.us,
            alternate,
        };
        let reports = peers.reports().cycle().skip(self.first_report);
        probe.encode(port, reports.take(peers.probing_count()), frame);
    }

    /// Whether a multicast that came from `source` on `path` is to be repeated on the other.
    pub fn relays(&self, path: usize, source: SourceAddress) -> bool {
        self.relayed.contains(&(path, source))
    }

    /// The paths that work in both directions between us and `node`.
    pub fn paths_to(&self, peers: &Peers, node: NodeKey) -> PathSet {
        let peer = peers.probing_peer(node);
        peer.map_or(PathSet::NONE, |it| it.probes.works_on() & self.up)
    }

    pub fn status(&self) -> FailoverStatus {
        self.migration.status()
    }
}

fn round_time(peers: &Peers) -> Duration {
    MIN_ROUND.max(ROUND_PER_PEER * peers.probing_count() as u32)
}

#[cfg(test)]
mod tests;
