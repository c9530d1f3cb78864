//! Has the worker revive a queue pair that is in doubt. Nothing is posted on it meanwhile.

use std::time::Duration;

use super::Endpoint;
use crate::fabric::{Fabric, Result};
use crate::ring::context::Context;
use crate::ring::job::{Task, Worker};
use crate::ring::notice::{Failure, Notice};
use crate::ring::queue_pair::Revival;
use crate::ring::receive_queue::Lane;

/// A queue pair that fails again and again must not keep the worker busy.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(50);

impl<F: Fabric> Endpoint<F> {
    pub(super) fn needs_revival(&self) -> bool {
        Lane::BOTH.into_iter().any(|lane| self.is_in_doubt(lane))
    }

    fn is_in_doubt(&self, lane: Lane) -> bool {
        let queue = self.receives.lane(lane);
        let cannot_send = lane == Lane::Unicast && self.sends.failure.is_some();
        (queue.failure.is_some() || cannot_send) && !queue.paused
    }

    pub fn revive<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if self.needs_revival() {
            // The failed send is the cause, and the flushed receives only its effect.
            self.reap(cx);
        }
        for lane in Lane::BOTH {
            if self.is_in_doubt(lane)
                && let Some(failure) = self.take_failure(lane)
            {
                self.pause(lane, true);
                self.next_revival = cx.now + REVIVAL_INTERVAL;
                let qp = self.receives.lane(lane).qp.clone();
                cx.submit(Task::Revive { qp, lane, failure });
            }
        }
    }

    pub fn on_revived<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        lane: Lane,
        failure: Failure,
        result: Result<Revival>,
    ) {
        // After a failed call the queue pair's state is unknown, so it stays paused to the end.
        let Some(revival) = self.require(result) else {
            return;
        };
        self.pause(lane, false);
        match revival {
            Revival::Unneeded => return,
            Revival::Resumed => {}
            Revival::Reset => {
                // What was noted during the job is about requests from before the reset.
                self.take_failure(lane);
                self.receives.forget_posted(lane);
                if lane == Lane::Unicast {
                    self.sends.forget_posted();
                }
            }
        }
        cx.counters.queue_pairs_revived += 1;
        cx.report(Notice::QueuePairFailed(failure));
        self.convalescent = true;
        self.check.request();
    }

    fn take_failure(&mut self, lane: Lane) -> Option<Failure> {
        let send_failure = self.sends.failure.take_if(|_| lane == Lane::Unicast);
        let receive_failure = self.receives.lane_mut(lane).failure.take();
        send_failure.or(receive_failure)
    }

    fn pause(&mut self, lane: Lane, paused: bool) {
        self.receives.lane_mut(lane).paused = paused;
        if lane == Lane::Unicast {
            self.sends.paused = paused;
        }
    }
}
