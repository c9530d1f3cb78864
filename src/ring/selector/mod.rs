//! Beside knet: chooses the carrier of each message, and drops the copies of RDMA's tokens.
//!
//! The carrier follows the token. A visit uses RDMA only if its token came by RDMA, and this node
//! reaches every member there. So any node can move the ring to knet, and only the representative
//! moves it back. Every ring starts on knet.
//!
//! A token that went by RDMA is sent by knet too, unless the next one comes soon. Its recipient
//! drops that copy if the first has arrived. So a dead fabric needs no diagnosis, and a slow or idle
//! ring is not taken for a fault.
//!
//! A token that went by knet never takes RDMA. With knet dead, that would keep a ring turning whose
//! data goes nowhere, where knet alone would form a new membership.

use std::time::Duration;

use super::failback::{ARMING_TIME, Failback};
use super::membership::{Addressee, Membership};
use super::outbound::Outgoing;
use crate::report::{CarrierStatus, KnetReason};
use crate::time::{Time, is_due};
use crate::wire::totem::{Dialect, Kind, Token, is_after};

const DIALECT: Dialect = Dialect::V3;
/// How long a token that went by RDMA waits for its copy by knet.
const COPY_DELAY: Duration = Duration::from_millis(50);
/// A busy ring sends no merge detection, and other rings find it by its data. So while a listed node
/// is no member, a node's data takes knet too this often.
const MERGE_INTERVAL: Duration = Duration::from_millis(100);
/// A visit that repeats data adds this to the loss score, and any other takes one off. So the limit
/// is reached when more than one visit in nine does, and after 16 visits at the earliest.
const LOSS_PENALTY: u32 = 8;
const LOSS_LIMIT: u32 = 16 * LOSS_PENALTY;
/// No copy is this many hops late. Hop counts wrap, so an older record would match new tokens.
const HOPS_REMEMBERED: u32 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Via {
    Knet,
    Rdma,
    Both,
}

/// The token that the host has been given last.
#[derive(Clone, Copy)]
struct Visit {
    hop: u32,
    /// The highest message number before the visit.
    seq: u32,
    has_loss: bool,
}

/// The token that the host has sent last, if that went by RDMA.
#[derive(Clone, Copy)]
struct Sent {
    hop: u32,
    is_posted: bool,
    /// `None` once the copy has gone, or is needless.
    copy_at: Option<Time>,
}

pub(super) struct Selector {
    pub membership: Membership,
    pub status: CarrierStatus,
    /// Whether a listed node is no member.
    pub has_outsiders: bool,
    next_merge_copy: Time,
    /// Whether the host has sent a regular token since its last join.
    is_formed: bool,
    visit: Option<Visit>,
    /// The hop of the last token that came by RDMA.
    rdma_hop: Option<u32>,
    sent: Option<Sent>,
    /// What keeps this node from RDMA, and what keeps another member from it.
    own_obstacle: Option<KnetReason>,
    other_obstacle: Option<KnetReason>,
    /// Since when there has been no obstacle and no fault.
    clear_since: Time,
    failback: Failback,
    loss_score: u32,
    /// The last message that has been repeated by knet too, and when.
    last_repeat: Option<(u32, Time)>,
}

impl Selector {
    pub fn new(now: Time) -> Self {
        Self {
            membership: Membership::new(DIALECT, 0),
            status: CarrierStatus {
                on_knet: Some(KnetReason::Settings),
                since: now,
                changes: 0,
            },
            has_outsiders: false,
            next_merge_copy: now,
            is_formed: false,
            visit: None,
            rdma_hop: None,
            sent: None,
            own_obstacle: Some(KnetReason::Settings),
            other_obstacle: None,
            clear_since: now,
            failback: Failback::default(),
            loss_score: 0,
            last_repeat: None,
        }
    }

    /// Call this when RDMA is opened. Earlier faults then count no longer.
    pub fn set_failback_delay(&mut self, delay: Duration) {
        self.failback = Failback::new(delay);
    }

    pub fn is_formed(&self) -> bool {
        self.is_formed
    }

    /// Whether this node reaches every member on RDMA.
    pub fn is_ready(&self) -> bool {
        self.own_obstacle.is_none()
    }

