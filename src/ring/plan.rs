//! Decides from the peer table how data and tokens get to each peer.
//!
//! Data goes by multicast. A peer that does not hear it gets unicast copies, and one that no path
//! reaches gets them through a relay. None of that happens while a node is around that can only use
//! multicast: it could not hear all of a ring that relied on copies, and would break it up for ever.

use std::net::IpAddr;

use super::peers::{Peer, Peers, Software};
use crate::config::Multicast;
use crate::fabric::SourceAddress;
use crate::path::{Audience, PeerId, To};
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::NodeKey;

/// Up to this many peers, unicast takes no more work requests than a multicast and its echo.
const FEW_PEERS: usize = 2;

/// What this node's own ports can do.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Ports {
    /// The largest datagram of each active port.
    pub mtus: [Option<u16>; PATHS],
    /// The active ports that have a group record.
    pub groups: PathSet,
}

/// A direct way to a peer that its heartbeats have confirmed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Hop {
    pub peer: PeerId,
    pub path: usize,
    pub limit: u16,
}

/// The way to one peer through another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Relay {
    pub to: IpAddr,
    pub via: IpAddr,
    pub hop: Hop,
}

/// Where the token also goes while no unicast seems to reach its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detour {
    Relay(Relay),
    /// By multicast, to the node with this address.
    Tunnel(IpAddr),
}

/// Where data goes on a path that has no fault and no older node.
#[derive(Clone, Copy)]
pub(super) struct Way {
    /// For what fits a bundle, and for larger messages.
    pub small: To,
    pub large: To,
    pub limit: u16,
}

pub(super) struct PathPlan {
    /// The largest datagram that all peers' ports take, and the largest that gets to them all.
    pub ceiling: u16,
    pub limit: u16,
    /// The peers that get a unicast copy of each message, and of each hello.
    pub copies: Vec<PeerId>,
    pub hello_copies: Vec<PeerId>,
    /// All peers, with the token's target first, if they are few and take data by unicast.
    pub few_peers: Vec<PeerId>,
    /// `None` unless every node that may listen knows bundles, and no route is in doubt.
    pub way: Option<Way>,
    /// The peers' source addresses on InfiniBand, in order.
    sources: Vec<SourceAddress>,
    pub has_beacons: bool,
    /// Whether the beacons test every size, since some peer may hear only the smaller ones.
    pub tests_all_sizes: bool,
}

impl Default for PathPlan {
    fn default() -> Self {
        Self {
            ceiling: u16::MAX,
            limit: u16::MAX,
            copies: Vec::new(),
            hello_copies: Vec::new(),
            few_peers: Vec::new(),
            way: None,
            sources: Vec::new(),
            has_beacons: false,
            tests_all_sizes: false,
        }
    }
}

#[derive(Default)]
pub(super) struct Plan {
    pub ports: Ports,
    /// Whether a node is around that gets data only by multicast.
    pub has_old_peer: bool,
    /// Whether data may go by unicast, and tokens by a detour.
    pub may_unicast: bool,
    /// Whether no node around may run upstream's transport, which logs every frame of ours.
    pub all_know_our_frames: bool,
    /// Whether that holds even for the nodes that have been heard before, and may still listen.
    may_beacon: bool,
    /// Whether some peer answers, and would make up for any multicast of its that we miss.
    pub has_contact: bool,
    pub paths: [PathPlan; PATHS],
    /// The peers whose data goes through a relay.
    pub relays: Vec<Relay>,
    pub detour: Option<Detour>,
    pub target: Option<NodeKey>,
    pub target_runs_totemiba: bool,
}

