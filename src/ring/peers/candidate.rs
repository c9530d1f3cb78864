//! What screening has found out about a peer: whether tokens can reach it.

use std::net::IpAddr;
use std::time::Duration;

use crate::time::{Time, is_due};
use crate::wire::totem::Member;

/// A node that looks for a membership sends a join every 50 ms by default.
const JOIN_LIFETIME: Duration = Duration::from_millis(100);

/// A peer whose messages could draw it into a membership.
pub(crate) struct Candidate {
    pub node: Member,
    /// The peer's address on path 0.
    pub address: IpAddr,
    pub first_heard: Time,
    pub last_heard: Time,
    /// The times of the peer's first and last join since a ring formed.
    pub joins: Option<(Time, Time)>,
    /// Whether the peer sent no join in a whole membership round, and so ignores this node.
    pub ignores_us: bool,
    pub state: Reachability,
    /// The peer's latest message, while its messages are kept from the host.
    pub held: Option<Vec<u8>>,
    pub needs_request: bool,
    /// The earliest time for the next SIDR request.
    pub not_before: Time,
}

/// What has come of the SIDR requests to a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reachability {
    Unknown,
    /// The candidate's messages wait for its answer, until this time at the latest.
    Awaited(Time),
    Answered,
    Refusing {
        refusals: u8,
        unanswered: u8,
    },
}

impl Candidate {
    pub fn new(node: Member, address: IpAddr, now: Time) -> Self {
        Self {
            node,
            address,
            first_heard: now,
            last_heard: now,
            joins: None,
            ignores_us: false,
            state: Reachability::Unknown,
            held: None,
            needs_request: false,
            not_before: now,
        }
    }

    pub fn is_refusing(&self) -> bool {
        matches!(self.state, Reachability::Refusing { .. })
    }

    /// When the host may have the candidate's messages.
    pub fn release_time(&self) -> Option<Time> {
        match self.state {
            Reachability::Unknown | Reachability::Answered => Some(Time::ZERO),
            Reachability::Awaited(until) => Some(until),
            Reachability::Refusing { .. } => None,
        }
    }

    pub fn is_admitted(&self, now: Time) -> bool {
        is_due(self.release_time(), now)
    }

    /// Whether a request is worth the risk if the candidate runs upstream's transport. A node that
    /// refuses or ignores us is outside our ring, so the token that it may lose is not ours.
    pub fn may_be_asked(&self, now: Time) -> bool {
        let is_joining = self
            .joins
            .is_some_and(|(_, last)| now < last + JOIN_LIFETIME);
        self.is_refusing() || self.ignores_us || is_joining
    }
}
