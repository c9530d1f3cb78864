//! Runs a ring in the host's loop: the lock around it, and every call to the host.
//!
//! The host re-enters from its callbacks, and corosync 1.4 also sends from other threads. So the
//! lock is taken for one step at a time, and is never held while the host runs.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::delivery::Lent;
use super::host::Host;
use super::outbound::Outgoing;
use super::peers::Nodelist;
use super::selector::Selector;
use super::state::Ring;
use crate::config::{Alternate, Config, Multicast, Options, Sizes};
use crate::fabric::{Error, Ready};
use crate::path::{Path, Worker, probe_port};
use crate::report::{
    CarrierStatus, FailoverStatus, Level, Notice, PeerStatus, Profile, Report, Status,
};
use crate::time::Time;
use crate::wire::path_set::PathSet;

/// How many multicasts one turn delivers, beside one token, before the host's other work runs.
const MULTICAST_BUDGET: usize = 256;
/// Fast turns poll only for messages. Other events wait for at most this many in a row.
const MAX_FAST_TURNS: u8 = 8;
/// A deadline within this time is most likely that of a token, which the next token will replace.
const NEAR: Duration = Duration::from_millis(50);
/// Finalizing waits this long, this many times, for the leave message to be on the wire.
const LINGER_STEP: Duration = Duration::from_millis(1);
const LINGER_STEPS: u32 = 250;

/// Methods that return `bool` give false once the ring is finalized.
pub struct Driver<W: Worker, H> {
    state: Mutex<Option<Box<State<W>>>>,
    /// Whether the loop is inside one of our turns. The turn's end then does whatever is due.
    in_turn: AtomicBool,
    /// Beside knet, the selector while RDMA is closed. Otherwise the ring has it.
    parked: Mutex<Option<Selector>>,
    net_mtu: u32,
    /// The ports' MTUs at the start, from which the frame size has followed.
    port_mtus: Vec<Option<u16>>,
    redundant: bool,
    host: H,
}

struct State<W: Worker> {
    ring: Ring<W>,
    /// When the host's timer will fire.
    timer: Option<Time>,
    /// Whether the loop has been asked to wake, and has not had a full turn since.
    woken: bool,
    /// The turns in a row that have polled for messages without asking what woke the loop.
    fast_turns: u8,
}

/// What a fast turn has found.
enum Found {
    /// Messages are now in the inbox. Their notification, if any, has not been taken yet.
    Messages,
    /// A completion notification was taken, but no message came for the host.
    Notification,
}

impl<W: Worker, H: Host> Driver<W, H> {
    /// As [`Self::with_options`], for a ring that sends its data only by multicast.
    pub fn new(
        config: Config,
        worker: W,
        alternate: Option<(Alternate, W)>,
        host: H,
    ) -> Result<Self, String> {
        let options = Options {
            multicast: Multicast::Yes,
            ..Options::default()
        };
        Self::with_options(config, options, worker, alternate, host)
    }

    /// Reads the ports' MTUs to fix `net_mtu`, which can block, and leaves the rest to the loop.
    /// Fails with the reason if frames cannot be protected as asked, or no adapter has datagrams.
    pub fn with_options(
        config: Config,
        options: Options,
        worker: W,
        alternate: Option<(Alternate, W)>,
        host: H,
    ) -> Result<Self, String> {
        let (alternate, second_worker) = alternate.unzip();
        let workers = [worker].into_iter().chain(second_worker);
        let ports = Vec::from_iter(workers.zip((0..).map(|path| host.local_address(path))));
        let probe =
            |(worker, local): &(W, Option<IpAddr>)| Some(probe_port(worker.fabric(), (*local)?));
        let found = Vec::from_iter(ports.iter().map(probe));
        let lacks_datagrams =
            |it: &Option<_>| matches!(it, Some(Err(error)) if Error::lacks_datagrams(*error));
        if let Some(local) = ports[0].1.filter(|_| found.iter().all(lacks_datagrams)) {
            return Err(Notice::NoDatagrams { local }.to_string());
        }
        let mtus = found
            .into_iter()
            .map(|it| it?.ok().filter(|port| port.active).map(|port| port.mtu));
        let port_mtus = Vec::from_iter(mtus);
        let sizes = Sizes::settle(&config, port_mtus.iter().copied());
        let redundant = config.limits.redundant;
        let now = host.now();
        let timeout = host.token_timeout();
        let ring = Ring::new(config, options, alternate, &sizes, ports, timeout, now)?;
        let driver = Self {
            port_mtus,
            ..Self::closed(host, sizes.net_mtu, redundant, None)
        };
        driver.run(ring, now);
        Ok(driver)
    }

