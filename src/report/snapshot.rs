//! A ring at one moment, for its status socket and for corosync 3's statistics.
//!
//! Scripts rely on the names here. Add to them, but never change or remove one.

use std::ops::Range;

use super::carrier::CarrierStatus;
use super::peer::{Carriage, PeerStatus};
use super::status::{DropCause, FailoverStatus, PathState, Status};
use crate::config::{Alternate, LinkMode, Multicast};
use crate::time::Time;
use crate::wire::seal::Protection;

/// What the configuration says of a ring.
#[derive(Clone)]
pub(crate) struct Profile {
    pub host_major: u32,
    pub ring_number: u8,
    pub protection: Protection,
    pub multicast: Multicast,
    /// `None` with one path.
    pub link_mode: Option<LinkMode>,
    /// Each path's `mcastport`.
    pub ports: Vec<u16>,
    pub knet: Option<KnetProfile>,
}

/// What the settings say of a ring beside knet.
#[derive(Clone)]
pub(crate) struct KnetProfile {
    /// `None` if the setting is wrong.
    pub link: Option<u8>,
    /// Why the settings cannot be used.
    pub refusal: Option<String>,
}

impl Profile {
    pub fn set_alternate(&mut self, alternate: Option<Alternate>) {
        self.link_mode = alternate.map(|it| it.failover.mode);
        self.ports.truncate(1);
        self.ports.extend(alternate.map(|it| it.port));
    }

    /// The host's numbers for the paths.
    pub fn links(&self) -> Range<usize> {
        let first = self
            .knet
            .as_ref()
            .and_then(|it| it.link)
            .map_or(0, usize::from);
        first..first + self.ports.len()
    }
}

pub(crate) struct Report<'a> {
    pub profile: &'a Profile,
    pub now: Time,
    pub net_mtu: u32,
    pub multicast_failures: u32,
    pub failover: Option<FailoverStatus>,
    pub carrier: Option<CarrierStatus>,
    pub paths: Vec<Status>,
    /// One for each path.
    pub carriage: Vec<Carriage>,
    pub peers: Vec<PeerStatus>,
}

/// One of corosync 3's `stats.iba.*` keys.
pub(crate) struct Statistic {
    pub name: String,
    pub value: u64,
    /// Whether the value only grows, and so can be cleared.
    pub is_counter: bool,
}

impl Report<'_> {
    /// Returns the same names, in the same order, for as long as the paths are the same.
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
        if let Some(CarrierStatus {
            on_knet,
            since,
            changes,
        }) = self.carrier
        {
            let gauges = [
                ("rdma", on_knet.is_none().into()),
                ("age_ms", self.now.saturating_sub(since).as_millis() as u64),
                ("reason", on_knet.map_or(0, |it| it.code().0)),
                (
                    "reason_node",
                    on_knet.and_then(|it| it.node_id()).map_or(0, u64::from),
                ),
            ];
            for (name, value) in gauges {
                add(format!("carrier.{name}"), value, false);
            }
            add("carrier.changes".into(), changes, true);
        }
        for ((index, path), link) in self.paths.iter().enumerate().zip(self.profile.links()) {
            let gauges = [
                ("joined", path.joined().into()),
                ("armed", self.is_armed(index).into()),
                ("active", self.is_active(index).into()),
                ("mtu", path.port_mtu().map_or(0, u64::from)),
            ];
            for (name, value) in gauges {
                add(format!("link{link}.{name}"), value, false);
            }
            for (name, value) in counters(path) {
                add(format!("link{link}.{name}"), value, true);
            }
            for (cause, value) in drops(path) {
                add(format!("link{link}.drops.{cause}"), value, true);
            }
        }
        all
    }

    pub(super) fn migrations(&self) -> u64 {
        self.failover.map_or(0, |failover| failover.migrations)
    }

    pub(super) fn is_armed(&self, path: usize) -> bool {
        self.failover
            .is_some_and(|failover| failover.states[path] == PathState::Armed)
    }

    /// Whether the ring's traffic is on this path.
    pub(super) fn is_active(&self, path: usize) -> bool {
        let chosen = match self.profile.link_mode {
            Some(LinkMode::Passive) => self.failover.is_some_and(|now| now.active == path),
            Some(LinkMode::Active) | None => self.carrier.is_none_or(|it| it.on_knet.is_none()),
        };
        chosen && self.paths[path].port_mtu().is_some()
    }
}

pub(super) fn counters(path: &Status) -> [(&'static str, u64); 5] {
    let counters = &path.counters;
    [
        ("frames_sent", counters.frames_sent),
        ("frames_received", counters.frames_received),
        ("rejoins", counters.joins.saturating_sub(1)),
        ("queue_pairs_revived", counters.queue_pairs_revived),
        ("ports_opened", counters.ports_opened),
    ]
}

pub(super) fn drops(path: &Status) -> impl Iterator<Item = (&'static str, u64)> {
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
