//! A peer that ping queries: the state of its resolution, and its result.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use totemiba::fabric::Remote;

use super::tally::{Tally, Way};
use super::{PeerResult, Plan};
use crate::endpoint::{Ah, Id};
use crate::outcome::Problem;

/// The time limit for each step of resolving a peer.
pub const RESOLVE_LIMIT: Duration = Duration::from_secs(2);
pub const RETRY: Duration = Duration::from_millis(250);
/// How long to wait for an answer, or for a peer's next query.
pub const PATIENCE: Duration = Duration::from_secs(3);

pub struct Peer {
    pub address: IpAddr,
    pub state: State,
    /// When the next resolution attempt or query is due.
    pub due: Instant,
    pub tally: Tally,
    /// When to give up if the peer is still unresolved.
    wait_ends: Instant,
}

pub enum State {
    Unresolved,
    Resolving(Id),
    /// Another program listens on ping's port there, and must be left alone.
    Stranger,
    Found {
        ah: Ah,
        remote: Remote,
        mtu: u16,
    },
}

impl Peer {
    pub fn new(address: IpAddr, wait_ends: Instant, in_group: bool) -> Self {
        Self {
            address,
            wait_ends,
            state: State::Unresolved,
            due: Instant::now(),
            tally: Tally::new(in_group),
        }
    }

    pub fn enter(&mut self, state: State) {
        self.due = Instant::now()
            + match state {
                State::Resolving(_) => RESOLVE_LIMIT,
                // A peer may have only just joined, so give the switches time to learn of it.
                State::Unresolved | State::Found { .. } | State::Stranger => RETRY,
            };
        self.state = state;
    }

    /// Whether all queries to the peer are done, and there is no need to wait for its queries.
    pub fn is_done(&self, count: u32, has_asked: bool, now: Instant) -> bool {
        let (tally, waited) = (&self.tally, now >= self.wait_ends);
        match self.state {
            State::Found { .. } => {
                let gave_up = tally
                    .last_sent_at()
                    .is_some_and(|last| now >= last + PATIENCE);
                tally.sent() == count
                    && (tally.is_all_answered() || gave_up)
                    && (waited || has_asked)
            }
            State::Stranger => true,
            State::Unresolved | State::Resolving(_) => waited,
        }
    }

    pub fn judge(&self, plan: &Plan, ours: u16) -> PeerResult {
        let [unicast, multicast] =
            [Way::Unicast, Way::Multicast].map(|way| self.tally.figures(way));
        let mtu = match self.state {
            State::Found { mtu, .. } => Some(mtu),
            _ => None,
        };
        let lost = (multicast.received < unicast.received).then(|| {
            plan.fallback.without_multicast(Problem::new(
                "its multicast is lost",
                "Check IGMP snooping and the querier (RoCE), or the subnet manager (InfiniBand).",
            ))
        });
        let (warning, multicast_fault) = match lost.filter(|_| multicast.sent > 0) {
            Some(Ok(warning)) => (Some(warning), None),
            Some(Err(fault)) => (None, Some(fault)),
            None => (None, None),
        };
        let error = match mtu {
            None if matches!(self.state, State::Stranger) => Some(Problem::new(
                format!("another program has port {}", plan.port),
                "Give every node another --port.",
            )),
            None => Some(Problem::new(
                "not reached",
                "Start ping there within --wait seconds; if it ran, check its link and the route.",
            )),
            Some(_) if unicast.received < unicast.sent => Some(Problem::new(
                "unicast is lost",
                "Check the cables and switch ports. If a smaller --size passes, raise the \
                 switches' MTU.",
            )),
            Some(_) if multicast_fault.is_some() => multicast_fault,
            Some(theirs)
                if !plan.fallback.bears_unequal_mtus()
                    && theirs.min(plan.mtu_limit) != ours.min(plan.mtu_limit) =>
            {
                Some(Problem::new(
                    format!("its MTU is {theirs}, and this node's is {ours}"),
                    format!(
                        "Make them equal, or set iba_mtu: {} on every node.",
                        theirs.min(ours)
                    ),
                ))
            }
            Some(_) => None,
        };
        PeerResult {
            address: self.address,
            mtu,
            datagram_bytes: mtu.map(|mtu| mtu.min(ours).min(plan.size)),
            unicast,
            multicast,
            error,
            warning,
        }
    }
}
