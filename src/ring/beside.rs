//! A ring beside knet: what it offers to carry, what it lets in, and whether it is fit to.

use std::time::Duration;

use super::inbox::Delivery;
use super::outbound::Outgoing;
use super::peers::{Peer, Peers};
use super::plan::Plan;
use super::selector::{Selector, Via};
use super::state::{Ring, Start};
use crate::path::{Datagram, Lease, Path, Worker};
use crate::report::{KnetReason, Notice};
use crate::wire::totem::Kind;

/// A reason that keeps the ring on knet is logged after this long. Peers that start or reload
/// together find each other sooner.
const LASTING: Duration = Duration::from_secs(3);

impl<W: Worker> Ring<W> {
    /// Sends the message if it is to take RDMA. Returns whether knet need not send it.
    pub fn offer(&mut self, kind: Outgoing, message: &[u8]) -> bool {
        let Some(beside) = self.beside.as_deref_mut() else {
            return false;
        };
        let (selector, now) = (&mut beside.selector, self.now);
        let phase = (selector.membership.ring_id(), selector.is_formed());
        let via = selector.route(kind, message, now);
        if kind == Outgoing::BatchedMulticast {
            let is_taken = via != Via::Knet && self.routing.multicast(message, false);
            if via == Via::Rdma && !is_taken {
                selector.on_loss(now);
            }
            return via == Via::Rdma && is_taken;
        }
        if phase != (selector.membership.ring_id(), selector.is_formed()) {
            (beside.has_new_members, self.peers.has_changed) = (true, true);
        }
        // A single frame of an earlier ring would make the host look for a new membership.
        if phase.0 != selector.membership.ring_id() {
            self.discard_multicasts();
        }
        match (kind, via) {
            (Outgoing::Token, Via::Knet) => self.routing.forget_token(),
            (Outgoing::Token, _) => {
                let is_taken = self.routing.send_token(message, false, now);
                self.routing.post();
                return is_taken && via == Via::Rdma;
            }
            _ => {}
        }
        self.routing.post();
        false
    }

    /// Returns whether the host may have a token that knet has brought.
    pub fn admit_token_from_knet(&mut self, token: &[u8]) -> bool {
        // After a pause both copies are waiting, and the host reads knet's first.
        self.receive();
        let Some(beside) = self.beside.as_deref_mut() else {
            return true;
        };
        let selector = &mut beside.selector;
        let hop = selector.hop_of(token);
        let mut waiting = self.inbox.tokens.iter().map(|it| it.message.bytes());
        let via = match hop.is_some() && waiting.any(|it| selector.hop_of(it) == hop) {
            true => Via::Rdma,
            false => Via::Knet,
        };
        let is_admitted = selector.admit_token(token, via, self.now);
        if selector.status.on_knet.is_some() {
            self.watchdog.on_ring_end(self.now);
        }
        self.note_carrier();
        is_admitted
    }

    /// The next token that has come by RDMA, and not by knet before.
    pub fn next_token_beside(&mut self) -> Option<Delivery<Lease<W>>> {
        loop {
            let (token, beside) = (self.inbox.tokens.pop_front()?, self.beside.as_deref_mut()?);
            let (selector, bytes) = (&mut beside.selector, token.message.bytes());
            if !selector.admit_token(bytes, Via::Rdma, self.now) {
                self.recycle(token);
                continue;
            }
            // Totem's limits count rotations, and RDMA could use them up before knet's data comes.
            if self.watchdog.is_stalled() {
                selector.move_to_knet(KnetReason::DataLost, self.now);
                self.watchdog.on_ring_end(self.now);
            }
            self.note_carrier();
            return Some(token);
        }
    }

    /// Whether a sound message is data or a regular token of the present ring, from a member.
    pub fn is_of_present_ring(&self, datagram: &Datagram, message: &[u8]) -> bool {
        self.beside.as_deref().is_some_and(|beside| {
            let (selector, dialect) = (&beside.selector, self.config.dialect);
            let is_present = match dialect.kind(message) {
                Kind::Data => dialect.ring_of_data(message) == selector.membership.ring_id(),
                _ => selector.hop_of(message).is_some(),
            };
            // Two clusters can have the same group, node ids and ring id. knet tells them apart by
            // their IP addresses, which plaintext on InfiniBand does not show.
            let is_known = || beside.sources.binary_search(&datagram.source).is_ok();
            is_present && (datagram.ip.is_some() || is_known())
        })
    }