    pub(super) fn closed(host: H, net_mtu: u32, redundant: bool, parked: Option<Selector>) -> Self {
        Self {
            state: Mutex::new(None),
            in_turn: AtomicBool::new(false),
            parked: Mutex::new(parked),
            net_mtu,
            port_mtus: Vec::new(),
            redundant,
            host,
        }
    }

    /// Puts the ring into the host's loop.
    pub(super) fn run(&self, mut ring: Ring<W>, now: Time) {
        for path in 0..ring.routing.paths.len() {
            ring.set_nodelist(path, Nodelist::read(&self.host, path, now));
        }
        self.host.set_timer(Some(Duration::ZERO));
        self.in_turn.store(false, Ordering::Relaxed);
        *self.lock() = Some(Box::new(State {
            ring,
            timer: Some(now),
            woken: false,
            fast_turns: 0,
        }));
    }

    /// Takes the ring out of the host's loop, with its goodbyes staged.
    pub(super) fn stop(&self) -> Option<Ring<W>> {
        let mut ring = self.lock().take()?.ring;
        ring.loans.cut_short();
        self.host.set_timer(None);
        ring.say_goodbye();
        Some(ring)
    }

    pub fn host(&self) -> &H {
        &self.host
    }

    /// The configured `net_mtu`, lowered until a recovery frame fits the port.
    pub fn net_mtu(&self) -> u32 {
        self.net_mtu
    }

    pub(super) fn port_mtus(&self) -> &[Option<u16>] {
        &self.port_mtus
    }

    /// `None` if there is no such path.
    pub fn status(&self, path: usize) -> Option<Status> {
        self.inspect(|ring| ring.status(path))?
    }

    /// `None` with one path, and until the host has been started.
    pub fn failover_status(&self) -> Option<FailoverStatus> {
        self.inspect(|ring| Some(ring.routing.failover.as_ref()?.status()))?
    }

    /// `None` unless the driver runs beside knet.
    pub fn carrier(&self) -> Option<CarrierStatus> {
        let closed = self.parked().as_ref().map(|selector| selector.status);
        closed.or_else(|| self.inspect(|ring| Some(ring.beside.as_ref()?.selector.status))?)
    }

    /// The paths that work between this node and the one that has `peer` on path 0.
    pub fn paths_to(&self, peer: IpAddr) -> PathSet {
        self.inspect(|ring| ring.paths_to(peer))
            .unwrap_or(PathSet::NONE)
    }

    /// The listed nodes, the members, and the other nodes that are reached.
    pub fn peers(&self) -> Vec<PeerStatus> {
        self.inspect(Ring::peer_statuses).unwrap_or_default()
    }

    /// Multicasts in a row that no path could take.
    pub fn multicast_failures(&self) -> Option<u32> {
        self.inspect(|ring| ring.multicast_failures)
    }

