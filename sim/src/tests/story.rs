//! Helpers for the scripted tests. Times are milliseconds of virtual time.

use std::fmt::Debug;
use std::ops::{Deref, DerefMut, RangeBounds};
use std::time::Duration;

use totemiba::fabric::Call;
use totemiba::ring::{
    DropCause, FailoverStatus, LinkMode, Multicast, PathState, PeerStatus, RouteStatus, Status,
};

use crate::agenda::{Time, ms};
use crate::cluster::{Cluster, MemberId};
use crate::fabric::{Fault, InterfaceId, Mishap, Personality, Tapped};
use crate::host::{Load, SimHost};
use crate::recovery;
use crate::setup::{Cabling, Layout, Setup};
use crate::totem::{Action, Body, Data, Family, Join, NodeId, Nodes, State, Token};

/// Nodes 1, 2 and 3. The token goes round in this order, and A is the representative.
pub const A: MemberId = 0;
pub const B: MemberId = 1;
pub const C: MemberId = 2;

/// The first bytes of the frames that only nodes with heartbeats know.
pub const HEARTBEAT: u8 = 0x48;
pub const RELAY: u8 = 0x49;
pub const BUNDLE: u8 = 0x4A;

pub const FABRICS: [Personality; 3] = [
    Personality::InfiniBand,
    Personality::Roce,
    Personality::SoftRoce,
];

pub fn two_paths(personality: Personality, nodes: NodeId, mode: LinkMode) -> Setup {
    Setup {
        layout: Layout::TwoPaths(Cabling::Apart, mode),
        ..Setup::new(personality, nodes)
    }
}

/// A scripted setup, with a token timeout so long that silence cuts no node off.
pub fn scripted(mut setup: Setup) -> Setup {
    setup.tuning.token = ms(600_000);
    Setup {
        scripted: true,
        ..setup
    }
}

/// A setup in which no node knows heartbeats, so that only the mechanisms for such peers act.
pub fn old_nodes(setup: Setup) -> Setup {
    Setup {
        first_release: (1..=setup.nodes).collect(),
        ..setup
    }
}

pub fn corosync_3(setup: Setup) -> Setup {
    Setup {
        family: Family::V3,
        ..setup
    }
}

pub fn token(token_seq: u32) -> Action {
    Action::SendToken(Some(Body::Token(Token {
        token_seq,
        ..Token::default()
    })))
}

pub fn data(origin: MemberId, payload_bytes: usize) -> Body {
    Body::Data(Data {
        origin: origin as NodeId + 1,
        number: 1,
        seq: 1,
        ring: Default::default(),
        payload_bytes,
    })
}

pub fn join(nodes: NodeId) -> Body {
    Body::Join(Join {
        known: (1..=nodes).collect(),
        failed: Nodes::default(),
        ring_seq: 0,
    })
}

#[track_caller]
pub fn assert_ms(time: Duration, range: impl RangeBounds<u128> + Debug) {
    assert!(
        range.contains(&time.as_millis()),
        "{time:?} is not in {range:?} ms"
    );
}

/// Asserts that the times are `expected` milliseconds apart, or up to `slack` more.
#[track_caller]
pub fn assert_pauses(times: &[Time], expected: &[u128], slack: u128) {
    let pauses: Vec<_> = times
        .windows(2)
        .map(|it| (it[1] - it[0] + ms(1) / 2).as_millis())
        .collect();
    let fits = |(pause, least): (&u128, &u128)| (*least..=least + slack).contains(pause);
    assert!(
        pauses.len() == expected.len() && pauses.iter().zip(expected).all(fits),
        "the pauses are {pauses:?}, not {expected:?}"
    );
}

/// One test's cluster. Its final shutdown must leave nothing. `TOTEMIBA_TRACE=1` prints a trace.
pub struct Story {
    cluster: Cluster,
    /// Logs, calls and memberships count from here.
    pub since: Time,
}

