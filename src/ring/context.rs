//! What all of a path's state machines share.

use super::job::{Garbage, Job, Task, Worker};
use super::journal::Journal;
use super::notice::Notice;
use super::{Config, Counters, Time};

pub(super) struct Context<W> {
    pub config: Config,
    pub worker: W,
    pub journal: Journal,
    pub counters: Counters,
    pub now: Time,
}

impl<W: Worker> Context<W> {
    pub fn fabric(&self) -> &W::Fabric {
        self.worker.fabric()
    }

    pub fn submit(&mut self, task: Task<W::Fabric>) {
        self.worker.submit(Job(task));
    }

    /// Destroys objects off the loop, after every job that is using them.
    pub fn release(&mut self, garbage: Garbage<W::Fabric>) {
        self.submit(Task::Release(garbage));
    }

    pub fn report(&mut self, notice: Notice) {
        self.journal.report(notice, self.now);
    }
}
