//! One row of the peer table.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use super::candidate::{Candidate, Reachability};
use super::exchange::{Exchange, Pace};
use super::probes::ProbeRecord;
use super::route::Route;
use crate::fabric::{SourceAddress, Traffic};
use crate::path::PeerId;
use crate::report::{NodeName, PeerState};
use crate::time::Time;
use crate::wire::heartbeat::{Heartbeat, Role, Sizes, Way};
use crate::wire::path_set::{PATHS, PathSet};

/// A node's last messages can come after the news that it has stopped.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// What a peer runs, as far as it matters for what it can be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Software {
    #[default]
    Unknown,
    Upstream,
    /// totemiba without heartbeats, relays and unicast data.
    FirstRelease,
    Current,
}

pub(crate) struct Peer {
    pub id: PeerId,
    pub routes: [Route; PATHS],
    /// `None` unless the peer sends probes, which only nodes with two paths do.
    pub(super) probes: Option<ProbeRecord>,
    pub(super) candidate: Option<Candidate>,
    /// When the ring began to keep routes to the peer, if it does.
    pub(super) tracked_at: Option<Time>,
    pub node_id: Option<u32>,
    pub is_listed: bool,
    pub is_member: bool,
    pub software: Software,
    /// Whether the last software that was known there was totemiba.
    ran_totemiba: bool,
    pub exchange: Exchange,
    /// The last sign that corosync runs there, and the last membership message among them.
    pub heard_at: Option<Time>,
    pub spoke_at: Option<Time>,
    /// Since when the peer has said that it is leaving, or its kernel has refused our requests.
    pub stopped_at: Option<Time>,
    /// The state that the log last gave, and the one that this many reviews in a row have found.
    pub logged: Option<PeerState>,
    pub reviewed: Option<(PeerState, u8)>,
}

impl Peer {
    pub(super) fn new(id: PeerId) -> Self {
        Self {
            id,
            routes: Default::default(),
            probes: None,
            candidate: None,
            tracked_at: None,
            node_id: None,
            is_listed: false,
            is_member: false,
            software: Software::Unknown,
            ran_totemiba: false,
            exchange: Exchange::default(),
            heard_at: None,
            spoke_at: None,
            stopped_at: None,
            logged: None,
            reviewed: None,
        }
    }

    /// The address on path 0, which every tracked peer has.
    pub fn address(&self) -> IpAddr {
        let address = self.routes[0].address;
        address.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }

    pub fn name(&self) -> NodeName {
        let (node_id, address) = (self.node_id, self.address());
        NodeName { node_id, address }
    }

    /// Whether the row can be dropped.
    pub(super) fn is_empty(&self) -> bool {
        let has_join = self.routes.iter().any(|route| route.join_qpn.is_some());
        self.tracked_at.is_none() && self.probes.is_none() && self.candidate.is_none() && !has_join
    }

    /// Probes show that the peer runs totemiba, whatever a SIDR reply has said.
    pub fn runs_totemiba(&self) -> bool {
        matches!(self.software, Software::FirstRelease | Software::Current) || self.probes.is_some()
    }

    /// Whether a node has been heard here that is not known to have stopped, or to run totemiba.
    pub fn may_run_upstream(&self) -> bool {
        self.heard_at.is_some() && self.stopped_at.is_none() && !self.ran_totemiba
    }

    /// Whether the peer answers, and is willing to take data by unicast and to relay.
    pub fn takes_unicast_data(&self) -> bool {
        let it = &self.exchange;
        it.is_answering && !it.is_multicast_only && !it.has_old_peer
    }

    /// Whether the peer answers at present, and reports that our unicast on the path arrives.
    pub fn is_confirmed_on(&self, path: usize) -> bool {
        self.exchange.is_live() && self.routes[path].carries_unicast()
    }

    pub fn has_spoken(&self, pace: Pace, now: Time) -> bool {
        self.spoke_at.is_some_and(|at| now < at + pace.memory())
    }

