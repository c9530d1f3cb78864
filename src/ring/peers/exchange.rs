//! The exchange of heartbeats with one peer: when the next round is due, and what is answered.

use std::time::Duration;

use super::route::MISSED_ROUNDS;
use crate::path::PeerId;
use crate::time::Time;
use crate::wire::path_set::PathSet;

/// A hurry lasts until the peer has judged every route, and has said so.
const HURRIED_ROUNDS: u8 = MISSED_ROUNDS + 3;
/// How many times the wait for a slow peer's answer may double.
const MAX_BACKOFF: u8 = 4;

/// The time between two rounds to one peer. Both grow with the cluster, to bound a node's load.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub usual: Duration,
    pub hurried: Duration,
    /// The longest wait for a slow peer's answer in a hurry. It leaves the time to find a relay.
    slowest: Duration,
}

impl Pace {
    pub fn new(peers: usize, token_timeout: Duration) -> Self {
        let usual = Duration::from_secs(peers.div_ceil(100).max(1) as u64);
        let hurried = Duration::from_millis(2 * peers.max(20) as u64);
        Self {
            usual,
            hurried,
            slowest: (token_timeout / 10).min(usual).max(hurried),
        }
    }

    fn backed_off(self, backoff: u8) -> Duration {
        (self.hurried * (1 << backoff)).min(self.slowest)
    }

    /// The first multiple of `interval` after `time`. Rounds that share it share a wake-up.
    pub fn next_tick(time: Time, interval: Duration) -> Time {
        let interval = interval.as_millis() as u64;
        Time::from_millis((time.as_millis() as u64 / interval + 1) * interval)
    }

    /// For how long a sign of life counts.
    pub fn memory(self) -> Duration {
        self.usual * 5 / 2
    }
}

/// How one round is to be sent.
pub(crate) struct Round {
    /// Whether it tests sizes and multicast. A silent peer gets only a small ask.
    pub is_test: bool,
    pub is_hurried: bool,
    pub last_sent_at: Time,
}

#[derive(Default)]
pub(crate) struct Exchange {
    /// Our latest round, and the latest that the peer has heard.
    pub round: u32,
    round_answered: u32,
    /// The latest round whose ask the peer has had without a relay.
    pub round_direct: u32,
    /// The peer's round that came last, and its newest test round.
    pub round_heard: u32,
    round_counted: u32,
    rounds_counted: u8,
    /// Whether the peer's reports are in force. They stay so through a short silence.
    pub is_answering: bool,
    /// When the peer last answered a new round, or became known to take heartbeats.
    pub confirmed_at: Time,
    sent_at: Time,
    pub due: Time,
    hurried_rounds: u8,
    /// How many times the wait for a hurried round's reply has doubled, and in which round it last did.
    backoff: u8,
    round_backed_off: u32,
    /// Whether the peer gets unicast copies until this hurry has tested our multicast.
    pub is_in_doubt: bool,
    /// What the peer's last heartbeat said of itself.
    pub is_multicast_only: bool,
    pub has_old_peer: bool,
    pub is_ready: bool,
    pub knows_bundles: bool,
    pub beacons: PathSet,
    /// The peer through which our asks get there, and how many in a row have not.
    pub relay: Option<PeerId>,
    relay_misses: u8,
    /// The relay through which the peer has asked since our last round, which is worth a try.
    pub relay_heard: Option<PeerId>,
    /// The peer's last round that came through a relay.
    round_relayed: Option<u32>,
    /// Whether the last round, or a reply that names it, also went through a relay.
    pub was_relayed: bool,
    /// The relay that was tried last.
    pub relay_tried: Option<PeerId>,
}

impl Exchange {
    pub fn unanswered(&self) -> u32 {
        self.round.wrapping_sub(self.round_answered)
    }

    /// How many rounds in a row are not known to have got there without a relay.
    pub fn direct_misses(&self) -> u32 {
        self.round.wrapping_sub(self.round_direct)
    }

    /// Whether more rounds have needed a relay, or been lost, than can be on their way.
    pub fn has_lost_direct(&self) -> bool {
        self.direct_misses() > 2
    }

    pub fn is_silent(&self) -> bool {
        self.unanswered() > MISSED_ROUNDS.into()
    }

    /// Whether the peer answers at present, and not only its last reports hold.
    pub fn is_live(&self) -> bool {
        self.is_answering && !self.is_silent()
    }

    pub fn is_hurried(&self) -> bool {
        self.hurried_rounds > 0
    }

    /// Starts a series of quick rounds, since something may have changed.
    pub fn hurry(&mut self, pace: Pace) {
        self.hurried_rounds = HURRIED_ROUNDS;
        self.due = self.due.min(self.sent_at + self.hurried_wait(pace));
    }

    /// A slow peer gets time to answer. More rounds would slow it further, until it seemed silent, and
    /// that would start the next hurry.
    fn hurried_wait(&self, pace: Pace) -> Duration {
        pace.backed_off(self.backoff * u8::from(self.unanswered() > 0))
    }

    /// When the next round will have been sent, and any hurry after it will be over.
    pub fn last_round(&self, pace: Pace) -> Time {
        self.due + pace.backed_off(self.backoff) * HURRIED_ROUNDS.into()
    }

