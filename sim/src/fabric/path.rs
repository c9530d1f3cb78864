//! One path's use of the fabric: which calls it may make, their cost, and when its loop wakes.

use std::net::IpAddr;
use std::time::Duration;

use totemiba::fabric::{Call, Ready, Result};

use super::fault::Fault;
use super::memory::SlabKey;
use super::topology::{MachineId, PortId};
use super::world::{Event, Shared, World, trace, violation};
use crate::agenda::Time;

pub type PathId = usize;

/// More fabric calls than this in one turn of the loop starve the host's other work.
pub const CALLS_PER_TURN_MAX: u32 = 5_000;

/// The thread on which the code under test is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Loop,
    /// The worker, or the main thread before the loop has started.
    MayBlock,
    /// The process was killed, and the kernel is cleaning up.
    Kernel,
}

pub struct Path {
    pub name: String,
    pub machine: MachineId,
    /// The ring's first path, whose file descriptor and loop serve this one too.
    first: PathId,
    /// Counts calls that post sends.
    pub posts: u64,
    /// Counts how often the poller is asked.
    pub polls: u64,
    /// Counts the SIDR exchanges that have ended with a reply, on either side.
    pub exchanges: u64,
    /// Counts datagrams that found no receive buffer.
    pub overruns: u64,
    /// The host's token target.
    pub target: Option<IpAddr>,
    /// The members of the last ring that the host installed.
    pub members: Vec<IpAddr>,
    pub objects: u32,
    /// Events that were fetched and not yet acknowledged.
    pub receipts: u32,
    pub job_running: bool,
    /// Whether a job has reset a queue pair since the worker was last idle.
    pub was_reset: bool,
    /// The ports that had no listener for one of this path's SIDR requests.
    pub(super) refused_by: Vec<PortId>,
    pub(super) slab: Option<SlabKey>,
    /// Every call but those of the data path, and when it was made.
    pub history: Vec<(Time, Call)>,
    /// Whether the loop found the event channel locked by the running job.
    pub(super) turned_away: bool,
    new_notification: bool,
    new_events: bool,
    /// Whether a turn of the loop has been requested.
    bell: bool,
    wake_due: bool,
}

impl World {
    pub fn add_path(&mut self, machine: MachineId, name: String, first: PathId) -> PathId {
        self.paths.push(Path {
            name,
            machine,
            first,
            posts: 0,
            polls: 0,
            exchanges: 0,
            overruns: 0,
            target: None,
            members: Vec::new(),
            objects: 0,
            receipts: 0,
            job_running: false,
            was_reset: false,
            refused_by: Vec::new(),
            slab: None,
            history: Vec::new(),
            turned_away: false,
            new_notification: false,
            new_events: false,
            bell: false,
            wake_due: false,
        });
        self.paths.len() - 1
    }

    pub fn wake(&mut self, path: PathId) {
        let path = self.paths[path].first;
        self.paths[path].bell = true;
        self.make_readable(path);
    }

    fn make_readable(&mut self, path: PathId) {
        if !std::mem::replace(&mut self.paths[path].wake_due, true) {
            let due = self.now + self.between(1, 10);
            self.schedule(due, Event::Ready(path));
        }
    }

    /// Wakes the loop for an event. This is edge-triggered, so unread events do not wake it again.
    pub(super) fn wake_for_event(&mut self, path: PathId) {
        let path = self.paths[path].first;
        self.paths[path].new_events = true;
        self.make_readable(path);
    }

    pub(super) fn wake_for_completions(&mut self, path: PathId) {
        let path = self.paths[path].first;
        self.paths[path].new_notification = true;
        self.make_readable(path);
    }

