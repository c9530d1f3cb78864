//! The misconfiguration check: keeps out nodes that are heard, but that no token can reach.
//!
//! Plaintext does not carry `mcastport`, so the joins of a node with another port look sound. Every
//! membership that includes the node then fails at its commit token, for ever. Such a node's kernel
//! refuses a SIDR request. Only a refusal shuts a node out, and an answer lets it in again.
//!
//! - Where all peers run totemiba, a node that is no member is asked at once, and its messages wait
//!   for the answer. A misconfigured node then never disturbs the ring.
//! - Each request destroys an upstream node's token queue pair. So where there can be such nodes, a
//!   node is asked only after its messages have led to no ring for a while. If it sends joins, the
//!   request follows one closely, when the node is least likely to have a token.
//!
//! The requests go over path 0, since Totem names a node by its address there.

use std::net::IpAddr;
use std::time::Duration;

use super::peers::{Candidate, Peers, Reachability};
use crate::fabric::MTU_MAX;
use crate::path::{Path, Purpose, Resolution, ResolveError, Worker};
use crate::report::{DropCause, Drops, Notice};
use crate::time::{Time, is_due};
use crate::wire::totem::Member;

const REPLY_TIMEOUT: Duration = Duration::from_millis(200);
/// The backoff doubles with each refusal. The first may only mean that the node is starting.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// A refusal no longer holds after this many requests in a row that got no reply at all.
const UNANSWERED_MAX: u8 = 3;

/// A received message that can start a membership round.
pub(super) struct Arrival<'a> {
    pub node: Member,
    /// The node's address on path 0.
    pub address: IpAddr,
    pub is_member: bool,
    pub is_join: bool,
    pub message: &'a [u8],
}

#[derive(Default)]
pub(super) struct Screening {
    pub token_timeout: Duration,
    /// Whether the configuration rules out peers that run upstream's transport.
    all_peers_are_ours: bool,
    /// The candidate that is being resolved.
    asked: Option<IpAddr>,
    /// False while no candidate needs a request, which spares each turn a look at them all.
    has_requests: bool,
    /// Until this time, a commit token of ours may be on its way to an upstream node.
    committing_until: Time,
}

impl Screening {
    pub fn new(all_peers_are_ours: bool, token_timeout: Duration) -> Self {
        Self {
            token_timeout,
            all_peers_are_ours,
            ..Self::default()
        }
    }

    /// Returns whether the host may have the message now. If not, the sender's candidate holds it.
    pub fn admit(
        &mut self,
        peers: &mut Peers,
        arrival: &Arrival<'_>,
        drops: &mut Drops,
        now: Time,
    ) -> bool {
        let Some(candidate) = self.candidate(peers, arrival, now) else {
            return true;
        };
        candidate.last_heard = now;
        candidate.ignores_us &= !arrival.is_join;
        let mut is_suspect = candidate.is_refusing() || candidate.ignores_us;
        if arrival.is_join {
            // Members also send joins throughout the consensus timeout that follows a node's death.
            let allowance = match !self.all_peers_are_ours && arrival.is_member {
                true => self.token_timeout * 9 / 4,
                false => self.token_timeout / 2,
            };
            // A node that waits for its commit token is silent for one token timeout.
            let is_unbroken = |&(_, last): &(Time, Time)| now < last + self.token_timeout * 2;
            let first = candidate.joins.filter(is_unbroken).map_or(now, |it| it.0);
            candidate.joins = Some((first, now));
            is_suspect |= now >= first + allowance;
        }
        candidate.needs_request |= is_suspect && now >= candidate.not_before;
        self.has_requests |= candidate.needs_request;
        if candidate.is_admitted(now) {
            return true;
        }
        let copy = (arrival.message.len() <= MTU_MAX).then(|| arrival.message.to_vec());
        let lost = usize::from(copy.is_none()) + usize::from(candidate.held.is_some());
        drops.add(DropCause::Foreign, lost);
        candidate.held = copy;
        let release_time = candidate.release_time();
        peers.expect_release(release_time);
        false
    }

