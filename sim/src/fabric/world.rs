//! Everything outside the processes under test: clock, randomness, hardware and kernels.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use slotmap::SlotMap;
use totemiba::fabric::{AsyncEvent, CmEvent, Gid, Remote};

use super::cm::{Channel, ChannelKey, Id, IdKey};
use super::completion::{Cq, CqKey};
use super::device::{Context, ContextId};
use super::fault::Fault;
use super::memory::{Slab, SlabKey};
use super::path::{Caller, Path, PathId};
use super::queue_pair::{Qp, QpKey};
use super::route::{Ah, AhKey};
use super::sidr::SidrRequest;
use super::topology::{Device, Interface, Machine, Port, PortId, Subnet};
use super::wire::{Packet, Tapped};
use crate::agenda::{Agenda, Time, us};
use crate::digest::{Digest, Observed};

/// The shared world. It must hold no handles, because a handle borrows it when dropped.
pub type Shared = Rc<RefCell<World>>;

/// Adds a line to the trace. With tracing off, it formats nothing.
macro_rules! trace {
    ($world:expr, $($text:tt)*) => {
        if $world.trace.is_some() {
            let line = format!($($text)*);
            $world.write_trace(&line);
        }
    };
}

/// Fails the run.
macro_rules! violation {
    ($world:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $world.fail(text);
    }};
}

pub(crate) use {trace, violation};

pub enum Event {
    Fabric(Step),
    /// The path's file descriptor is readable.
    Ready(PathId),
    /// The path's worker has something to do.
    Work(PathId),
    /// A timer of the process that has the path may be due.
    Alarm(PathId),
}

/// Something that hardware or a kernel does by itself.
pub enum Step {
    Transmit(QpKey),
    Arrive(PortId, Rc<Packet>),
    Raise(ContextId, AsyncEvent),
    Report(IdKey, Box<CmEvent<SidrRequest>>),
    /// Reports a join's result. The number distinguishes successive joins on one id.
    ReportJoin(IdKey, u32, Box<Result<Remote, i32>>),
    UpdateGroup(PortId, Gid),
    AnswerJoin(PortId, Gid),
    JoinBroadcast(PortId, u32),
    AnswerBroadcast(PortId, u32),
    SendSidr(IdKey, u8),
    ReceiveSidr(PortId, SidrRequest),
}

pub struct World {
    pub now: Time,
    pub rng: Rng,
    pub trace: Option<String>,
    pub(crate) digest: Digest,
    /// The first broken rule.
    pub violation: Option<String>,
    pub caller: Caller,
    /// How long the running job has blocked so far.
    pub charged: Duration,
    /// Calls made since the loop last had control.
    pub calls: u32,
    pub paths: Vec<Path>,
    /// When the last delay that the fabric has imposed so far runs out.
    pub busy_until: Time,
    pub(super) agenda: Agenda<Event>,
    pub(super) faults: Vec<Fault>,
    pub(super) subnets: Vec<Subnet>,
    pub(super) machines: Vec<Machine>,
    pub(super) devices: Vec<Device>,
    pub(super) ports: Vec<Port>,
    pub(super) interfaces: Vec<Interface>,
    pub(super) contexts: Vec<Context>,
    pub(super) channels: SlotMap<ChannelKey, Channel>,
    pub(super) ids: SlotMap<IdKey, Id>,
    pub(super) cqs: SlotMap<CqKey, Cq>,
    pub(super) qps: SlotMap<QpKey, Qp>,
    pub(super) ahs: SlotMap<AhKey, Ah>,
    pub(super) slabs: SlotMap<SlabKey, Slab>,
    /// The addresses of the buffers that hosts are reading.
    pub delivering: Vec<usize>,
    /// Collects every datagram that is sent, while it is `Some`.
    pub tap: Option<Vec<Tapped>>,
    /// The datagrams that [`Fault::UnicastHeld`] keeps, each after its source and destination.
    pub(super) held: Vec<(PortId, PortId, Rc<Packet>)>,
    /// rdma_cm's `default_roce_tos`, which resolved routes get and groups do not.
    pub default_traffic_class: u8,
    /// Whether LIDs have changed hands, so that a handle may lead to its own port.
    pub has_moved_lids: bool,
}

