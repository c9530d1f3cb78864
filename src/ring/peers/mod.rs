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
    /// An address on path 1 that no node's probe has claimed yet, or an IPv6 address on path 0
    /// whose hashed key another node has taken.
    Address(IpAddr),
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
    /// How many rows have probes, and which have a candidate. Both spare each turn a table walk.
    probing_count: usize,
    candidates: Vec<Key>,
    /// The last two sources of multicast, the latest first. On InfiniBand they match no row's key.
    last_multicasts: [Option<(SourceAddress, Time)>; 2],
}

impl Peers {
    /// Drops the empty rows, and counts the others.
    fn prune(&mut self) {
        self.rows.retain(|_, peer| !peer.is_empty());
        self.probing_count = self.rows.values().flat_map(|it| &it.probes).count();
        let candidates = self.rows.iter().filter(|(_, it)| it.candidate.is_some());
        self.candidates.clear();
        self.candidates.extend(candidates.map(|(key, _)| key));
    }

    /// The key of the row that has the address, or would get it. On path 1 this walks the table.
    fn key(&self, path: usize, address: IpAddr) -> Key {
        let (node, own) = (Key::Node(address.into()), Key::Address(address));
        if path == 1 {
            let mut rows = self.rows.iter();
            let owner = rows.find(|(_, peer)| peer.routes[1].address == Some(address));
            return owner.map_or(own, |(key, _)| *key);
        }
        let holder = |key| self.rows.get(&key)?.routes[0].address;
        let has_collided = address.is_ipv6()
            && (holder(own).is_some() || holder(node).is_some_and(|other| other != address));
        if has_collided { own } else { node }
    }

    /// The address's row, which is made if there is none.
    fn row(&mut self, path: usize, address: IpAddr) -> &mut Peer {
        let peer = self.rows.entry(self.key(path, address)).or_default();
        peer.routes[path].address = Some(address);
        peer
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
        let route = &mut self.row(path, address).routes[path];
        let is_new = route.join_qpn.replace(qpn).is_none();
        let joins = self.rows.values().flat_map(|it| it.routes[path].join_qpn);
        if is_new && joins.count() > NODES_MAX {
            for route in self.rows.values_mut().map(|it| &mut it.routes[path]) {
                route.join_qpn.take_if(|_| route.address != Some(address));
            }
            self.prune();
        }
    }

    /// Returns each join's queue pair only once, so that a dead peer is not tried for ever.
    pub fn take_join_qpn(&mut self, path: usize, address: IpAddr) -> Option<u32> {
        let route = &mut self.rows.get_mut(&self.key(path, address))?.routes[path];
        let qpn = route.join_qpn.take();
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
            Key::Address(_) => None,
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
        peer.candidate.as_mut()
    }

    #[inline]
    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        let keys = self.candidates.iter();
        keys.filter_map(|key| self.rows.get(key)?.candidate.as_ref())
    }

    /// Does nothing if the table already has [`NODES_MAX`] candidates.
    pub fn add_candidate(&mut self, candidate: Candidate) {
        if self.candidates.len() < NODES_MAX {
            let address = candidate.address;
            self.row(0, address).candidate = Some(candidate);
            self.prune();
        }
    }

    pub fn retain_candidates(&mut self, mut keep: impl FnMut(&mut Candidate) -> bool) {
        if !self.candidates.is_empty() {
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
    /// Whether the row can be dropped. Every field is named, so that a new one is not overlooked.
    fn is_empty(&self) -> bool {
        let Self {
            routes,
            probes,
            candidate,
        } = self;
        let is_unused = |Route {
                             address: _,
                             source: _,
                             join_qpn,
                         }: &Route| join_qpn.is_none();
        probes.is_none() && candidate.is_none() && routes.iter().all(is_unused)
    }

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
