//! The regular token: sequence numbers, retransmission, flow control and the hold.

use super::{Action, Body, Data, Delivery, State, Timer, Token, Totem};

const REQUESTS_MAX: usize = 30;
/// Senders wait when they are this far ahead of the slowest member.
const LEAD_MAX: u32 = 15_000;

#[derive(Clone, Copy)]
enum Slot {
    Missed { times: u32 },
    Received(Data),
}

/// The ordering state, which starts afresh with each ring.
#[derive(Default)]
pub(super) struct Order {
    /// Message `seq` is at `seq - 1`.
    slots: Vec<Slot>,
    /// "All received up to".
    aru: u32,
    /// The sequence number of the last token that was accepted.
    token_seq: Option<u32>,
    last_seq: u32,
    last_aru: u32,
    rotations_without_news: u32,
    rotations_stuck: u32,
    sent_last_time: u32,
    is_held: bool,
}

impl Order {
    fn slot(&mut self, seq: u32) -> &mut Slot {
        if self.slots.len() < seq as usize {
            self.slots.resize(seq as usize, Slot::Missed { times: 0 });
        }
        &mut self.slots[seq as usize - 1]
    }
}

impl Totem {
    /// Queues a message from an application.
    pub fn submit(&mut self, payload_bytes: usize) {
        self.backlog.push_back(payload_bytes);
        if std::mem::take(&mut self.order.is_held) {
            self.actions
                .push_back(Action::Multicast(Body::HoldCancel(self.ring)));
        }
    }

    pub fn submitted(&self) -> usize {
        self.originated as usize + self.backlog.len()
    }

    pub(super) fn on_hold_cancel(&mut self) {
        self.order.rotations_without_news = 0;
        if self.is_representative() {
            self.retransmit();
        }
    }

    pub(super) fn on_data(&mut self, data: Data) {
        *self.order.slot(data.seq) = Slot::Received(data);
        while let Some(Slot::Received(data)) = self.order.slots.get(self.order.aru as usize) {
            self.deliveries.push(Delivery {
                time: self.now,
                origin: data.origin,
                number: data.number,
            });
            self.order.aru += 1;
        }
    }

    pub(super) fn on_token(&mut self, mut token: Token) {
        let is_running = matches!(self.state, State::Recovery | State::Operational);
        if !is_running || token.ring != self.ring || Some(token.token_seq) <= self.order.token_seq {
            return;
        }
        if self.state == State::Recovery {
            self.install();
        }
        self.note_activity(token.seq);
        let room = self.tuning.window_size.saturating_sub(token.fcc);
        let allowed = self.tuning.max_messages.min(room);
        let mut sent = self.answer_requests(&mut token, allowed);
        self.add_requests(&mut token);
        sent += self.send_backlog(&mut token, allowed - sent);
        token.fcc = token.fcc + sent - std::mem::replace(&mut self.order.sent_last_time, sent);
        if self.update_aru(&mut token) > self.tuning.fail_recv_const && token.aru_holder == self.id
        {
            return self.fail_to_receive();
        }
        self.order.token_seq = Some(token.token_seq);
        token.token_seq += 1;
        self.actions.push_back(Action::SendFlush);
        self.start_timer(Timer::Token);
        if self.order.is_held && self.is_representative() {
            self.saved_token = Some(Body::Token(token));
            self.start_timer(Timer::Retransmit);
            self.start_timer(Timer::Hold);
        } else {
            self.send_token(Body::Token(token));
        }
    }

    /// An idle ring holds its token, and looks for other rings.
    fn note_activity(&mut self, seq: u32) {
        if std::mem::replace(&mut self.order.last_seq, seq) == seq {
            self.order.rotations_without_news += 1;
            if self.deadlines[Timer::Merge as usize].is_none() {
                self.start_timer(Timer::Merge);
            }
        } else {
            self.order.rotations_without_news = 0;
            self.stop_timers(&[Timer::Merge, Timer::Hold]);
        }
        let threshold = self.tuning.seqno_unchanged_const + u32::from(self.is_representative());
        self.order.is_held = self.order.rotations_without_news >= threshold;
    }

    fn answer_requests(&mut self, token: &mut Token, allowed: u32) -> u32 {
        let mut sent = 0;
        token.requests.retain(|seq| match *self.order.slot(*seq) {
            Slot::Received(data) if sent < allowed => {
                self.actions
                    .push_back(Action::BatchedMulticast(Body::Data(data)));
                sent += 1;
                false
            }
            _ => true,
        });
        sent
    }

    fn add_requests(&mut self, token: &mut Token) {
        for seq in self.order.aru + 1..=token.seq {
            if token.requests.len() == REQUESTS_MAX {
                break;
            }
            if let Slot::Missed { times } = self.order.slot(seq) {
                *times += 1;
                if *times >= self.tuning.miss_count_const && !token.requests.contains(&seq) {
                    token.requests.push(seq);
                }
            }
        }
    }

    fn send_backlog(&mut self, token: &mut Token, allowed: u32) -> u32 {
        let room = LEAD_MAX.saturating_sub(token.seq - token.aru);
        let count = allowed.min(room).min(self.backlog.len() as u32);
        for _ in 0..count {
            let payload_bytes = self.backlog.pop_front().unwrap_or_default();
            token.seq += 1;
            self.originated += 1;
            let (origin, number) = (self.id, self.originated);
            let data = Data {
                origin,
                number,
                seq: token.seq,
                ring: self.ring,
                payload_bytes,
            };
            self.on_data(data);
            self.actions
                .push_back(Action::BatchedMulticast(Body::Data(data)));
        }
        count
    }

    /// Returns for how many rotations some member has been missing the same message.
    fn update_aru(&mut self, token: &mut Token) -> u32 {
        let order = &mut self.order;
        let last_aru = std::mem::replace(&mut order.last_aru, token.aru);
        if order.aru < token.aru || [0, self.id].contains(&token.aru_holder) {
            token.aru = order.aru.min(token.seq);
            token.aru_holder = if token.aru == token.seq { 0 } else { self.id };
        }
        let is_stuck = token.aru == last_aru && token.aru_holder != 0;
        order.rotations_stuck = if is_stuck {
            order.rotations_stuck + 1
        } else {
            0
        };
        order.rotations_stuck
    }
}
