//! Interrupt moderation: which datagrams wake the loop.
//!
//! totemiba sends the last datagram of a burst as solicited, so that a burst can be one wake-up.
//! Upstream's nodes solicit nothing, and may share a ring on 1.4 and 2.x. There a node waits for
//! solicited datagrams only while the ring is busy and its predecessor runs totemiba. The others
//! are then read with the next token at the latest, or after [`MAX_DELAY`] if no token comes.

use std::time::Duration;

use crate::config::Config;
use crate::fabric::{SourceAddress, Wake};
use crate::time::Time;
use crate::wire::totem::Dialect;

/// With fewer data frames in a rotation there is nothing to save.
const BUSY_FRAMES: u32 = 4;
/// How long an unsolicited datagram may wait: as long as Totem waits before it repeats a join.
const MAX_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Moderation {
    /// What wakes the loop, if the configuration alone decides that.
    fixed: Option<Wake>,
    /// The sender of the last token.
    predecessor: Option<SourceAddress>,
    /// Whether the predecessor multicasts from its token queue pair, which upstream never does.
    predecessor_is_ours: bool,
    frames_since_token: u32,
    /// The end of moderation. Only a tick clears this, because the queues are armed after a tick.
    until: Option<Time>,
    /// When the alarm will wake the loop, even if nothing solicited arrives.
    alarm: Time,
}

impl Moderation {
    pub fn new(config: &Config) -> Self {
        let fixed = match config.dialect {
            Dialect::V3 => Some(Wake::Solicited),
            // The next token may take the other ring, and wait there for this ring's frames.
            _ if config.limits.redundant => Some(Wake::Any),
            _ => None,
        };
        Self {
            fixed,
            predecessor: None,
            predecessor_is_ours: false,
            frames_since_token: 0,
            until: None,
            alarm: Time::ZERO,
        }
    }

    pub fn on_data(&mut self, from: SourceAddress) {
        self.frames_since_token = self.frames_since_token.saturating_add(1);
        self.predecessor_is_ours = self.predecessor_is_ours || self.predecessor == Some(from);
    }

    pub fn on_token(&mut self, from: SourceAddress, now: Time) {
        self.predecessor_is_ours &= self.predecessor.replace(from) == Some(from);
        let is_busy = std::mem::take(&mut self.frames_since_token) >= BUSY_FRAMES;
        self.until = if is_busy && self.predecessor_is_ours && self.fixed.is_none() {
            Some(now + MAX_DELAY)
        } else {
            self.until.map(|_| now)
        };
    }

    /// Forgets the predecessor: in the next ring an upstream node may have its queue pair number.
    pub fn on_ring_end(&mut self, now: Time) {
        (self.predecessor, self.predecessor_is_ours) = (None, false);
        self.until = self.until.map(|_| now);
    }

    /// Due only once moderation has ended. The alarm covers an end that is still to come.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        self.until.filter(|until| *until <= now)
    }

    /// Returns what to arm the queues for, and the alarm's delay if that is to be set anew.
    pub fn tick(&mut self, now: Time) -> (Wake, Option<Duration>) {
        self.until.take_if(|until| *until <= now);
        let Some(until) = self.until else {
            return (self.fixed.unwrap_or(Wake::Any), None);
        };
        // Moving the alarm is a system call, so the alarm is moved only when it is near.
        if self.alarm == until || self.alarm > now + MAX_DELAY / 2 {
            return (Wake::Solicited, None);
        }
        self.alarm = until;
        (Wake::Solicited, Some(until - now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Time = Duration::from_secs(1);

    fn moderation(dialect: Dialect) -> Moderation {
        let address = [10, 0, 0, 1].into();
        Moderation::new(&Config::new(dialect, address, address, 5405))
    }

    /// Receives data from these queue pairs, and then a token from queue pair 1.
    fn rotation(moderation: &mut Moderation, senders: &[u32]) {
        for &qpn in senders {
            moderation.on_data(SourceAddress::numbered(qpn));
        }
        moderation.on_token(SourceAddress::numbered(1), NOW);
    }

    fn busy() -> Moderation {
        let mut moderation = moderation(Dialect::V2);
        (0..2).for_each(|_| rotation(&mut moderation, &[1; 4]));
        assert_eq!(moderation.tick(NOW), (Wake::Solicited, Some(MAX_DELAY)));
        moderation
    }

    #[test]
    fn corosync_3_always_waits_for_solicited_datagrams_and_needs_no_alarm() {
        let mut moderation = moderation(Dialect::V3);
        for senders in [&[][..], &[1; 4], &[]] {
            rotation(&mut moderation, senders);
            assert_eq!(moderation.tick(NOW), (Wake::Solicited, None));
        }
    }

    #[test]
    fn a_predecessor_that_has_nothing_to_send_is_still_ours() {
        let mut moderation = busy();
        rotation(&mut moderation, &[2; 4]);
        assert_eq!(moderation.tick(NOW), (Wake::Solicited, None));
    }

    #[test]
    fn a_quiet_rotation_that_is_read_after_arming_asks_for_another_turn() {
        let mut moderation = busy();
        assert_eq!(moderation.deadline(NOW), None);
        rotation(&mut moderation, &[]);
        assert_eq!(moderation.deadline(NOW), Some(NOW));
        assert_eq!(moderation.tick(NOW), (Wake::Any, None));
        assert_eq!(moderation.deadline(NOW), None);
    }

    #[test]
    fn an_alarm_that_is_right_is_not_set_again() {
        let mut moderation = busy();
        assert_eq!(
            moderation.tick(NOW + MAX_DELAY / 2),
            (Wake::Solicited, None)
        );
        assert_eq!(moderation.tick(NOW + MAX_DELAY), (Wake::Any, None));
    }
}
