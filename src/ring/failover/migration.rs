//! The state of each path, and which of them carries the ring.

use std::time::Duration;

use crate::report::{FailoverStatus, Notice, PathFault, PathState};
use crate::ring::failback::{ARMING_TIME, Failback};
use crate::time::Time;
use crate::wire::path_set::PATHS;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Failed(PathFault),
    /// No peer's probes show whether the path works.
    Unknown,
    Confirmed,
}

#[derive(Clone, Copy)]
struct Record {
    state: PathState,
    since: Time,
    confirmed_since: Option<Time>,
    next_retry: Time,
}

/// What to do about one path after an observation of its health.
#[derive(Default)]
pub(super) struct Step {
    pub retry: bool,
    pub notice: Option<Notice>,
}

pub(super) struct Migration {
    records: [Record; PATHS],
    pub active: usize,
    preferred: usize,
    count: u64,
    failback: Failback,
}

impl Migration {
    pub fn new(failback_delay: Duration, preferred: usize, now: Time) -> Self {
        let record = Record {
            state: PathState::Rearming,
            since: now,
            confirmed_since: None,
            next_retry: now,
        };
        Self {
            records: [record; PATHS],
            active: preferred.min(1),
            preferred: preferred.min(1),
            count: 0,
            failback: Failback::new(failback_delay),
        }
    }

    pub fn prefer(&mut self, path: usize) {
        if std::mem::replace(&mut self.preferred, path.min(1)) != self.preferred {
            self.failback.forget_failures();
        }
    }

    /// The nodes open their new ports at different times, which is no fault to log.
    pub fn on_added_live(&mut self, now: Time) {
        self.active = 0;
        let records = self.records.iter_mut();
        records.for_each(|it| it.next_retry = now + RETRY_INTERVAL);
    }

    pub fn status(&self) -> FailoverStatus {
        FailoverStatus {
            active: self.active,
            states: self.records.map(|record| record.state),
            since: self.records.map(|record| record.since),
            migrations: self.count,
        }
    }

    pub fn observe(&mut self, path: usize, health: Health, now: Time) -> Step {
        let record = &mut self.records[path];
        record.confirmed_since =
            (health == Health::Confirmed).then(|| record.confirmed_since.unwrap_or(now));
        let mut step = Step::default();
        let state = match (record.state, health) {
            (PathState::Armed, Health::Failed(fault)) => {
                if path == self.preferred {
                    self.failback.on_failure(now - record.since);
                }
                record.next_retry = now + RETRY_INTERVAL;
                step.notice = Some(Notice::PathFailed(fault));
                PathState::Migrated
            }
            (_, Health::Failed(fault)) if now >= record.next_retry => {
                record.next_retry = now + RETRY_INTERVAL;
                (step.retry, step.notice) = (true, Some(Notice::PathFailed(fault)));
                PathState::Rearming
            }
            (state, Health::Failed(_)) => state,
            (PathState::Armed, Health::Confirmed) => PathState::Armed,
            _ if record
                .confirmed_since
                .is_some_and(|since| now >= since + ARMING_TIME) =>
            {
                step.notice = Some(Notice::PathArmed);
                PathState::Armed
            }
            _ => PathState::Rearming,
        };
        if state != record.state {
            (record.state, record.since) = (state, now);
        }
        step
    }

    /// Leaves a failed path at once, for one that need not be armed yet. Goes back to the preferred
    /// path otherwise only when that has been armed for the failback delay.
    pub fn choose(&mut self, health: [Health; PATHS], now: Time) -> Option<Notice> {
        let failed = |path: usize| matches!(health[path], Health::Failed(_));
        let other = 1 - self.active;
        let delay = self.failback.delay();
        let preferred = &self.records[self.preferred];
        let fail_back = other == self.preferred
            && preferred.state == PathState::Armed
            && now >= preferred.since + delay;
        if !(fail_back || failed(self.active) && !failed(other)) {
            return None;
        }
        self.active = other;
        self.count += 1;
        Some(Notice::Migrated { count: self.count })
    }
}
