//! What the probes tell of each peer.
//!
//! A path is judged only against the other one: it has failed when the peer's probes on it have
//! fallen behind. A peer that is dead, or busy, is late on both, and so blames neither.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::path::{SourceAddress, Traffic};
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::{MAX_REPORTS, NodeKey, Probe, Reception};
use crate::wire::totem::NODES_MAX;

/// How far a path may fall behind. The laggard gets one more interval on top of it.
const MISSED_ROUNDS: i32 = 3;
/// A probe this far behind an earlier one on its own path is from a peer that has restarted.
const RESTART_ROUNDS: i32 = 16;
/// A silent path is kept this far behind, or the counter's wrap would put it ahead in three years.
const MAX_LAG: i32 = 1 << 20;

pub(crate) struct Peer {
    pub alternate: Option<IpAddr>,
    pub stations: [Option<SourceAddress>; PATHS],
    pub heard_at: Time,
    up: PathSet,
    latest_round: u32,
    /// `latest_round` at the last judgement. Paths are read one after the other, so a newer round
    /// may simply not have been looked for yet.
    reference_round: u32,
    /// The latest round that came as unicast, and as multicast, on each path.
    rounds: [[u32; PATHS]; 2],
    ours: Reception,
    theirs: Reception,
}

impl Peer {
    fn new(probe: &Probe, now: Time) -> Self {
        let long_ago = probe.round.wrapping_sub(MISSED_ROUNDS.cast_unsigned());
        Self {
            alternate: None,
            stations: [None; PATHS],
            heard_at: now,
            up: probe.up,
            latest_round: probe.round,
            reference_round: probe.round,
            // One path's probe is always first, which says nothing against the other.
            rounds: [[long_ago; PATHS], [probe.round; PATHS]],
            ours: Reception::default(),
            theirs: Reception::default(),
        }
    }

    /// The paths on which we hear its multicast.
    pub fn heard_on(&self) -> PathSet {
        self.ours.multicast & self.up
    }

    /// The paths on which it hears our multicast.
    pub fn reached_on(&self) -> PathSet {
        self.theirs.multicast & self.up
    }

    /// The paths on which it hears our unicast.
    pub fn unicast_on(&self) -> PathSet {
        self.theirs.unicast & self.up
    }

    /// Lagging behind the other path is no sign of it: a path can hold probes back for seconds.
    /// Nor is unicast, which the kernel keeps until the neighbour answers, however old it is.
    fn has_restarted(&self, probe: &Probe, traffic: Traffic) -> bool {
        let latest = self.rounds[traffic as usize][probe.path];
        traffic == Traffic::Multicast && lead(latest, probe.round) > RESTART_ROUNDS
    }

    fn judge(&mut self) {
        let keeps_up = |traffic: Traffic| {
            PathSet::matching(|path| {
                lead(self.reference_round, self.rounds[traffic as usize][path]) < MISSED_ROUNDS
            })
        };
        self.ours = Reception {
            multicast: keeps_up(Traffic::Multicast),
            unicast: keeps_up(Traffic::Unicast),
        };
        self.reference_round = self.latest_round;
        for round in self.rounds.as_flattened_mut() {
            if lead(self.latest_round, *round) > MAX_LAG {
                *round = self.latest_round.wrapping_sub(MAX_LAG.cast_unsigned());
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Peers {
    peers: BTreeMap<NodeKey, Peer>,
    /// Where the next probe's reports start, if they do not all fit.
    first_report: usize,
}

impl Peers {
    /// `report` is what the probe says of us.
    pub fn on_probe(
        &mut self,
        probe: &Probe,
        traffic: Traffic,
        station: SourceAddress,
        report: Option<Reception>,
        now: Time,
    ) {
        if self.peers.len() >= NODES_MAX && !self.peers.contains_key(&probe.node) {
            return;
        }
        let peer = self
            .peers
            .entry(probe.node)
            .or_insert_with(|| Peer::new(probe, now));
        if peer.has_restarted(probe, traffic) {
            *peer = Peer::new(probe, now);
        }
        let round = &mut peer.rounds[traffic as usize][probe.path];
        if lead(probe.round, *round) > 0 {
            *round = probe.round;
        }
        peer.stations[probe.path] = Some(station);
        if lead(probe.round, peer.latest_round) >= 0 {
            peer.latest_round = probe.round;
            peer.heard_at = now;
            peer.up = probe.up;
            peer.alternate = probe.alternate;
            peer.theirs = report.unwrap_or(peer.theirs);
        }
    }

    /// Called once in each of our own rounds.
    pub fn judge(&mut self, now: Time, forget_after: Duration) {
        self.peers
            .retain(|_, peer| now < peer.heard_at + forget_after);
        self.peers.values_mut().for_each(Peer::judge);
        self.first_report = (self.first_report + MAX_REPORTS)
            .checked_rem(self.len())
            .unwrap_or(0);
    }

    /// All peers, starting where the last round's probe was cut off.
    pub fn reports(&self) -> impl Iterator<Item = (NodeKey, Reception)> {
        let reports = self.iter().map(|(node, peer)| (node, peer.ours));
        reports.cycle().skip(self.first_report).take(self.len())
    }

    pub fn get(&self, node: NodeKey) -> Option<&Peer> {
        self.peers.get(&node)
    }

    pub fn iter(&self) -> impl Iterator<Item = (NodeKey, &Peer)> + Clone {
        self.peers.iter().map(|(node, peer)| (*node, peer))
    }

    pub fn len(&self) -> usize {
        self.peers.len()
    }
}

/// How many rounds `round` is ahead of `other`, across the counter's wrap.
fn lead(round: u32, other: u32) -> i32 {
    round.wrapping_sub(other).cast_signed()
}
