//! Failover between a ring's two paths. It decides, and leaves the sending to its caller.
//!
//! Every node probes both paths in rounds, to the group and to the token's target. Each probe
//! reports on which paths the others' probes arrive, so a node learns for each peer, direction
//! and kind of traffic what works.

mod choice;
mod migration;

use std::net::IpAddr;
use std::time::Duration;

use self::migration::Migration;
use super::peers::Peers;
use crate::config::{FailoverConfig, LinkMode};
use crate::path::{SourceAddress, Traffic};
use crate::report::{FailoverStatus, Notice, PathFault};
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::{NodeKey, Probe, Reports};

const MIN_ROUND: Duration = Duration::from_millis(40);
/// Rounds grow with the cluster, so that no node gets more than 1000 probes a second.
const ROUND_PER_PEER: Duration = Duration::from_millis(2);
/// After this many silent rounds a peer's word on our unicast no longer holds.
const FRESH_ROUNDS: u32 = 6;
const FORGET_ROUNDS: u32 = 25;
/// How long a new target may take to be resolved on both paths before that counts against one.
const RESOLUTION_GRACE: Duration = Duration::from_secs(2);

/// How a token travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TokenRoute {
    pub paths: PathSet,
    /// The target, if the token is also to be multicast in a tunnel.
    pub tunnel: Option<NodeKey>,
}

/// What the caller is to do.
#[derive(Default)]
pub(super) struct Verdict {
    pub probe: bool,
    /// The paths to repair, and those of them on which to register with the fabric again.
    pub retry: PathSet,
    pub register_again: PathSet,
    /// The paths on which the target probes, but is not where our unicast goes.
    pub resolve_again: PathSet,
    /// The last token may have taken a way that is now known to be dead.
    pub resend_token: bool,
    pub notices: [Option<Notice>; PATHS],
    /// For the path that has become the active one.
    pub migration: Option<(usize, Notice)>,
}

struct Target {
    node: NodeKey,
    since: Time,
    /// Whether any peer reports on it, which shows that it knows tunnels.
    vouched_for: bool,
    /// The paths on which its probes have just begun to come from another queue pair or port.
    moved: PathSet,
}

pub(super) struct Failover {
    pub us: NodeKey,
    pub ring_size: u32,
    mode: LinkMode,
    peers: Peers,
    migration: Migration,
    target: Option<Target>,
    up: PathSet,
    round: u32,
    next_round: Time,
    /// A probe has brought news that cannot wait for the next round.
    has_news: bool,
    pub multicast: PathSet,
    pub token: TokenRoute,
    relayed: Vec<(usize, SourceAddress)>,
}

impl Failover {
    pub fn new(config: FailoverConfig, us: NodeKey, now: Time) -> Self {
        Self {
            us,
            ring_size: 0,
            mode: config.mode,
            peers: Peers::default(),
            migration: Migration::new(config.failback_delay, now),
            target: None,
            up: PathSet::NONE,
            round: 0,
            next_round: now,
            has_news: false,
            multicast: PathSet::BOTH,
            token: TokenRoute {
                paths: PathSet::BOTH,
                tunnel: None,
            },
            relayed: Vec::new(),
        }
    }

    pub fn set_target(&mut self, node: Option<NodeKey>, now: Time) {
        if node != self.target.as_ref().map(|target| target.node) {
            self.target = node.map(|node| Target {
                node,
                since: now,
                vouched_for: false,
                moved: PathSet::NONE,
            });
            self.token = self.token_route(now);
        }
    }

    /// The target's address on path 1, which only its probes tell.
    pub fn target_alternate(&self) -> Option<IpAddr> {
        self.peers.get(self.target.as_ref()?.node)?.alternate
    }