    /// Call this for each round that is due. `is_sent` is whether it has any way to go, `relay` the
    /// one that it also takes, and `relays` how many there are to try.
    pub fn begin_round(
        &mut self,
        is_sent: bool,
        relay: Option<PeerId>,
        relays: usize,
        pace: Pace,
        now: Time,
    ) -> Round {
        let has_first_miss = self.direct_misses() == 1 || self.unanswered() == 1;
        let is_searching = relay.is_some()
            && self.is_silent()
            && self.unanswered() as usize <= relays + usize::from(HURRIED_ROUNDS);
        if self.is_answering && (has_first_miss && !self.is_hurried() || is_searching) {
            self.hurry(pace);
        }
        let round = Round {
            is_test: !self.is_silent(),
            is_hurried: self.is_hurried(),
            last_sent_at: self.sent_at,
        };
        (self.was_relayed, self.relay_heard) = (relay.is_some(), None);
        self.relay_tried = relay.or(self.relay_tried);
        self.relay_misses = self.relay_misses.saturating_add(1);
        self.relay
            .take_if(|_| relay.is_none() || self.relay_misses > MISSED_ROUNDS + 1);
        // A round with no way to go is as good as lost to a peer whose reports are in force.
        self.advance(is_sent || self.is_answering, pace, now);
        round
    }

    /// Leaves out every other usual round. The next still comes within [`Pace::memory`].
    pub fn relax(&mut self, pace: Pace, now: Time) {
        if !self.is_hurried() {
            self.due = Pace::next_tick(now + pace.usual / 2, 2 * pace.usual);
        }
    }

    /// Call this when the relay has brought our ask to the peer.
    pub fn on_relayed_reply(&mut self, relay: PeerId) {
        (self.relay, self.relay_misses) = (Some(relay), 0);
    }

    /// A peer that begins to ask through a relay misses something, and that may be what we send.
    pub fn on_relayed_ask(&mut self, relay: PeerId, round: u32, pace: Pace) {
        self.relay_heard = Some(relay);
        let last = self.round_relayed.replace(round);
        if last.is_none_or(|last| round.wrapping_sub(last) > HURRIED_ROUNDS.into()) {
            self.hurry(pace);
        }
    }

    fn advance(&mut self, is_sent: bool, pace: Pace, now: Time) {
        if is_sent {
            (self.round, self.sent_at) = (self.round.wrapping_add(1), now);
        }
        self.hurried_rounds = self.hurried_rounds.saturating_sub(1) * u8::from(is_sent);
        self.is_in_doubt &= self.is_hurried();
        let (wait, tick) = match self.is_hurried() {
            true => (self.hurried_wait(pace), pace.hurried),
            false => (pace.usual, pace.usual),
        };
        self.due = Pace::next_tick(now + wait - tick / 2, tick);
    }

    /// Takes the round of ours that a heartbeat has heard. Returns whether its report is current.
    pub(super) fn on_answer(&mut self, round: u32, now: Time) -> bool {
        let progress = round.wrapping_sub(self.round_answered);
        if (1..=self.unanswered()).contains(&progress) {
            (self.round_answered, self.confirmed_at, self.is_answering) = (round, now, true);
            return true;
        }
        progress == 0 && self.is_live()
    }

    /// Adapts the wait to the reply to `round`. One that comes after the next round has gone is late,
    /// whereas a lost one slows nothing. A pause makes many replies late at once, and counts only once.
    pub(super) fn on_reply(&mut self, round: u32, pace: Pace, now: Time) {
        if round != self.round {
            let is_first = std::mem::replace(&mut self.round_backed_off, self.round) != self.round;
            self.backoff = (self.backoff + u8::from(is_first)).min(MAX_BACKOFF);
        } else if self.backoff > 0 {
            self.backoff -= u8::from(now < self.sent_at + pace.backed_off(self.backoff - 1));
            if self.is_hurried() {
                let next = Pace::next_tick(self.sent_at + pace.hurried / 2, pace.hurried);
                self.due = self.due.min(next);
            }
        }
    }

    /// Returns whether this test round of the peer's is a new one. A round far behind is new too,
    /// as the peer has restarted.
    pub(super) fn count_round(&mut self, round: u32) -> bool {
        let is_new = self.round_counted.wrapping_sub(round) > MISSED_ROUNDS.into();
        if is_new {
            self.round_counted = round;
            self.rounds_counted = self.rounds_counted.saturating_add(1);
        }
        is_new
    }

    /// Whether enough of the peer's rounds have come to tell what does not arrive.
    pub fn can_judge(&self) -> bool {
        self.rounds_counted > MISSED_ROUNDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The wait after `rounds` rounds, each of which was followed by `replies` late replies.
    fn wait(token_ms: u64, rounds: u32, replies: u32) -> u128 {
        let pace = Pace::new(2, Duration::from_millis(token_ms));
        let (mut exchange, now) = (Exchange::default(), Time::default());
        for _ in 0..rounds {
            exchange.advance(true, pace, now);
            (0..replies).for_each(|_| exchange.on_reply(0, pace, now));
        }
        exchange.hurried_wait(pace).as_millis()
    }

    #[test]
    fn late_replies_double_the_wait_once_a_round() {
        assert_eq!(wait(10_000, 2, 0), 40);
        assert_eq!(wait(10_000, 1, 5), 80);
        assert_eq!(wait(10_000, 2, 1), 160);
    }

    #[test]
    fn the_wait_leaves_most_of_the_token_timeout() {
        let waits = [10_000, 1000, 200].map(|token| wait(token, 9, 1));
        assert_eq!(waits, [640, 100, 40]);
    }
}
