//! Has the worker revive a queue pair that has failed. Nothing is posted on it meanwhile.

use std::time::Duration;

use super::endpoint::Endpoint;
use super::queue_pair::Revival;
use super::task::{Jobs, Task};
use crate::fabric::{Fabric, Traffic};
use crate::report::{LogLimiter, QpFailure};
use crate::time::Time;

/// A queue pair that fails again and again must not keep the worker busy.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(50);

impl<F: Fabric> Endpoint<F> {
    pub fn needs_revival(&self) -> bool {
        Traffic::BOTH.into_iter().any(|it| self.has_failed(it))
    }

    fn has_failed(&self, traffic: Traffic) -> bool {
        let receiver = self.receives.receiver(traffic);
        let cannot_send = traffic == Traffic::Unicast && self.sends.failure.is_some();
        (receiver.failure.is_some() || cannot_send) && !receiver.paused
    }

    pub fn revive(&mut self, jobs: &mut impl Jobs<F>, log: &mut LogLimiter, now: Time) {
        if self.needs_revival() {
            // A failed send is the cause to report. The flushed receives are only its effect.
            self.reap(jobs, log, now);
        }
        for traffic in Traffic::BOTH {
            if self.has_failed(traffic)
                && let Some(failure) = self.take_failure(traffic)
            {
                self.pause(traffic, true);
                self.next_revival = now + REVIVAL_INTERVAL;
                let qp = self.receives.receiver(traffic).qp.clone();
                jobs.start(Task::Revive(qp, traffic, failure));
            }
        }
    }

    /// Returns whether the queue pair had really failed. Do not call this if the task failed: the
    /// queue pair's state is unknown then, so it must stay paused.
    pub fn on_revived(&mut self, traffic: Traffic, revival: Revival) -> bool {
        self.pause(traffic, false);
        match revival {
            Revival::Unneeded => return false,
            Revival::Resumed => {}
            Revival::Reset => {
                // A failure that was noted during the task concerns requests from before the reset.
                self.take_failure(traffic);
                self.receives.forget_posted(traffic);
                if traffic == Traffic::Unicast {
                    self.sends.forget_posted();
                }
            }
        }
        self.recovering = true;
        self.check.request();
        true
    }

    fn take_failure(&mut self, traffic: Traffic) -> Option<QpFailure> {
        let send_failure = self.sends.failure.take_if(|_| traffic == Traffic::Unicast);
        let receive_failure = self.receives.receiver_mut(traffic).failure.take();
        send_failure.or(receive_failure)
    }

    fn pause(&mut self, traffic: Traffic, paused: bool) {
        self.receives.receiver_mut(traffic).paused = paused;
        if traffic == Traffic::Unicast {
            self.sends.paused = paused;
        }
    }
}
