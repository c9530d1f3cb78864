//! What the preloaded library has seen: the proof that a fault struck and that nothing leaked.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::Call;

/// Counts are since the daemon started.
#[derive(Clone, Debug, Deserialize)]
pub struct Report {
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
