//! A small Totem: enough of the protocol to use a transport as corosync does.
//!
//! It does no I/O. It is fed messages and the time, and leaves what it wants done in `actions`.
//! Unlike corosync it does not recover the messages of one ring in the next.

mod membership;
mod message;
mod nodes;
mod ordering;

use std::collections::VecDeque;
use std::time::Duration;

pub use message::{Body, Commit, Data, Family, Join, Message, RingId, Token};
pub use nodes::{NodeId, Nodes};

use crate::agenda::{Time, ms};

/// Totem's settings, named as in corosync.conf.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub token: Duration,
    pub join: Duration,
    pub merge: Duration,
    pub seqno_unchanged_const: u32,
    pub fail_recv_const: u32,
    pub miss_count_const: u32,
    pub window_size: u32,
    pub max_messages: u32,
    /// The time to store a ring id and recover, which is not a corosync setting. Below one round
    /// trip, two lone nodes can answer each other's stale joins for ever.
    pub recovery: Duration,
}

impl Default for Tuning {
    /// The defaults of corosync 2.
    fn default() -> Self {
        Self {
            token: ms(1000),
            join: ms(50),
            merge: ms(200),
            seqno_unchanged_const: 30,
            fail_recv_const: 2500,
            miss_count_const: 5,
            window_size: 50,
            max_messages: 17,
            recovery: ms(5),
        }
    }
}

impl Tuning {
    pub fn consensus(&self) -> Duration {
        self.token * 6 / 5
    }

    pub fn token_retransmit(&self) -> Duration {
        self.token * 10 / 42
    }

    fn hold(&self) -> Duration {
        self.token_retransmit() * 4 / 5 - ms(10)
    }
}

/// A call to the transport.
pub enum Action {
    /// Sends a token. `None` is the empty frame that corosync repeats before its first token.
    SendToken(Option<Body>),
    Multicast(Body),
    BatchedMulticast(Body),
    SendFlush,
    SetTarget(NodeId),
    SetRingSize(usize),
    TokenLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Stopped,
    Gather,
    Commit,
    Recovery,
    Operational,
}

#[derive(Clone, Copy)]
enum Timer {
    Token,
    Retransmit,
    Hold,
    Join,
    Consensus,
    Merge,
    Recovery,
}

const TIMERS: [Timer; 7] = [
    Timer::Token,
    Timer::Retransmit,
    Timer::Hold,
    Timer::Join,
    Timer::Consensus,
    Timer::Merge,
    Timer::Recovery,
];

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub time: Time,
    pub origin: NodeId,
    pub number: u32,
}

pub struct Totem {
    pub state: State,
    pub members: Nodes,
    /// The ring id. Corosync keeps it on disk, so it outlives the process.
    pub ring: RingId,
    pub actions: VecDeque<Action>,
    /// Each ring that was installed, and when.
    pub memberships: Vec<(Time, Nodes)>,
    pub deliveries: Vec<Delivery>,
    /// The settings, which a reload can change.
    pub tuning: Tuning,
    id: NodeId,
    now: Time,
    deadlines: [Option<Time>; TIMERS.len()],
    /// The last token that was sent, of either kind.
    saved_token: Option<Body>,
    /// The payload sizes of messages that wait for the token.
    backlog: VecDeque<usize>,
    originated: u32,
    gathering: membership::Gathering,
    order: ordering::Order,
}

impl Totem {
    pub fn new(id: NodeId, tuning: Tuning, ring_seq: u64) -> Self {
        Self {
            state: State::Stopped,
            members: Nodes::only(id),
            ring: RingId {
                representative: id,
                seq: ring_seq,
            },
            actions: VecDeque::new(),
            memberships: Vec::new(),
            deliveries: Vec::new(),
            id,
            tuning,
            now: Time::ZERO,
            deadlines: [None; TIMERS.len()],
            saved_token: None,
            backlog: VecDeque::new(),
            originated: 0,
            gathering: membership::Gathering::default(),
            order: ordering::Order::default(),
        }
    }

    /// Sets the time of the calls that follow.
    pub fn at(&mut self, now: Time) -> &mut Self {
        self.now = now;
        self
    }

    pub fn receive(&mut self, Message { sender, body }: Message) {
        match body {
            _ if self.state == State::Stopped => (),
            Body::Token(token) => self.on_token(token),
            Body::Data(data) if data.ring == self.ring => self.on_data(data),
            Body::Data(data) => self.on_stranger(data.origin),
            Body::MergeDetect(ring) if ring != self.ring => self.on_stranger(sender),
            Body::HoldCancel(ring) if ring == self.ring => self.on_hold_cancel(),
            Body::MergeDetect(_) | Body::HoldCancel(_) => (),
            Body::Join(join) => self.on_join(sender, join),
            Body::Commit(commit) => self.on_commit(commit),
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.iter().flatten().min().copied()
    }

    pub fn run_timers(&mut self) {
        for timer in TIMERS {
            if self.deadlines[timer as usize]
                .take_if(|due| *due <= self.now)
                .is_none()
            {
                continue;
            }
            match timer {
                Timer::Token => self.on_token_timeout(),
                Timer::Retransmit => self.retransmit(),
                Timer::Hold if self.state == State::Operational => self.repeat_token(),
                Timer::Join => self.send_join(),
                Timer::Consensus => self.on_consensus_timeout(),
                Timer::Merge if self.state == State::Operational && self.is_representative() => {
                    self.actions
                        .push_back(Action::Multicast(Body::MergeDetect(self.ring)));
                }
                Timer::Recovery => self.send_first_token(),
                Timer::Hold | Timer::Merge => (),
            }
        }
    }

    fn start_timer(&mut self, timer: Timer) {
        let delay = match timer {
            Timer::Token => self.tuning.token,
            Timer::Retransmit => self.tuning.token_retransmit(),
            Timer::Hold => self.tuning.hold(),
            Timer::Join => self.tuning.join,
            Timer::Consensus => self.tuning.consensus(),
            Timer::Merge => self.tuning.merge,
            Timer::Recovery => self.tuning.recovery,
        };
        self.deadlines[timer as usize] = Some(self.now + delay);
    }

    fn stop_timers(&mut self, timers: &[Timer]) {
        timers
            .iter()
            .for_each(|timer| self.deadlines[*timer as usize] = None);
    }

    fn is_representative(&self) -> bool {
        self.ring.representative == self.id
    }

    fn repeat_token(&mut self) {
        self.actions
            .push_back(Action::SendToken(self.saved_token.clone()));
    }

    fn retransmit(&mut self) {
        if self.state != State::Gather {
            self.repeat_token();
            self.start_timer(Timer::Retransmit);
        }
    }

    fn send_token(&mut self, token: Body) {
        self.saved_token = Some(token);
        self.retransmit();
    }
}
