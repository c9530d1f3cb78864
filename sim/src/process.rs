//! One ring in one corosync process, and the invariants that it must keep after every step.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use totemiba::fabric::Ready;
use totemiba::ring::{Alternate, Buffers, Config, Driver, Options, Outgoing, Status, Worker};

use crate::agenda::{Time, ms};
use crate::cluster::Member;
use crate::digest::Observed;
use crate::fabric::{
    CALLS_PER_TURN_MAX, Caller, Event, PathId, Shared, SimFabric, World, violation,
};
use crate::host::{Ledger, SimDriver, SimHost};
use crate::setup::Setup;

use crate::worker::SimWorker;

/// More turns than this in one window, with no frame or SIDR reply, count as a busy loop.
const IDLE_TURNS_MAX: u32 = 100;
const IDLE_WINDOW: Duration = ms(100);
/// Room for two endpoints, one of them closing, and the handles that await release.
const OBJECTS_MAX: u32 = 56;
/// A peer has an address handle, perhaps its successor, and the id of a request.
const OBJECTS_PER_PEER: u32 = 3;

pub struct Process {
    pub driver: Rc<SimDriver>,
    pub stalled_until: Time,
    /// Counts the loop's callbacks.
    pub turns: u64,
    /// Path 0's handle on the fabric, which also represents the loop.
    fabric: SimFabric,
    workers: Vec<SimWorker>,
    objects_max: u32,
    /// A check walks the peer table, so a large cluster is checked less often.
    turns_per_check: u64,
    datagram_cost: Duration,
    datagrams_paid: u64,
    frames_seen: u64,
    idle_since: Time,
    idle_turns: u32,
}

impl Process {
    pub fn start(
        world: &Shared,
        setup: &Setup,
        member: &Member,
        ledger: Rc<RefCell<Ledger>>,
    ) -> Self {
        let first = world.borrow().paths.len();
        let workers: Vec<_> = (0..member.interfaces.len())
            .map(|index| {
                let name = format!("n{}.{}", member.node, member.ring + index);
                let path = world.borrow_mut().add_path(member.machine, name, first);
                let world = world.clone();
                SimWorker::new(SimFabric { world, path })
            })
            .collect();
        let fabric = workers[0].fabric().clone();
        let config = with_new_session(&fabric, member.config.clone());
        let alternate = member.alternate.zip(workers.get(1).cloned());
        let (driver, _) = workers[0].blocking(|| {
            Rc::new_cyclic(|driver| {
                let host = SimHost::new(workers.clone(), driver.clone(), *setup, member, ledger);
                if setup.knet.is_some() {
                    return Driver::beside_knet(host, config.net_mtu);
                }
                Driver::with_options(config, member.options, workers[0].clone(), alternate, host)
                    .expect("there is a key")
            })
        });
        driver.host().start_loop();
        let (stalled_until, idle_since) = (Time::ZERO, Time::ZERO);
        let process = Self {
            driver,
            stalled_until,
            turns: 0,
            fabric,
            workers,
            objects_max: OBJECTS_MAX + OBJECTS_PER_PEER * setup.nodes,
            turns_per_check: setup.nodes.div_ceil(8).into(),
            datagram_cost: setup.datagram_cost,
            datagrams_paid: 0,
            frames_seen: 0,
            idle_since,
            idle_turns: 0,
        };
        if setup.knet.is_some() {
            process.open_rdma(member.config.clone(), member.options, setup.failback_delay);
            process.host().start_on_knet();
        }
        process.host().finish_call();
        process
    }

    pub fn open_rdma(&self, config: Config, options: Options, failback_delay: Duration) {
        let (config, worker) = (
            with_new_session(&self.fabric, config),
            self.workers[0].clone(),
        );
        let opened = self
            .driver
            .open_rdma(config, options, failback_delay, worker);
        opened.expect("there is a key, and RDMA is closed");
    }

    pub fn reconfigure(&mut self, config: &Config, alternate: Option<Alternate>) {
        let driver = &self.driver;
        driver.resize(config.window_size, config.max_messages);
        let has_key = config
            .keys
            .iter()
            .all(|it| driver.set_authkey(&it.authkey).is_ok());
        let has_link = match alternate {
            Some(_) if driver.status(1).is_some() => true,
            Some(it) => driver.add_alternate(it, self.workers[1].clone()).is_ok(),
            None => {
                driver.remove_alternate();
                true
            }
        };
        self.require(has_key && has_link && driver.reload(), "fails a reload");
        self.finish_call();
    }

    /// The fabric's id for the ring's path 0 or 1.
    pub fn path(&self, index: usize) -> PathId {
        self.workers[index].fabric().path
    }

    pub fn has_path(&self, path: PathId) -> bool {
        self.workers
            .iter()
            .any(|worker| worker.fabric().path == path)
    }

    pub fn is_worker_idle(&self) -> bool {
        self.workers[0].is_idle()
    }

