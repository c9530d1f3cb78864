//! Keeps a path's address handles in step with the peers' routes.
//!
//! A received datagram names its sender's fabric address. So nodes that have met follow each other
//! to new addresses by their heartbeats, and need no subnet manager for that.

use std::time::Duration;

use super::peers::{Peer, Peers, Route, Software};
use crate::path::{Datagram, FabricAddress, Path, PeerId, Worker};
use crate::report::Notice;
use crate::time::Time;
use crate::wire::greeting::Introduction;
use crate::wire::path_set::PathSet;

/// Heartbeats from two addresses must not keep the worker busy.
const ADOPTION_INTERVAL: Duration = Duration::from_millis(100);

/// Routes the peer's unicast on path `index` to `address`.
pub(super) fn set<W: Worker>(
    path: &mut Path<W>,
    index: usize,
    peer: &mut Peer,
    address: FabricAddress,
    is_urgent: bool,
) {
    let route = &mut peer.routes[index];
    if let Some(ip) = route.address {
        (route.fabric, route.has_handle) = (Some(address), true);
        route.next_adoption = path.now() + ADOPTION_INTERVAL;
        path.make_handle(peer.id, ip, address, is_urgent);
    }
}

pub(super) fn clear<W: Worker>(path: &mut Path<W>, index: usize, peer: &mut Peer) {
    peer.routes[index].has_handle = false;
    path.drop_handle(peer.id);
}

/// Whether the route's handle leads to the same port and queue pairs as `address`.
pub(super) fn leads_to(route: &Route, address: FabricAddress) -> bool {
    route.has_handle && route.fabric.is_some_and(|it| it.is_same_place(address))
}

/// Takes the source of the peer's heartbeat as its address, if the route leads elsewhere.
pub(super) fn adopt<W: Worker>(
    path: &mut Path<W>,
    index: usize,
    peer: &mut Peer,
    datagram: &Datagram,
    data_qpn: u32,
) {
    let route = &peer.routes[index];
    // On Ethernet a handle needs the neighbour's MAC, and the worker would wait a second for it.
    if path.now() < route.next_adoption || path.is_on_ethernet() && route.search.is_unroutable() {
        return;
    }
    if let Some(remote) = path.remote_of(datagram, route.fabric.map(|it| it.remote)) {
        let data_qpn = Some(data_qpn);
        let address = FabricAddress { remote, data_qpn };
        if !leads_to(route, address) {
            set(path, index, peer, address, false);
        }
    }
}

/// Makes the handles again that went with the path's queue pairs, or with its source GID.
pub(super) fn restore<W: Worker>(path: &mut Path<W>, index: usize, peers: &mut Peers) {
    let (target, pace) = (peers.target, peers.pace());
    for peer in peers.edit_all() {
        let route = &mut peer.routes[index];
        let had_handle = std::mem::take(&mut route.has_handle);
        // Ethernet can resolve a peer at any time, and a dead one would hold the worker up.
        let is_alive = peer.exchange.is_live() || peer.is_member && !peer.exchange.is_silent();
        let last = route
            .fabric
            .filter(|_| had_handle && (is_alive || !path.is_on_ethernet()));
        if let Some(last) = last
            && let Some(remote) = path.for_present_port(last.remote)
        {
            let is_target = target == Some(peer.id);
            set(
                path,
                index,
                peer,
                FabricAddress { remote, ..last },
                is_target,
            );
        }
        peer.look_for(pace);
    }
    on_port_changed(path, index, peers);
}

/// Call this on a sign that a subnet manager may have given out other LIDs.
pub(super) fn on_port_changed<W: Worker>(path: &Path<W>, index: usize, peers: &mut Peers) {
    suspect_all(PathSet::only(index), peers);
    if !path.is_on_ethernet() {
        peers.edit_all().for_each(|peer| peer.doubt_address(index));
    }
}

/// Call this when the host has chosen the peer as the token's target. Without heartbeats, nothing
/// shows that its route still holds.
pub(super) fn prepare_target<W: Worker>(path: &mut Path<W>, index: usize, peer: &mut Peer) {
    if peer.software == Software::Upstream && !peer.runs_totemiba() {
        clear(path, index, peer);
    }
    if !peer.is_confirmed_on(index) {
        let search = &mut peer.routes[index].search;
        search.renew();
        search.not_before = path.now();
    }
}

/// Has every peer's heartbeats hurried. Without heartbeats, its routes on `paths` are resolved anew.
pub(super) fn suspect_all(paths: PathSet, peers: &mut Peers) {
    let pace = peers.pace();
    peers.edit_all().for_each(|peer| peer.suspect(paths, pace));
}

/// A SIDR request shows that its sender is there, and often that it has just started. It is not
/// authentic, so its sender is resolved in turn, and gets no row where only sealed frames count.
pub(super) fn on_asked(index: usize, peers: &mut Peers, introduction: Introduction, now: Time) {
    let id = introduction
        .node
        .and_then(|address| match peers.upstream.is_unheard {
            true => Some(peers.find(address)?.id),
            false => peers.meet(address, now),
        });
    let (pace, may_be_upstream) = (peers.pace(), peers.upstream.exists());
    let Some(peer) = id.and_then(|id| peers.edit(id)) else {
        return;
    };
    let (is_live, route) = (peer.exchange.is_live(), &mut peer.routes[index]);
    let is_same = route
        .fabric
        .is_some_and(|it| it.data_qpn == Some(introduction.data_qpn));
    if !(is_same && route.has_handle && peer.software == Software::Current) {
        route.search.renew();
    }
    if may_be_upstream {
        peer.set_software(Software::Current, now);
    }
    if !(is_live && is_same) {
        peer.look_for(pace);
    }
    peer.heard_at = Some(now);
}

pub(super) fn on_handle_made<W: Worker>(
    path: &mut Path<W>,
    index: usize,
    peers: &mut Peers,
    id: PeerId,
) {
    let (pace, is_target) = (peers.pace(), peers.target == Some(id));
    if let Some(peer) = peers.edit(id) {
        peer.exchange.hurry(pace);
        if let Some(peer) = peer.routes[index].address.filter(|_| is_target) {
            path.report(Notice::TargetResolved { peer });
        }
    }
}

/// An earlier handle stays in use, but no longer matches the route.
pub(super) fn on_handle_failed<W: Worker>(
    path: &mut Path<W>,
    index: usize,
    peers: &mut Peers,
    id: PeerId,
) {
    if let Some(peer) = peers.edit(id) {
        let route = &mut peer.routes[index];
        let earlier = path.fabric_address(id);
        (route.fabric, route.has_handle) = (earlier.or(route.fabric), earlier.is_some());
        route.search.renew();
    }
}
