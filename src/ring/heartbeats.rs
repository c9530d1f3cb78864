//! Sends each peer its rounds of heartbeats, and answers the peers' own.
//!
//! A round is a heartbeat on every route, padded to each size that is in question, after a beacon
//! to the group. The peer counts what arrives, and each heartbeat of its own reports that. Rounds
//! are rare, until a token, a port or a missing answer gives a reason to hurry.

use std::net::IpAddr;
use std::time::Duration;

use super::addresses;
use super::peers::{LADDER, Peer, Round, Software};
use super::plan::Relay;
use super::state::{Ring, Schedule};
use crate::config::Multicast;
use crate::fabric::Traffic;
use crate::path::{Datagram, PeerId, To, Worker};
use crate::report::PeerState;
use crate::time::Time;
use crate::wire::heartbeat::{Heartbeat, MAX_NODES, Role, Way};
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::NodeKey;
use crate::wire::signal;

/// Rounds go to this many peers at once, so that their replies cannot overrun the receive slots.
const PEERS_PER_BATCH: usize = 8;
const BATCH_INTERVAL: Duration = Duration::from_millis(4);

/// The sizes to test up to `ceiling`, the largest first. The smallest needs no padding.
fn sizes(ceiling: u16, all: bool) -> impl Iterator<Item = Option<u16>> {
    let padded = LADDER[1..].iter().rev().filter(move |&&it| it <= ceiling);
    let sizes = padded.map(|&size| Some(size)).chain([None]);
    sizes.take(if all { LADDER.len() } else { 1 })
}

impl<W: Worker> Ring<W> {
    pub fn send_heartbeats(&mut self) {
        for _ in 0..PEERS_PER_BATCH {
            let next = self.peers.tracked().find(|it| it.exchange.due <= self.now);
            let Some(id) = next.map(|it| it.id) else {
                break;
            };
            self.send_round(id);
        }
        self.schedule.next_batch = self.now + BATCH_INTERVAL;
        self.peers.has_changed = true;
    }

    fn send_round(&mut self, id: PeerId) -> Option<()> {
        let (now, pace, peer) = (self.now, self.peers.pace(), self.peers.get(id)?);
        let (direct, relay) = self.ways_to(peer);
        // A busy ring's tokens show what goes missing, but prove nothing of a second path.
        let is_proven = self.routing.paths.len() == 1
            && peer.is_member
            && self.watchdog.is_flowing(pace.usual, now)
            && self.state_of(peer) == PeerState::Sound;
        let (patience, relays) = (self.patience(), self.peers.tracked_count());
        let peer = self.peers.edit(id)?;
        let is_sent = direct.any().is_some() || relay.is_some();
        let Round {
            is_test,
            is_hurried,
            last_sent_at,
        } = peer
            .exchange
            .begin_round(is_sent, relay.map(|it| it.hop.peer), relays, pace, now);
        if is_proven {
            peer.exchange.relax(pace, now);
        }
        let has_fallen_silent = is_test && peer.exchange.is_answering && peer.exchange.is_silent();
        peer.doubt_routes(is_hurried);
        if !is_test && now >= peer.exchange.confirmed_at + patience {
            peer.void_reports();
        }
        if has_fallen_silent {
            // The fault may be this node's own, and then it must soon know that it hears nobody.
            let others = self.peers.edit_all().map(|it| &mut it.exchange);
            let unasked = others.filter(|it| it.is_live() && !it.is_hurried());
            unasked.for_each(|it| it.hurry(pace));
        }
        if !is_sent {
            return None;
        }
        let beacons = PathSet::matching(|path| is_test && self.beacon(path, last_sent_at));
        let ask = Role::Ask { stamp: stamp(now) };
        let round = Heartbeat {
            is_test,
            beacons,
            ..self.heartbeat(id, ask)?
        };
        for path in (0..PATHS).filter(|&path| direct.contains(path)) {
            let route = &self.peers.get(id)?.routes[path];
            let ceiling = route.ceiling(round.mtus[path]?);
            let is_settled = !is_hurried && route.sizes.unicast >= Some(ceiling);
            let mut sizes = sizes(ceiling * u16::from(is_test), !is_settled).peekable();
            while let Some(size) = sizes.next() {
                let role = sizes.peek().map_or(ask, |_| Role::Filler);
                self.send_directly(id, path, Heartbeat { role, ..round }, size);
            }
        }
        self.send_through(relay?, round);
        Some(())
    }

    /// The paths on which a heartbeat can go to the peer.
    fn direct_paths(&self, peer: &Peer) -> PathSet {
        PathSet::matching(|path| {
            peer.software == Software::Current
                && self.routing.plan.ports.mtus[path].is_some()
                && self.routing.paths[path].path.has_handle(To::Data(peer.id))
        })
    }