    /// Finds or adds the sender's candidate. `None` if the sender needs none, or the table is full.
    fn candidate<'a>(
        &self,
        peers: &'a mut Peers,
        arrival: &Arrival<'_>,
        now: Time,
    ) -> Option<&'a mut Candidate> {
        // A node that has been silent for this long may have been restarted with other settings.
        let is_current = |it: &mut Candidate| now < it.last_heard + self.token_timeout * 4;
        if !peers.candidate(arrival.address).is_some_and(is_current) {
            peers.retain_candidates(is_current);
            if arrival.is_member && !arrival.is_join {
                return None;
            }
            let mut candidate = Candidate::new(arrival.node, arrival.address, now);
            if self.all_peers_are_ours && !arrival.is_member {
                // The wait must end before nodes that have admitted the sender give up consensus.
                let until = now + MAX_BACKOFF.min(self.token_timeout / 2);
                (candidate.state, candidate.needs_request) = (Reachability::Awaited(until), true);
            }
            peers.add_candidate(candidate);
        }
        peers.candidate(arrival.address)
    }

    /// Call this when the host has sent the first commit token of a ring.
    pub fn on_commit(&mut self, now: Time) {
        self.committing_until = now + self.token_timeout / 4;
    }

    /// Drops the candidates of members, which a commit token has reached, and counts joins anew.
    pub fn on_ring_formed<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        peers: &mut Peers,
        is_member: impl Fn(Member) -> bool,
    ) {
        let now = path.now();
        peers.retain_candidates(|it| {
            let was_silent =
                it.joins.take().is_none() && now >= it.first_heard + self.token_timeout;
            it.ignores_us = was_silent && it.state == Reachability::Unknown;
            let is_settled = it.state == Reachability::Answered || !it.is_admitted(now);
            !is_member(it.node) && (it.ignores_us || is_settled)
        });
        if self.asked.is_some_and(|it| peers.candidate(it).is_none()) {
            self.abandon(path, peers);
        }
    }

    /// When the next request, or the next step of one, is due.
    pub fn deadline<W: Worker>(&self, path: &Path<W>, peers: &Peers) -> Option<Time> {
        match path.resolution(Purpose::Check) {
            Resolution::Idle if self.has_requests => next_request(peers).map(|(time, _)| time),
            resolution => resolution.deadline(None, true),
        }
    }

    /// When the last node that is kept out will be asked again, or let in unasked.
    pub fn last_deadline<W: Worker>(&self, path: &Path<W>, peers: &Peers) -> Option<Time> {
        let candidates = peers.candidates().filter(|_| path.port().is_some());
        let waits = candidates.map(|it| it.release_time().unwrap_or(it.not_before));
        waits.chain(self.deadline(path, peers)).max()
    }

    pub fn tick<W: Worker>(&mut self, path: &mut Path<W>, peers: &mut Peers) {
        let (now, deadline) = (path.now(), self.deadline(path, peers));
        self.has_requests &=
            deadline.is_some() || path.resolution(Purpose::Check) != Resolution::Idle;
        if !is_due(deadline, now) {
            return;
        }
        if path.resolution(Purpose::Check) == Resolution::Idle {
            self.asked = next_request(peers).map(|(_, address)| address);
        }
        let is_committing = now < self.committing_until;
        let is_harmless =
            |it: &&mut Candidate| self.all_peers_are_ours || !is_committing && it.may_be_asked(now);
        let asked = self.asked.and_then(|it| peers.candidate(it));
        let Some(address) = asked.filter(is_harmless).map(|it| it.address) else {
            return self.abandon(path, peers);
        };
        if let Err(error) = path.resolve(Purpose::Check, address, REPLY_TIMEOUT) {
            self.on_resolved(path, peers, Err(error));
        }
    }

    pub fn on_resolved<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        peers: &mut Peers,
        result: Result<(), ResolveError>,
    ) {
        let Some(candidate) = self.take_asked(peers) else {
            return;
        };
        let (peer, port, now) = (candidate.address, path.config.port, path.now());
        let refusing = |refusals, unanswered| Reachability::Refusing {
            refusals,
            unanswered,
        };
        let (state, backoff) = match (result, candidate.state) {
            (Ok(()), before) => {
                if matches!(before, Reachability::Refusing { refusals: 2.., .. }) {
                    path.report(Notice::PeerAnswers { peer });
                }
                (Reachability::Answered, self.token_timeout * 4)
            }
            (Err(error), before) if error.is_refusal() => {
                let refusals = match before {
                    Reachability::Refusing { refusals, .. } => refusals.saturating_add(1),
                    _ => 1,
                };
                if refusals == 2 {
                    path.report(Notice::PeerRefuses { peer, port });
                }
                if candidate.held.take().is_some() {
                    path.counters.drops.count(DropCause::Foreign);
                }
                let backoff = FIRST_BACKOFF * 2_u32.pow((refusals - 1).min(4).into());
                (refusing(refusals, 0), backoff.min(MAX_BACKOFF))
            }
            // A refusal outlasts a failure to find a route: no token would get there either.
            (
                Err(error),
                Reachability::Refusing {
                    refusals,
                    unanswered,
                },
            ) => match unanswered + u8::from(error.is_unanswered()) {
                UNANSWERED_MAX => (Reachability::Unknown, self.token_timeout),
                unanswered => (refusing(refusals, unanswered), FIRST_BACKOFF),
            },
            (Err(_), Reachability::Awaited(until)) if now + FIRST_BACKOFF < until => {
                candidate.needs_request = true;
                (candidate.state, FIRST_BACKOFF)
            }
            (Err(_), _) => (Reachability::Unknown, self.token_timeout),
        };
        (candidate.state, candidate.not_before) = (state, now + backoff);
        peers.expect_release(Some(now));
    }

    /// The candidate that is being resolved.
    pub fn asked(&self) -> Option<IpAddr> {
        self.asked
    }

    fn take_asked<'a>(&mut self, peers: &'a mut Peers) -> Option<&'a mut Candidate> {
        let candidate = peers.candidate(self.asked.take()?)?;
        (candidate.needs_request, candidate.ignores_us) = (false, false);
        Some(candidate)
    }

    fn abandon<W: Worker>(&mut self, path: &mut Path<W>, peers: &mut Peers) {
        self.take_asked(peers);
        path.abandon_resolution(Purpose::Check);
    }

    /// The candidate that was being asked will be asked again when the port has reopened.
    pub fn on_port_closed(&mut self) {
        self.asked = None;
    }
}

fn next_request(peers: &Peers) -> Option<(Time, IpAddr)> {
    let waiting = peers.candidates().filter(|it| it.needs_request);
    waiting.map(|it| (it.not_before, it.address)).min()
}