    /// Runs one turn of the loop. If `turn` does not query the poller, the poller stays readable,
    /// except for a completion notification that has been consumed.
    pub fn while_awake(world: &Shared, path: PathId, turn: impl FnOnce()) {
        world.borrow_mut().paths[path].wake_due = false;
        turn();
        let world = &mut *world.borrow_mut();
        let is_notified = world
            .cqs
            .values()
            .any(|cq| cq.notifications > 0 && world.paths[cq.path].first == path);
        let state = &mut world.paths[path];
        state.new_notification &= is_notified;
        if state.bell || state.new_events || state.new_notification {
            world.make_readable(path);
        }
    }

    pub fn take_readiness(&mut self, path: PathId) -> Ready {
        let path = &mut self.paths[path];
        path.bell = false;
        path.polls += 1;
        Ready {
            completions: std::mem::take(&mut path.new_notification),
            events: std::mem::take(&mut path.new_events),
        }
    }

    /// Ends a job. Its result wakes the loop, which then fetches the events that it had to skip.
    pub fn end_job(&mut self, path: PathId, has_result: bool) {
        self.paths[path].job_running = false;
        let turned_away = std::mem::take(&mut self.paths[path].turned_away);
        if has_result {
            self.wake(path);
        } else if turned_away {
            self.wake_for_event(path);
        }
    }

    /// Counts a call into the world, so that an endless loop fails instead of hanging.
    pub fn count_call(&mut self) {
        self.calls += 1;
        assert!(
            self.calls < 100 * CALLS_PER_TURN_MAX,
            "a callback never returns"
        );
    }

    /// Begins a call that does not block.
    pub(super) fn begin_call(&mut self, path: PathId, call: Call) -> Result<()> {
        self.count_call();
        if self.faults.is_empty() {
            return Ok(());
        }
        let machine = self.paths[path].machine;
        if let Some(errno) = self.find_fault(|fault| match fault {
            Fault::CallUnsupported(m, c, errno) if (m, c) == (machine, call) => Some(errno),
            _ => None,
        }) {
            return Err(call.failed(errno));
        }
        if !self.has(Fault::CallFails(machine, call)) {
            return Ok(());
        }
        trace!(self, "{} {call:?} is made to fail", self.paths[path].name);
        Err(call.failed(libc::ENOMEM))
    }

    /// Begins a call that can block.
    pub(super) fn begin_blocking(&mut self, path: PathId, call: Call) -> Result<()> {
        trace!(self, "{} calls {call:?}", self.paths[path].name);
        self.block(path, &call);
        self.note(path, call);
        let machine = self.paths[path].machine;
        if let Some(delay) = self.find_fault(|fault| match fault {
            Fault::CallBlocks(m, c, delay) if (m, c) == (machine, call) => Some(delay),
            _ => None,
        }) {
            self.charge(delay);
        }
        self.begin_call(path, call)
    }

    pub(super) fn note(&mut self, path: PathId, call: Call) {
        self.paths[path].history.push((self.now, call));
    }

    pub(super) fn block(&mut self, path: PathId, what: &dyn std::fmt::Debug) {
        match self.caller {
            Caller::MayBlock => {
                let usual = self.between(5, 200);
                self.charged += usual;
            }
            Caller::Loop => violation!(self, "{} blocks its loop: {what:?}", self.paths[path].name),
            Caller::Kernel => (),
        }
    }

    /// Makes the running job take much longer than usual.
    pub(super) fn charge(&mut self, delay: Duration) {
        let delay = self.impose(delay);
        self.charged += delay;
    }

    /// Fails the run if an event is unacknowledged. A destroy or a leave would then block for ever,
    /// and any host callback can lead to one.
    pub fn require_acknowledged(&mut self, path: PathId, occasion: &str) {
        let first = self.paths[path].first;
        let mut siblings = self.paths[first..]
            .iter()
            .take_while(|it| it.first == first);
        if siblings.any(|it| it.receipts > 0) && self.caller != Caller::Kernel {
            violation!(
                self,
                "{} holds an event at {occasion}",
                self.paths[path].name
            );
        }
    }
}
