//! What a running ring tells operators: through its status socket, and corosync 3's statistics.
//!
//! Scripts rely on the names here. Add to them, but never change or remove one.

mod json;

use std::env;
use std::path::PathBuf;

use crate::ring::{
    Driver, DropCause, FailoverStatus, Host, LinkMode, PathState, Status, Time, Worker,
};
use crate::wire::seal::Protection;

/// Each ring listens on a socket with this extension, and answers a connection with one line.
pub const SOCKET_EXTENSION: &str = "sock";

/// Where the sockets are.
pub fn directory() -> PathBuf {
    let chosen = env::var_os("TOTEMIBA_RUN_DIR").filter(|directory| !directory.is_empty());
    chosen.map_or("/run/totemiba".into(), PathBuf::from)
}

/// What is fixed for the life of a ring.
pub(crate) struct Profile {
    pub host_major: u32,
    pub ring_number: u8,
    pub protection: Protection,
    /// `None` with one path.
    pub link_mode: Option<LinkMode>,
    /// Each path's `mcastport`.
    pub ports: Vec<u16>,
}

/// A ring at one moment.
pub(crate) struct Report<'a> {
    profile: &'a Profile,
    now: Time,
    net_mtu: u32,
    multicast_failures: u32,
    failover: Option<FailoverStatus>,
    paths: Vec<Status>,
}

/// One of corosync 3's `stats.iba.*` keys.
pub(crate) struct Statistic {
    pub name: String,
    pub value: u64,
    /// Whether it only grows, and so can be cleared.
    pub is_counter: bool,
}

impl<'a> Report<'a> {
    /// `None` once the ring is finalized.
    pub fn take<W: Worker, H: Host>(driver: &Driver<W, H>, profile: &'a Profile) -> Option<Self> {
        Some(Self {
            profile,
            net_mtu: driver.net_mtu(),
            multicast_failures: driver.multicast_failures()?,
            failover: driver.failover_status(),
            paths: (0..).map_while(|path| driver.status(path)).collect(),
            now: driver.host().now(),
        })
    }

    /// Always the same names, in the same order.
    pub fn statistics(&self) -> Vec<Statistic> {
        let mut all = Vec::new();
        let mut add = |name, value, is_counter| {
            all.push(Statistic {
                name,
                value,
                is_counter,
            });
        };
        add("migrations".into(), self.migrations(), true);
        for (index, path) in self.paths.iter().enumerate() {
            let gauges = [
                ("joined", path.joined().into()),
                ("armed", self.is_armed(index).into()),
                ("active", self.is_active(index).into()),
                ("mtu", path.port_mtu().map_or(0, u64::from)),
            ];
            for (name, value) in gauges {
                add(format!("link{index}.{name}"), value, false);
            }
            for (name, value) in counters(path) {
                add(format!("link{index}.{name}"), value, true);
            }
            for (cause, value) in drops(path) {
                add(format!("link{index}.drops.{cause}"), value, true);
            }
        }
        all
    }

    fn migrations(&self) -> u64 {
        self.failover.map_or(0, |failover| failover.migrations)
    }

    fn is_armed(&self, path: usize) -> bool {
        self.failover
            .is_some_and(|failover| failover.states[path] == PathState::Armed)
    }

    /// Whether the ring's traffic is on this path.
    fn is_active(&self, path: usize) -> bool {
        let chosen = match self.profile.link_mode {
            Some(LinkMode::Passive) => self.failover.is_some_and(|now| now.active == path),
            Some(LinkMode::Active) | None => true,
        };
        chosen && self.paths[path].port_mtu().is_some()
    }
}

fn counters(path: &Status) -> [(&'static str, u64); 5] {
    let counters = &path.counters;
    [
        ("frames_sent", counters.frames_sent),
        ("frames_received", counters.frames_received),
        ("rejoins", counters.joins.saturating_sub(1)),
        ("queue_pairs_revived", counters.queue_pairs_revived),
        ("ports_opened", counters.ports_opened),
    ]
}

fn drops(path: &Status) -> impl Iterator<Item = (&'static str, u64)> {
    let name = |cause| match cause {
        DropCause::NoRoute => "no_route",
        DropCause::SendQueue => "send_queue",
        DropCause::Oversize => "oversize",
        DropCause::NoBuffer => "no_buffer",
        DropCause::Malformed => "malformed",
        DropCause::Foreign => "foreign",
        DropCause::Unlisted => "unlisted",
        DropCause::Incomplete => "incomplete",
        DropCause::Plaintext => "plaintext",
        DropCause::Sealed => "sealed",
        DropCause::Forged => "forged",
        DropCause::Replayed => "replayed",
        DropCause::Unproven => "unproven",
    };
    let drops = path.counters.drops;
    DropCause::ALL
        .into_iter()
        .map(move |cause| (name(cause), drops.of(cause)))
}
