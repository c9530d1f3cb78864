//! Tells operators about the peers, and tends what only time changes in the peer table.

use std::net::IpAddr;
use std::time::Duration;

use super::peers::{Pace, Peer, Software};
use super::state::Ring;
use super::watchdog::Rejoins;
use crate::path::Worker;
use crate::report::peer::{Carrier, PeerStatus, Reach, RouteStatus};
use crate::report::{Carriage, DropCause, Notice, PeerState};
use crate::time::Time;
use crate::wire::path_set::PathSet;

/// A change is logged once two reviews have found it, so a passing state leaves no line.
const INTERVAL: Duration = Duration::from_secs(1);

impl<W: Worker> Ring<W> {
    pub fn review(&mut self) {
        let (now, pace) = (self.now, self.peers.pace());
        self.schedule.next_review = Pace::next_tick(now + INTERVAL / 2, INTERVAL);
        self.peers.forget_strangers(now);
        let plaintext = self.routing.paths[0]
            .path
            .counters
            .drops
            .of(DropCause::Plaintext);
        self.peers.upstream.on_review(plaintext);
        let (patience, upstream) = (self.patience(), self.peers.upstream);
        let mut next = self.peers.tracked().next().map(|it| it.id);
        while let Some(peer) = next.and_then(|id| self.peers.get(id)) {
            let (id, state) = (peer.id, self.state_of(peer));
            next = self.peers.tracked_after(id).map(|it| it.id);
            let Some(peer) = self.peers.edit(id) else {
                break;
            };
            let notice = note_state(peer, state, pace, now);
            self.log.report(notice, now);
            // The next process at a lost peer's address may run upstream's transport.
            let is_lost =
                !peer.exchange.is_answering && now >= peer.exchange.confirmed_at + patience;
            if is_lost
                && upstream.may_join()
                && !peer.is_member
                && peer.software == Software::Current
            {
                peer.set_software(Software::Unknown, now);
            }
        }
        (0..self.routing.paths.len()).for_each(|path| self.review_group(path));
        let (keys, paths) = (self.authkeys.as_mut(), &mut self.routing.paths);
        let step = keys.and_then(|it| it.review(paths, &self.peers, patience, now));
        self.log.report(step.map(Notice::Key), now);
        let fault = self.beside.as_mut().and_then(|it| it.lasting_fault(now));
        self.log.report(fault, now);
    }

    /// A subnet manager or a switch can forget a member silently. Copies or knet then hide that from
    /// the multicast watchdog.
    fn review_group(&mut self, path: usize) {
        let beaconing = self.peers.tracked().filter(|it| {
            it.exchange.is_live() && it.exchange.can_judge() && it.exchange.beacons.contains(path)
        });
        let heard = beaconing.map(|it| it.routes[path].arrivals.sizes().multicast.is_some());
        let is_hidden = self.routing.plan.has_contact || self.beside.is_some();
        let rejoins = &mut self.schedule.rejoins[path];
        match heard.max() {
            Some(true) => *rejoins = Rejoins::default(),
            Some(false) if is_hidden && rejoins.try_next(self.now) => {
                self.routing.paths[path].path.rejoin();
            }
            _ => {}
        }
    }

    /// Whether the peer's messages and our tokens show, without heartbeats, that it is reached.
    fn is_in_ring(&self, peer: &Peer) -> bool {
        let is_there = !self.is_gathering || peer.has_spoken(self.peers.pace(), self.now);
        peer.is_member && is_there && peer.stopped_at.is_none() && self.beside.is_none()
    }

    fn route_status(&self, peer: &Peer, path: usize) -> RouteStatus {
        let (plan, route) = (&self.routing.plan, &peer.routes[path]);
        let mtu = plan.ports.mtus[path];
        let by_multicast = |size: Option<u16>| {
            let limit = plan.paths[path].limit;
            (Carrier::Multicast, size.map_or(limit, |it| it.min(limit)))
        };
        // Probes find a failed path sooner than heartbeats do.
        let probed = self.routing.probed_paths(&self.peers, peer.address());
        let way = mtu
            .filter(|_| {
                probed
                    .and_then(PathSet::any)
                    .is_none_or(|it| it.contains(path))
            })
            .and_then(|mtu| {
                if !peer.exchange.is_answering {
                    let works =
                        probed.map_or(path == 0 && self.is_in_ring(peer), |it| it.contains(path));
                    (works && plan.ports.groups.contains(path)).then(|| by_multicast(None))
                } else if plan.hears_multicast(peer, path) {
                    Some(by_multicast(route.sizes.multicast))
                } else {
                    let is_copied = plan.paths[path].copies.contains(&peer.id);
                    is_copied.then(|| (Carrier::Unicast, route.unicast_limit(mtu)))
                }
            });
        RouteStatus {
            address: route.address,
            carrier: way.map(|it| it.0),
            datagram_limit: way.map(|it| it.1),
            round_trip: route.round_trip.filter(|_| route.carries_unicast()),
            last_heard: route.heard_at,
        }
    }