impl Story {
    /// A cluster in which no node has started.
    pub fn new(setup: Setup) -> Self {
        let tracing = std::env::var_os("TOTEMIBA_TRACE").is_some();
        Self {
            cluster: Cluster::new(setup, 0, tracing),
            since: Time::ZERO,
        }
    }

    pub fn idle(setup: Setup) -> Self {
        let mut story = Self::new(setup);
        story.settle();
        story
    }

    /// A running cluster in which each node sends a message every 20 ms.
    pub fn busy(setup: Setup) -> Self {
        let mut story = Self::idle(setup);
        story.load(100);
        story
    }

    /// Starts all nodes, and waits until the cluster has settled.
    #[track_caller]
    pub fn settle(&mut self) {
        self.start_all();
        self.until(5000, |it| {
            it.all(|id| {
                it.host(id).joined_at.get().is_some()
                    && (it.status(id).joined() || it.setup.multicast == Multicast::No)
            }) && (it.setup.scripted || it.is_whole())
        });
        self.until(1000, Self::is_armed);
        self.run(200);
        self.begin();
    }

    pub fn begin(&mut self) {
        self.since = self.now();
    }

    pub fn load(&mut self, payload_bytes: usize) {
        let load = Load {
            period: ms(20),
            burst: 1,
            payload_bytes,
        };
        self.everyone().for_each(|id| self.set_load(id, Some(load)));
    }

    #[track_caller]
    pub fn run(&mut self, duration: u64) {
        self.run_for(ms(duration)).unwrap();
    }

    /// Runs until `condition` holds, and returns how long that took.
    #[track_caller]
    pub fn until(&mut self, limit: u64, condition: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now();
        while !condition(self) {
            assert!(
                self.now() < start + ms(limit),
                "it has not happened in {limit} ms"
            );
            self.run(1);
        }
        self.now() - start
    }

    #[track_caller]
    pub fn until_whole(&mut self, limit: u64) {
        self.until(limit, |it| it.is_whole());
    }

    pub fn all(&self, condition: impl Fn(MemberId) -> bool) -> bool {
        self.everyone().all(condition)
    }

    /// The member's interface on path 0.
    pub fn port(&self, id: MemberId) -> InterfaceId {
        self.members[id].interfaces[0]
    }

    pub fn alternate_port(&self, id: MemberId) -> InterfaceId {
        self.members[id].interfaces[1]
    }

    pub fn inject(&self, fault: Fault) {
        self.world().inject(fault);
    }

    pub fn heal(&self, fault: Fault) {
        self.world().heal(fault);
    }

    pub fn cause(&self, mishap: Mishap) {
        self.world().cause(mishap);
    }

    /// Injects the faults, and heals them after `duration`.
    #[track_caller]
    pub fn suffer(&mut self, faults: &[Fault], duration: u64) {
        faults.iter().for_each(|fault| self.inject(*fault));
        self.run(duration);
        faults.iter().for_each(|fault| self.heal(*fault));
    }

    pub fn on_every_port(&self, fault: impl Fn(InterfaceId) -> Fault) -> Vec<Fault> {
        self.everyone().map(|id| fault(self.port(id))).collect()
    }

    pub fn perform(&mut self, id: MemberId, action: Action) {
        self.with_host(id, |host| host.perform(action));
    }

    pub fn host(&self, id: MemberId) -> &SimHost {
        self.process(id).host()
    }

    /// Takes what a scripted host has been given.
    pub fn received(&self, id: MemberId) -> Vec<Body> {
        let messages = self.host(id).received.take().into_iter();
        messages.map(|(_, message)| message.body).collect()
    }

    /// The status of the member's path 0.
    pub fn status(&self, id: MemberId) -> Status {
        self.process(id).status(0)
    }

    /// What one member tells of another.
    pub fn peer(&self, id: MemberId, other: MemberId) -> PeerStatus {
        let address = self.members[other].config.configured_address;
        let mut peers = self.process(id).driver.peers().into_iter();
        peers
            .find(|it| it.address == address)
            .expect("the peer is known")
    }

