//! The log limiter: logs a change of state once, its repeats as a count, and never a flood.

use std::time::Duration;

use super::notice::{Level, Notice, Topic};
use crate::time::Time;

/// A topic may log its burst of lines at once, and then one in this time.
const LINE_INTERVAL: Duration = Duration::from_secs(10);
/// A fault whose end is never logged is logged again after this long.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct LogLimiter {
    topics: [TopicState; Topic::COUNT],
    lines: Vec<(Level, String)>,
    last_fault: Option<(Notice, Time)>,
}

#[derive(Default)]
struct TopicState {
    /// The last notice that was logged.
    logged: Option<Notice>,
    logged_at: Time,
    unlogged_faults: u64,
    /// The rate limit is a token bucket, which is full again at this time.
    bucket_full_at: Time,
}

impl LogLimiter {
    /// Logs the notice if the limits allow. Also takes an `Option`, as state machines return one.
    #[inline]
    pub fn report(&mut self, notice: impl Into<Option<Notice>>, now: Time) {
        if let Some(notice) = notice.into() {
            self.record(notice, now);
        }
    }

    fn record(&mut self, notice: Notice, now: Time) {
        let topic = &mut self.topics[notice.topic() as usize];
        let is_fault = notice.level() != Level::Notice;
        let last_level = topic.logged.as_ref().map(Notice::level);
        let in_fault = last_level.is_some_and(|level| level != Level::Notice);
        let is_news = topic.logged.as_ref() != Some(&notice)
            || notice.never_clears() && now >= topic.logged_at + REPEAT_INTERVAL;
        if is_fault {
            self.last_fault = Some((notice.clone(), now));
        }
        let should_log = if is_fault || !in_fault {
            is_news
                && (is_fault || notice.is_milestone())
                && topic.take_from_bucket(notice.topic().burst_lines(), now)
        } else {
            // A fault's end bypasses the limit, so that the log never ends on a fault that is over.
            true
        };
        if !should_log {
            topic.unlogged_faults += u64::from(is_fault);
            return;
        }
        let line = match std::mem::take(&mut topic.unlogged_faults) {
            0 => notice.to_string(),
            1 => format!("{notice} (after 1 more failure that was not logged)"),
            count => format!("{notice} (after {count} more failures that were not logged)"),
        };
        self.lines.push((notice.level(), line));
        (topic.logged, topic.logged_at) = (Some(notice), now);
    }

    pub fn last_fault(&self) -> Option<(String, Time)> {
        let (notice, at) = self.last_fault.as_ref()?;
        Some((notice.to_string(), *at))
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    /// The lines that wait to be given to the host.
    pub fn take_lines(&mut self) -> Vec<(Level, String)> {
        std::mem::take(&mut self.lines)
    }
}

impl TopicState {
    fn take_from_bucket(&mut self, burst_lines: u32, now: Time) -> bool {
        let bucket_full_at = self.bucket_full_at.max(now) + LINE_INTERVAL;
        let is_allowed = bucket_full_at <= now + burst_lines * LINE_INTERVAL;
        if is_allowed {
            self.bucket_full_at = bucket_full_at;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::QpFailure;

    const FAULT: Notice = Notice::QueuePairFailed(QpFailure::Stalled);

    fn levels(log: &mut LogLimiter) -> Vec<Level> {
        log.take_lines().iter().map(|line| line.0).collect()
    }

    #[test]
    fn a_fault_is_logged_once_and_its_end_counts_the_repeats() {
        let mut log = LogLimiter::default();
        for notice in [vec![FAULT; 3], vec![Notice::QueuePairWorks; 2]].concat() {
            log.report(notice, Time::ZERO);
        }
        let end = "the queue pairs work again (after 2 more failures that were not logged)";
        let expected = [
            (Level::Warning, FAULT.to_string()),
            (Level::Notice, end.into()),
        ];
        assert_eq!(log.take_lines(), expected);
    }

    #[test]
    fn good_news_without_a_fault_is_logged_only_for_a_milestone() {
        let mut log = LogLimiter::default();
        for notice in [Notice::QueuePairWorks, Notice::Pinned, Notice::Pinned] {
            log.report(notice, Time::ZERO);
        }
        let expected = [(Level::Notice, Notice::Pinned.to_string())];
        assert_eq!(log.take_lines(), expected);
    }

    #[test]
    fn flapping_cannot_flood_the_log() {
        let mut log = LogLimiter::default();
        let mut flap = |seconds| {
            for _ in 0..100 {
                log.report(FAULT, Time::from_secs(seconds));
                log.report(Notice::QueuePairWorks, Time::from_secs(seconds));
            }
            levels(&mut log)
        };
        assert_eq!(flap(1000), [Level::Warning, Level::Notice].repeat(10));
        assert_eq!(flap(1009), []);
        assert_eq!(flap(1010), [Level::Warning, Level::Notice]);
    }
}
