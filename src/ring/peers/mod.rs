//! The peer table: what the ring knows of the other nodes.
//!
//! A peer has a row while there is something to remember of it. At most [`NODES_MAX`] rows hold
//! probes, a candidate, or a join on one path, so a flood of one kind displaces nothing of another.

mod candidate;
mod nodelist;
mod probes;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

pub(super) use self::candidate::{Candidate, Reachability};
pub(super) use self::nodelist::Nodelist;
pub(super) use self::probes::ProbeRecord;
use crate::fabric::{SourceAddress, Traffic};
use crate::time::Time;
use crate::wire::path_set::PATHS;
use crate::wire::probe::{NodeKey, Probe, Reception};
use crate::wire::totem::NODES_MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Node(NodeKey),
    /// An address on path 1 that no node's probe has claimed yet.
    Unclaimed(IpAddr),
}

#[derive(Default)]
struct Peer {
    routes: [Route; PATHS],
    /// `None` unless the peer sends probes, which only nodes with two paths do.
    probes: Option<ProbeRecord>,
    candidate: Option<Candidate>,
}

/// How one peer is reached on one path.
#[derive(Default)]
pub(super) struct Route {
    pub address: Option<IpAddr>,
    /// The source address of the peer's probes.
    pub source: Option<SourceAddress>,
    /// The queue pair from which the peer's last join came.
    join_qpn: Option<u32>,
}

#[derive(Clone, Copy)]
pub(super) struct ProbingPeer<'a> {
    pub node: NodeKey,
    pub probes: &'a ProbeRecord,
    pub routes: &'a [Route; PATHS],
}

#[derive(Default)]
pub(super) struct Peers {
    pub nodelists: [Nodelist; PATHS],
    rows: BTreeMap<Key, Peer>,
    /// How many rows have probes, and how many a candidate. Counting spares each turn a table walk.
    probing_count: usize,
    candidates: usize,
    /// The last two sources of multicast, the latest first. On InfiniBand they match no row's key.
    last_multicasts: [Option<(SourceAddress, Time)>; 2],
}

impl Peers {
    /// Drops the empty rows, and counts the others.
    fn prune(&mut self) {
        self.rows.retain(|_, peer| {
            let has_join = peer.routes.iter().any(|route| route.join_qpn.is_some());
            has_join || peer.probes.is_some() || peer.candidate.is_some()
        });
        self.probing_count = self.rows.values().flat_map(|it| &it.probes).count();
        self.candidates = self.rows.values().flat_map(|it| &it.candidate).count();
    }

    fn key(&self, path: usize, address: IpAddr) -> Key {
        if path == 0 {
            return Key::Node(address.into());
        }
        let mut rows = self.rows.iter();
        let owner = rows.find(|(_, peer)| peer.routes[path].address == Some(address));
        owner.map_or(Key::Unclaimed(address), |(key, _)| *key)
    }

    pub fn on_multicast(&mut self, source: SourceAddress, now: Time) {
        let [latest, earlier] = &mut self.last_multicasts;
        if latest.is_some_and(|it| it.0 != source) {
            *earlier = *latest;
        }
        *latest = Some((source, now));
    }

    /// When the last multicast came that was not from `source`.
    pub fn last_multicast_besides(&self, source: SourceAddress) -> Option<Time> {
        let mut heard = self.last_multicasts.iter().flatten();
        heard.find(|it| it.0 != source).map(|it| it.1)
    }

    pub fn on_join(&mut self, path: usize, address: IpAddr, qpn: u32) {
        let key = self.key(path, address);
        let route = &mut self.rows.entry(key).or_default().routes[path];
        route.address = Some(address);
        let is_new = route.join_qpn.replace(qpn).is_none();
        let joins = self.rows.values().flat_map(|it| it.routes[path].join_qpn);
        if is_new && joins.count() > NODES_MAX {
            let others = self.rows.iter_mut().filter(|(other, _)| **other != key);
            others.for_each(|(_, peer)| peer.routes[path].join_qpn = None);
            self.prune();
        }
    }

    /// Returns each join's queue pair only once, so that a dead peer is not tried for ever.
    pub fn take_join_qpn(&mut self, path: usize, address: IpAddr) -> Option<u32> {
        let route = &mut self.rows.get_mut(&self.key(path, address))?.routes[path];
        let qpn = route.join_qpn.take_if(|_| route.address == Some(address));
        self.prune();
        qpn
    }