impl Plan {
    pub fn update(&mut self, peers: &Peers, ports: Ports, mode: Multicast, now: Time) {
        let pace = peers.pace();
        let around = peers.tracked().filter(|it| {
            (it.is_member || it.has_spoken(pace, now))
                && it.is_running(pace, now) != Some(false)
                && !it.is_kept_out()
        });
        let (mut has_old_peer, mut may_be_upstream) = (false, false);
        for peer in around.clone() {
            let is_unknown = peer.software == Software::Unknown && peers.upstream.may_join();
            may_be_upstream |= is_unknown || peer.software == Software::Upstream;
            has_old_peer |= match peer.software {
                Software::Unknown => is_unknown && peer.is_member,
                Software::Upstream | Software::FirstRelease => true,
                Software::Current => peer.exchange.is_multicast_only,
            };
        }
        self.ports = ports;
        self.has_old_peer = has_old_peer && mode != Multicast::No;
        self.may_unicast = !self.has_old_peer && mode != Multicast::Yes;
        self.all_know_our_frames = !may_be_upstream;
        let may_listen = |it: &Peer| it.may_run_upstream() && !it.is_kept_out();
        self.may_beacon =
            !peers.upstream.may_join() || !may_be_upstream && !peers.tracked().any(may_listen);
        // Without beacons, a new loss of multicast would not be found.
        let is_covered = |it: &Peer| self.may_beacon || !self.hears_multicast(it, 0);
        let mut willing = peers
            .tracked()
            .filter(|it| it.takes_unicast_data() && it.exchange.is_live());
        self.has_contact = self.may_unicast && willing.any(is_covered);

        for path in 0..PATHS {
            self.update_path(peers, path, around.clone());
            self.choose_way(peers, path);
            let sources = &mut self.paths[path].sources;
            sources.clear();
            sources.extend(peers.tracked().flat_map(|it| it.sources(path, now)));
            sources.sort_unstable();
        }
        self.relays.clear();
        for peer in peers.tracked() {
            let is_direct = (0..PATHS).any(|path| self.hears_multicast(peer, path));
            let relay = self.relay_to(peers, peer).filter(|_| !is_direct);
            self.relays.extend(relay);
        }
        let target = peers.target.and_then(|id| peers.get(id));
        self.detour = target.and_then(|target| self.detour_to(peers, target));
        self.target = target.map(|it| it.address().into());
        self.target_runs_totemiba = target.is_some_and(Peer::runs_totemiba);
    }

