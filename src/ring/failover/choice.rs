//! Judges and chooses paths by what the peers' probes show.

use super::migration::Health;
use crate::fabric::SourceAddress;
use crate::report::PathFault;
use crate::ring::peers::{Peers, ProbingPeer};
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::NodeKey;

/// `target` is the token's target and the paths that carry our unicast to it, if that is known.
/// A peer that is lost on both paths counts against neither.
pub(super) fn health(
    path: usize,
    up: PathSet,
    peers: &Peers,
    target: Option<(NodeKey, PathSet)>,
) -> Health {
    let excludes = |paths: PathSet| paths == PathSet::only(1 - path);
    if !up.contains(path) {
        return Health::Failed(PathFault::Local);
    }
    let mut health = Health::Unknown;
    for ProbingPeer { node, probes, .. } in peers.probing_peers() {
        if excludes(probes.heard_on()) {
            return Health::Failed(PathFault::NotHeard(node));
        }
        if excludes(probes.reached_on()) {
            return Health::Failed(PathFault::NotReached(node));
        }
        if probes.works_on().contains(path) {
            health = Health::Confirmed;
        }
    }
    match target {
        Some((node, unicast)) if excludes(unicast) => Health::Failed(PathFault::NoUnicast(node)),
        _ => health,
    }
}

/// The active path if it is among `working`, or else the other. Both if none is known to work.
pub(super) fn prefer(active: usize, working: PathSet) -> PathSet {
    let preferred = (working & PathSet::only(active)).any();
    preferred.or(working.any()).unwrap_or(PathSet::BOTH)
}

/// The paths that each reach every peer that can be reached at all.
pub(super) fn reaching_all(up: PathSet, peers: &Peers) -> PathSet {
    let reached = peers
        .probing_peers()
        .filter_map(|it| (it.probes.reached_on() & up).any());
    reached.fold(up, |all, paths| all & paths)
}

/// Whether our own port seems to have dropped out of the path's group.
pub(super) fn is_isolated(path: usize, peers: &Peers) -> bool {
    let mut peers = peers.probing_peers();
    !peers.any(|it| it.probes.works_on().contains(path))
}

/// Whether a node other than the one at `source` is heard. A node with two paths has two source
/// addresses, and only its probes tell that they belong together.
pub(in crate::ring) fn hears_third_node(peers: &Peers, source: SourceAddress) -> bool {
    peers.probing_peers().any(|it| {
        let is_heard = it.probes.heard_on() != PathSet::NONE;
        is_heard && it.routes.iter().all(|route| route.source != Some(source))
    })
}

/// The paths and sources whose multicast we repeat on the other path, since some peer is only
/// there. Of the nodes that have both paths, the one with the lowest key does this.
pub(super) fn relayed(
    us: NodeKey,
    up: PathSet,
    peers: &Peers,
) -> impl Iterator<Item = (usize, SourceAddress)> {
    let outranks_us = |it: ProbingPeer<'_>| it.node < us && it.probes.works_on() == PathSet::BOTH;
    let outranked = peers.probing_peers().any(outranks_us);
    let needed = PathSet::matching(|path| {
        let is_only_there = |it: ProbingPeer<'_>| it.probes.reached_on() == PathSet::only(path);
        up == PathSet::BOTH && !outranked && peers.probing_peers().any(is_only_there)
    });
    peers.probing_peers().filter_map(move |it| {
        let path = (0..PATHS).find(|&path| it.probes.heard_on() == PathSet::only(path))?;
        Some((path, it.routes[path].source?)).filter(|_| needed.contains(1 - path))
    })
}
