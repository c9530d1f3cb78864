//! What a node's CPG client is told to send.

use std::ops::RangeInclusive;
use std::time::Duration;

/// By default, messages of 1 KiB with four in flight and no pause.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Load {
    pub(super) count: u64,
    smallest: usize,
    largest: usize,
    in_flight: u32,
    pause: Duration,
}

impl Load {
    pub fn messages(count: u64) -> Self {
        Self {
            count,
            smallest: 1024,
            largest: 1024,
            in_flight: 4,
            pause: Duration::ZERO,
        }
    }

    /// Goes on until it is stopped.
    pub fn continuous() -> Self {
        Self::messages(u64::MAX)
    }

    /// Goes on at a rate that leaves emulated guests some time, so that a gap is the fabric's.
    pub fn steady() -> Self {
        Self::continuous().paced(Duration::from_millis(20))
    }

    pub fn size(self, bytes: usize) -> Self {
        self.sizes(bytes..=bytes)
    }

    /// Both extremes first, then a repeatable spread over the range that favours small sizes.
    ///
    /// libcpg splits a message of more than 1 MiB less 1 KiB, and can keep the client from
    /// receiving for a second while it does. Stay below that when measuring gaps.
    pub fn sizes(self, bytes: RangeInclusive<usize>) -> Self {
        Self {
            smallest: *bytes.start(),
            largest: *bytes.end(),
            ..self
        }
    }

    /// How many messages may have been sent and not yet delivered back to their sender.
    pub fn in_flight(self, in_flight: u32) -> Self {
        Self { in_flight, ..self }
    }

    /// The least time between two messages.
    pub fn paced(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    pub(super) fn is_finite(self) -> bool {
        self.count != u64::MAX
    }

    pub(super) fn command(self) -> String {
        let Self {
            count,
            smallest,
            largest,
            in_flight,
            pause,
        } = self;
        format!(
            "send {count} {smallest} {largest} {in_flight} {}",
            pause.as_micros()
        )
    }
}
