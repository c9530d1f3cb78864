//! The thread on which one path's blocking calls run.
//!
//! The thread keeps the loop's scheduling policy and priority. libqb spins while a client's request
//! waits for a membership to settle, so on one CPU a lower priority would never make the address
//! handle that the membership needs.
//!
//! The job queues use a mutex, because std's channels spin while the other end is mid-operation. A
//! real-time loop that spun there could starve the worker for ever.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::fabric::verbs::{Poller, Verbs};
use crate::os::thread::{lock, with_signals_blocked};
use crate::ring::{Finished, Job, Worker};

/// Corosync locks all its memory, stacks included.
const STACK_BYTES: usize = 256 * 1024;
/// How long shutdown waits for a blocked job. The kernel frees its resources at process exit.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);

/// The workers that were left to end by themselves, until the next one waits for them.
static DETACHED: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

pub(super) struct WorkerThread {
    verbs: Verbs,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    queues: Mutex<Queues>,
    changed: Condvar,
}

#[derive(Default)]
struct Queues {
    jobs: VecDeque<Job<Verbs>>,
    finished: VecDeque<Finished<Verbs>>,
    closing: bool,
    closed: bool,
}

impl WorkerThread {
    pub fn spawn(poller: Arc<Poller>) -> Result<Self, String> {
        let verbs = Verbs::new(poller.clone());
        let shared = Arc::<Shared>::default();
        let (thread_verbs, thread_shared) = (verbs.clone(), shared.clone());
        let builder = thread::Builder::new()
            .name("totemiba".into())
            .stack_size(STACK_BYTES);
        let detached = std::mem::take(&mut *lock(&DETACHED));
        let serve = move || {
            // A detached worker may still hold the port.
            detached.into_iter().for_each(|thread| _ = thread.join());
            thread_shared.serve(&thread_verbs, &poller);
        };
        let thread = with_signals_blocked(|| builder.spawn(serve))
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        Ok(Self {
            verbs,
            shared,
            thread: Some(thread),
        })
    }

    /// Returns false if the thread is still blocked, and will end by itself.
    fn stop(&mut self) -> bool {
        let Some(thread) = self.thread.take() else {
            return true;
        };
        let mut queues = lock(&self.shared.queues);
        queues.closing = true;
        self.shared.changed.notify_all();
        let waited = self
            .shared
            .changed
            .wait_timeout_while(queues, SHUTDOWN_LIMIT, |queues| !queues.closed);
        let closed = waited.unwrap_or_else(PoisonError::into_inner).0.closed;
        closed && thread.join().is_ok()
    }
}

impl Worker for WorkerThread {
    type Fabric = Verbs;

    fn fabric(&self) -> &Verbs {
        &self.verbs
    }

    fn submit(&mut self, job: Job<Verbs>) {
        lock(&self.shared.queues).jobs.push_back(job);
        self.shared.changed.notify_all();
    }

    fn take_finished(&mut self) -> Option<Finished<Verbs>> {
        lock(&self.shared.queues).finished.pop_front()
    }

    fn shut_down(mut self) -> bool {
        self.stop()
    }

    fn detach(mut self) {
        lock(&self.shared.queues).closing = true;
        self.shared.changed.notify_all();
        lock(&DETACHED).extend(self.thread.take());
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn serve(&self, verbs: &Verbs, poller: &Poller) {
        while let Some(job) = self.next_job() {
            if let Some(finished) = job.run(verbs) {
                lock(&self.queues).finished.push_back(finished);
            }
            poller.wake();
        }
        let unclaimed = std::mem::take(&mut lock(&self.queues).finished);
        drop(unclaimed);
        lock(&self.queues).closed = true;
        self.changed.notify_all();
    }

    fn next_job(&self) -> Option<Job<Verbs>> {
        let idle = |queues: &mut Queues| queues.jobs.is_empty() && !queues.closing;
        let queues = self.changed.wait_while(lock(&self.queues), idle);
        queues
            .unwrap_or_else(PoisonError::into_inner)
            .jobs
            .pop_front()
    }
}