    /// `None` if nothing recent shows whether corosync runs there.
    pub fn is_running(&self, pace: Pace, now: Time) -> Option<bool> {
        let is_news = |&at: &Time| self.stopped_at.is_none_or(|stop| at > stop + LAST_WORDS);
        match self.heard_at.filter(is_news) {
            Some(at) if now < at + pace.memory() => Some(true),
            _ => self.stopped_at.map(|_| false),
        }
    }

    /// Where the peer's datagrams on the path come from on InfiniBand. Once it has stopped, its
    /// queue pair's number may pass to another cluster's daemon.
    pub fn sources(&self, path: usize, now: Time) -> impl Iterator<Item = SourceAddress> {
        let is_gone = self.stopped_at.is_some_and(|at| now > at + LAST_WORDS);
        let [resolved, of_probes, of_beacons] = self.routes[path].sources();
        let earlier = [resolved, of_probes].into_iter().filter(move |_| !is_gone);
        earlier.chain([of_beacons]).flatten()
    }

    /// Records a sign of life. After a silence, the peer is looked for at once.
    pub fn on_heard(&mut self, pace: Pace, now: Time) {
        let last = self.heard_at.replace(now);
        if last.is_none_or(|at| now >= at + pace.memory()) && !self.exchange.is_live() {
            self.look_for(pace);
        }
    }

    pub fn look_for(&mut self, pace: Pace) {
        self.exchange.hurry(pace);
        let routes = self.routes.iter_mut();
        routes.for_each(|route| route.search.end_backoff());
    }

    /// Call this on a sign that the routes may no longer lead to the peer. Upstream's transport is
    /// not asked again, since that would replace its queue pair.
    pub fn suspect(&mut self, paths: PathSet, pace: Pace) {
        if self.software == Software::Current {
            self.exchange.hurry(pace);
        } else if self.runs_totemiba() {
            let routes = self.routes.iter_mut().enumerate();
            routes
                .filter(|it| paths.contains(it.0))
                .for_each(|it| it.1.search.renew());
        }
    }

    /// Call this when the route's LID may have become another node's. A plaintext copy does not name
    /// its ring, so none may go there until the peer has answered again.
    pub fn doubt_address(&mut self, path: usize) {
        self.routes[path].doubted_after = Some(self.exchange.round);
    }

    /// Has the routes resolved again that the peer's answers no longer confirm.
    pub fn doubt_routes(&mut self, is_hurried: bool) {
        let exchange = &self.exchange;
        let has_verdict = exchange.is_answering && !is_hurried;
        let has_failed = |route: &Route| {
            exchange.has_lost_direct() || has_verdict && route.sizes.unicast.is_none()
        };
        for route in &mut self.routes {
            if self.software == Software::Current && route.has_handle && has_failed(route) {
                route.search.renew();
            }
        }
    }

    /// Any answer on path 0 shows that the peer has our `mcastport`, so the check need not ask.
    pub fn end_screening(&mut self) {
        let awaited = self.candidate.as_mut();
        if let Some(it) = awaited.filter(|it| matches!(it.state, Reachability::Awaited(_))) {
            (it.state, it.needs_request) = (Reachability::Answered, false);
        }
    }

    /// Whether the misconfiguration check keeps the peer out.
    pub fn is_kept_out(&self) -> bool {
        self.candidate.as_ref().is_some_and(Candidate::is_refusing)
    }

    pub fn set_software(&mut self, software: Software, now: Time) {
        self.stopped_at = None;
        if software != Software::Unknown {
            self.ran_totemiba = software != Software::Upstream;
        }
        match (std::mem::replace(&mut self.software, software), software) {
            (old, new) if old == new => {}
            (_, Software::Current) => self.exchange.confirmed_at = now,
            _ => self.end_exchange(),
        }
    }

