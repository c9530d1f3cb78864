//! How long a way that has failed must work before the ring goes back to it.

use std::time::Duration;

/// Traffic must be confirmed for this long without a break before a way counts as working.
pub(super) const ARMING_TIME: Duration = Duration::from_millis(500);
/// The delay doubles with each relapse, this many times at most.
const MAX_RELAPSES: u32 = 3;
/// A failure is a relapse unless the way had worked for this long.
const STABLE_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
pub(super) struct Failback {
    delay: Duration,
    /// `None` until the first failure.
    relapses: Option<u32>,
}

impl Failback {
    pub fn new(delay: Duration) -> Self {
        Self {
            delay,
            relapses: None,
        }
    }

    pub fn on_failure(&mut self, worked_for: Duration) {
        let relapses = self.relapses.filter(|_| worked_for < STABLE_TIME);
        self.relapses = Some(relapses.map_or(0, |count| (count + 1).min(MAX_RELAPSES)));
    }

    pub fn has_failed(self) -> bool {
        self.relapses.is_some()
    }

    pub fn forget_failures(&mut self) {
        self.relapses = None;
    }

    pub fn delay(self) -> Duration {
        self.delay * 2_u32.pow(self.relapses.unwrap_or(0))
    }
}
