//! All of a ring's state. The ring never calls the host: the driver does that, without the lock.

use std::net::IpAddr;
use std::time::Duration;

use super::authkeys::Authkeys;
use super::beside::Beside;
use super::failover::Failover;
use super::finder::Finder;
use super::inbox::Inbox;
use super::loan::Loans;
use super::membership::Membership;
use super::moderation::Moderation;
use super::peers::{Nodelist, Peers, Upstream};
use super::ring_path::RingPath;
use super::routing::Routing;
use super::screening::Screening;
use super::target::Target;
use super::token_filter::TokenFilter;
use super::watchdog::{Rejoins, Watchdog};
use crate::config::{Alternate, Config, FailoverConfig, Options, PathConfig, Sizes, TOKEN_RESERVE};
use crate::fabric::SourceAddress;
use crate::framing::{Framing, Pool, SessionSource};
use crate::path::{Lease, Path, Worker};
use crate::report::{Drops, Level, LogLimiter, Status};
use crate::time::Time;
use crate::wire::bundle::LENGTH_BYTES;
use crate::wire::path_set::PATHS;
use crate::wire::probe::NodeKey;
use crate::wire::seal::Protection;
use crate::wire::totem::Dialect;

/// More buffers of this node's messages than this can only pile up if the loop has stopped.
const MAX_COPIES: usize = 1024;
/// A buffer of this size holds a default visit of Ethernet-sized messages as one batch.
const MIN_COPY_BYTES: usize = 32 << 10;
/// A token or a join takes a buffer of its own.
const SPARE_COPIES: usize = 2;
const NO_KEY: &str = "protection needs a key";

pub(super) struct Ring<W: Worker> {
    /// The configuration, without its keys.
    pub config: Config,
    pub options: Options,
    pub failover_config: Option<FailoverConfig>,
    pub sizes: Sizes,
    /// `None` without protection.
    pub authkeys: Option<Authkeys>,
    pub now: Time,
    pub start: Start,
    pub routing: Routing<W>,
    pub peers: Peers,
    pub schedule: Schedule,
    pub inbox: Inbox<Lease<W>>,
    /// The buffers for this node's own messages, which it hears without the fabric.
    pub copies: Pool,
    pub loans: Loans<Lease<W>>,
    /// How many of each path's receive slots the host is reading.
    pub slots_lent: [usize; PATHS],
    pub membership: Membership,
    pub screening: Screening,
    pub watchdog: Watchdog,
    pub moderation: Moderation,
    pub token_filter: TokenFilter,
    pub target_is_self: bool,
    /// Whether the host has sent a join since its last ring formed.
    pub is_gathering: bool,
    /// The log lines and the drops that concern no single path.
    pub log: LogLimiter,
    pub drops: Drops,
    /// Multicasts in a row that no path could take.
    pub multicast_failures: u32,
    /// `None` unless the ring runs beside knet.
    pub beside: Option<Box<Beside>>,
}

/// When heartbeats and reviews of the peers are due, and the buffers for heartbeats.
#[derive(Default)]
pub(super) struct Schedule {
    /// When the next round to any peer is due.
    pub next_round: Option<Time>,
    /// The earliest time for the next batch of rounds.
    pub next_batch: Time,
    pub next_review: Time,
    pub beacon_sent_at: [Time; PATHS],
    pub rejoins: [Rejoins; PATHS],
    pub frame: Vec<u8>,
    pub nodes: Vec<NodeKey>,
}

/// Whether the host has been told that it may start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    NoPathReady,
    /// The host could start, but waits for a join until this time.
    By(Time),
    Done,
}