    fn update_path<'a>(
        &mut self,
        peers: &Peers,
        path: usize,
        around: impl Iterator<Item = &'a Peer>,
    ) {
        let mut plan = std::mem::take(&mut self.paths[path]);
        plan.copies.clear();
        plan.hello_copies.clear();
        let mtu = self.ports.mtus[path].unwrap_or(u16::MAX);
        plan.ceiling = around.fold(mtu, |size, it| it.routes[path].ceiling(size));
        (plan.limit, plan.tests_all_sizes) = (mtu, false);
        let has_group = self.ports.groups.contains(path);
        for peer in peers
            .tracked()
            .filter(|it| it.software == Software::Current)
        {
            let (route, exchange) = (&peer.routes[path], &peer.exchange);
            let hears = self.hears_multicast(peer, path);
            // A peer that cannot open our heartbeats does not answer them.
            let may_miss_hellos = exchange.unanswered() > 1 || exchange.is_answering && !hears;
            if route.has_handle && (may_miss_hellos || !has_group) {
                plan.hello_copies.push(peer.id);
            }
            if !exchange.is_answering {
                continue;
            }
            plan.ceiling = route.ceiling(plan.ceiling);
            plan.tests_all_sizes |= exchange.is_hurried() || !hears || !peer.is_member;
            if let Some(size) = route.sizes.multicast.filter(|_| hears) {
                plan.limit = plan.limit.min(size);
            }
            let takes_copies = self.may_unicast && peer.takes_unicast_data();
            if takes_copies && route.carries_unicast() && (!hears || exchange.is_in_doubt) {
                plan.copies.push(peer.id);
                plan.limit = route.unicast_limit(plan.limit);
            }
        }
        plan.limit = plan.limit.min(plan.ceiling);
        plan.tests_all_sizes |= plan.limit < plan.ceiling;
        // A node of upstream's may be listening before it is heard, so there a beacon needs a reason.
        plan.has_beacons =
            has_group && self.may_beacon && (!peers.upstream.may_join() || plan.tests_all_sizes);
        // Upstream's transport cannot put fragments together.
        if !self.all_know_our_frames {
            (plan.limit, plan.ceiling) = (mtu, mtu);
        }
        self.paths[path] = plan;
    }

    /// A node that is away must hear data by multicast to find a busy ring, and may come back with an
    /// older release. So a path has a way only while every node that it admits answers. Where the
    /// original transport may join, every frame stays a bare multicast.
    fn choose_way(&mut self, peers: &Peers, path: usize) {
        let (count, plan) = (peers.tracked_count(), &self.paths[path]);
        let is_sound = |it: &Peer| {
            let gets_data = self.hears_multicast(it, path) || plan.copies.contains(&it.id);
            let is_settled = it.is_confirmed_on(path) && !it.exchange.is_hurried();
            it.exchange.knows_bundles && is_settled && gets_data
        };
        let has_way = count > 0
            && !peers.upstream.may_join()
            && peers.nodelists[0].is_enforced()
            && self.ports.mtus[path].is_some()
            && peers.tracked().all(is_sound);
        let takes_unicast = |it: &Peer| {
            let route = &it.routes[path];
            let fits = route.unicast_limit(plan.limit) == plan.limit;
            it.takes_unicast_data() && route.carries_unicast() && fits
        };
        let are_few = self.may_unicast && count <= FEW_PEERS && peers.tracked().all(takes_unicast);

        let plan = &mut self.paths[path];
        plan.few_peers.clear();
        let few = peers.tracked().filter(|_| are_few);
        plan.few_peers.extend(few.map(|it| it.id));
        plan.few_peers.sort_by_key(|&id| Some(id) != peers.target);
        let to = |is_unicast| match is_unicast {
            true => To::All(Audience::Peers),
            false => To::All(Audience::Messages),
        };
        plan.way = has_way.then_some(Way {
            small: to(are_few),
            // Two copies of large messages would halve what the port can carry.
            large: to(are_few && count == 1),
            limit: plan.limit,
        });
    }

    #[inline]
    pub fn knows_source(&self, path: usize, source: SourceAddress) -> bool {
        self.paths[path].sources.binary_search(&source).is_ok()
    }

    pub fn hears_multicast(&self, peer: &Peer, path: usize) -> bool {
        self.ports.groups.contains(path) && peer.routes[path].sizes.multicast.is_some()
    }

    /// The confirmed route to the peer that takes the largest datagrams, on path 0 if equal.
    pub fn hop_to(&self, peer: &Peer) -> Option<Hop> {
        let hops = (0..PATHS).rev().filter_map(|path| {
            let (route, mtu) = (&peer.routes[path], self.ports.mtus[path]?);
            let (peer, limit) = (peer.id, route.unicast_limit(mtu));
            route.carries_unicast().then_some(Hop { peer, path, limit })
        });
        hops.max_by_key(|hop| hop.limit)
    }

    /// The way to `to` through `via`, if `via` can be asked to relay.
    pub fn relay_through(&self, via: &Peer, to: &Peer) -> Option<Relay> {
        let is_willing = self.may_unicast && via.takes_unicast_data() && via.id != to.id;
        let hop = self.hop_to(via).filter(|_| is_willing)?;
        let (to, via) = (to.address(), via.address());
        Some(Relay { to, via, hop })
    }

    /// The confirmed relay to a peer that no unicast reaches directly.
    pub fn relay_to(&self, peers: &Peers, peer: &Peer) -> Option<Relay> {
        let via = peers.get(peer.exchange.relay?)?;
        let is_needed = peer.takes_unicast_data() && self.hop_to(peer).is_none();
        self.relay_through(via, peer).filter(|_| is_needed)
    }

    fn detour_to(&self, peers: &Peers, target: &Peer) -> Option<Detour> {
        let exchange = &target.exchange;
        if exchange.is_live() && self.hop_to(target).is_some() {
            return None;
        }
        let relay = self.relay_to(peers, target);
        if let Some(relay) = relay.filter(|_| exchange.is_live()) {
            return Some(Detour::Relay(relay));
        }
        let has_failed = exchange.is_answering
            || exchange.is_silent()
            || target.routes[0].search.failure.is_some();
        let may_tunnel = self.may_unicast
            && self.all_know_our_frames
            && self.ports.groups != PathSet::NONE
            && target.stopped_at.is_none();
        let tunnel = (has_failed && may_tunnel).then(|| Detour::Tunnel(target.address()));
        tunnel.or(relay.map(Detour::Relay))
    }

    /// The path on which a fault keeps datagrams smaller than on the other, and its limit.
    pub fn narrow_path(&self) -> Option<(usize, u16)> {
        let is_narrow = |&path: &usize| {
            let PathPlan { limit, ceiling, .. } = self.paths[path];
            limit < ceiling && limit < self.paths[1 - path].limit
        };
        let path = (0..PATHS).find(is_narrow)?;
        Some((path, self.paths[path].limit))
    }
}
