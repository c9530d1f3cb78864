//! The thread on which one path's blocking calls run.
//!
//! Its queues are behind a mutex. The standard channels spin while a peer is half way through an
//! operation, and a real-time loop that did so could keep this thread from ever finishing it.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, ptr};

use super::lock;
use crate::fabric::verbs::{Poller, Verbs};
use crate::ring::{Finished, Job, Worker};

/// Corosync locks all its memory, stacks included.
const STACK_BYTES: usize = 256 * 1024;
/// The process is about to exit, and the kernel releases whatever a blocked call still holds.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);
/// The kernel sends these to the thread at fault. If that blocks them, the process dies without
/// running the host's handler, which writes its black box. `abort` unblocks its own signal.
const FAULT_SIGNALS: [c_int; 6] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGSYS,
];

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
    pub fn spawn(poller: Arc<Poller>) -> io::Result<Self> {
        let verbs = Verbs::new(poller.clone());
        let shared = Arc::<Shared>::default();
        let (their_verbs, their_shared) = (verbs.clone(), shared.clone());
        let builder = thread::Builder::new()
            .name("totemiba".into())
            .stack_size(STACK_BYTES);
        let thread = with_signals_blocked(|| {
            builder.spawn(move || {
                step_below_the_loop();
                their_shared.serve(&their_verbs, &poller);
            })
        })?;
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

/// A new thread inherits the mask, so the host's handlers run on ours only for its own faults.
fn with_signals_blocked<T>(action: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: sigfillset initialises `all`, and pthread_sigmask `before`; neither can fail here.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        for signal in FAULT_SIGNALS {
            libc::sigdelset(all.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = action();
    // SAFETY: `before` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}

/// The thread inherits the loop's policy and priority. One real-time step lower, it cannot hold the
/// loop up, and ordinary work cannot delay the recovery that the loop waits for.
fn step_below_the_loop() {
    // SAFETY: all zeros is a valid sched_param, and it outlives both calls. On Linux they concern
    // the calling thread alone, and lowering one's own priority needs no privilege.
    unsafe {
        let mut parameters: libc::sched_param = std::mem::zeroed();
        // 1 is the lowest real-time priority, and every other policy has 0.
        if libc::sched_getparam(0, &mut parameters) == 0 && parameters.sched_priority > 1 {
            parameters.sched_priority -= 1;
            libc::sched_setparam(0, &parameters);
        }
    }
}
