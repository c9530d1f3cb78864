//! Resolves peers by SIDR on one path: the token's target at once, and the others ahead of need.
//!
//! Upstream's transport replaces its token queue pair on every request. So such a node is
//! resolved anew for each membership, and is never asked unless the host wants to send to it: a
//! late request would cut off its real predecessor. Our own nodes can be asked at any time, and
//! their last address stays in use until a new one replaces it.

use std::time::Duration;

use super::addresses;
use super::peers::{Peer, Peers, Route, Software};
use crate::path::{Answer, FabricAddress, Path, PeerId, Purpose, Resolution, ResolveError, Worker};
use crate::report::{Cause, Notice};
use crate::time::{Time, is_due};

/// The pause between two resolutions ahead of need, which spares the subnet administrator.
const AHEAD_INTERVAL: Duration = Duration::from_millis(5);

pub(super) struct Finder {
    /// The path's number.
    index: usize,
    /// The peer that each resolver is busy with.
    asked: [Option<PeerId>; Purpose::ALL.len()],
    /// Whether the target has answered since the host chose it.
    target_has_answered: bool,
    /// When the next resolution of the target may start, and the next of any other peer.
    next_target: Option<Time>,
    next_ahead: Option<(Time, PeerId)>,
    ahead_not_before: Time,
    deadline: Option<Time>,
}

/// Every purpose but the misconfiguration check's.
fn purposes() -> impl Iterator<Item = Purpose> {
    Purpose::ALL.into_iter().filter(|it| *it != Purpose::Check)
}

fn needs_resolution(route: &Route) -> bool {
    route.address.is_some() && (route.search.is_needed() || !route.has_handle)
}

/// Whether a request cannot harm the peer.
fn may_ask_early(peers: &Peers, peer: &Peer) -> bool {
    match peer.software {
        Software::Current => true,
        Software::FirstRelease => !peers.upstream.may_join(),
        Software::Unknown => {
            peers.upstream.may_ask_unknown || peers.upstream.is_unheard && peer.spoke_at.is_some()
        }
        Software::Upstream => false,
    }
}

/// Whether the peer is to be resolved ahead of need. Only a place in the ring confirms an answer
/// that says that the peer has no heartbeats.
fn is_wanted_ahead(peers: &Peers, peer: &Peer, index: usize) -> bool {
    let is_unconfirmed = peer.software == Software::FirstRelease
        && !peer.is_member
        && peers.target != Some(peer.id)
        && peer.routes[index].address.is_some();
    may_ask_early(peers, peer) && (is_unconfirmed || needs_resolution(&peer.routes[index]))
}

