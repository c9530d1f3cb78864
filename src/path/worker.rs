//! The thread that runs a path's blocking calls, as the path sees it.

use super::endpoint::Endpoint;
use super::task::{Jobs, Outcome, Task};
use crate::fabric::Fabric;

/// Runs one path's jobs, one at a time and in order.
pub trait Worker {
    type Fabric: Fabric;

    /// The fabric, for the calls that do not block.
    fn fabric(&self) -> &Self::Fabric;
    fn submit(&mut self, job: Job<Self::Fabric>);
    /// The oldest result. The worker wakes the loop whenever it has a new one.
    fn take_finished(&mut self) -> Option<Finished<Self::Fabric>>;
    /// Runs the remaining jobs and drops all results. Returns false if it gave up waiting.
    fn shut_down(self) -> bool;
    /// As [`Self::shut_down`], for a loop that goes on and so should not wait. A later worker's jobs
    /// must run after this one's.
    fn detach(self)
    where
        Self: Sized,
    {
        self.shut_down();
    }
}

/// A request to a [`Worker`].
pub struct Job<F: Fabric>(pub(super) Work<F>);

pub(super) enum Work<F: Fabric> {
    Task(Task<F>),
    Close(Box<Endpoint<F>>),
}

/// The result of a [`Job`]. It can own fabric objects, so dropping it can block.
pub struct Finished<F: Fabric>(pub(super) Outcome<F>);

impl<F: Fabric> Job<F> {
    /// Blocks until the job is done. A job that only destroys objects has no result.
    pub fn run(self, fabric: &F) -> Option<Finished<F>> {
        match self.0 {
            Work::Task(task) => task.run(fabric).map(Finished),
            Work::Close(endpoint) => {
                drop(endpoint);
                None
            }
        }
    }
}

impl<W: Worker> Jobs<W::Fabric> for W {
    fn fabric(&self) -> &W::Fabric {
        Worker::fabric(self)
    }

    fn start(&mut self, task: Task<W::Fabric>) {
        self.submit(Job(Work::Task(task)));
    }
}
