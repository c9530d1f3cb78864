//! Waiting for a condition instead of sleeping.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// How long anything may take. It is there to end a hung test, not to measure: emulated guests on
/// a busy machine can be very slow.
pub fn patience() -> Duration {
    let seconds = std::env::var(PATIENCE_VARIABLE)
        .ok()
        .and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(120))
}

/// Overrides [`patience`], in seconds.
pub const PATIENCE_VARIABLE: &str = "TOTEMIBA_LAB_PATIENCE";

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What one look at a condition found.
pub enum Check<T> {
    Done(T),
    /// How things stand instead, for the error if they stay so.
    Pending(String),
}

impl Check<()> {
    /// Done if `holds`; otherwise pending, as `state` describes.
    pub fn that(holds: bool, state: impl FnOnce() -> String) -> Self {
        if holds {
            Self::Done(())
        } else {
            Self::Pending(state())
        }
    }
}

/// Waits for `what`, for at most [`patience`].
pub fn until<T>(what: &str, check: impl FnMut() -> Result<Check<T>>) -> Result<T> {
    within(patience(), what, check)
}

/// Waits for `what`, for at most `limit`. An error from `check` ends the wait at once.
pub fn within<T>(
    limit: Duration,
    what: &str,
    mut check: impl FnMut() -> Result<Check<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match check().with_context(|| format!("while waiting for {what}"))? {
            Check::Done(value) => return Ok(value),
            Check::Pending(state) if start.elapsed() >= limit => {
                bail!("gave up waiting for {what} after {limit:?}: {state}")
            }
            Check::Pending(_) => thread::sleep(POLL_INTERVAL),
        }
    }
}
