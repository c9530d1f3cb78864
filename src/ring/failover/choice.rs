//! From what is known of the peers to which paths a frame takes.

use super::migration::Health;
use crate::path::SourceAddress;
use crate::report::PathFault;
use crate::ring::peers::Peers;
use crate::wire::path_set::PathSet;
use crate::wire::probe::NodeKey;

/// `target` is the token's target and the paths that carry our unicast to it, if that is known.
/// A peer that is lost on both paths says nothing about either.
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
    for (node, peer) in peers.iter() {
        if excludes(peer.heard_on()) {
            return Health::Failed(PathFault::NotHeard(node));
        }
        if excludes(peer.reached_on()) {
            return Health::Failed(PathFault::NotReached(node));
        }
        if (peer.heard_on() & peer.reached_on()).contains(path) {
            health = Health::Confirmed;
        }
    }
    match target {
        Some((node, unicast)) if excludes(unicast) => Health::Failed(PathFault::NoUnicast(node)),
        _ => health,
    }
}

/// The active path if it is among `working`; if none is known to work, all of `otherwise`.
pub(super) fn prefer(active: usize, working: PathSet, otherwise: PathSet) -> PathSet {
    (working & PathSet::only(active))
        .any()
        .or(working.any())
        .unwrap_or(otherwise)
}

/// The paths that each reach every peer that can be reached at all.
pub(super) fn reaching_all(up: PathSet, peers: &Peers) -> PathSet {
    peers
        .iter()
        .filter_map(|(_, peer)| (peer.reached_on() & up).any())
        .fold(up, |all, paths| all & paths)
}

/// Whether our own port seems to have dropped out of the path's group.
pub(super) fn is_isolated(path: usize, peers: &Peers) -> bool {
    !peers
        .iter()
        .any(|(_, peer)| (peer.heard_on() & peer.reached_on()).contains(path))
}

/// The stations whose multicast we repeat on the other path, since some peer is only there. Of
/// the nodes that have both paths, the one with the lowest key does this.
pub(super) fn relayed(
    us: NodeKey,
    up: PathSet,
    peers: &Peers,
) -> impl Iterator<Item = (usize, SourceAddress)> {
    let outranked = peers
        .iter()
        .any(|(node, peer)| node < us && peer.heard_on() & peer.reached_on() == PathSet::BOTH);
    let stranded = PathSet::matching(|path| {
        peers
            .iter()
            .any(|(_, peer)| peer.reached_on() == PathSet::only(path))
    });
    let needed = if up == PathSet::BOTH && !outranked {
        stranded
    } else {
        PathSet::NONE
    };
    peers.iter().filter_map(move |(_, peer)| {
        let path = (0..2)
            .find(|&path| peer.heard_on() == PathSet::only(path) && needed.contains(1 - path))?;
        Some((path, peer.stations[path]?))
    })
}