    /// The paths for the peer's next round, and the relay to try if they seem to have failed. A
    /// relay forwards only to peers that answer it, so the peer's software need not be known.
    fn ways_to(&self, peer: &Peer) -> (PathSet, Option<Relay>) {
        let (plan, exchange) = (&self.routing.plan, &peer.exchange);
        let mut routes = peer.routes.iter();
        let is_unresolved = routes.all(|it| it.address.is_none() || it.search.failure.is_some());
        let has_failed = exchange.direct_misses() > 0
            || plan.hop_to(peer).is_none() && (exchange.is_answering || is_unresolved);
        let may_answer = matches!(peer.software, Software::Current | Software::Unknown)
            && peer.stopped_at.is_none();
        if !(has_failed && may_answer) {
            return (self.direct_paths(peer), None);
        }
        let known = [exchange.relay, exchange.relay_heard].map(|id| self.peers.get(id?));
        let live = self.peers.tracked().filter(|it| it.exchange.is_live());
        let untried = live.clone().filter(|it| Some(it.id) > exchange.relay_tried);
        let mut relays = known.into_iter().flatten().chain(untried).chain(live);
        let relay = relays.find_map(|via| plan.relay_through(via, peer));
        (self.direct_paths(peer), relay)
    }

    /// Makes sure that a beacon has gone out on the path after `since`. False if none can.
    fn beacon(&mut self, path: usize, since: Time) -> bool {
        let (plan, sent_at) = (&self.routing.plan, &mut self.schedule.beacon_sent_at[path]);
        let may_beacon = plan.paths[path].has_beacons;
        let Some(us) = self.routing.identity.filter(|_| may_beacon) else {
            return false;
        };
        if *sent_at <= since {
            *sent_at = self.now;
            let (it, frame) = (&mut self.routing.paths[path], &mut self.schedule.frame);
            for size in sizes(plan.paths[path].ceiling, plan.paths[path].tests_all_sizes) {
                signal::write_signed_beacon(it.path.config.port, us, frame);
                it.stage_padded(To::Group, frame, size);
            }
        }
        true
    }

    /// What there is to tell the peer at present.
    fn heartbeat(&mut self, id: PeerId, role: Role) -> Option<Heartbeat> {
        let (peer, plan) = (self.peers.get(id)?, &self.routing.plan);
        // Where a request could harm a node, peers learn from each other whom they may ask.
        self.schedule.nodes.clear();
        if self.peers.upstream.may_join() && matches!(role, Role::Ask { .. }) {
            let is_fresh = |it: &&Peer| it.exchange.is_answering && it.exchange.unanswered() <= 1;
            let fresh = self.peers.tracked().filter(is_fresh);
            let pages = self.peers.tracked_count().div_ceil(MAX_NODES);
            let page = fresh.skip(peer.exchange.round as usize % pages * MAX_NODES);
            let keys = page.take(MAX_NODES).map(|it| NodeKey::from(it.address()));
            self.schedule.nodes.extend(keys);
        }
        Some(Heartbeat {
            from: self.routing.identity?,
            to: peer.address(),
            alternate: self.routing.paths.get(1).and_then(|it| it.path.local),
            path: 0,
            data_qpn: 0,
            mtus: plan.ports.mtus,
            role,
            round: peer.exchange.round,
            round_heard: peer.exchange.round_heard,
            is_test: false,
            beacons: PathSet::NONE,
            heard: peer.routes.each_ref().map(|it| it.arrivals.sizes()),
            is_judged: peer.exchange.can_judge(),
            is_multicast_only: self.options.multicast == Multicast::Yes,
            has_old_peer: plan.has_old_peer,
            is_ready: self
                .beside
                .as_ref()
                .is_some_and(|it| it.selector.is_ready()),
            knows_bundles: true,
        })
    }

    fn send_directly(&mut self, id: PeerId, path: usize, mut it: Heartbeat, size: Option<u16>) {
        let (ring_path, Schedule { frame, nodes, .. }) =
            (&mut self.routing.paths[path], &mut self.schedule);
        (it.path, it.data_qpn) = (path, ring_path.path.data_qpn().unwrap_or(0));
        it.encode(ring_path.path.config.port, nodes, frame);
        ring_path.stage_padded(To::Data(id), frame, size);
    }

    /// Each leg of a relay has its own `mcastport`, so the heartbeat inside names none.
    fn send_through(&mut self, relay: Relay, heartbeat: Heartbeat) {
        let Schedule { frame, nodes, .. } = &mut self.schedule;
        heartbeat.encode(0, nodes, frame);
        self.routing.send_through(relay, false, frame);
    }

    /// Tells the peers that this node is shutting down, so that they stop their heartbeats.
    pub fn say_goodbye(&mut self) {
        let peers = self
            .peers
            .tracked()
            .map(|it| (it.id, self.direct_paths(it)));
        for (id, paths) in Vec::from_iter(peers) {
            for path in (0..PATHS).filter(|&path| paths.contains(path)) {
                if let Some(goodbye) = self.heartbeat(id, Role::Leaving) {
                    self.send_directly(id, path, goodbye, None);
                }
            }
        }
    }

