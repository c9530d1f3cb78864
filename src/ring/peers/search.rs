//! When to resolve one route by SIDR, and what has come of that.

use std::time::Duration;

use crate::path::ResolveError;
use crate::report::Cause;
use crate::time::Time;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The wait for a SIDR reply, which doubles with each request that gets none.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_REPLY_DOUBLINGS: u8 = 3;

#[derive(Default)]
pub(crate) struct Search {
    /// Whether rdma_cm has ever resolved the route. Only it knows the route's class and rate.
    is_resolved: bool,
    is_stale: bool,
    /// The earliest time for the next attempt, if the peer is the token's target, and if not.
    pub not_before: Time,
    pub not_before_ahead: Time,
    /// The attempts since the route last worked.
    attempts: u8,
    /// The requests in a row that timed out.
    timeouts: u8,
    /// Why the last attempt failed.
    pub failure: Option<ResolveError>,
}

impl Search {
    pub fn is_needed(&self) -> bool {
        self.is_stale || !self.is_resolved
    }

    /// Call this when the route may no longer lead to the peer.
    pub fn renew(&mut self) {
        self.is_stale = true;
    }

    /// Call this on a sign that the peer is there now.
    pub fn end_backoff(&mut self) {
        self.not_before_ahead = self.not_before;
    }

    /// Call this when the peer's report shows that the route works.
    pub fn on_confirmed(&mut self) {
        self.is_stale = false;
        if self.is_resolved {
            (self.attempts, self.failure) = (0, None);
        }
    }

    pub fn reply_timeout(&self) -> Duration {
        FIRST_REPLY_TIMEOUT * (1 << self.timeouts.min(MAX_REPLY_DOUBLINGS))
    }

    /// An answer does not end the backoff, since the route may still carry nothing.
    pub fn on_answer(&mut self, max_backoff: Duration, now: Time) {
        (self.is_resolved, self.is_stale) = (true, false);
        (self.timeouts, self.failure) = (0, None);
        self.back_off(RETRY_INTERVAL, max_backoff, now);
    }

    pub fn on_failure(&mut self, error: ResolveError, max_backoff: Duration, now: Time) {
        let has_waited = error.cause == Cause::NoAnswer;
        self.timeouts = self.timeouts.saturating_add(has_waited.into());
        self.failure = Some(error);
        self.back_off(RETRY_INTERVAL * u32::from(!has_waited), max_backoff, now);
    }

    /// The pause after the next attempt. A peer that starts asks us, so a long one delays only the end
    /// of a partition.
    pub fn backoff(&self, max_backoff: Duration) -> Duration {
        max_backoff.min(RETRY_INTERVAL * 4_u32.pow(self.attempts.min(8).into()))
    }

    fn back_off(&mut self, pause: Duration, max_backoff: Duration, now: Time) {
        (self.not_before, self.not_before_ahead) = (now + pause, now + self.backoff(max_backoff));
        self.attempts = self.attempts.saturating_add(1);
    }

    /// Whether the last attempt found no address or no route, and so sent no request.
    pub fn is_unroutable(&self) -> bool {
        self.failure.is_some_and(|error| !error.request_sent)
    }
}