    /// What one member tells of its route to another on path 0.
    pub fn route(&self, id: MemberId, other: MemberId) -> RouteStatus {
        self.peer(id, other).routes[0]
    }

    pub fn drops(&self, id: MemberId, cause: DropCause) -> u64 {
        self.status(id).counters.drops.of(cause)
    }

    pub fn failover(&self, id: MemberId) -> FailoverStatus {
        self.process(id)
            .driver
            .failover_status()
            .expect("it has started, with two paths")
    }

    pub fn is_armed(&self) -> bool {
        self.is_armed_among(&Vec::from_iter(self.everyone()))
    }

    pub fn is_armed_among(&self, members: &[MemberId]) -> bool {
        members.iter().all(|&id| {
            let status = self.process(id).driver.failover_status();
            status.is_none_or(|it| (it.active, it.states) == (0, [PathState::Armed; 2]))
        })
    }

    /// Whether the member runs in a ring of just these nodes.
    pub fn has_ring(&self, id: MemberId, nodes: &[NodeId]) -> bool {
        let totem = self.host(id).totem.borrow();
        totem.state == State::Operational && totem.members.iter().eq(nodes.iter().copied())
    }

    pub fn log(&self, id: MemberId) -> Vec<String> {
        let log = self.host(id).log.borrow();
        let recent = log.iter().filter(|line| line.time >= self.since);
        recent.map(|line| line.text.clone()).collect()
    }

    /// How many lines of the member's log contain `text`.
    pub fn logged(&self, id: MemberId, text: &str) -> usize {
        self.log(id)
            .iter()
            .filter(|line| line.contains(text))
            .count()
    }

    /// The times at which the member made this call on path 0.
    pub fn calls(&self, id: MemberId, call: Call) -> Vec<Time> {
        self.calls_on(id, 0, call)
    }

    pub fn calls_on(&self, id: MemberId, path: usize, call: Call) -> Vec<Time> {
        let (path, world) = (self.process(id).path(path), self.world());
        let history = world.paths[path].history.iter();
        history
            .filter(|it| it.0 >= self.since && it.1 == call)
            .map(|it| it.0)
            .collect()
    }

    /// Returns the datagrams that are sent during `action`.
    pub fn capture(&mut self, action: impl FnOnce(&mut Self)) -> Vec<Tapped> {
        self.world().tap = Some(Vec::new());
        action(self);
        self.world().tap.take().unwrap_or_default()
    }

    /// The longest time so far for which some node has delivered nothing.
    pub fn longest_gap(&self) -> Duration {
        self.longest_gap_among(&Vec::from_iter(self.everyone()))
    }

    pub fn longest_gap_among(&self, members: &[MemberId]) -> Duration {
        let gaps = members.iter().filter_map(|&id| {
            let totem = self.host(id).totem.borrow();
            let times = totem
                .deliveries
                .iter()
                .map(|it| it.time)
                .filter(|time| *time > self.since);
            let times: Vec<_> = [self.since]
                .into_iter()
                .chain(times)
                .chain([self.now()])
                .collect();
            times.windows(2).map(|pair| pair[1] - pair[0]).max()
        });
        gaps.max().unwrap_or_default()
    }

    /// Asserts that no membership changed, and that each ring delivered all messages in one order.
    #[track_caller]
    pub fn assert_undisturbed(&mut self) {
        recovery::verify_undisturbed(&mut self.cluster, self.since).unwrap();
    }
}

impl Deref for Story {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl DerefMut for Story {
    fn deref_mut(&mut self) -> &mut Cluster {
        &mut self.cluster
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        if let Some(trace) = self.world().trace.take() {
            eprint!("{trace}");
        }
        if !std::thread::panicking() {
            self.everyone().for_each(|id| drop(self.shut_down(id)));
            assert_eq!(self.world().violation, None);
        }
    }
}