    /// Makes the host's members the peer table's, and the next of them the token's target.
    pub fn adopt_members(&mut self) {
        let beside = self.beside.as_deref_mut();
        let Some(beside) = beside.filter(|it| it.has_new_members && self.start == Start::Done)
        else {
            return;
        };
        beside.has_new_members = false;
        let membership = &beside.selector.membership;
        self.peers.set_members(membership.members(), self.now);
        self.routing
            .set_ring_size(membership.members().len() as u32);
        let next = membership.successor();
        self.peers.target = next.and_then(|it| Some(self.peers.member(it)?.id));
        self.hurry(false);
    }

    /// Tells the selector what the new plan means for the ring.
    pub fn review_obstacles(&mut self) {
        let Some(beside) = self.beside.as_deref_mut() else {
            return;
        };
        let (selector, was_ready) = (&beside.selector, beside.selector.is_ready());
        let own = match beside.is_closing {
            true => Some(KnetReason::Settings),
            false => own_obstacle(selector, &self.peers, &self.routing.plan),
        };
        let members = || self.peers.tracked().filter(|it| it.is_member);
        let unready = members().find(|it| !it.exchange.is_ready);
        let other = unready.and_then(|it| Some(KnetReason::PeerNotReady(it.node_id?)));
        beside.selector.set_obstacles(own, other, self.now);

        beside.selector.has_outsiders =
            self.peers.nodelists[0].nodes().len() > members().count() + 1;
        beside.sources.clear();
        let sources = members().filter_map(|it| it.routes[0].fabric);
        beside.sources.extend(sources.map(|it| it.source_by_lid()));
        beside.sources.sort_unstable();

        // Usual heartbeats are too rare to see a fabric that comes and goes.
        let must_watch =
            beside.selector.is_failing_back() && members().any(|it| !it.exchange.is_hurried());
        if must_watch || was_ready != own.is_none() {
            self.hurry(false);
        }
        self.note_carrier();
    }

    /// Logs a change of carrier, and looks for its cause.
    pub fn note_carrier(&mut self) {
        let Some(beside) = self.beside.as_deref_mut() else {
            return;
        };
        let status = beside.selector.status;
        if status.on_knet != beside.reason.0 {
            beside.reason = (status.on_knet, self.now);
        }
        if std::mem::replace(&mut beside.changes_logged, status.changes) == status.changes {
            return;
        }
        beside.reason_logged = status.on_knet;
        let notice = status.on_knet.map_or(Notice::OnRdma, Notice::OnKnet);
        self.log.report(notice, self.now);
        if status.on_knet.is_some_and(KnetReason::is_fault) {
            self.routing.each_path(Path::inspect);
            self.hurry(true);
        }
    }

    /// Logs a fault that keeps the ring on knet. The path has logged those of its port.
    pub fn review_carrier(&mut self) {
        if let Some(beside) = self.beside.as_deref_mut()
            && let (Some(reason), since) = beside.reason
            && reason.is_fault()
            && reason != KnetReason::Port
            && self.now >= since + LASTING
            && beside.reason_logged.replace(reason) != Some(reason)
        {
            self.log.report(Notice::OnKnet(reason), self.now);
        }
    }

    /// Moves the ring to knet for good, as this ring is about to be closed.
    pub fn begin_closing(&mut self) {
        if let Some(beside) = &mut self.beside {
            beside.is_closing = true;
        }
        self.review_obstacles();
    }

    /// The host's last token, if it is now to be sent by knet too.
    pub fn take_token_for_knet(&mut self) -> Option<Vec<u8>> {
        let is_due = self.beside.as_mut()?.selector.take_due_copy(self.now);
        is_due.then(|| self.routing.token.clone())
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
