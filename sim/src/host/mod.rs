//! A stand-in for corosync: runs Totem on a ring's driver, and re-enters it from its callbacks.

mod beside;
mod callbacks;
mod rules;

use std::cell::{Cell, RefCell, RefMut};
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use totemiba::ring::{Driver, Host, Level, Outgoing, Worker};

use self::rules::{Inside, Rules, Verdict};
use crate::agenda::Time;
use crate::cluster::Member;
use crate::fabric::{Event, SimFabric, trace, violation};
use crate::knet::Knet;
use crate::setup::Setup;
use crate::totem::{Action, Body, Data, Message, NodeId, Nodes, RingId, Totem};
use crate::worker::SimWorker;

pub type SimDriver = Driver<SimWorker, SimHost>;

/// Data of this ring is noted on delivery, and never reaches Totem.
const TEST_RING: RingId = RingId {
    representative: 0,
    seq: u64::MAX,
};

/// What applications submit.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub period: Duration,
    pub burst: u32,
    /// The payload size. It is capped at the transport's `net_mtu`, as corosync does.
    pub payload_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct LogLine {
    pub time: Time,
    pub level: Level,
    pub text: String,
}

/// The state that all hosts of one ring share.
#[derive(Default)]
pub struct Ledger {
    /// For each node id, since when it has been sending tokens of which none has arrived.
    pub unanswered: Vec<Option<Time>>,
    /// A start time and a limit: no token sent after the start may go unanswered beyond the limit.
    pub token_limit: Option<(Time, Duration)>,
    /// Whether frames other than Totem messages can arrive.
    pub has_strangers: bool,
    /// The nodelist, which is empty if the configuration has none.
    pub nodelist: Nodes,
    /// The nodes that have been removed from every nodelist but their own.
    pub unlisted: Nodes,
    pub knet: Knet,
}

pub struct SimHost {
    pub totem: RefCell<Totem>,
    pub log: RefCell<Vec<LogLine>>,
    /// Counts calls of `deliver`.
    pub frames: Cell<u64>,
    /// The nodes whose test multicast has been delivered.
    pub heard: Cell<Nodes>,
    /// What a scripted host has been given, and when.
    pub received: RefCell<Vec<(Time, Message)>>,
    /// For a scripted host: the receive slots that the library reported as held at a delivery.
    pub slots_held_at_delivery: Cell<usize>,
    pub timers_fired: Cell<u64>,
    /// `wakes`, `timers_set` and `delayed_wakes` count calls to the host's services.
    pub wakes: Cell<u64>,
    pub timers_set: Cell<u64>,
    pub delayed_wakes: Cell<u64>,
    pub joined_at: Cell<Option<Time>>,
    /// The source address of the last frame from another node.
    pub last_source: Cell<Option<IpAddr>>,
    /// For how long the next token keeps the loop busy before it is handled.
    pub slow_turn: Cell<Duration>,
    fabric: SimFabric,
    workers: Vec<SimWorker>,
    driver: Weak<SimDriver>,
    setup: Setup,
    ring: usize,
    node: NodeId,
    has_alternate: bool,
    ledger: Rc<RefCell<Ledger>>,
    rules: RefCell<Rules>,
    timer: Cell<Option<Time>>,
    wake_at: Cell<Option<Time>>,
    /// The earliest alarm that is on the agenda.
    alarm: Cell<Option<Time>>,
    load: Cell<Option<(Time, Load)>>,
    was_stalled: Cell<bool>,
    knet_target: Cell<NodeId>,
}

impl SimHost {
    pub fn new(
        workers: Vec<SimWorker>,
        driver: Weak<SimDriver>,
        setup: Setup,
        member: &Member,
        ledger: Rc<RefCell<Ledger>>,
    ) -> Self {
        let Member {
            ring,
            node,
            ring_seq,
            ..
        } = *member;
        Self {
            totem: RefCell::new(Totem::new(node, setup.tuning, ring_seq)),
            log: RefCell::default(),
            frames: Cell::new(0),
            heard: Cell::default(),
            slots_held_at_delivery: Cell::new(0),
            wakes: Cell::new(0),
            timers_set: Cell::new(0),
            timers_fired: Cell::new(0),
            delayed_wakes: Cell::new(0),
            received: RefCell::default(),
            has_alternate: member.interfaces.len() > 1,
            joined_at: Cell::new(None),
            last_source: Cell::new(None),
            slow_turn: Cell::default(),
            fabric: workers[0].fabric().clone(),
            workers,
            driver,
            setup,
            ring,
            node,
            ledger,
            rules: RefCell::default(),
            timer: Cell::new(None),
            wake_at: Cell::new(None),
            alarm: Cell::new(None),
            load: Cell::new(None),
            was_stalled: Cell::new(false),
            knet_target: Cell::new(node),
        }
    }