impl World {
    pub fn new(seed: u64, tracing: bool) -> Self {
        Self {
            now: Time::ZERO,
            rng: Rng::with_seed(seed),
            trace: tracing.then(String::new),
            digest: Digest::default(),
            violation: None,
            caller: Caller::Loop,
            charged: Duration::ZERO,
            calls: 0,
            paths: Vec::new(),
            busy_until: Time::ZERO,
            agenda: Agenda::default(),
            faults: Vec::new(),
            subnets: Vec::new(),
            machines: Vec::new(),
            devices: Vec::new(),
            ports: Vec::new(),
            interfaces: Vec::new(),
            contexts: Vec::new(),
            channels: SlotMap::default(),
            ids: SlotMap::default(),
            cqs: SlotMap::default(),
            qps: SlotMap::default(),
            ahs: SlotMap::default(),
            slabs: SlotMap::default(),
            delivering: Vec::new(),
            tap: None,
            held: Vec::new(),
            default_traffic_class: 0,
            has_moved_lids: false,
        }
    }

    pub fn schedule(&mut self, due: Time, event: Event) {
        self.agenda.add(due, event);
    }

    /// Schedules `step` after `delay`, plus the time that the running job has blocked so far.
    pub(super) fn after(&mut self, delay: Duration, step: Step) {
        self.agenda
            .add(self.now + self.charged + delay, Event::Fabric(step));
    }

    /// Notes a delay that the library cannot avoid.
    pub fn impose(&mut self, delay: Duration) -> Duration {
        self.busy_until = self.busy_until.max(self.now + self.charged + delay);
        delay
    }

    /// Runs the fabric until a process has something to do, or else until `limit`.
    pub fn advance(&mut self, limit: Time) -> Option<Event> {
        while let Some((due, event)) = self.agenda.take_until(limit) {
            self.now = self.now.max(due);
            match event {
                Event::Fabric(step) => self.take(step),
                event => return Some(event),
            }
        }
        self.now = self.now.max(limit);
        None
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Transmit(qp) => self.transmit(qp),
            Step::Arrive(port, packet) => self.arrive(port, &packet),
            Step::Raise(context, event) => self.raise_now(context, event),
            Step::Report(id, event) => self.report_now(id, *event),
            Step::ReportJoin(id, attempt, result) => self.report_join(id, attempt, *result),
            Step::UpdateGroup(port, mgid) => self.update_group(port, mgid),
            Step::AnswerJoin(port, mgid) => self.answer_join(port, mgid),
            Step::JoinBroadcast(port, round) => self.ipoib_join(port, round),
            Step::AnswerBroadcast(port, round) => self.ipoib_answer(port, round),
            Step::SendSidr(id, sent) => self.send_sidr(id, sent),
            Step::ReceiveSidr(port, request) => self.receive_sidr(port, request),
        }
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// A random duration between two bounds, which are in microseconds.
    pub fn between(&mut self, shortest: u64, longest: u64) -> Duration {
        us(self.rng.u64(shortest..=longest))
    }

    pub(crate) fn observe(&mut self, path: PathId, what: Observed, bytes: &[u8]) {
        self.digest.add(self.now, path, what, bytes);
    }

    #[cold]
    pub fn write_trace(&mut self, line: &dyn fmt::Display) {
        let seconds = (self.now + self.charged).as_secs_f64();
        if let Some(trace) = &mut self.trace {
            // Writing to a string cannot fail.
            let _ = writeln!(trace, "{seconds:10.6} {line}");
        }
    }

    #[cold]
    pub fn fail(&mut self, text: String) {
        if self.violation.is_none() {
            trace!(self, "VIOLATION: {text}");
            self.violation = Some(format!("at {:.6} s: {text}", self.now.as_secs_f64()));
        }
    }
}
