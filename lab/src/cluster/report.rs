//! What a node's CPG client has seen. Times are the guest's `CLOCK_MONOTONIC`.

use std::fmt;
use std::iter::Sum;
use std::ops::Sub;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// One Totem membership.
#[derive(Clone, Debug, Deserialize)]
pub struct Ring {
    #[serde(rename = "at_us", deserialize_with = "microseconds")]
    pub at: Duration,
    pub sequence: u64,
    /// Node numbers, in order.
    pub members: Vec<u32>,
}

impl Ring {
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.sequence == other.sequence && self.members == other.members
    }
}

impl fmt::Display for Ring {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ring {} of {:?}", self.sequence, self.members)
    }
}

/// A time of 100 ms or more in which nothing was delivered.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Gap {
    #[serde(rename = "start_us", deserialize_with = "microseconds")]
    pub start: Duration,
    #[serde(rename = "length_us", deserialize_with = "microseconds")]
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
pub struct Count {
    pub messages: u64,
    pub bytes: u64,
}

impl Sub for Count {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            messages: self.messages - earlier.messages,
            bytes: self.bytes - earlier.bytes,
        }
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| Self {
            messages: sum.messages + count.messages,
            bytes: sum.bytes + count.bytes,
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} messages ({} bytes)", self.messages, self.bytes)
    }
}

/// Sums up the messages delivered since the CPG group last changed, and their order.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct Order {
    pub digest: u64,
    pub messages: u64,
}

/// A client's counts since its node was started.
#[derive(Clone, Debug, Deserialize)]
pub struct Report {
    #[serde(rename = "at_us", deserialize_with = "microseconds")]
    pub at: Duration,
    /// It has more to send, or has not had all its own messages back.
    pub busy: bool,
    pub sent: Count,
    /// By the sender's node number.
    pub received: Vec<(u32, Count)>,
    pub corrupt: u64,
    /// Messages skipped while their sender was in the group.
    pub lost: u64,
    /// Messages that came twice, or after a later one.
    pub reordered: u64,
    pub order: Order,
    /// The longest time without a delivery since the last mark, counting one that still lasts.
    #[serde(rename = "longest_gap_us", deserialize_with = "microseconds")]
    pub longest_gap: Duration,
}

impl Report {
    pub fn received_from(&self, sender: u8) -> Count {
        let of_sender = self
            .received
            .iter()
            .filter(|(node, _)| *node == u32::from(sender));
        of_sender.map(|&(_, count)| count).sum()
    }

    pub fn received_in_all(&self) -> Count {
        self.received.iter().map(|&(_, count)| count).sum()
    }

    pub fn is_sound(&self) -> bool {
        self.corrupt == 0 && self.lost == 0 && self.reordered == 0
    }
}

fn microseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    u64::deserialize(from).map(Duration::from_micros)
}