    /// Whether this node is about to bring the ring back after a fault.
    pub fn is_failing_back(&self) -> bool {
        self.status.on_knet.is_some()
            && self.failback.has_failed()
            && self.obstacle().is_none()
            && self.membership.is_representative()
    }

    fn obstacle(&self) -> Option<KnetReason> {
        self.own_obstacle.or(self.other_obstacle)
    }

    /// Another member's obstacle only keeps the ring on knet. That member moves it there itself.
    pub fn set_obstacles(&mut self, own: Option<KnetReason>, other: Option<KnetReason>, now: Time) {
        let had_obstacle = self.obstacle().is_some();
        (self.own_obstacle, self.other_obstacle) = (own, other);
        match self.obstacle() {
            Some(reason) if own.is_some() || self.status.on_knet.is_some() => {
                self.move_to_knet(reason, now);
            }
            None if had_obstacle && self.status.on_knet.is_some() => {
                self.move_to_knet(KnetReason::Waiting, now);
            }
            _ => {}
        }
    }

    pub fn move_to_knet(&mut self, reason: KnetReason, now: Time) {
        self.clear_since = now;
        if self.status.on_knet.replace(reason).is_some() {
            return;
        }
        self.failback.on_failure(now - self.status.since);
        self.note_change(now);
        if let Some(sent) = &mut self.sent {
            sent.copy_at = sent.copy_at.map(|_| now);
        }
    }

    fn note_change(&mut self, now: Time) {
        (self.status.since, self.loss_score) = (now, 0);
        self.status.changes += 1;
    }

    /// The hop of a regular token that is of this ring, and meant for this node.
    pub fn hop_of(&self, token: &[u8]) -> Option<u32> {
        match (DIALECT.token(token)?, self.membership.addressee(token)) {
            (Token::Regular { hop, .. }, Addressee::Us { .. }) => Some(hop),
            _ => None,
        }
    }

    /// Returns whether the host may have a token that has come `via` one carrier.
    ///
    /// Totem discards a second copy, but only after that has changed its hold on the token. Copies
    /// that are knet's alone do pass, as they would without RDMA.
    pub fn admit_token(&mut self, token: &[u8], via: Via, now: Time) -> bool {
        let Some((hop, progress)) = self.hop_of(token).zip(DIALECT.progress(token)) else {
            return via == Via::Knet;
        };
        if self.visit.is_some_and(|last| !is_after(hop, last.hop)) {
            return via == Via::Knet && self.rdma_hop.is_none_or(|it| is_after(hop, it));
        }
        let is_remembered = |&it: &u32| hop.wrapping_sub(it) < HOPS_REMEMBERED;
        self.rdma_hop = match via {
            Via::Knet => self.rdma_hop.filter(is_remembered),
            _ => Some(hop),
        };
        self.sent = None;
        self.begin_visit(via, now);
        self.visit = Some(Visit {
            hop,
            seq: progress.seq,
            has_loss: false,
        });
        true
    }

    /// Whether the host may have a request for the held token.
    ///
    /// Only the representative acts on one. Any other node would restart its count of idle rotations,
    /// and late, as knet is slower. It would then not know that the token is held again.
    pub fn admits_hold_cancel(&self) -> bool {
        self.status.on_knet.is_some() || self.membership.is_representative()
    }

    /// Chooses the carrier of a new visit. Only this moves a node to RDMA.
    fn begin_visit(&mut self, via: Via, now: Time) {
        self.loss_score = self.loss_score.saturating_sub(1);
        if self.status.on_knet.is_none() {
            if let Some(from) = self.membership.predecessor().filter(|_| via == Via::Knet) {
                self.move_to_knet(KnetReason::TokenByKnet(from.id), now);
            }
            return;
        }
        let moves = match self.membership.is_representative() {
            true => self.obstacle().is_none() && now >= self.clear_since + self.waiting_time(),
            false => self.is_ready() && via == Via::Rdma,
        };
        if moves {
            self.status.on_knet = None;
            self.note_change(now);
        }
    }

    fn visit_on_rdma(&self) -> Option<Visit> {
        self.visit.filter(|_| self.status.on_knet.is_none())
    }

    fn waiting_time(&self) -> Duration {
        ARMING_TIME + self.failback.delay() * self.failback.has_failed().into()
    }

