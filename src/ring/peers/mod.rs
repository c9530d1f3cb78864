//! The peer table: what the ring knows of the other nodes.
//!
//! A peer has a row while there is something to remember of it. The ring keeps routes to the
//! *tracked* peers: the listed nodes, the members, and the nodes that it hears. At most
//! [`NODES_MAX`] rows are tracked for being heard, or hold probes, a candidate, or a join on one
//! path, so a flood of one kind displaces nothing of another.

mod candidate;
mod exchange;
mod nodelist;
mod peer;
mod probes;
mod route;
mod search;
mod tracking;
mod upstream;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

pub(super) use self::candidate::{Candidate, Reachability};
pub(super) use self::exchange::{Pace, Round};
pub(super) use self::nodelist::Nodelist;
pub(super) use self::peer::{Peer, Software};
pub(super) use self::probes::ProbeRecord;
pub(super) use self::route::{LADDER, Route};
pub(super) use self::upstream::Upstream;
use crate::fabric::{SourceAddress, Traffic};
use crate::path::PeerId;
use crate::time::{Time, earliest};
use crate::wire::path_set::PATHS;
use crate::wire::probe::{NodeKey, Probe, Reception};
use crate::wire::totem::NODES_MAX;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Node(NodeKey),
    /// An address on path 1 that no node has claimed yet, or an IPv6 address on path 0 whose
    /// hashed key another node has taken.
    Address(IpAddr),
}

#[derive(Clone, Copy)]
pub(super) struct ProbingPeer<'a> {
    pub node: NodeKey,
    pub probes: &'a ProbeRecord,
    pub routes: &'a [Route; PATHS],
}

impl<'a> ProbingPeer<'a> {
    fn of(node: NodeKey, peer: &'a Peer) -> Option<Self> {
        let (probes, routes) = (peer.probes.as_ref()?, &peer.routes);
        Some(Self {
            node,
            probes,
            routes,
        })
    }
}

#[derive(Default)]
pub(super) struct Peers {
    pub nodelists: [Nodelist; PATHS],
    /// The rows, at their ids.
    rows: Vec<Option<Peer>>,
    ids: BTreeMap<Key, PeerId>,
    /// How many rows are tracked or have probes, and which have a candidate. They spare each turn
    /// a table walk.
    tracked_count: usize,
    probing_count: usize,
    candidates: Vec<PeerId>,
    /// No held message is due before this time. `None` if no message is held.
    release_not_before: Option<Time>,
    /// This node's own address on path 0, once the host has been started.
    pub us: Option<IpAddr>,
    pub upstream: Upstream,
    pub token_timeout: Duration,
    /// The token's target, unless that is this node or is not known.
    pub target: Option<PeerId>,
    /// Whether the host is sending tokens, rather than looking for a new membership.
    pub is_target_wanted: bool,
    /// Whether the ring's plan is out of date.
    pub has_changed: bool,
    /// The address handles that no route needs any longer, by path and peer.
    pub unused_handles: Vec<(usize, PeerId)>,
    /// The last two sources of multicast, the latest first. On InfiniBand they match no row's key.
    last_multicasts: [Option<(SourceAddress, Time)>; 2],
}

impl Peers {
    fn rows(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.rows.iter().flatten()
    }

