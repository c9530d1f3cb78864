//! All of a ring's state. The ring never calls the host: the driver does that, without the lock.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::inbox::Inbox;
use super::membership::Membership;
use super::moderation::Moderation;
use super::peers::Peers;
use super::ring_path::RingPath;
use super::routing::Routing;
use super::screening::Screening;
use super::target::Target;
use super::token_filter::TokenFilter;
use super::watchdog::Watchdog;
use crate::config::{Alternate, Config, FailoverConfig, PathConfig, Sizes, TOKEN_RESERVE};
use crate::fabric::SourceAddress;
use crate::framing::{Framing, Pool, SessionSource};
use crate::path::{Lease, Path, Worker};
use crate::report::{Drops, Level, LogLimiter, Status};
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::seal::Protection;
use crate::wire::totem::Dialect;

/// Loopback buffers beyond one token visit's data, for membership messages and other threads.
const SPARE_COPIES: usize = 16;
/// More of this node's messages than this can only pile up if the loop has stopped.
const MAX_COPIES: usize = 1024;
const NO_KEY: &str = "protection needs a key";

pub(super) struct Ring<W: Worker> {
    /// The configuration, without its keys.
    pub config: Config,
    pub failover_config: Option<FailoverConfig>,
    sessions: Option<SessionSource>,
    pub now: Time,
    pub start: Start,
    pub routing: Routing<W>,
    pub peers: Peers,
    pub inbox: Inbox<Lease<W>>,
    /// The buffers for this node's own messages, which it hears without the fabric.
    pub copies: Pool,
    /// How many of each path's receive slots the host is reading.
    pub slots_lent: [usize; PATHS],
    pub membership: Membership,
    pub screening: Screening,
    pub watchdog: Watchdog,
    pub moderation: Moderation,
    pub token_filter: TokenFilter,
    pub target_is_self: bool,
    /// The log lines and the drops that concern no single path.
    pub log: LogLimiter,
    pub drops: Drops,
    /// Multicasts in a row that no path could take.
    pub multicast_failures: u32,
}

/// Whether the host has been told that it may start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    NoPathJoined,
    /// One path has joined its group, and waits for the other until this time.
    By(Time),
    Done,
}

impl<W: Worker> Ring<W> {
    /// `ports` has each path's worker and local address. Fails if protection cannot be provided.
    pub fn new(
        mut config: Config,
        alternate: Option<Alternate>,
        sizes: &Sizes,
        ports: Vec<(W, Option<IpAddr>)>,
        token_timeout: Duration,
        now: Time,
    ) -> Result<Self, String> {
        let keys = config.keys.take();
        let seed = keys.as_ref().map(|keys| keys.session);
        let mut paths = Vec::new();
        for ((worker, local), alternate) in ports.into_iter().zip([None, alternate.as_ref()]) {
            let path_config = PathConfig::new(&config, sizes, alternate);
            paths.push(RingPath {
                framing: Framing::new(&config, sizes, path_config.port),
                path: Path::new(path_config, worker, local, now),
                target: Target::new(config.has_only_our_peers()),
            });
        }
        let copies = MAX_COPIES.min((config.max_messages as usize).saturating_add(SPARE_COPIES));
        let mut ring = Self {
            sessions: seed.map(|seed| SessionSource::new(seed, config.ring_number)),
            failover_config: alternate.map(|it| it.failover),
            now,
            start: Start::NoPathJoined,
            peers: Peers::default(),
            inbox: Inbox::new(copies + paths.len() * usize::from(sizes.slab.receive_slots)),
            routing: Routing::new(paths),
            copies: Pool::new(copies, MAX_COPIES + TOKEN_RESERVE, sizes.frame_bytes),
            slots_lent: [0; PATHS],
            membership: Membership::new(config.dialect, config.ring_number),
            screening: Screening::new(config.has_only_our_peers(), token_timeout),
            watchdog: Watchdog::new(token_timeout, now),
            moderation: Moderation::new(&config),
            token_filter: TokenFilter::default(),
            target_is_self: false,
            log: LogLimiter::default(),
            drops: Drops::default(),
            multicast_failures: 0,
            config,
        };
        if ring.config.protection != Protection::Off {
            ring.start_session(&keys.ok_or(NO_KEY)?.authkey)?;
        }
        Ok(ring)
    }

    /// Has every path seal under a session that this ring has never used.
    fn start_session(&mut self, authkey: &Arc<[u8]>) -> Result<(), String> {
        let keys = self.sessions.as_mut().ok_or(NO_KEY)?.start_session(authkey);
        let mut paths = self.routing.paths.iter_mut().zip(keys);
        paths.try_for_each(|(it, key)| it.framing.start_session(key))
    }

    /// Keeps time monotonic: a thread reads the clock before it has the lock, so `now` can be old.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.routing.each_path(|path| path.set_time(self.now));
    }

    /// A reload can change the timeout, and corosync 2 does not tell the transport.
    pub fn set_token_timeout(&mut self, timeout: Duration) {
        (self.watchdog.token_timeout, self.screening.token_timeout) = (timeout, timeout);
    }

    /// The address by which Totem knows this node: its address on path 0. Corosync 3 has that from
    /// the nodelist even while no interface has the address.
    pub fn identity(&self) -> Option<IpAddr> {
        let listed = (self.config.dialect == Dialect::V3).then_some(self.config.configured_address);
        self.routing.paths[0].path.local.or(listed)
    }

    /// The paths that work between this node and `peer`, as far as is known.
    pub fn paths_to(&self, peer: IpAddr) -> PathSet {
        match &self.routing.failover {
            Some(failover) if Some(peer) != self.identity() => {
                failover.paths_to(&self.peers, peer.into())
            }
            _ => self.routing.up(),
        }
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

    pub fn has_log_lines(&self) -> bool {
        self.log.has_lines() || self.routing.paths.iter().any(|it| it.path.log.has_lines())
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
        let RingPath { path, target, .. } = self.routing.paths.get(index)?;
        let mut status = path.status();
        status.buffers.receive_held = self.inbox.slots_held(index) + self.slots_lent[index];
        let faults = [status.last_error, self.log.last_fault()];
        status.last_error = faults.into_iter().flatten().max_by_key(|(_, at)| *at);
        status.cut_off = self.watchdog.is_known_deaf();
        status.last_deadline = status.last_deadline.max(target.deadline(path));
        if index == 0 {
            status.counters.drops.merge(&self.drops);
            let screening = self.screening.last_deadline(path, &self.peers);
            status.last_deadline = status.last_deadline.max(screening);
        }
        Some(status)
    }
}
