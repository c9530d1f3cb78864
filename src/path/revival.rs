//! Has the worker revive a queue pair that is in doubt. Nothing is posted on it meanwhile.

use std::time::Duration;

use super::context::Context;
use super::endpoint::Endpoint;
use super::job::{Task, Worker};
use super::queue_pair::Revival;
use super::receive_queue::Traffic;
use crate::fabric::{Fabric, Result};
use crate::report::{Failure, Notice};

/// A queue pair that fails again and again must not keep the worker busy.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(50);

impl<F: Fabric> Endpoint<F> {
    pub(crate) fn needs_revival(&self) -> bool {
        Traffic::BOTH
            .into_iter()
            .any(|traffic| self.is_in_doubt(traffic))
    }

    fn is_in_doubt(&self, traffic: Traffic) -> bool {
        let queue = self.receives.receiver(traffic);
        let cannot_send = traffic == Traffic::Unicast && self.sends.failure.is_some();
        (queue.failure.is_some() || cannot_send) && !queue.paused
    }

    pub fn revive<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if self.needs_revival() {
            // The failed send is the cause, and the flushed receives only its effect.
            self.reap(cx);
        }
        for traffic in Traffic::BOTH {
            if self.is_in_doubt(traffic)
                && let Some(failure) = self.take_failure(traffic)
            {
                self.pause(traffic, true);
                self.next_revival = cx.now + REVIVAL_INTERVAL;
                let qp = self.receives.receiver(traffic).qp.clone();
                cx.submit(Task::Revive {
                    qp,
                    traffic,
                    failure,
                });
            }
        }
    }

    pub fn on_revived<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        traffic: Traffic,
        failure: Failure,
        result: Result<Revival>,
    ) {
        // After a failed call the queue pair's state is unknown, so it stays paused to the end.
        let Some(revival) = self.require(result) else {
            return;
        };
        self.pause(traffic, false);
        match revival {
            Revival::Unneeded => return,
            Revival::Resumed => {}
            Revival::Reset => {
                // What was noted during the job is about requests from before the reset.
                self.take_failure(traffic);
                self.receives.forget_posted(traffic);
                if traffic == Traffic::Unicast {
                    self.sends.forget_posted();
                }
            }
        }
        cx.counters.queue_pairs_revived += 1;
        cx.report(Notice::QueuePairFailed(failure));
        self.recovering = true;
        self.check.request();
    }

    fn take_failure(&mut self, traffic: Traffic) -> Option<Failure> {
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