impl Finder {
    pub fn new(index: usize) -> Self {
        Self {
            index,
            asked: Default::default(),
            target_has_answered: false,
            next_target: None,
            next_ahead: None,
            ahead_not_before: Time::ZERO,
            deadline: None,
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        self.deadline
    }

    /// Works out what to resolve next. Call it whenever the peers have changed.
    pub fn replan<W: Worker>(&mut self, path: &mut Path<W>, peers: &Peers) {
        for purpose in purposes() {
            let peer = self.asked[purpose.index()].map(|id| peers.get(id));
            let is_wanted = |peer: &Peer| match purpose {
                Purpose::Target => peers.target == Some(peer.id),
                _ => may_ask_early(peers, peer),
            };
            if peer.is_some_and(|peer| !peer.is_some_and(is_wanted)) {
                self.abandon(path, purpose);
            }
        }
        let target = peers.wanted_target().map(|it| &it.routes[self.index]);
        let target = target.filter(|route| needs_resolution(route));
        self.next_target = target.map(|route| route.search.not_before);

        let (now, pace) = (path.now(), peers.pace());
        let waiting = peers.tracked().filter(|it| {
            is_wanted_ahead(peers, it, self.index)
                && !self.asked.contains(&Some(it.id))
                && (self.next_target.is_none() || peers.target != Some(it.id))
        });
        // Of the peers that are due, those known to be running go first.
        let next = waiting.min_by_key(|it| {
            let time = it.routes[self.index].search.not_before_ahead;
            (time.max(now), it.is_running(pace, now) != Some(true), time)
        });
        self.next_ahead = next.map(|it| {
            let time = it.routes[self.index].search.not_before_ahead;
            (time.max(self.ahead_not_before), it.id)
        });
        self.reschedule(path, peers);
    }

    /// Call this when the path's resolvers may have moved on.
    pub fn reschedule<W: Worker>(&mut self, path: &Path<W>, peers: &Peers) {
        let is_idle = self.next_target.is_none()
            && self.next_ahead.is_none()
            && self.asked.iter().all(Option::is_none);
        let steps = purposes().take_while(|_| !is_idle);
        self.deadline = steps.filter_map(|it| self.step_time(path, peers, it)).min();
    }

    fn step_time<W: Worker>(&self, path: &Path<W>, peers: &Peers, it: Purpose) -> Option<Time> {
        let resolution = path.resolution(it);
        match it {
            Purpose::Target => resolution.deadline(self.next_target, peers.is_target_wanted),
            _ => resolution.deadline(self.next_ahead.map(|(time, _)| time), true),
        }
    }

    pub fn tick<W: Worker>(&mut self, path: &mut Path<W>, peers: &mut Peers) {
        let now = path.now();
        if !is_due(self.deadline, now) {
            return;
        }
        for purpose in purposes() {
            if is_due(self.step_time(path, peers, purpose), now) {
                self.step(path, peers, purpose);
            }
        }
        peers.has_changed = true;
    }

    fn step<W: Worker>(&mut self, path: &mut Path<W>, peers: &mut Peers, purpose: Purpose) {
        if path.resolution(purpose) == Resolution::Idle {
            self.asked[purpose.index()] = match purpose {
                Purpose::Target => peers.target.filter(|_| !self.use_last_join(path, peers)),
                _ => {
                    self.ahead_not_before = path.now() + AHEAD_INTERVAL;
                    self.next_ahead.take().map(|(_, id)| id)
                }
            };
        }
        let peer = self.asked[purpose.index()].and_then(|id| peers.get(id));
        let route = peer.map(|it| &it.routes[self.index]);
        let Some((route, address)) = route.and_then(|it| Some((it, it.address?))) else {
            return self.abandon(path, purpose);
        };
        if let Err(error) = path.resolve(purpose, address, route.search.reply_timeout()) {
            self.on_resolved(path, peers, purpose, Err(error));
        }
    }

    /// Routes to a target of ours that does not answer SIDR. Returns whether the route is new.
    ///
    /// SIDR needs the kernel's management queue pair at both ends, and Soft-RoCE on Linux 6.12
    /// never revives that after `ip link set down`. Multicast still works then, so the cluster would
    /// agree over and over on a membership that it cannot commit. Our nodes receive tokens on the
    /// queue pair that sends their joins.
    fn use_last_join<W: Worker>(&self, path: &mut Path<W>, peers: &mut Peers) -> bool {
        let (all_are_ours, max_backoff) = (!peers.upstream.may_join(), max_backoff(peers));
        let Some(peer) = peers.target.and_then(|id| peers.edit(id)) else {
            return false;
        };
        let is_ours = all_are_ours || peer.runs_totemiba();
        let route = &mut peer.routes[self.index];
        let is_unanswered = route.search.failure.is_some_and(|it| it.is_unanswered());
        let join = route.address.filter(|_| is_ours && is_unanswered);
        let remote = join.and_then(|ip| path.remote_at(ip, route.take_join_qpn()?));
        let present = route.fabric.filter(|_| route.has_handle);
        let Some(remote) = remote.filter(|new| present.is_none_or(|it| it.remote.qpn != new.qpn))
        else {
            return false;
        };
        let data_qpn = route.fabric.and_then(|it| it.data_qpn);
        route.search.on_answer(max_backoff, path.now());
        addresses::set(
            path,
            self.index,
            peer,
            FabricAddress { remote, data_qpn },
            true,
        );
        true
    }

    pub fn on_resolved<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        peers: &mut Peers,
        purpose: Purpose,
        result: Result<Answer, ResolveError>,
    ) {
        match (self.asked[purpose.index()].take(), result) {
            (Some(id), Ok(answer)) => self.on_answer(path, peers, id, answer),
            (Some(id), Err(error)) => self.on_failure(path, peers, id, error),
            (None, _) => {}
        }
    }