    /// Chooses the carrier for a message that the host sends.
    pub fn route(&mut self, kind: Outgoing, message: &[u8], now: Time) -> Via {
        match kind {
            Outgoing::BatchedMulticast => self.route_data(message, now),
            Outgoing::Token => self.route_token(message),
            Outgoing::Multicast => {
                if DIALECT.kind(message) == Kind::Join {
                    self.on_join_sent(message, now);
                }
                Via::Knet
            }
        }
    }

    /// Totem repeats data only on request, so a repeat shows a loss.
    fn route_data(&mut self, data: &[u8], now: Time) -> Via {
        match self.visit_on_rdma().zip(DIALECT.seq_of_data(data)) {
            Some((visit, seq)) if is_after(seq, visit.seq) => {
                if !self.has_outsiders || now < self.next_merge_copy {
                    return Via::Rdma;
                }
                self.next_merge_copy = now + MERGE_INTERVAL;
                Via::Both
            }
            Some((_, seq)) => {
                self.on_loss(now);
                self.route_repeat(seq, now)
            }
            None => Via::Knet,
        }
    }

    /// A request stays on the token until knet has brought the data, for many of RDMA's rotations.
    /// To answer each by knet would fill its queues just before the ring needs them.
    fn route_repeat(&mut self, seq: u32, now: Time) -> Via {
        let is_on_its_way = |(last, at)| !is_after(seq, last) && now < at + COPY_DELAY;
        if self.last_repeat.is_some_and(is_on_its_way) {
            return Via::Rdma;
        }
        self.last_repeat = Some((seq, now));
        Via::Both
    }

    /// Call this on a sign that data of this visit, or an earlier one, has not got through.
    pub fn on_loss(&mut self, now: Time) {
        let Some(visit) = self.visit.as_mut().filter(|it| !it.has_loss) else {
            return;
        };
        visit.has_loss = true;
        self.loss_score += LOSS_PENALTY + 1;
        if self.loss_score > LOSS_LIMIT {
            self.move_to_knet(KnetReason::DataLost, now);
        }
    }

    fn route_token(&mut self, token: &[u8]) -> Via {
        if self.membership.on_token_sent(token) {
            (self.visit, self.rdma_hop) = (None, None);
        }
        let Some(Token::Regular { ring, hop, .. }) = DIALECT.token(token) else {
            return Via::Knet;
        };
        if !self.is_formed && self.membership.is_forming(ring) {
            self.membership.on_ring_formed();
            self.is_formed = true;
            self.failback.forget_failures();
        }
        match self.sent.filter(|it| it.hop == hop) {
            _ if self.visit_on_rdma().is_none() => {
                self.sent = None;
                Via::Knet
            }
            // The host repeats a held token for each node that asks. A prompt copy by knet could
            // overtake the first.
            Some(sent) if sent.copy_at.is_some() => Via::Rdma,
            Some(_) => Via::Both,
            None => {
                self.sent = Some(Sent {
                    hop,
                    is_posted: false,
                    copy_at: None,
                });
                Via::Rdma
            }
        }
    }

    fn on_join_sent(&mut self, join: &[u8], now: Time) {
        self.membership.on_join_sent(join);
        (self.is_formed, self.sent) = (false, None);
        if self.is_ready() {
            self.set_obstacles(Some(KnetReason::Forming), None, now);
        }
    }

    /// Call this when a token has been posted. Sealing and posting its data can take a slow node
    /// longer than the copy's delay.
    pub fn on_token_posted(&mut self, now: Time) {
        if let Some(sent) = self.sent.as_mut().filter(|it| !it.is_posted) {
            (sent.is_posted, sent.copy_at) = (true, Some(now + COPY_DELAY));
        }
    }

    /// When the last token is to be sent by knet too.
    pub fn deadline(&self) -> Option<Time> {
        self.sent?.copy_at
    }

    /// Returns true, once, when that time has come.
    pub fn take_due_copy(&mut self, now: Time) -> bool {
        let due = self.sent.as_mut().filter(|it| is_due(it.copy_at, now));
        due.map(|it| it.copy_at = None).is_some()
    }
}

#[cfg(test)]
mod tests;