    pub fn start_loop(&self) {
        self.rules.borrow_mut().inside = Inside::Loop;
    }

    pub fn set_load(&self, load: Option<Load>) {
        self.load.set(load.map(|load| (self.time(), load)));
    }

    /// Gives the process no CPU time until `end`.
    pub fn stall_until(&self, end: Time) {
        self.rules.borrow_mut().restart_limits_at(end);
        self.was_stalled
            .set(end - self.time() > self.setup.tuning.token / 2);
    }

    pub fn on_alarm(&self, driver: &SimDriver) {
        self.receive_from_knet(driver);
        let now = self.time();
        self.alarm
            .set(self.alarm.get().filter(|alarm| *alarm > now));
        if self.timer.get().is_some_and(|due| due <= now) {
            self.timer.set(None);
            self.timers_fired.update(|count| count + 1);
            driver.on_timer();
        }
        if self.wake_at.get().is_some_and(|due| due <= now) {
            self.wake_at.set(None);
            self.wake();
        }
        self.totem().run_timers();
        self.act();
        if let Some((_, load)) = self.load.get().filter(|(due, _)| *due <= now) {
            self.load.set(Some((now + load.period, load)));
            self.submit(load.burst, load.payload_bytes);
        }
    }

    /// Submits application messages, as corosync 1.4 does on its IPC threads.
    pub fn submit(&self, count: u32, payload_bytes: usize) {
        let net_mtu = self.call(Inside::Plain, SimDriver::net_mtu) as usize;
        for _ in 0..count {
            self.totem().submit(payload_bytes.min(net_mtu));
        }
        self.rules.borrow_mut().on_other_thread = self.setup.family == crate::totem::Family::V1;
        self.act();
        self.rules.borrow_mut().on_other_thread = false;
    }

    /// Multicasts a data frame of the largest size, for the other hosts' `heard`.
    pub fn send_test_multicast(&self) {
        // Corosync sends nothing before it has been told its address.
        if self.joined_at.get().is_none() {
            return;
        }
        let net_mtu = self.call(Inside::Plain, SimDriver::net_mtu) as usize;
        // Only a frame that is marked as recovered may reach the host's own limit.
        let recovery_header = if self.setup.large_frames {
            0
        } else {
            self.setup.family.data_header_bytes()
        };
        let data = Data {
            origin: self.node,
            number: 0,
            seq: 0,
            ring: TEST_RING,
            payload_bytes: net_mtu + recovery_header,
        };
        // Data need not reach a node with one path that is no member yet.
        let kind = match self.setup.upstream {
            Some(_) => Outgoing::Multicast,
            None => Outgoing::BatchedMulticast,
        };
        self.multicast(kind, Body::Data(data));
        self.call(Inside::Plain, SimDriver::send_flush);
    }

    /// Makes a call that Totem has not asked for.
    pub fn perform(&self, action: Action) {
        self.totem().actions.push_back(action);
        self.act();
    }

    pub fn receive_flush(&self) {
        self.call(Inside::ReceiveFlush, SimDriver::receive_flush);
    }

    /// Sets the token target to a node whose address is unknown.
    pub fn set_unknown_target(&self) {
        self.rules.borrow_mut().expect_target_completion();
        self.call(Inside::SetTarget, |driver| driver.set_target(None));
    }

    /// Leaves the ring and finalizes, as corosync does once its loop has stopped.
    pub fn shut_down(&self) {
        self.totem().leave();
        self.act();
        let finalized = self.call(Inside::Finalized, SimDriver::finalize);
        self.rules.borrow_mut().inside = Inside::Finalized;
        // Beside knet, RDMA may be closed already.
        if !finalized && self.setup.knet.is_none() || self.timer.get().is_some() {
            self.judge(Err("leaves its timer behind"));
        }
    }

    /// Checks what must hold between two turns, and sets the alarm for the next.
    pub fn finish_call(&self) {
        let verdict = self.rules.borrow().check_between_turns(self.time());
        self.judge(verdict);
        let load = self.load.get().map(|(due, _)| due);
        let due = [
            self.timer.get(),
            self.wake_at.get(),
            self.totem.borrow().next_deadline(),
            load,
        ];
        let due = due.into_iter().flatten().min();
        if let Some(due) = due.filter(|due| self.alarm.get().is_none_or(|alarm| *due < alarm)) {
            self.alarm.set(Some(due));
            self.fabric
                .world()
                .schedule(due, Event::Alarm(self.fabric.path));
        }
    }