    pub fn on_answer<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        peers: &mut Peers,
        id: PeerId,
        answer: Answer,
    ) {
        let (now, pace, max_backoff) = (path.now(), peers.pace(), max_backoff(peers));
        let (upstream, is_target) = (peers.upstream, peers.target == Some(id));
        let all_are_ours = !upstream.may_join();
        let has_answered = is_target && std::mem::replace(&mut self.target_has_answered, true);
        let Some(peer) = peers.edit(id) else { return };
        // Anyone can answer a request, so an answer overrides nothing that heartbeats confirm. A
        // node changes its transport only by a restart and a new membership.
        let is_live = peer.exchange.is_live();
        let software = match (answer.greeting, answer.introduction) {
            (_, Some(_)) => Software::Current,
            _ if is_live => peer.software,
            (Some(_), None) => Software::FirstRelease,
            (None, None) if peer.runs_totemiba() && (all_are_ours || has_answered) => peer.software,
            (None, None) if all_are_ours && (is_target || !upstream.exists()) => {
                Software::FirstRelease
            }
            (None, None) if upstream.is_unheard && peer.spoke_at.is_some() => {
                Software::FirstRelease
            }
            (None, None) => Software::Upstream,
        };
        peer.set_software(software, now);
        peer.heard_at = Some(now);
        if self.index == 0 {
            peer.end_screening();
        }
        let is_confirmed = peer.is_confirmed_on(self.index);
        let (met_upstream, route) = (!peer.runs_totemiba(), &mut peer.routes[self.index]);
        let address = FabricAddress {
            remote: answer.remote,
            data_qpn: answer.introduction.map(|it| it.data_qpn),
        };

        let contradicts = is_confirmed && !addresses::leads_to(route, address);
        route.search.on_answer(max_backoff, now);
        if !is_live {
            route.mtu = answer.greeting.and_then(|it| it.usable_mtu());
        }
        if let (Software::FirstRelease, Some(ours)) = (software, path.mtu())
            && let (Some(theirs), Some(peer)) = (route.mtu.filter(|&it| it > ours), route.address)
        {
            path.report(Notice::MtuMismatch { peer, ours, theirs });
        }
        if software != Software::Current && (is_target || peer.is_member) {
            route.search.on_confirmed();
        }
        if contradicts {
            peer.exchange.hurry(pace);
        } else {
            addresses::set(path, self.index, peer, address, is_target);
        }
        peers.expect_release(Some(now));
        if is_target && self.index == 0 {
            peers.upstream.was_met = met_upstream;
        }
    }

    pub fn on_failure<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        peers: &mut Peers,
        id: PeerId,
        error: ResolveError,
    ) {
        let (now, pace, max_backoff) = (path.now(), peers.pace(), max_backoff(peers));
        let is_target = peers.wanted_target().is_some_and(|it| it.id == id);
        let Some(peer) = peers.edit(id) else { return };
        let is_confirmed = peer.is_confirmed_on(self.index);
        let (is_live, route) = (peer.exchange.is_live(), &mut peer.routes[self.index]);
        let is_first = route.search.failure.is_none();
        route.search.on_failure(error, max_backoff, now);
        if is_confirmed {
            return;
        }
        // The first failure is not logged, as it may be one lost request.
        if let Some(peer) = route.address.filter(|_| is_target && !is_first && !is_live) {
            let cause = error.cause;
            path.report(Notice::TargetUnresolved { peer, cause });
        }
        // A member's data may come from the other path while this one is being opened again.
        let is_needed = peer.is_member && peer.software != Software::Current;
        if error.is_refusal() && self.index == 0 && !is_live && !is_needed {
            addresses::clear(path, self.index, peer);
            return peer.on_stopped(now);
        }
        // On Soft-RoCE, sends to an address that IP cannot reach stall or fail the queue pair.
        let is_unreachable = match error.cause {
            Cause::Event(_) => !error.request_sent,
            Cause::Call(it) => [libc::ENETUNREACH, libc::EHOSTUNREACH].contains(&it.errno),
            Cause::NoAnswer => false,
        };
        if is_unreachable && path.is_on_ethernet() && peer.software == Software::Current {
            addresses::clear(path, self.index, peer);
        }
        if is_first {
            peer.exchange.hurry(pace);
        }
    }

    /// Call this when the host has given up its token, or chosen a target.
    pub fn on_ring_end<W: Worker>(&mut self, path: &mut Path<W>) {
        self.target_has_answered = false;
        // The kernel would go on repeating the request.
        if let Resolution::AwaitingReply(_) = path.resolution(Purpose::Target) {
            self.abandon(path, Purpose::Target);
        }
    }

    pub fn on_port_closed(&mut self) {
        (self.asked, self.deadline) = Default::default();
    }

    fn abandon<W: Worker>(&mut self, path: &mut Path<W>, purpose: Purpose) {
        self.asked[purpose.index()] = None;
        path.abandon_resolution(purpose);
    }

    /// When the last route that is missing will be looked for again.
    pub fn last_deadline(&self, peers: &Peers) -> Option<Time> {
        let missing = peers
            .tracked()
            .filter(|it| is_wanted_ahead(peers, it, self.index));
        let waits = missing.map(|it| {
            let search = &it.routes[self.index].search;
            match self.deadline.filter(|_| self.asked.contains(&Some(it.id))) {
                // The attempt that is under way may be lost already.
                Some(timeout) => timeout + search.backoff(max_backoff(peers)),
                None => search.not_before_ahead,
            }
        });
        waits.chain(self.deadline).max()
    }
}

/// The longest pause between two attempts for one peer. Each attempt costs the subnet
/// administrator a request, so the pause grows with the cluster.
fn max_backoff(peers: &Peers) -> Duration {
    Duration::from_millis(100 * peers.tracked_count().max(20) as u64)
}
