//! The multicast watchdog: what a node does when multicast fails and no event says so.
//!
//! Silence is no evidence, since in an idle ring only the representative multicasts. The evidence
//! is a *stall*: tokens that keep showing some node to be missing the same message.
//!
//! - A stalled ring passes its token slowly. Totem gives up after a count of rotations, which a
//!   fast fabric would reach long before a late subnet manager is back.
//! - The nodes of a stalled ring multicast beacons, so that each learns whom it hears.
//! - A node that hears nobody is *deaf*, and rejoins its group. After a token timeout it asks the
//!   next node, and *stands aside*, keeping the token, for as long as that node hears a third.
//! - A node that has stood aside, or that hears nothing at all, multicasts only beacons. Its
//!   messages would draw the others into one membership round after another.
//!
//! A node is neither deaf nor cut off while it has a peer that sends it unicast copies instead.

use std::time::Duration;

use crate::report::Notice;
use crate::time::{Time, earliest};
use crate::wire::totem::Progress;

/// The peers' routes are tested after this many visits in a stall. Totem asks for a message again
/// after five, and corosync 2 holds the token after thirty.
const VISITS_BEFORE_DOUBT: u32 = 12;
/// The routes are tested sooner if a bundle seems lost, which makes up for the wait for its token's repeat.
const VISITS_AFTER_LOST_BUNDLE: u32 = 2;
/// The token is slowed after this many visits in a stall. Ordinary loss is repaired in far fewer.
const VISITS_BEFORE_PACING: u32 = 32;
/// A slowed rotation. Totem's default limit of 2500 rotations then outlasts an outage of 100 s.
const PACED_ROTATION: Duration = Duration::from_millis(40);
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);
/// The backoff between rejoins doubles while they do not help.
const FIRST_REJOIN_BACKOFF: Duration = Duration::from_secs(2);
const MAX_REJOIN_BACKOFF: Duration = Duration::from_secs(32);

struct Stall {
    aru: u32,
    since: Time,
    /// The time from `since` to the latest token, so that a lost token is not taken for a stall.
    lasted: Duration,
    visits: u32,
    visits_before_doubt: u32,
}

#[derive(Default)]
pub(super) struct Actions {
    pub beacon: bool,
    pub question: bool,
    /// Check our own port, whose MTU, for one, can shrink without an event.
    pub inspect: bool,
    pub rejoin: bool,
    pub notice: Option<Notice>,
}

pub(super) struct Watchdog {
    pub token_timeout: Duration,
    pub ring_size: u32,
    last_multicast: Time,
    /// When the host last got the token of a running ring from another node.
    last_token: Time,
    /// The last token's `aru`, when that last changed, and when a token last showed a message missing.
    aru: u32,
    progressed_at: Option<Time>,
    lagged_at: Option<Time>,
    stall: Option<Stall>,
    /// Until when to stand aside, on the next node's answer that it hears a third.
    aside_until: Time,
    /// When the node first sent a beacon in place of a multicast, if it has heard nobody since.
    quiet_since: Option<Time>,
    withdrawn: bool,
    logged_deafness: bool,
    next_signal: Time,
    rejoins: Rejoins,
    has_contact: bool,
}

/// When a node that hears no multicast may join its group again.
#[derive(Default)]
pub(super) struct Rejoins {
    not_before: Time,
    backoff: Duration,
}

impl Rejoins {
    pub fn try_next(&mut self, now: Time) -> bool {
        let due = now >= self.not_before;
        if due {
            self.backoff = (2 * self.backoff).clamp(FIRST_REJOIN_BACKOFF, MAX_REJOIN_BACKOFF);
            self.not_before = now + self.backoff;
        }
        due
    }
}

impl Watchdog {
    pub fn new(token_timeout: Duration, now: Time) -> Self {
        Self {
            token_timeout,
            ring_size: 0,
            last_multicast: now,
            last_token: now,
            aru: 0,
            progressed_at: None,
            lagged_at: None,
            stall: None,
            aside_until: Time::ZERO,
            quiet_since: None,
            withdrawn: false,
            logged_deafness: false,
            next_signal: now,
            rejoins: Rejoins::default(),
            has_contact: false,
        }
    }

    pub fn on_multicast(&mut self, now: Time) -> Option<Notice> {
        self.last_multicast = now;
        self.rejoins = Rejoins::default();
        self.end_deafness()
    }

    /// `has_contact` is whether some peer would send us by unicast what we miss of its multicast.
    pub fn set_contact(&mut self, has_contact: bool) -> Option<Notice> {
        self.has_contact = has_contact;
        has_contact.then(|| self.end_deafness()).flatten()
    }

    fn end_deafness(&mut self) -> Option<Notice> {
        (self.aside_until, self.quiet_since, self.withdrawn) = (Time::ZERO, None, false);
        std::mem::take(&mut self.logged_deafness).then_some(Notice::MulticastReturned)
    }

    /// Returns true when a stall has just become too long for ordinary loss.
    pub fn on_token_arrival(
        &mut self,
        Progress { seq, aru }: Progress,
        has_lost_bundle: bool,
        now: Time,
    ) -> bool {
        if std::mem::replace(&mut self.aru, aru) != aru {
            self.progressed_at = Some(now);
        }
        if aru != seq {
            self.lagged_at = Some(now);
        }
        match &mut self.stall {
            _ if aru == seq => self.stall = None,
            Some(stall) if stall.aru == aru => {
                stall.lasted = now - stall.since;
                stall.visits = stall.visits.saturating_add(1);
            }
            _ => {
                self.stall = Some(Stall {
                    aru,
                    since: now,
                    lasted: Duration::ZERO,
                    visits: 1,
                    visits_before_doubt: match has_lost_bundle {
                        true => VISITS_AFTER_LOST_BUNDLE,
                        false => VISITS_BEFORE_DOUBT,
                    },
                })
            }
        }
        self.stall
            .as_ref()
            .is_some_and(|stall| stall.visits == stall.visits_before_doubt)
    }

