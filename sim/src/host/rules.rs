//! What corosync relies on in a transport's callbacks.

use std::collections::VecDeque;
use std::time::Duration;

use crate::agenda::{Time, ms};
use crate::totem::{Body, Family, Message, RingId, Token};

/// The node's own multicast needs no fabric, so it is back within a turn or two.
const LOOPBACK_LIMIT: Duration = ms(20);

pub type Verdict = Result<(), &'static str>;

fn require(holds: bool, complaint: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(complaint) }
}

/// The host's innermost call to the transport.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inside {
    #[default]
    Initialize,
    /// No call is in progress, or one of the loop's callbacks is.
    Loop,
    ReceiveFlush,
    SetTarget,
    /// A call that must not call back.
    Plain,
    Finalized,
}

#[derive(Default)]
pub struct Rules {
    pub inside: Inside,
    pub on_other_thread: bool,
    joined: bool,
    target_pending: bool,
    awaited: VecDeque<(Time, Vec<u8>)>,
    /// Beside knet: the ring of the last token, and the highest hop from either carrier and from RDMA.
    tokens: (RingId, Option<u32>, Option<u32>),
}

impl Rules {
    pub fn on_joined(&mut self) -> Verdict {
        require(
            self.inside == Inside::Loop,
            "reports its address from inside a call",
        )?;
        require(
            !std::mem::replace(&mut self.joined, true),
            "reports its address twice",
        )
    }

    pub fn on_set_timer(&self, arms: bool) -> Verdict {
        require(
            !self.on_other_thread,
            "touches the timer from another thread",
        )?;
        require(
            !arms || self.inside != Inside::Finalized,
            "sets a timer while finalizing",
        )
    }

    pub fn expect_target_completion(&mut self) {
        self.target_pending = true;
    }

    pub fn on_target_completed(&mut self) -> Verdict {
        let allowed = matches!(self.inside, Inside::Loop | Inside::SetTarget);
        require(allowed, "completes a target from inside another call")?;
        require(
            std::mem::take(&mut self.target_pending),
            "completes a target twice",
        )
    }

    pub fn expect_own(&mut self, frame: Vec<u8>, now: Time) {
        self.awaited.push_back((now, frame));
    }

    /// Stops waiting for the node's own multicasts, and returns whether any was awaited.
    pub fn forget_own(&mut self) -> bool {
        self.awaited.drain(..).count() > 0
    }

    /// Restarts the time limits of the multicasts that a stalled loop could not deliver.
    pub fn restart_limits_at(&mut self, time: Time) {
        self.awaited.iter_mut().for_each(|(sent, _)| *sent = time);
    }

    pub fn on_own(&mut self, frame: &[u8]) -> Verdict {
        let index = self
            .awaited
            .iter()
            .position(|(_, awaited)| awaited == frame);
        require(
            index.and_then(|it| self.awaited.remove(it)).is_some(),
            "returns its own multicast twice",
        )
    }

    pub fn on_delivery(&self, family: Family, room: usize, message: Option<&Message>) -> Verdict {
        require(self.joined, "delivers before it has reported its address")?;
        require(
            room >= family.token_copy_bytes(),
            "delivers from a buffer that the host overruns",
        )?;
        match (self.inside, message.map(|message| &message.body)) {
            (Inside::ReceiveFlush, Some(Body::Token(_) | Body::Commit(_) | Body::Join(_))) => {
                Err("delivers a token or a join from recv_flush")
            }
            (Inside::Loop | Inside::ReceiveFlush, _) => Ok(()),
            _ => Err("delivers from inside a call that must not"),
        }
    }

    /// Beside knet, only a token that knet alone has brought may come again, and only by knet.
    pub fn on_token(&mut self, token: &Token, is_by_rdma: bool) -> Verdict {
        if self.tokens.0 != token.ring {
            self.tokens = (token.ring, None, None);
        }
        let (hop, (_, by_any, by_rdma)) = (Some(token.token_seq), &mut self.tokens);
        let is_new = hop > if is_by_rdma { *by_any } else { *by_rdma };
        (*by_any, *by_rdma) = (hop.max(*by_any), if is_by_rdma { hop } else { *by_rdma });
        require(is_new, "doubles a token")
    }

    /// Checks the rules that hold between two turns of the loop.
    pub fn check_between_turns(&self, now: Time) -> Verdict {
        require(!self.target_pending, "has not completed a target")?;
        let is_late = self
            .awaited
            .front()
            .is_some_and(|(sent, _)| now > *sent + LOOPBACK_LIMIT);
        require(!is_late, "does not return its own multicast")
    }
}