    fn rows_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.rows.iter_mut().flatten()
    }

    fn row(&self, id: PeerId) -> Option<&Peer> {
        self.rows.get(usize::from(id.0))?.as_ref()
    }

    fn row_mut(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.rows.get_mut(usize::from(id.0))?.as_mut()
    }

    fn row_of(&self, key: Key) -> Option<&Peer> {
        self.row(*self.ids.get(&key)?)
    }

    /// Drops the empty rows, and counts the others.
    fn prune(&mut self) {
        let is_empty = |row: &mut Option<Peer>| row.take_if(|it| it.is_empty()).is_some();
        if self
            .rows
            .iter_mut()
            .map(is_empty)
            .fold(false, |any, it| any | it)
        {
            self.ids
                .retain(|_, id| self.rows[usize::from(id.0)].is_some());
        }
        self.tracked_count = self.rows().flat_map(|it| it.tracked_at).count();
        self.probing_count = self.rows().flat_map(|it| &it.probes).count();
        let candidates = self
            .rows
            .iter()
            .flatten()
            .filter(|it| it.candidate.is_some());
        self.candidates.clear();
        self.candidates.extend(candidates.map(|it| it.id));
    }

    /// The key of the row that has the address, or would get it. On path 1 this walks the table.
    fn key(&self, path: usize, address: IpAddr) -> Key {
        let (node, own) = (Key::Node(address.into()), Key::Address(address));
        let holder = |key| self.row_of(key)?.routes[path].address;
        if path == 1 {
            let mut keys = self.ids.keys().copied();
            return keys
                .find(|&key| holder(key) == Some(address))
                .unwrap_or(own);
        }
        let has_collided = address.is_ipv6()
            && (holder(own).is_some() || holder(node).is_some_and(|other| other != address));
        if has_collided { own } else { node }
    }

    /// The key's row, which is made if there is none.
    fn entry(&mut self, key: Key) -> &mut Peer {
        let id = *self.ids.entry(key).or_insert_with(|| {
            let free = self.rows.iter().position(Option::is_none);
            PeerId(free.unwrap_or(self.rows.len()) as u16)
        });
        if usize::from(id.0) == self.rows.len() {
            self.rows.push(None);
        }
        self.rows[usize::from(id.0)].get_or_insert_with(|| Peer::new(id))
    }

    fn entry_at(&mut self, path: usize, address: IpAddr) -> &mut Peer {
        let peer = self.entry(self.key(path, address));
        peer.routes[path].address = Some(address);
        peer
    }

    /// Whether the node is this one or a tracked one, or the nodelist admits all.
    pub fn admits(&self, node: NodeKey) -> bool {
        let row = self.row_of(Key::Node(node));
        row.is_some_and(|it| it.tracked_at.is_some())
            || !self.nodelists[0].is_enforced()
            || self.us.map(NodeKey::from) == Some(node)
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
        let route = &mut self.entry_at(path, address).routes[path];
        let is_new = route.join_qpn.replace(qpn).is_none();
        let joins = self.rows().flat_map(|it| it.routes[path].join_qpn);
        if is_new && joins.count() > NODES_MAX {
            for route in self.rows_mut().map(|it| &mut it.routes[path]) {
                route.join_qpn.take_if(|_| route.address != Some(address));
            }
            self.prune();
        }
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
        self.has_changed |= is_new;
        let Peer {
            id, routes, probes, ..
        } = self.entry(Key::Node(probe.node));
        if probes
            .as_ref()
            .is_none_or(|it| it.shows_restart(probe, traffic, now))
        {
            routes.iter_mut().for_each(|route| route.source = None);
            *probes = None;
        }
        let has_moved = routes[probe.path].source.replace(source) != Some(source);
        let record = probes.get_or_insert_with(|| ProbeRecord::new(probe, now));
        if record.update(probe, traffic, report, now) && (is_new || alternate != probe.alternate) {
            let id = *id;
            self.set_alternate(id, probe.alternate);
        }
        self.has_changed |= has_moved;
    }

    /// Gives the node its address on path 1, with the join that was heard from there.
    pub fn set_alternate(&mut self, id: PeerId, address: Option<IpAddr>) {
        let is_new = |&it: &IpAddr| {
            self.row(id)
                .is_some_and(|row| row.routes[1].address != Some(it))
        };
        let Some(address) = address.filter(is_new) else {
            return;
        };
        let unclaimed = self.ids.get(&Key::Address(address)).copied();
        let join_qpn = unclaimed.and_then(|it| self.row_mut(it)?.routes[1].take_join_qpn());
        if let Some(peer) = self.row_mut(id) {
            let source = peer.routes[1].source;
            peer.routes[1] = Route {
                address: Some(address),
                source,
                join_qpn,
                ..Route::default()
            };
        }
        self.release_handle(1, id);
        self.prune();
    }

    /// Forgets all that is known of path 1, which this node no longer has.
    pub fn forget_alternates(&mut self) {
        self.nodelists[1] = Nodelist::default();
        for peer in self.rows_mut() {
            (peer.routes[1], peer.probes) = Default::default();
        }
        self.has_changed = true;
        self.prune();
    }

    fn release_handle(&mut self, path: usize, id: PeerId) {
        if !self.unused_handles.contains(&(path, id)) {
            self.unused_handles.push((path, id));
        }
        self.has_changed = true;
    }

    /// Judges each peer's paths, and forgets the probes of silent peers. Call it once in a round.
    pub fn judge_probes(&mut self, now: Time, forget_after: Duration) {
        for Peer { probes, .. } in self.rows_mut() {
            probes.take_if(|it| now >= it.heard_at + forget_after);
            probes.iter_mut().for_each(ProbeRecord::judge);
        }
        self.prune();
    }

    pub fn probing_peer(&self, node: NodeKey) -> Option<ProbingPeer<'_>> {
        ProbingPeer::of(node, self.row_of(Key::Node(node))?)
    }

    /// The peers that send probes, in the order of their keys.
    pub fn probing_peers(&self) -> impl Iterator<Item = ProbingPeer<'_>> + Clone {
        self.ids.iter().filter_map(|(key, &id)| match key {
            Key::Node(node) => ProbingPeer::of(*node, self.row(id)?),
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
        let id = *self.ids.get(&self.key(0, address))?;
        self.row_mut(id)?.candidate.as_mut()
    }

    #[inline]
    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        let ids = self.candidates.iter();
        ids.filter_map(|&id| self.row(id)?.candidate.as_ref())
    }

    /// Does nothing if the table already has [`NODES_MAX`] candidates.
    pub fn add_candidate(&mut self, candidate: Candidate) {
        if self.candidates.len() < NODES_MAX {
            let address = candidate.address;
            self.entry_at(0, address).candidate = Some(candidate);
            self.prune();
        }
    }

    pub fn retain_candidates(&mut self, mut keep: impl FnMut(&mut Candidate) -> bool) {
        if !self.candidates.is_empty() {
            let rows = self.rows_mut();
            rows.for_each(|peer| _ = peer.candidate.take_if(|it| !keep(it)));
            self.prune();
        }
    }

    /// Call this when a candidate may have a message for the host at `time`.
    pub fn expect_release(&mut self, time: Option<Time>) {
        self.release_not_before = earliest([self.release_not_before, time]);
    }

    pub fn release_deadline(&self) -> Option<Time> {
        self.release_not_before
    }

    /// Takes a message that screening has held and that the host may now have, with its sender.
    #[inline]
    pub fn take_released(&mut self, now: Time) -> Option<(IpAddr, Vec<u8>)> {
        self.release_not_before.filter(|&time| now >= time)?;
        let holding = self.candidates().filter(|it| it.held.is_some());
        let next = holding
            .filter_map(|it| Some((it.release_time()?.max(now), it.address)))
            .min();
        self.release_not_before = next.map(|(time, _)| time);
        let (_, from) = next.filter(|&(time, _)| now >= time)?;
        Some((from, self.candidate(from)?.held.take()?))
    }
}

#[cfg(test)]
mod tests;