    /// The next process at this address may run anything, so it is sent nothing until it answers.
    pub fn on_stopped(&mut self, now: Time) {
        self.software = Software::Unknown;
        if self.stopped_at.is_none() {
            self.stopped_at = Some(now);
            self.routes
                .iter_mut()
                .for_each(|it| it.beacon_source = None);
        }
        self.end_exchange();
    }

    fn end_exchange(&mut self) {
        self.void_reports();
        self.exchange = Exchange::default();
        let routes = self.routes.iter_mut();
        routes.for_each(|route| (route.arrivals, route.doubted_after) = Default::default());
    }

    pub fn void_reports(&mut self) {
        (self.exchange.is_answering, self.exchange.relay) = (false, None);
        for route in &mut self.routes {
            (route.sizes, route.round_trip) = (Sizes::default(), None);
        }
    }

    /// Takes what a heartbeat tells, whichever way it came.
    pub fn on_heartbeat(&mut self, heartbeat: &Heartbeat, pace: Pace, now: Time) {
        self.set_software(Software::Current, now);
        self.on_heard(pace, now);
        let (was_live, exchange) = (self.exchange.is_live(), &mut self.exchange);
        exchange.round_heard = heartbeat.round;
        exchange.is_multicast_only = heartbeat.is_multicast_only;
        exchange.has_old_peer = heartbeat.has_old_peer;
        exchange.is_ready = heartbeat.is_ready;
        exchange.knows_bundles = heartbeat.knows_bundles;
        let is_new_round = heartbeat.is_test && exchange.count_round(heartbeat.round);
        if is_new_round {
            exchange.beacons = heartbeat.beacons;
        }
        let is_current = exchange.on_answer(heartbeat.round_heard, now);
        if matches!(heartbeat.role, Role::Reply { .. }) {
            exchange.on_reply(heartbeat.round_heard, pace, now);
        }
        let asked_on = match heartbeat.role {
            Role::Reply {
                way: Way::Path(path),
                ..
            } => Some(path),
            _ => None,
        };
        if is_current && (asked_on.is_some() || !exchange.was_relayed) {
            exchange.round_direct = heartbeat.round_heard;
        }
        let mut has_changed = !was_live || !heartbeat.is_judged;
        for (path, route) in self.routes.iter_mut().enumerate() {
            route.mtu = heartbeat.mtus[path].or(route.mtu);
            if is_new_round {
                route.arrivals.on_round(Traffic::Unicast);
            }
            if is_new_round && heartbeat.beacons.contains(path) {
                route.arrivals.on_round(Traffic::Multicast);
            }
            if is_current {
                let before = route.sizes;
                route.on_report(heartbeat.heard[path], heartbeat.is_judged);
                has_changed |= route.sizes != before;
            }
            if is_current && asked_on == Some(path) {
                let is_past =
                    |round: &mut u32| (heartbeat.round_heard.wrapping_sub(*round) as i32) > 0;
                route.doubted_after.take_if(is_past);
            }
            // A report can outlast the route by some rounds, if a relay brings it.
            if is_current && route.carries_unicast() && !exchange.has_lost_direct() {
                route.search.on_confirmed();
            }
        }
        // Only a hurried round tests the smaller sizes of a route that has worked.
        if is_current && has_changed && (!was_live || !exchange.is_hurried()) {
            exchange.hurry(pace);
        }
    }

    /// Everything that frequent events can change, and that the ring's plan depends on.
    pub(super) fn outline(&self) -> impl PartialEq + use<> {
        let it = &self.exchange;
        let route = |it: &Route| {
            let search = (it.search.is_needed(), it.search.not_before_ahead);
            (
                it.sizes,
                it.mtu,
                it.has_handle,
                it.doubted_after,
                search,
                it.sources(),
            )
        };
        let answers = (it.is_answering, it.is_silent(), it.unanswered() > 1);
        let wishes = (
            it.is_multicast_only,
            it.has_old_peer,
            it.is_ready,
            it.knows_bundles,
        );
        let routes = self.routes.each_ref().map(route);
        (self.software, answers, wishes, it.relay, it.due, routes)
    }
}
