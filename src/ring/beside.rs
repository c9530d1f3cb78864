//! What only a ring beside knet has: the selector, and what the peer table means for it.

use std::time::Duration;

use super::peers::{Peer, Peers};
use super::plan::Plan;
use super::routing::Routing;
use super::selector::Selector;
use crate::fabric::SourceAddress;
use crate::path::{Datagram, Path, Worker};
use crate::report::{KnetReason, LogLimiter, Notice};
use crate::time::Time;
use crate::wire::totem::Data;

/// A reason that keeps the ring on knet is logged after this long. Peers that start or reload
/// together find each other sooner.
const LASTING: Duration = Duration::from_secs(3);

pub(super) struct Beside {
    pub selector: Selector,
    pub is_closing: bool,
    /// Whether the peer table has yet to learn of the host's members, or of their addresses.
    pub has_new_members: bool,
    /// The members' source addresses on InfiniBand, in order.
    sources: Vec<SourceAddress>,
    /// The present reason for knet, and since when it has been that.
    reason: (Option<KnetReason>, Time),
    reason_logged: Option<KnetReason>,
    changes_logged: u64,
}

impl Beside {
    pub fn new(selector: Selector, now: Time) -> Self {
        Self {
            is_closing: false,
            has_new_members: true,
            sources: Vec::new(),
            reason: (None, now),
            reason_logged: None,
            changes_logged: selector.status.changes,
            selector,
        }
    }

    /// Whether a member has sent the data in the present ring.
    #[inline]
    pub fn is_of_present_ring(&self, datagram: &Datagram, data: Data) -> bool {
        Some(data.ring) == self.selector.membership.ring_id() && self.is_from_member(datagram)
    }

    /// Whether a sound message is a regular token of the present ring, from a member.
    pub fn is_our_token(&self, datagram: &Datagram, message: &[u8]) -> bool {
        self.selector.hop_of(message).is_some() && self.is_from_member(datagram)
    }

    /// Two clusters can have the same group, node ids and ring id. knet tells them apart by their IP
    /// addresses, which plaintext on InfiniBand does not show.
    #[inline]
    fn is_from_member(&self, datagram: &Datagram) -> bool {
        datagram.ip.is_some() || self.sources.binary_search(&datagram.source).is_ok()
    }

    /// Makes the host's members the peer table's, and the next of them the token's target.
    pub fn adopt_members<W: Worker>(
        &mut self,
        peers: &mut Peers,
        routing: &mut Routing<W>,
        now: Time,
    ) {
        // The table tracks nobody until the port has been ready once.
        if peers.us.is_none() || !std::mem::take(&mut self.has_new_members) {
            return;
        }
        let membership = &self.selector.membership;
        peers.set_members(membership.members(), now);
        routing.set_ring_size(membership.members().len() as u32);
        let next = membership.successor();
        peers.target = next.and_then(|it| Some(peers.member(it)?.id));
        peers.hurry(false);
    }

    /// Tells the selector what a new plan means for the ring.
    pub fn review<W: Worker>(
        &mut self,
        peers: &mut Peers,
        routing: &mut Routing<W>,
        log: &mut LogLimiter,
        now: Time,
    ) {
        let was_ready = self.selector.is_ready();
        let own = match self.is_closing {
            true => Some(KnetReason::Settings),
            false => own_obstacle(&self.selector, peers, &routing.plan),
        };
        let members = || peers.tracked().filter(|it| it.is_member);
        let unready = members().find(|it| !it.exchange.is_ready);
        let other = unready.and_then(|it| Some(KnetReason::PeerNotReady(it.node_id?)));
        self.selector.set_obstacles(own, other, now);
        self.selector.has_outsiders = peers.nodelists[0].nodes().len() > members().count() + 1;

        self.sources.clear();
        let addresses = members().filter_map(|it| it.routes[0].fabric);
        self.sources.extend(addresses.map(|it| it.source_by_lid()));
        self.sources.sort_unstable();

        // Usual heartbeats are too rare to see a fabric that comes and goes.
        let must_watch =
            self.selector.is_failing_back() && members().any(|it| !it.exchange.is_hurried());
        if must_watch || was_ready != own.is_none() {
            peers.hurry(false);
        }
        self.note_carrier(peers, routing, log, now);
    }

    /// Logs a change of carrier, and looks for its cause.
    pub fn note_carrier<W: Worker>(
        &mut self,
        peers: &mut Peers,
        routing: &mut Routing<W>,
        log: &mut LogLimiter,
        now: Time,
    ) {
        let status = self.selector.status;
        if status.on_knet != self.reason.0 {
            self.reason = (status.on_knet, now);
        }
        if std::mem::replace(&mut self.changes_logged, status.changes) == status.changes {
            return;
        }
        self.reason_logged = status.on_knet;
        log.report(status.on_knet.map_or(Notice::OnRdma, Notice::OnKnet), now);
        if status.on_knet.is_some_and(KnetReason::is_fault) {
            routing.each_path(Path::inspect);
            peers.hurry(true);
        }
    }

    /// The line for a fault that keeps the ring on knet. The path has logged those of its port.
    pub fn lasting_fault(&mut self, now: Time) -> Option<Notice> {
        let (reason, since) = self.reason;
        let reason = reason
            .filter(|&it| it.is_fault() && it != KnetReason::Port && now >= since + LASTING)?;
        (self.reason_logged.replace(reason) != Some(reason)).then_some(Notice::OnKnet(reason))
    }
}

fn own_obstacle(selector: &Selector, peers: &Peers, plan: &Plan) -> Option<KnetReason> {
    let others = selector.membership.others();
    let is_missing = |&it: &_| !peers.member(it).is_some_and(|it| is_reached(it, plan));
    let (mut missing, count) = (others.clone().filter(is_missing), others.count());
    match missing.next() {
        _ if plan.ports.mtus[0].is_none() => Some(KnetReason::Port),
        _ if !selector.is_formed() => Some(KnetReason::Forming),
        Some(_) if count > 1 && missing.count() + 1 == count => Some(KnetReason::Isolated),
        Some(member) => Some(KnetReason::Unreachable(member.id)),
        None => (count == 0).then_some(KnetReason::Alone),
    }
}

/// Whether both tokens and data get to the peer without a relay.
fn is_reached(peer: &Peer, plan: &Plan) -> bool {
    let gets_data = plan.hears_multicast(peer, 0) || plan.may_unicast && peer.takes_unicast_data();
    peer.is_member && peer.is_confirmed_on(0) && !peer.exchange.has_lost_direct() && gets_data
}