    /// Whether the tokens of the last `duration` have shown new messages, and none missing. Progress
    /// alone proves nothing, since a third node's retransmissions can hide a fault between two.
    pub fn is_flowing(&self, duration: Duration, now: Time) -> bool {
        let is_recent = |at: Option<Time>| at.is_some_and(|at| now < at + duration);
        is_recent(self.progressed_at) && !is_recent(self.lagged_at)
    }

    pub fn on_token_delivery(&mut self, now: Time) {
        self.last_token = now;
        self.quiet_since = None;
    }

    pub fn on_ring_end(&mut self, now: Time) {
        self.withdrawn |= self.stands_aside(now);
        self.stall = None;
        self.aside_until = Time::ZERO;
    }

    /// Whether a multicast that came at `heard_at` still shows that multicast arrives.
    pub fn is_recent(&self, heard_at: Time, now: Time) -> bool {
        now < heard_at + self.token_timeout / 2
    }

    pub fn on_answer(&mut self, hears_third: bool, now: Time) -> Option<Notice> {
        let confirmed = hears_third && self.may_stand_aside(now);
        self.aside_until = if confirmed {
            now + self.token_timeout / 2
        } else {
            Time::ZERO
        };
        confirmed.then_some(Notice::StandingAside)
    }

    pub fn stands_aside(&self, now: Time) -> bool {
        now < self.aside_until
    }

    /// Whether the node has stood aside until its host lost the token, and is still deaf.
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn
    }

    /// A node that is merely alone hears nothing either, but has no evidence of a fault.
    pub fn is_known_deaf(&self) -> bool {
        self.logged_deafness || self.withdrawn
    }

    /// Whether a stall has lasted for too many visits to let the token go on at full speed.
    pub fn is_stalled(&self) -> bool {
        let stall = self.stall.as_ref();
        stall.is_some_and(|stall| stall.visits >= VISITS_BEFORE_PACING)
    }

    /// When the host may have the next token from another node.
    pub fn token_release(&self) -> Time {
        let pause = if self.is_stalled() {
            PACED_ROTATION.min(self.token_timeout / 10)
        } else {
            Duration::ZERO
        };
        (self.last_token + pause).max(self.aside_until)
    }

    /// Whether this node hears nobody. That is so just before the host's own token timeout, so that
    /// not even the first join gets out.
    #[inline]
    pub fn is_cut_off(&self, now: Time) -> bool {
        self.withdrawn || !self.has_contact && self.has_heard_nobody(now)
    }

    fn has_heard_nobody(&self, now: Time) -> bool {
        let heard_at = self.last_multicast.max(self.last_token);
        // Within a token visit no time has passed, which spares each frame the arithmetic.
        now > heard_at && now >= heard_at + self.token_timeout * 3 / 4
    }

    /// What a node that is cut off does in place of a multicast. A lost token silences healthy
    /// nodes too, so the node rejoins its group only if the others' beacons do not come either.
    pub fn actions_when_cut_off(&mut self, now: Time) -> Actions {
        let quiet_since = *self.quiet_since.get_or_insert(now);
        let is_deaf = self.withdrawn || now >= quiet_since + self.token_timeout / 2;
        Actions {
            beacon: self.try_signal(now),
            rejoin: is_deaf && self.rejoins.try_next(now),
            ..Actions::default()
        }
    }

    pub fn deadline(&self, token_waits: bool) -> Option<Time> {
        earliest([
            self.stalled_for(self.token_timeout / 4)
                .then_some(self.next_signal),
            token_waits.then(|| self.token_release()),
        ])
    }

    pub fn tick(&mut self, now: Time) -> Option<Actions> {
        if !self.stalled_for(self.token_timeout / 4) || !self.try_signal(now) {
            return None;
        }
        let logs_deafness = self.deaf_for(self.token_timeout, now) && !self.logged_deafness;
        self.logged_deafness |= logs_deafness;
        Some(Actions {
            beacon: true,
            inspect: true,
            question: self.may_stand_aside(now),
            rejoin: self.deaf_for(self.token_timeout / 2, now) && self.rejoins.try_next(now),
            notice: logs_deafness.then_some(Notice::NoMulticast),
        })
    }

    /// In a ring of two there is no majority that could go on without this node.
    fn may_stand_aside(&self, now: Time) -> bool {
        self.ring_size > 2 && self.deaf_for(self.token_timeout, now)
    }

    fn stalled_for(&self, duration: Duration) -> bool {
        self.stall
            .as_ref()
            .is_some_and(|stall| stall.lasted >= duration)
    }

    fn deaf_for(&self, duration: Duration, now: Time) -> bool {
        !self.has_contact && self.stalled_for(duration) && now >= self.last_multicast + duration
    }

    fn try_signal(&mut self, now: Time) -> bool {
        let due = now >= self.next_signal;
        if due {
            self.next_signal = now + SIGNAL_INTERVAL;
        }
        due
    }

    /// Call this when the group is first joined, since the silence before that is no evidence.
    pub fn start_listening(&mut self, now: Time) {
        self.last_multicast = now;
    }
}

#[cfg(test)]
mod tests;