    /// `report` is what the probe says of us.
    pub fn on_probe(
        &mut self,
        probe: &Probe,
        (traffic, source): (Traffic, SourceAddress),
        report: Option<Reception>,
        now: Time,
    ) {
        let known = self.probing_peer(probe.node);
        let alternate = known.and_then(|it| it.routes[1].address);
        let is_new = known.is_none();
        if is_new && self.probing_count >= NODES_MAX {
            return;
        }
        self.probing_count += usize::from(is_new);
        let Peer { routes, probes, .. } = self.rows.entry(Key::Node(probe.node)).or_default();
        if probes
            .as_ref()
            .is_none_or(|it| it.shows_restart(probe, traffic))
        {
            routes.iter_mut().for_each(|route| route.source = None);
            *probes = None;
        }
        routes[probe.path].source = Some(source);
        let record = probes.get_or_insert_with(|| ProbeRecord::new(probe, now));
        if record.update(probe, traffic, report, now) && (is_new || alternate != probe.alternate) {
            self.claim_alternate(probe.node, probe.alternate);
        }
    }

    /// Gives the node its address on path 1, with the join that was heard from there.
    fn claim_alternate(&mut self, node: NodeKey, address: Option<IpAddr>) {
        let join_qpn = address.and_then(|address| self.take_join_qpn(1, address));
        let route = &mut self.rows.entry(Key::Node(node)).or_default().routes[1];
        (route.address, route.join_qpn) = (address, join_qpn);
    }

    /// Judges each peer's paths, and forgets the probes of silent peers. Call it once in a round.
    pub fn judge_probes(&mut self, now: Time, forget_after: Duration) {
        for Peer { probes, .. } in self.rows.values_mut() {
            probes.take_if(|it| now >= it.heard_at + forget_after);
            probes.iter_mut().for_each(ProbeRecord::judge);
        }
        self.prune();
    }

    pub fn probing_peer(&self, node: NodeKey) -> Option<ProbingPeer<'_>> {
        self.rows.get(&Key::Node(node))?.as_probing(node)
    }

    /// The peers that send probes, in the order of their keys.
    pub fn probing_peers(&self) -> impl Iterator<Item = ProbingPeer<'_>> + Clone {
        self.rows.iter().filter_map(|(key, peer)| match key {
            Key::Node(node) => peer.as_probing(*node),
            Key::Unclaimed(_) => None,
        })
    }

    pub fn probing_count(&self) -> usize {
        self.probing_count
    }

    /// On which paths each peer's probes arrive here.
    pub fn reports(&self) -> impl Iterator<Item = (NodeKey, Reception)> + Clone {
        self.probing_peers().map(|it| (it.node, it.probes.ours))
    }

    pub fn candidate(&mut self, address: IpAddr) -> Option<&mut Candidate> {
        let peer = self.rows.get_mut(&self.key(0, address))?;
        peer.candidate.as_mut().filter(|it| it.address == address)
    }

    #[inline]
    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        let rows = (self.candidates > 0).then(|| self.rows.values());
        rows.into_iter().flatten().flat_map(|peer| &peer.candidate)
    }

    /// Does nothing if the table already has [`NODES_MAX`] candidates.
    pub fn add_candidate(&mut self, candidate: Candidate) {
        if self.candidates < NODES_MAX {
            let peer = self.rows.entry(self.key(0, candidate.address));
            peer.or_default().candidate = Some(candidate);
            self.prune();
        }
    }

    pub fn retain_candidates(&mut self, mut keep: impl FnMut(&mut Candidate) -> bool) {
        if self.candidates > 0 {
            let rows = self.rows.values_mut();
            rows.for_each(|peer| _ = peer.candidate.take_if(|it| !keep(it)));
            self.prune();
        }
    }

    /// When the next message that screening holds may go to the host, and whose it is.
    #[inline]
    pub fn next_release(&self, now: Time) -> Option<(Time, IpAddr)> {
        let holding = self.candidates().filter(|it| it.held.is_some());
        let releases = holding.filter_map(|it| Some((it.release_time()?.max(now), it.address)));
        releases.min()
    }
}

impl Peer {
    fn as_probing(&self, node: NodeKey) -> Option<ProbingPeer<'_>> {
        let (probes, routes) = (self.probes.as_ref()?, &self.routes);
        Some(ProbingPeer {
            node,
            probes,
            routes,
        })
    }
}

#[cfg(test)]
mod tests;