    /// `None` once the ring is finalized.
    pub(crate) fn report<'a>(&self, profile: &'a Profile) -> Option<Report<'a>> {
        let carrier = self.carrier();
        Some(Report {
            profile,
            carrier,
            net_mtu: self.net_mtu,
            multicast_failures: self.multicast_failures().or(carrier.map(|_| 0))?,
            failover: self.failover_status(),
            paths: (0..).map_while(|path| self.status(path)).collect(),
            carriage: (0..)
                .map_while(|path| self.inspect(|ring| ring.carriage(path))?)
                .collect(),
            peers: self.peers(),
            now: self.host.now(),
        })
    }

    /// Call this when the host has read its configuration again.
    pub fn reload(&self) -> bool {
        let is_open = self.call(Ring::invalidate_nodelists).is_some();
        // A ring without peers may have no other reason for a turn.
        if is_open {
            self.host.wake();
        }
        is_open
    }

    /// Runs a turn when the loop has been woken. `ask` tells what woke it, by a system call.
    ///
    /// The cause is nearly always a frame, so frames are polled for first, and the token is on its
    /// way before any system call. Whatever else is pending keeps the descriptor readable, and the
    /// loop calls again.
    pub fn on_readable(&self, ask: impl FnOnce() -> Ready) {
        let now = self.enter_turn();
        match self.step(|state| state.try_fast_turn(now)).flatten() {
            Some(Found::Messages) => {
                self.deliver();
                self.step(|state| state.ring.routing.paths[0].path.take_notification());
                self.end_turn();
            }
            Some(Found::Notification) => self.full_turn(Ready::default(), now),
            None => self.full_turn(ask(), now),
        }
    }

    pub fn on_timer(&self) {
        let now = self.enter_turn();
        self.step(|state| state.timer = None);
        self.full_turn(Ready::default(), now);
    }

    /// False if the frame was dropped. A multicast comes back to this node even then.
    pub fn send(&self, kind: Outgoing, frame: &[u8]) -> bool {
        self.send_counted(kind, frame).is_some_and(|it| it.0)
    }

    /// As [`Self::send`], and also returns [`Self::multicast_failures`].
    #[inline(always)]
    pub(crate) fn send_counted(&self, kind: Outgoing, frame: &[u8]) -> Option<(bool, u32)> {
        self.call(|ring| (ring.send(kind, frame), ring.multicast_failures))
    }

    /// Posts the batched multicasts. Inside our own callback the token follows at once and takes
    /// them along in one post, unless there are two rings: the token may then take the other.
    pub fn send_flush(&self) -> bool {
        let defer = self.inside_turn() && !self.redundant;
        self.call(|ring| {
            if !defer {
                ring.routing.post();
            }
        })
        .is_some()
    }

    /// Delivers the multicasts that have arrived so far, except joins.
    pub fn receive_flush(&self) -> bool {
        let Some((mut batch, mut waiting)) = self.call(|ring| {
            ring.receive();
            (ring.loans.batch.clone(), 0..ring.inbox.multicasts.len())
        }) else {
            return false;
        };
        self.deliver_up_to(usize::MAX, |ring| {
            batch
                .take()
                .or_else(|| waiting.next().and_then(|_| ring.next_multicast(true)))
        });
        self.call(|ring| ring.routing.repost()).is_some()
    }

    /// Drops the multicasts that wait for the host. Returns whether there were any.
    pub fn discard_multicasts(&self) -> bool {
        self.call(Ring::discard_multicasts).unwrap_or(false)
    }

    pub fn token_lost(&self) -> bool {
        self.call(|ring| {
            ring.end_ring();
            ring.routing.each_path(Path::inspect);
        })
        .is_some()
    }

    pub fn set_ring_size(&self, size: u32) -> bool {
        self.call(|ring| ring.set_ring_size(size)).is_some()
    }

    /// Completes at once, and holds the token until the target is resolved: the host cannot tell
    /// a late completion from a current one, whereas a late token is harmless. With no address,
    /// tokens are dropped.
    pub fn set_target(&self, target: Option<IpAddr>) -> bool {
        let open = self.call(|ring| ring.set_target(target)).is_some();
        if open {
            self.host.target_set_completed();
        }
        open
    }

    /// Waits briefly for the last sends, then releases everything.
    pub fn finalize(&self) -> bool {
        let Some(mut ring) = self.stop() else {
            return false;
        };
        for _ in 0..LINGER_STEPS {
            if ring.drain_sends() {
                break;
            }
            self.host.pause(LINGER_STEP);
        }
        if ring.close(W::shut_down).contains(&false) {
            self.host.log(
                Level::Warning,
                "a fabric call is still blocked; not waiting for it",
            );
        }
        true
    }

    fn enter_turn(&self) -> Time {
        self.in_turn.store(true, Ordering::Relaxed);
        self.host.now()
    }

    fn full_turn(&self, ready: Ready, now: Time) {
        let token_timeout = self.host.token_timeout();
        let wants = self.step(|State { ring, woken, .. }| {
            *woken = false;
            ring.set_token_timeout(token_timeout);
            ring.set_time(now);
            [0, 1].map(|path| {
                let wants_address = ring.routing.paths.get(path)?.path.wants_address();
                Some((wants_address, ring.peers.nodelists[path].stale))
            })
        });
        for (path, (address, nodelist)) in wants.into_iter().flatten().flatten().enumerate() {
            if address {
                let local = self.host.local_address(path);
                self.step(|state| state.ring.routing.paths[path].path.offer_address(local));
            }
            if nodelist {
                let nodelist = Nodelist::read(&self.host, path, now);
                self.step(|state| state.ring.set_nodelist(path, nodelist));
            }
        }
        if let Some(local) = self.step(|state| state.ring.begin_turn(ready)).flatten() {
            self.host.joined(local);
        }
        self.deliver();
        self.end_turn();
    }

    fn deliver(&self) {
        let count = self.deliver_up_to(MULTICAST_BUDGET, |ring| ring.next_multicast(false));
        self.deliver_up_to(1, Ring::next_token);
        let budget = MULTICAST_BUDGET.saturating_sub(count);
        self.deliver_up_to(budget, |ring| ring.next_multicast(false));
    }

    fn end_turn(&self) {
        let now = self.host.now();
        let (mut alarm, mut token) = (None, None);
        let deadline = self.step(|state| {
            state.ring.set_time(now);
            alarm = state.ring.end_turn();
            token = state.ring.take_token_for_knet();
            // Under the lock, so that another thread's send is either seen here or wakes the loop.
            self.in_turn.store(false, Ordering::Relaxed);
            let deadline = state.ring.deadline()?;
            if !state.is_unmet(deadline) && !state.is_timer_early(deadline, now) {
                return None;
            }
            if deadline <= now {
                state.woken = true;
            } else {
                state.timer = Some(deadline);
            }
            Some(deadline)
        });
        self.send_token_for_knet(token);
        if let Some(delay) = alarm {
            self.host.wake_after(delay);
        }
        match deadline.flatten() {
            Some(deadline) if deadline <= now => self.host.wake(),
            Some(deadline) => self.host.set_timer(Some(deadline - now)),
            None => {}
        }
    }

    pub(super) fn send_token_for_knet(&self, token: Option<Vec<u8>>) {
        if let Some(mut token) = token {
            self.host.send_token_by_knet(&mut token);
        }
    }

    /// Returns the number of messages, which a batch can take past the limit. One step takes a loan
    /// back and fetches the next.
    fn deliver_up_to(
        &self,
        limit: usize,
        mut next: impl FnMut(&mut Ring<W>) -> Option<Lent<W>>,
    ) -> usize {
        let (mut count, mut lent) = (0, None);
        loop {
            let open = self.step(|State { ring, .. }| {
                if let Some(frame) = lent.take() {
                    ring.take_back(frame);
                    ring.routing.post();
                }
                if count < limit {
                    lent = next(ring);
                }
            });
            let Some(frame) = open.and(lent.as_ref()) else {
                return count;
            };
            count += frame.hand_over(&self.host);
        }
    }

    /// Runs a call from the host. That may come on any thread, so the timer is left to the loop.
    #[inline(always)]
    pub(super) fn call<T>(&self, action: impl FnOnce(&mut Ring<W>) -> T) -> Option<T> {
        let now = (!self.inside_turn()).then(|| self.host.now());
        let (result, wake) = self.step(|state| {
            if let Some(now) = now {
                state.ring.set_time(now);
            }
            let result = action(&mut state.ring);
            let wake = !self.in_turn.load(Ordering::Relaxed)
                && state.ring.deadline().is_some_and(|it| state.is_unmet(it));
            state.woken |= wake;
            (result, wake)
        })?;
        if wake {
            self.host.wake();
        }
        Some(result)
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Ring<W>) -> T) -> Option<T> {
        Some(look(&self.lock().as_ref()?.ring))
    }

    /// Runs `action` under the lock, and then logs its lines without the lock.
    #[inline(always)]
    fn step<T>(&self, action: impl FnOnce(&mut State<W>) -> T) -> Option<T> {
        let mut guard = self.lock();
        let state = guard.as_mut()?;
        let result = action(state);
        if state.ring.has_log_lines() {
            let lines = state.ring.take_log_lines();
            drop(guard);
            self.log(lines);
        }
        Some(result)
    }

    #[cold]
    fn log(&self, lines: Vec<(Level, String)>) {
        for (level, line) in lines {
            self.host.log(level, &line);
        }
    }

    fn inside_turn(&self) -> bool {
        self.in_turn.load(Ordering::Relaxed) && self.host.on_loop_thread()
    }

    pub(super) fn parked(&self) -> MutexGuard<'_, Option<Selector>> {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<State<W>>>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<W: Worker> State<W> {
    /// Polls for what has woken the loop, unless there is other work or more than one path.
    fn try_fast_turn(&mut self, now: Time) -> Option<Found> {
        let (ring, fast_turns) = (&mut self.ring, std::mem::take(&mut self.fast_turns));
        let is_simple = ring.routing.paths.len() == 1 && !ring.peers.nodelists[0].stale;
        if !is_simple || self.woken || fast_turns == MAX_FAST_TURNS {
            return None;
        }
        ring.set_time(now);
        let waiting = ring.inbox.len();
        ring.receive();
        let found = if ring.inbox.len() > waiting {
            Found::Messages
        } else if ring.routing.paths[0].path.take_notification() {
            Found::Notification
        } else {
            return None;
        };
        self.fast_turns = fast_turns + 1;
        Some(found)
    }

    /// Whether the loop might not call by the deadline.
    fn is_unmet(&self, deadline: Time) -> bool {
        !self.woken && self.timer.is_none_or(|timer| deadline < timer)
    }

    /// Whether to put the timer off. A busy ring has a new near deadline at each visit, and one
    /// system call costs less than a turn for nothing.
    fn is_timer_early(&self, deadline: Time, now: Time) -> bool {
        let is_early = |timer| timer > now && 2 * (timer - now) < deadline.saturating_sub(now);
        deadline <= now + NEAR && self.timer.is_some_and(is_early)
    }
}