    /// Returns false for a probe that is our own, or is the other path's on a shared fabric.
    pub fn on_probe(
        &mut self,
        path: usize,
        traffic: Traffic,
        station: SourceAddress,
        (probe, reports): (Probe, Reports<'_>),
        now: Time,
    ) -> bool {
        if probe.node == self.us || probe.path != path {
            return false;
        }
        let view = |peers: &Peers| {
            peers
                .get(probe.node)
                .map(|peer| (peer.reached_on(), peer.unicast_on(), peer.alternate))
        };
        let before = view(&self.peers);
        if let Some(target) = self
            .target
            .as_mut()
            .filter(|target| target.node == probe.node)
            && let Some(peer) = self.peers.get(probe.node)
            && peer.stations[path].is_some_and(|known| known != station)
        {
            target.moved = target.moved | PathSet::only(path);
        }
        self.peers
            .on_probe(&probe, traffic, station, reports.about(self.us), now);
        self.has_news |= view(&self.peers) != before;
        if let Some(target) = self.target.as_mut().filter(|target| !target.vouched_for) {
            target.vouched_for = probe.node == target.node || reports.about(target.node).is_some();
        }
        true
    }

    pub fn deadline(&self, up: PathSet) -> Time {
        if self.has_news || up != self.up {
            Time::ZERO
        } else {
            self.next_round
        }
    }

    /// `up` is the paths that have an active port and a group record.
    pub fn tick(&mut self, up: PathSet, now: Time) -> Verdict {
        if now < self.deadline(up) {
            return Verdict::default();
        }
        // A local change is told at once, under the old round's number: a burst of new rounds
        // would make a path that is merely slower look dead.
        let mut verdict = Verdict {
            probe: up != self.up || now >= self.next_round,
            ..Verdict::default()
        };
        (self.up, self.has_news) = (up, false);
        if now >= self.next_round {
            self.peers.judge(now, FORGET_ROUNDS * self.round_time());
            self.round = self.round.wrapping_add(1);
            self.next_round = now + self.round_time();
        }
        self.assess(&mut verdict, now);
        let token = self.token_route(now);
        let new_paths = token.paths & self.token.paths != token.paths;
        verdict.resend_token = new_paths || token.tunnel.is_some() && self.token.tunnel.is_none();
        self.token = token;
        self.multicast = self.multicast_paths();
        self.relayed.clear();
        self.relayed
            .extend(choice::relayed(self.us, up, &self.peers));
        verdict
    }

    fn assess(&mut self, verdict: &mut Verdict, now: Time) {
        let target = self
            .target
            .as_ref()
            .filter(|target| now >= target.since + RESOLUTION_GRACE);
        let target = target.map(|target| (target.node, self.unicast_paths(now)));
        let health = std::array::from_fn(|path| choice::health(path, self.up, &self.peers, target));
        let steps: [_; PATHS] =
            std::array::from_fn(|path| self.migration.observe(path, health[path], now));
        verdict.retry = PathSet::matching(|path| steps[path].retry);
        verdict.register_again =
            verdict.retry & PathSet::matching(|path| choice::is_isolated(path, &self.peers));
        let unreached = PathSet::matching(|path| {
            matches!(
                steps[path].notice,
                Some(Notice::PathFailed(PathFault::NoUnicast(_)))
            )
        });
        let moved = self
            .target
            .as_mut()
            .map(|target| std::mem::take(&mut target.moved));
        verdict.resolve_again = unreached | moved.unwrap_or_default();
        verdict.notices = steps.map(|step| step.notice);
        verdict.migration = self
            .migration
            .choose(health, now)
            .map(|notice| (self.migration.active, notice));
    }

    /// The paths that are known to carry our unicast to the target.
    fn unicast_paths(&self, now: Time) -> PathSet {
        let peer = self
            .target
            .as_ref()
            .and_then(|target| self.peers.get(target.node));
        let peer = peer.filter(|peer| now < peer.heard_at + FRESH_ROUNDS * self.round_time());
        peer.map_or(PathSet::NONE, |peer| peer.unicast_on() & self.up)
    }

    fn token_route(&self, now: Time) -> TokenRoute {
        let working = self.unicast_paths(now);
        let paths = match self.mode {
            LinkMode::Passive => choice::prefer(self.migration.active, working, PathSet::BOTH),
            LinkMode::Active => PathSet::BOTH,
        };
        let tunnel = self.target.as_ref().filter(|target| {
            let overdue = now >= target.since + FRESH_ROUNDS * self.round_time();
            working == PathSet::NONE && target.vouched_for && overdue
        });
        TokenRoute {
            paths,
            tunnel: tunnel.map(|target| target.node),
        }
    }

    fn multicast_paths(&self) -> PathSet {
        if self.mode == LinkMode::Active {
            return PathSet::BOTH;
        }
        let reaching_all = choice::reaching_all(self.up, &self.peers);
        let paths = choice::prefer(self.migration.active, reaching_all, PathSet::BOTH);
        // A member that does not probe has path 0 alone.
        let all_probe = self.peers.len() + 1 >= self.ring_size as usize;
        if all_probe {
            paths
        } else {
            paths | PathSet::only(0)
        }
    }

    fn round_time(&self) -> Duration {
        MIN_ROUND.max(ROUND_PER_PEER * self.peers.len() as u32)
    }

    pub fn write_probe(
        &self,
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
        probe.encode(port, self.peers.reports(), frame);
    }

    /// Whether a multicast that came from `station` on `path` is to be repeated on the other.
    pub fn relays(&self, path: usize, station: SourceAddress) -> bool {
        self.relayed.contains(&(path, station))
    }

    /// A node has two stations, so only its probes tell whether another one is a third node.
    pub fn hears_other_than(&self, asker: SourceAddress) -> bool {
        self.peers.iter().any(|(_, peer)| {
            peer.heard_on() != PathSet::NONE && !peer.stations.contains(&Some(asker))
        })
    }

    /// The paths that work in both directions between us and `node`.
    pub fn paths_to(&self, node: NodeKey) -> PathSet {
        let peer = self.peers.get(node);
        self.up & peer.map_or(PathSet::NONE, |peer| peer.heard_on() & peer.reached_on())
    }

    pub fn status(&self) -> FailoverStatus {
        self.migration.status()
    }
}

#[cfg(test)]
mod tests;
