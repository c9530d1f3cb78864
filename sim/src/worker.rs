//! A path's worker thread, in virtual time.
//!
//! A job's calls all take effect when it starts. Its result arrives after the time that they block,
//! so the events that it causes can come before or after the result.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use totemiba::ring::{Finished, Job, Worker};

use crate::agenda::{Time, ms};
use crate::fabric::{Caller, Event, SimFabric, violation};

/// How long shutting down waits for blocked calls.
const SHUTDOWN_TIMEOUT: Duration = ms(2000);
/// A ring that has more jobs waiting than this is piling them up.
const BACKLOG_MAX: usize = 32;

#[derive(Clone)]
pub struct SimWorker {
    fabric: SimFabric,
    queue: Rc<RefCell<Queue>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Job<SimFabric>>,
    /// The result of the running job, held until that job returns.
    in_flight: Option<Finished<SimFabric>>,
    finished: VecDeque<Finished<SimFabric>>,
    is_scheduled: bool,
    /// When the running job returns.
    busy_until: Time,
}

impl SimWorker {
    pub fn new(fabric: SimFabric) -> Self {
        Self {
            fabric,
            queue: Rc::default(),
        }
    }

    /// Ends the running job, if there is one, and starts the next.
    pub fn work(&self) {
        let (mut queue, path) = (self.queue.borrow_mut(), self.fabric.path);
        let result = queue.in_flight.take();
        self.fabric.world().end_job(path, result.is_some());
        queue.finished.extend(result);
        let job = queue.waiting.pop_front();
        queue.is_scheduled = job.is_some();
        let Some(job) = job else { return };
        let (result, blocked) = self.blocking(|| job.run(&self.fabric));
        queue.in_flight = result;
        let mut world = self.fabric.world();
        world.paths[path].job_running = true;
        let preempted = if world.chance(20) {
            world.between(0, 3000)
        } else {
            Duration::ZERO
        };
        let end = world.now + blocked + preempted;
        queue.busy_until = end;
        world.schedule(end, Event::Work(path));
    }

    /// Runs `work` with blocking calls allowed, and returns how long it blocked.
    pub fn blocking<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        self.fabric.world().caller = Caller::MayBlock;
        let result = work();
        let mut world = self.fabric.world();
        (world.caller, world.calls) = (Caller::Loop, 0);
        (result, std::mem::take(&mut world.charged))
    }

    pub fn is_idle(&self) -> bool {
        let queue = self.queue.borrow();
        queue.waiting.is_empty() && queue.in_flight.is_none() && queue.finished.is_empty()
    }
}

impl Worker for SimWorker {
    type Fabric = SimFabric;

    fn fabric(&self) -> &SimFabric {
        &self.fabric
    }

    fn submit(&mut self, job: Job<SimFabric>) {
        let (mut queue, path) = (self.queue.borrow_mut(), self.fabric.path);
        queue.waiting.push_back(job);
        let mut world = self.fabric.world();
        world.count_call();
        if queue.waiting.len() > BACKLOG_MAX {
            violation!(world, "{} piles up jobs", world.paths[path].name);
        }
        if !std::mem::replace(&mut queue.is_scheduled, true) {
            let start = world.now + world.between(1, 100);
            world.schedule(start, Event::Work(path));
        }
    }

    fn take_finished(&mut self) -> Option<Finished<SimFabric>> {
        self.queue.borrow_mut().finished.pop_front()
    }

    fn shut_down(self) -> bool {
        let Queue {
            waiting,
            in_flight,
            finished,
            busy_until,
            ..
        } = self.queue.take();
        let ((), blocked) = self.blocking(|| {
            drop((finished, in_flight));
            waiting
                .into_iter()
                .for_each(|job| drop(job.run(&self.fabric)));
        });
        busy_until.saturating_sub(self.fabric.world().now) + blocked < SHUTDOWN_TIMEOUT
    }
}