    fn time(&self) -> Time {
        self.fabric.world().now
    }

    fn totem(&self) -> RefMut<'_, Totem> {
        RefMut::map(self.totem.borrow_mut(), |totem| totem.at(self.time()))
    }

    fn judge(&self, verdict: Verdict) {
        if let Err(complaint) = verdict {
            let mut world = self.fabric.world();
            violation!(world, "{} {complaint}", world.paths[self.fabric.path].name);
        }
    }

    fn call<T>(&self, inside: Inside, call: impl FnOnce(&SimDriver) -> T) -> T {
        let driver = self.driver.upgrade().expect("the driver owns its host");
        let outer = std::mem::replace(&mut self.rules.borrow_mut().inside, inside);
        let result = call(&driver);
        self.rules.borrow_mut().inside = outer;
        result
    }

    /// Makes the calls that Totem has asked for. Any of them may re-enter this function.
    fn act(&self) {
        while let Some(action) = { self.totem.borrow_mut().actions.pop_front() } {
            match action {
                Action::SendToken(token) => self.send_token(token),
                Action::Multicast(body) => self.multicast(Outgoing::Multicast, body),
                Action::BatchedMulticast(body) => self.multicast(Outgoing::BatchedMulticast, body),
                Action::SendFlush => _ = self.call(Inside::Plain, SimDriver::send_flush),
                Action::SetTarget(node) if self.setup.knet.is_some() => {
                    self.knet_target.set(node);
                    self.ledger.borrow_mut().unanswered[self.node as usize] = None;
                    self.totem().on_target_set();
                }
                Action::SetRingSize(_) | Action::TokenLost if self.setup.knet.is_some() => {}
                Action::SetTarget(node) => self.set_target(node),
                Action::SetRingSize(size) => {
                    self.call(Inside::Plain, |driver| driver.set_ring_size(size as u32));
                }
                Action::TokenLost => {
                    self.fabric.world().paths[self.fabric.path].target = None;
                    self.call(Inside::Plain, SimDriver::token_lost);
                }
            }
        }
    }

    fn encode(&self, body: Body) -> Vec<u8> {
        let mut world = self.fabric.world();
        trace!(
            world,
            "{} sends {body:?}", world.paths[self.fabric.path].name
        );
        Message {
            sender: self.node,
            body,
        }
        .encode(self.setup.family, &|node| {
            self.setup.address(self.ring, node)
        })
    }

    fn multicast(&self, kind: Outgoing, body: Body) {
        if matches!(body, Body::Join(_)) {
            self.fabric.world().note_passing(self.fabric.path, false);
        }
        self.send(kind, self.encode(body));
    }

    fn send(&self, kind: Outgoing, frame: Vec<u8>) {
        if self.setup.knet.is_some() {
            return self.offer(kind, &frame);
        }
        self.call(Inside::Plain, |driver| driver.send(kind, &frame));
        if kind != Outgoing::Token {
            self.rules.borrow_mut().expect_own(frame, self.time());
        }
    }

    fn send_token(&self, token: Option<Body>) {
        let Some(token) = token else {
            return self.send(Outgoing::Token, Vec::new());
        };
        self.fabric.world().note_passing(self.fabric.path, true);
        let now = self.time();
        let since = *self.ledger.borrow_mut().unanswered[self.node as usize].get_or_insert(now);
        let limit = self.ledger.borrow().token_limit;
        // An upstream node is resolved only once in each membership, and cannot split a token that
        // is too large for its port.
        let upstream = self
            .setup
            .upstream
            .map(|node| self.setup.address(self.ring, node));
        let target = self.fabric.world().paths[self.fabric.path].target;
        let is_exempt = target == upstream && self.setup.knet.is_none()
            || self.setup.upstream == Some(self.node);
        if !is_exempt && limit.is_some_and(|(start, limit)| now > since.max(start) + limit) {
            self.judge(Err("does not get its token through to a healthy target"));
        }
        self.send(Outgoing::Token, self.encode(token));
    }

    fn set_target(&self, node: NodeId) {
        let address = self.setup.address(self.ring, node);
        self.ledger.borrow_mut().unanswered[self.node as usize] = None;
        self.fabric.world().paths[self.fabric.path].target = Some(address);
        self.rules.borrow_mut().expect_target_completion();
        self.call(Inside::SetTarget, |driver| driver.set_target(Some(address)));
    }
}