impl<W: Worker> Ring<W> {
    /// `ports` has each path's worker and local address. Fails if protection cannot be provided.
    pub fn new(
        mut config: Config,
        options: Options,
        alternate: Option<Alternate>,
        sizes: &Sizes,
        ports: Vec<(W, Option<IpAddr>)>,
        token_timeout: Duration,
        now: Time,
    ) -> Result<Self, String> {
        let keys = config.keys.take();
        let keys = (config.protection != Protection::Off).then(|| keys.ok_or(NO_KEY));
        let authkeys = keys.transpose()?.map(|keys| {
            let sessions = SessionSource::new(keys.session, config.ring_number);
            Authkeys::new(sessions, keys.authkey, config.protection)
        });
        let copy_bytes = sizes.frame_bytes.max(MIN_COPY_BYTES);
        let own_frames = MAX_COPIES.min(sizes.own_frames);
        let frames_in_a_batch = (copy_bytes / (sizes.frame_bytes + LENGTH_BYTES)).max(1);
        let copies = own_frames.min(own_frames.div_ceil(frames_in_a_batch) + SPARE_COPIES);
        let slots = ports.len() * usize::from(sizes.slabs.least().receive_slots);
        let mut peers = Peers::default();
        (peers.upstream, peers.has_changed) = (Upstream::new(&config, options), true);
        peers.token_timeout = token_timeout;
        let mut ring = Self {
            options,
            sizes: *sizes,
            authkeys,
            failover_config: alternate.map(|it| it.failover),
            now,
            start: Start::NoPathReady,
            schedule: Schedule::default(),
            inbox: Inbox::new(own_frames + slots),
            routing: Routing::new(config.dialect),
            copies: Pool::new(copies, MAX_COPIES + TOKEN_RESERVE, copy_bytes),
            loans: Loans::new(),
            slots_lent: [0; PATHS],
            membership: Membership::new(config.dialect, config.ring_number),
            screening: Screening::new(!peers.upstream.may_join(), token_timeout),
            peers,
            watchdog: Watchdog::new(token_timeout, now),
            moderation: Moderation::new(&config),
            token_filter: TokenFilter::default(),
            target_is_self: false,
            is_gathering: false,
            log: LogLimiter::default(),
            drops: Drops::default(),
            multicast_failures: 0,
            beside: None,
            config,
        };
        for (port, alternate) in ports.into_iter().zip([None, alternate.as_ref()]) {
            ring.add_path(alternate, port)?;
        }
        Ok(ring)
    }

    /// Adds path 0, or path 1 if `alternate` is given, even if it then fails to get its keys.
    pub fn add_path(
        &mut self,
        alternate: Option<&Alternate>,
        (worker, local): (W, Option<IpAddr>),
    ) -> Result<(), String> {
        let path_config = PathConfig::new(&self.config, self.options, &self.sizes, alternate);
        let index = self.routing.paths.len();
        let mut it = RingPath {
            framing: Framing::new(&self.config, &self.sizes, path_config.port),
            path: Path::new(path_config, worker, local, self.now),
            finder: Finder::new(index),
            target: Target::default(),
            strangers: Default::default(),
            contact: Default::default(),
        };
        it.check_addresses(&self.peers.nodelists[index]);
        let result = self
            .authkeys
            .as_mut()
            .map(|keys| keys.give_to(index, &mut it));
        self.routing.paths.push(it);
        self.update_keyrings();
        result.unwrap_or(Ok(()))
    }

    /// Call this when the keys, the paths or the members have changed.
    pub fn update_keyrings(&mut self) {
        if let Some(keys) = &self.authkeys {
            keys.update_keyrings(&mut self.routing.paths, &self.peers);
        }
    }

    /// Begins to probe, if there are two paths and the host has been started.
    pub fn start_failover(&mut self) {
        let both = self.failover_config.zip(self.routing.identity);
        self.routing.failover = both.map(|(config, identity)| {
            let preferred = self.options.preferred_path.into();
            Failover::new(config, preferred, identity.into(), self.now)
        });
    }