    pub fn on_beacon(&mut self, path: usize, datagram: &Datagram, sender: IpAddr) {
        let (id, now) = (self.peers.find(sender).map(|it| it.id), self.now);
        self.peers.observe(id, |peer| {
            let route = &mut peer.routes[path];
            // Where both paths share a group, each also hears the other's beacons.
            if datagram.ip.is_none_or(|ip| route.address == Some(ip)) {
                route.arrivals.on_datagram(Traffic::Multicast, datagram.len);
                route.beacon_source = Some(datagram.source);
                route.heard_at = Some(now);
            }
        });
    }

    /// `datagram` is `None` for a heartbeat that came through a relay.
    pub fn on_heartbeat(
        &mut self,
        heartbeat: &Heartbeat,
        nodes: impl Iterator<Item = NodeKey>,
        way: Way,
        datagram: Option<&Datagram>,
    ) -> Option<()> {
        let (now, pace) = (self.now, self.peers.pace());
        // A heartbeat for another node has come by a stale address.
        self.routing.identity.filter(|&us| us == heartbeat.to)?;
        if let (Way::Path(path), Some(datagram)) = (way, datagram) {
            let sender = [Some(heartbeat.from), heartbeat.alternate][path];
            if heartbeat.path != path || datagram.ip.is_some_and(|ip| Some(ip) != sender) {
                return None;
            }
        }
        let id = self.peers.meet(heartbeat.from, now)?;
        if heartbeat.role == Role::Leaving {
            let peer = self.peers.edit(id)?;
            for (index, it) in self.routing.paths.iter_mut().enumerate() {
                addresses::clear(&mut it.path, index, peer);
            }
            peer.on_stopped(now);
            return Some(());
        }
        if self.routing.paths.len() > 1 {
            self.peers.set_alternate(id, heartbeat.alternate);
        }
        let relay_of = |way| match way {
            Way::Relay(via) => self.peers.find(via).map(|it| it.id),
            Way::Path(_) => None,
        };
        let relay = match heartbeat.role {
            Role::Reply { way: asked, .. } => relay_of(asked),
            _ => relay_of(way),
        };
        self.peers.observe(Some(id), |peer| {
            peer.on_heartbeat(heartbeat, pace, now);
            match (relay, heartbeat.role) {
                (Some(relay), Role::Reply { .. }) => peer.exchange.on_relayed_reply(relay),
                (Some(relay), _) => peer.exchange.on_relayed_ask(relay, heartbeat.round, pace),
                (None, _) => {}
            }
            let (Way::Path(path), Some(datagram)) = (way, datagram) else {
                return;
            };
            let route = &mut peer.routes[path];
            route.arrivals.on_datagram(Traffic::Unicast, datagram.len);
            route.heard_at = Some(now);
            if let Role::Reply {
                stamp: sent,
                way: asked,
            } = heartbeat.role
                && asked == way
            {
                let micros = stamp(now).wrapping_sub(sent);
                route.round_trip = Some(Duration::from_micros(micros.into()));
            }
            let ring_path = &mut self.routing.paths[path].path;
            addresses::adopt(ring_path, path, peer, datagram, heartbeat.data_qpn);
        });
        if self.peers.upstream.may_join() {
            let others = nodes.map(|key| IpAddr::V4(key.0.into()));
            others.for_each(|address| self.peers.on_vouched(address, now));
        }
        match heartbeat.role {
            Role::Ask { stamp } => self.reply(id, stamp, way),
            _ => Some(()),
        }
    }

    /// Replies the way that the ask came. Unless that is known to work, it takes every other too.
    fn reply(&mut self, id: PeerId, stamp: u32, way: Way) -> Option<()> {
        let reply = self.heartbeat(id, Role::Reply { stamp, way })?;
        let (peer, plan) = (self.peers.get(id)?, &self.routing.plan);
        let (mut paths, mut relay) = (self.direct_paths(peer), plan.relay_to(&self.peers, peer));
        match way {
            Way::Path(path) if peer.is_confirmed_on(path) => {
                (paths, relay) = (paths & PathSet::only(path), None);
            }
            Way::Path(_) => {}
            Way::Relay(via) => {
                let via = self.peers.find(via);
                relay = relay.or(via.and_then(|via| plan.relay_through(via, peer)));
            }
        }
        for path in (0..PATHS).filter(|&path| paths.contains(path)) {
            self.send_directly(id, path, reply, None);
        }
        self.send_through(relay?, reply);
        self.peers
            .observe(Some(id), |peer| peer.exchange.was_relayed = true);
        Some(())
    }
}

/// The clock in microseconds, which wraps.
fn stamp(now: Time) -> u32 {
    now.as_micros() as u32
}
