//! What the preloaded library has seen: the proof that a fault struck and that nothing leaked.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::Call;

/// Counts are since the daemon started. Times are the guest's `CLOCK_MONOTONIC`, like those of
/// its CPG client.
#[derive(Clone, Debug, Deserialize)]
pub struct Report {
    #[serde(deserialize_with = "microseconds")]
    pub at: Duration,
    /// Joins that have not been left, voided and refused ones included.
    pub memberships: u64,
    pub working_memberships: u64,
    /// Memberships that have been voided.
    pub errors_raised: u64,
    pub joins_refused: u64,
    pub joins_accepted: u64,
    /// When the latest refusal of joins ended, if it has.
    #[serde(deserialize_with = "optional_microseconds")]
    pub joins_work_since: Option<Duration>,
    /// When a join was last accepted.
    #[serde(deserialize_with = "optional_microseconds")]
    pub last_join: Option<Duration>,
    /// Multicasts that were posted while the switches did not forward.
    pub sends_dropped: u64,
    pub calls: BTreeMap<Call, Calls>,
}

/// The counts for one kind of call.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct Calls {
    pub made: u64,
    /// Objects created and not destroyed. The ids include those that SIDR requests brought.
    pub live: i64,
    /// By command, like `blocked`.
    pub failed: u64,
    pub blocked: u64,
}

impl Report {
    /// Whether no kind of object has grown in number.
    pub fn holds_no_more_than(&self, before: &Self) -> bool {
        let mut kinds = before.calls.iter();
        kinds.all(|(call, before)| self.calls[call].live <= before.live)
    }

    /// The live objects of every kind, for comparing two reports.
    pub fn live(&self) -> BTreeMap<Call, i64> {
        self.calls
            .iter()
            .map(|(&call, calls)| (call, calls.live))
            .collect()
    }
}

fn microseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    u64::deserialize(from).map(Duration::from_micros)
}

fn optional_microseconds<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    Ok(Option::deserialize(from)?.map(Duration::from_micros))
}