    /// Keeps time monotonic: a thread reads the clock before it has the lock, so `now` can be old.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.routing.each_path(|path| path.set_time(self.now));
    }

    /// A reload can change the timeout, and corosync 2 does not tell the transport.
    pub fn set_token_timeout(&mut self, timeout: Duration) {
        (self.watchdog.token_timeout, self.screening.token_timeout) = (timeout, timeout);
        self.peers.token_timeout = timeout;
    }

    /// The address by which Totem knows this node: its address on path 0. Corosync 3 has that from
    /// the nodelist even while no interface has the address.
    pub fn identity(&self) -> Option<IpAddr> {
        let listed = (self.config.dialect == Dialect::V3).then_some(self.config.configured_address);
        self.routing.paths[0].path.local.or(listed)
    }

    /// Brings the plan up to date with the peer table.
    #[inline]
    pub fn replan(&mut self) {
        if self.peers.has_changed {
            self.replan_now();
        }
    }

    #[inline(never)]
    fn replan_now(&mut self) {
        if let Some(beside) = &mut self.beside {
            beside.adopt_members(&mut self.peers, &mut self.routing, self.now);
        }
        self.routing
            .replan(&mut self.peers, self.options.multicast, self.now);
        let notice = self.watchdog.set_contact(self.routing.plan.has_contact);
        self.log.report(notice, self.now);
        if let Some(beside) = &mut self.beside {
            beside.review(&mut self.peers, &mut self.routing, &mut self.log, self.now);
        }
        let due = self.peers.tracked().map(|it| it.exchange.due).min();
        self.schedule.next_round = due.map(|due| due.max(self.schedule.next_batch));
    }

    /// For how long a peer may be silent before it counts as unreachable.
    pub fn patience(&self) -> Duration {
        self.watchdog.token_timeout.max(self.peers.pace().memory())
    }

    /// Records that a peer's multicast has arrived.
    pub fn on_multicast(&mut self, source: SourceAddress) {
        self.peers.on_multicast(source, self.now);
        let notice = self.watchdog.on_multicast(self.now);
        self.log.report(notice, self.now);
    }

    /// Has the nodelists read again in the next turn.
    pub fn invalidate_nodelists(&mut self) {
        let nodelists = self.peers.nodelists.iter_mut();
        nodelists.for_each(|nodelist| nodelist.stale = true);
    }

    pub fn set_nodelist(&mut self, path: usize, nodelist: Nodelist) {
        if !self.peers.set_nodelist(path, nodelist, self.now) {
            return;
        }
        self.routing.paths[path].check_addresses(&self.peers.nodelists[path]);
        if let Some(beside) = &mut self.beside {
            beside.has_new_members = true;
        }
    }

    #[inline]
    pub fn has_log_lines(&self) -> bool {
        let has_lines = |it: Option<&RingPath<W>>| it.is_some_and(|it| it.path.log.has_lines());
        let paths = &self.routing.paths;
        self.log.has_lines() || has_lines(paths.first()) || has_lines(paths.get(1))
    }

    pub fn take_log_lines(&mut self) -> Vec<(Level, String)> {
        let (mut lines, is_labelled) = (Vec::new(), self.routing.paths.len() > 1);
        for (index, it) in self.routing.paths.iter_mut().enumerate() {
            for (level, mut line) in it.path.log.take_lines() {
                if is_labelled {
                    line.insert_str(0, &format!("path {index}: "));
                }
                lines.push((level, line));
            }
        }
        lines.append(&mut self.log.take_lines());
        lines
    }

    /// Counters are reported for each path, so the ring's own drops are counted with path 0.
    pub fn status(&self, index: usize) -> Option<Status> {
        let RingPath { path, finder, .. } = self.routing.paths.get(index)?;
        let mut status = path.status();
        status.buffers.receive_held = self.inbox.slots_held(index) + self.slots_lent[index];
        let faults = [status.last_error, self.log.last_fault()];
        status.last_error = faults.into_iter().flatten().max_by_key(|(_, at)| *at);
        status.cut_off = self.watchdog.is_known_deaf();
        let searches = finder
            .last_deadline(&self.peers)
            .filter(|_| path.port().is_some());
        let verdicts = self.schedule.next_round.map(|_| self.peers.last_round());
        status.last_deadline = status.last_deadline.max(searches).max(verdicts.flatten());
        if index == 0 {
            status.counters.drops.merge(&self.drops);
            let screening = self.screening.last_deadline(path, &self.peers);
            status.last_deadline = status.last_deadline.max(screening);
        }
        Some(status)
    }
}