    fn direct_paths_to(&self, peer: &Peer) -> PathSet {
        PathSet::matching(|path| self.route_status(peer, path).carrier.is_some())
    }

    fn reach(&self, peer: &Peer) -> Reach {
        match self.routing.plan.relay_to(&self.peers, peer) {
            Some(relay) => Reach::Relayed(relay.via),
            None if self.direct_paths_to(peer) != PathSet::NONE => Reach::Direct,
            None => Reach::Unreachable,
        }
    }

    /// The worst that there is to say of how the peer is reached.
    pub fn state_of(&self, peer: &Peer) -> PeerState {
        match self.reach(peer) {
            Reach::Direct => {}
            Reach::Relayed(via) => return PeerState::Relayed { via },
            _ if peer.is_running(self.peers.pace(), self.now) == Some(false) => {
                return PeerState::Stopped;
            }
            _ => return PeerState::Unreachable,
        }
        let plan = &self.routing.plan;
        if peer.software == Software::Current && plan.hop_to(peer).is_none() {
            return PeerState::NoUnicast;
        }
        let faults = (0..self.routing.paths.len()).filter_map(|path| {
            let (status, route) = (self.route_status(peer, path), &peer.routes[path]);
            let size = match status.carrier? {
                Carrier::Multicast => route.sizes.multicast?,
                Carrier::Unicast => route.sizes.unicast?,
            };
            if size < plan.paths[path].ceiling {
                return Some(PeerState::Narrow { limit: size });
            }
            // Without a group the fault is this node's own, and the path has logged it.
            let lacks_multicast =
                status.carrier == Some(Carrier::Unicast) && plan.ports.groups.contains(path);
            lacks_multicast.then_some(PeerState::NoMulticast)
        });
        faults.max().unwrap_or(PeerState::Sound)
    }

    /// The listed nodes, the members, and the other nodes that are reached.
    pub fn peer_statuses(&self) -> Vec<PeerStatus> {
        let is_shown = |it: &&Peer| {
            it.is_listed || it.is_member || it.logged.is_some() || it.exchange.is_answering
        };
        let statuses = self.peers.tracked().filter(is_shown).map(|peer| {
            let paths = 0..self.routing.paths.len();
            let is_running = peer.is_running(self.peers.pace(), self.now);
            PeerStatus {
                address: peer.address(),
                node_id: peer.node_id,
                is_listed: peer.is_listed,
                is_member: peer.is_member,
                reach: self.reach(peer),
                is_running: self.is_in_ring(peer).then_some(true).or(is_running),
                routes: paths.map(|path| self.route_status(peer, path)).collect(),
            }
        });
        let mut statuses = Vec::from_iter(statuses);
        statuses.sort_unstable_by_key(|it| (it.node_id, it.address));
        statuses
    }

    /// The paths that work between this node and the one that has `address`, as far as is known.
    pub fn paths_to(&self, address: IpAddr) -> PathSet {
        match self.peers.find(address) {
            Some(peer) => self.direct_paths_to(peer),
            None if Some(address) == self.identity() => self.routing.up(),
            None => self
                .routing
                .probed_paths(&self.peers, address)
                .unwrap_or_default(),
        }
    }

    pub fn carriage(&self, index: usize) -> Option<Carriage> {
        let path = &self.routing.paths.get(index)?.path;
        Some(Carriage {
            has_unicast_data: path.is_active() && self.routing.plan.may_unicast,
            is_unicast_only: path.is_unicast_only() && self.routing.plan.may_unicast,
        })
    }
}

/// Returns the line to log, if the peer's state has changed and lasted.
fn note_state(peer: &mut Peer, state: PeerState, pace: Pace, now: Time) -> Option<Notice> {
    // A node that has never been there is no news, unless it is known to be running.
    let is_absent = matches!(state, PeerState::Stopped | PeerState::Unreachable)
        && !(peer.is_listed && peer.is_running(pace, now) == Some(true));
    let news = Some(state).filter(|_| peer.logged.is_some() || !is_absent);
    let reviews = peer
        .reviewed
        .filter(|it| Some(it.0) == news)
        .map_or(0, |it| it.1)
        .saturating_add(1);
    peer.reviewed = news.map(|state| (state, reviews));
    // A node that is starting is heard well before it is reached.
    let needed = if peer.logged.is_none() && state == PeerState::Unreachable {
        4
    } else {
        2
    };
    if reviews < needed || peer.logged == news {
        return None;
    }
    let is_expected = peer.logged.replace(state).is_none() && state == PeerState::Sound;
    let peer = peer.address();
    (!is_expected).then_some(Notice::Peer { peer, state })
}