    pub fn host(&self) -> &SimHost {
        self.driver.host()
    }

    pub fn status(&self, path: usize) -> Status {
        self.driver
            .status(path)
            .expect("the ring runs, and has this path")
    }

    /// Beside knet there is none while RDMA is closed.
    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        (0..self.workers.len()).map_while(|path| self.driver.status(path))
    }

    pub fn handle(&mut self, event: Event) {
        if self.fabric.world().now < self.stalled_until && !matches!(event, Event::Work(_)) {
            return self.fabric.world().schedule(self.stalled_until, event);
        }
        match event {
            Event::Work(path) => return self.workers[path - self.path(0)].work(),
            Event::Ready(path) => World::while_awake(&self.fabric.world, path, || {
                self.host().receive_from_knet(&self.driver);
                self.driver
                    .on_readable(|| self.fabric.world().take_readiness(path));
            }),
            _ => self.host().on_alarm(&self.driver),
        }
        self.turns += 1;
        self.finish_call();
        if !self.datagram_cost.is_zero() {
            self.pay_for_datagrams();
        }
    }

    fn pay_for_datagrams(&mut self) {
        let counters = self.statuses().map(|it| it.counters);
        let total: u64 = counters.map(|it| it.frames_sent + it.frames_received).sum();
        let unpaid = total.saturating_sub(std::mem::replace(&mut self.datagrams_paid, total));
        self.stall(self.datagram_cost * unpaid as u32);
    }

    /// The loop does not run for a while. The workers and the adapter do.
    pub fn stall(&mut self, duration: Duration) {
        self.stalled_until = self.stalled_until.max(self.fabric.world().now + duration);
        self.host().stall_until(self.stalled_until);
    }

    /// Checks the invariants. It must follow every call into the driver.
    pub fn finish_call(&mut self) {
        self.host().finish_call();
        let calls = std::mem::take(&mut self.fabric.world().calls);
        self.require(calls <= CALLS_PER_TURN_MAX, "starves the host's other work");
        if !self.turns.is_multiple_of(self.turns_per_check) {
            return;
        }
        let mut frames = self.host().frames.get();
        for (index, status) in self.statuses().enumerate() {
            frames += status.counters.frames_received;
            let path = self.path(index);
            frames += self.fabric.world().paths[path].exchanges;
            let objects = self.fabric.world().paths[path].objects;
            self.require(objects <= self.objects_max, "piles up fabric objects");
            self.fabric
                .world()
                .require_acknowledged(path, "the end of a turn");
            // The ring learns of a reset from the job's result.
            let mut world = self.fabric.world();
            world.paths[path].was_reset &= !self.workers[index].is_idle();
            if !world.paths[path].was_reset {
                drop(world);
                self.check_buffers(path, status.buffers);
            }
        }
        let now = self.fabric.world().now;
        if std::mem::replace(&mut self.frames_seen, frames) != frames
            || now > self.idle_since + IDLE_WINDOW
        {
            (self.idle_since, self.idle_turns) = (now, 0);
        }
        self.idle_turns += 1;
        self.require(self.idle_turns <= IDLE_TURNS_MAX, "never goes quiet");
    }

    /// The library's buffer counts must add up, and agree with the adapter's.
    fn check_buffers(&self, path: PathId, buffers: Buffers) {
        if buffers == Buffers::default() {
            return;
        }
        let sends = buffers.send_free + buffers.send_staged + buffers.send_posted;
        let receives = buffers.receive_free + buffers.receive_posted + buffers.receive_held;
        let slots = self.fabric.world().slot_census(path);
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
            violation!(world, "{} {complaint}", world.paths[self.fabric.path].name);
        }
    }

    pub fn shut_down(&self) {
        for (index, status) in self.statuses().enumerate() {
            let (path, text) = (self.path(index), format!("{status:?}"));
            let mut world = self.fabric.world();
            world.observe(path, Observed::Status, text.as_bytes());
        }
        self.host().shut_down();
        // Corosync 1.4's other threads can still call, and so can a loop that was already awake.
        self.driver.on_readable(|| Ready {
            completions: true,
            events: true,
        });
        self.driver.on_timer();
        let refused = !self.driver.send(Outgoing::Multicast, b"late") && !self.driver.finalize();
        self.require(refused, "goes on working after finalize");
        for (index, worker) in self.workers.iter().enumerate() {
            let path = self.path(index);
            let objects = self.fabric.world().paths[path].objects;
            self.require(
                objects == 0 && worker.is_idle(),
                "leaves objects or jobs after finalize",
            );
            self.fabric.world().require_acknowledged(path, "the end");
        }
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

fn with_new_session(fabric: &SimFabric, mut config: Config) -> Config {
    if let Some(keys) = &mut config.keys {
        fabric.world().rng.fill(&mut keys.session);
    }
    config
}
