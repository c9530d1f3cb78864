//! One life of one ring in one corosync, and what must hold of it after every step.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use totemiba::fabric::Ready;
use totemiba::ring::{Buffers, Driver, Outgoing, Status};

use crate::agenda::{Time, ms};
use crate::fabric::{CALLS_PER_TURN_MAX, Caller, Event, PathId, SimFabric, violation};
use crate::host::{Ledger, SimDriver, SimHost};
use crate::setup::Setup;
use crate::totem::NodeId;
use crate::worker::SimWorker;

/// More turns than this in one window, with no frame to show for them, are a busy loop.
const IDLE_TURNS_MAX: u32 = 100;
const IDLE_WINDOW: Duration = ms(100);
/// Two endpoints, one of them on its way out, and the handles that await release.
const OBJECTS_MAX: u32 = 48;

pub struct Process {
    pub driver: Rc<SimDriver>,
    pub stalled_until: Time,
    /// Counts the loop's callbacks.
    pub turns: u64,
    fabric: SimFabric,
    worker: SimWorker,
    frames_seen: u64,
    idle_since: Time,
    idle_turns: u32,
}

impl Process {
    pub fn start(
        fabric: SimFabric,
        setup: &Setup,
        (ring, node): (usize, NodeId),
        ledger: Rc<RefCell<Ledger>>,
        ring_seq: u64,
    ) -> Self {
        let worker = SimWorker::new(fabric.clone());
        let (driver, _) = worker.blocking(|| {
            Rc::new_cyclic(|driver| {
                let host = SimHost::new(
                    fabric.clone(),
                    driver.clone(),
                    *setup,
                    (ring, node),
                    ledger,
                    ring_seq,
                );
                Driver::new(setup.config(ring, node), worker.clone(), host)
            })
        });
        driver.host().start_loop();
        driver.host().rest();
        let (stalled_until, idle_since) = (Time::ZERO, Time::ZERO);
        Self {
            driver,
            stalled_until,
            turns: 0,
            fabric,
            worker,
            frames_seen: 0,
            idle_since,
            idle_turns: 0,
        }
    }

    pub fn path(&self) -> PathId {
        self.fabric.path
    }

    pub fn host(&self) -> &SimHost {
        self.driver.host()
    }

    pub fn status(&self) -> Status {
        self.driver
            .status()
            .expect("a process ends when its driver is finalized")
    }

    pub fn handle(&mut self, event: Event) {
        if self.fabric.world().now < self.stalled_until && !matches!(event, Event::Work(_)) {
            return self.fabric.world().schedule(self.stalled_until, event);
        }
        match event {
            Event::Work(_) => return self.worker.work(),
            Event::Ready(path) => {
                let ready = self.fabric.world().take_readiness(path);
                self.driver.on_ready(ready);
            }
            _ => self.host().on_alarm(&self.driver),
        }
        self.turns += 1;
        self.rest();
    }

    /// Follows every call into the driver.
    pub fn rest(&mut self) {
        self.host().rest();
        let status = self.status();
        let frames = self.host().frames.get() + status.counters.frames_received;
        let now = self.fabric.world().now;
        if std::mem::replace(&mut self.frames_seen, frames) != frames
            || now > self.idle_since + IDLE_WINDOW
        {
            (self.idle_since, self.idle_turns) = (now, 0);
        }
        self.idle_turns += 1;
        self.require(self.idle_turns <= IDLE_TURNS_MAX, "never goes quiet");
        let calls = std::mem::take(&mut self.fabric.world().calls);
        self.require(calls <= CALLS_PER_TURN_MAX, "starves the host's other work");
        let objects = self.fabric.world().paths[self.path()].objects;
        self.require(objects <= OBJECTS_MAX, "piles up fabric objects");
        self.fabric
            .world()
            .require_acknowledged(self.path(), "the end of a turn");
        self.check_buffers(status.buffers);
    }

    /// The ring's books must add up, and agree with the adapter's.
    fn check_buffers(&self, buffers: Buffers) {
        if buffers == Buffers::default() {
            return;
        }
        let sends = buffers.send_free + buffers.send_staged + buffers.send_posted;
        let receives = buffers.receive_free + buffers.receive_posted + buffers.receive_held;
        let slots = self.fabric.world().slot_census(self.path());
        let ours = (sends, receives, buffers.send_posted, buffers.receive_posted);
        if slots
            .is_none_or(|it| ours != (it.sends, it.receives, it.sends_posted, it.receives_posted))
        {
            self.require(
                false,
                &format!("counts {buffers:?}, but the adapter {slots:?}"),
            );
        }
    }

    fn require(&self, holds: bool, complaint: &str) {
        if !holds {
            let mut world = self.fabric.world();
            violation!(world, "{} {complaint}", world.paths[self.path()].name);
        }
    }

    pub fn shut_down(&self) {
        self.host().shut_down();
        // Corosync 1.4's other threads can still call, and so can a loop that was already awake.
        self.driver.on_ready(Ready {
            completions: true,
            events: true,
        });
        self.driver.on_timer();
        let refused = !self.driver.send(Outgoing::Multicast, b"late") && !self.driver.finalize();
        self.require(refused, "goes on working after finalize");
        let objects = self.fabric.world().paths[self.path()].objects;
        self.require(
            objects == 0 && self.worker.is_idle(),
            "leaves objects or jobs after finalize",
        );
        self.fabric
            .world()
            .require_acknowledged(self.path(), "the end");
    }

    /// The kernel takes back whatever is left.
    pub fn kill(self) {
        let fabric = self.fabric.clone();
        fabric.world().caller = Caller::Kernel;
        drop(self);
        let mut world = fabric.world();
        (world.caller, world.calls) = (Caller::Loop, 0);
    }
}
