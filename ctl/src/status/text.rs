//! The status as human-readable text.

use std::fmt::{Display, Formatter, Result};

use super::Results;
use super::carrier::BesideKnet;
use super::peer::{self, Peer, Route};
use super::ring::{Health, Path, Ring};
use crate::outcome::plain;

impl Display for Results {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.rings.iter().try_for_each(|ring| ring.fmt(f))?;
        let mut unanswered = self.unanswered.iter();
        unanswered.try_for_each(|each| writeln!(f, "{}: {}", plain(&each.socket), each.error))
    }
}

impl Display for Ring {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let health = match self.health {
            Health::Ok => "ok",
            Health::Degraded => "DEGRADED",
            Health::Down => "DOWN",
        };
        let (ring, major, pid) = (self.ring, self.corosync_major, self.pid);
        writeln!(f, "ring {ring} of corosync {major}, pid {pid}: {health}")?;
        let uptime = span(self.uptime_seconds);
        row(f, "library", format_args!("{}, up {uptime}", self.version))?;
        if let Some(beside) = &self.beside_knet {
            beside.fmt(f)?;
        }
        row(f, "protection", &self.protection)?;
        if let Some(multicast) = &self.multicast {
            row(f, "multicast", multicast)?;
        }
        if let Some(mode) = &self.link_mode {
            row(f, "link mode", mode)?;
            row(f, "migrations", self.migrations)?;
        }
        if self.cut_off {
            row(f, "cut off", "the other nodes' multicast does not arrive")?;
        }
        if self.multicast_failures > 0 {
            let count = self.multicast_failures;
            row(f, "not sent", format_args!("the last {count} multicasts"))?;
        }
        summarize(f, self.peers())?;
        self.paths.iter().try_for_each(|path| path.fmt(f))?;
        self.peers().iter().try_for_each(|peer| peer.fmt(f))
    }
}

impl Display for BesideKnet {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(link) = self.link {
            row(f, "beside knet", format_args!("on link {link}"))?;
        }
        let (carrier, since, changes) = (&self.carrier, span(self.carrier_seconds), self.changes);
        row(f, "carrier", format_args!("{carrier} for {since}"))?;
        if let Some(reason) = &self.reason {
            row(f, "reason", &reason.message)?;
        }
        row(f, "changes", changes)
    }
}

/// Names the peers that need attention, since a large ring's details scroll by.
fn summarize(f: &mut Formatter<'_>, peers: &[Peer]) -> Result {
    if peers.is_empty() {
        return Ok(());
    }
    let reachable = peers.iter().filter(|peer| !peer.is_unreachable()).count();
    let warning = if peer::are_all_lost(peers) {
        ", so this node may be cut off"
    } else {
        ""
    };
    let count = peers.len();
    row(
        f,
        "peers",
        format_args!("{reachable} of {count} reachable{warning}"),
    )?;
    for peer in peers {
        if let Some(relay) = peer.relay {
            row(
                f,
                "relayed",
                format_args!("{}, through {relay}", name(peer)),
            )?;
        } else if peer.is_unreachable() && (peer.listed || peer.is_behind_a_fault()) {
            let sign = match peer.running {
                Some(true) => "is running",
                Some(false) => "has stopped",
                None if peer.has_fallen_silent() => "has fallen silent",
                None => "is not known to be running",
            };
            row(
                f,
                "unreachable",
                format_args!("{}, which {sign}", name(peer)),
            )?;
        }
    }
    Ok(())
}

fn name(peer: &Peer) -> String {
    match peer.nodeid {
        Some(nodeid) => format!("node {nodeid} at {}", peer.address),
        None => format!("the node at {}", peer.address),
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let member = if self.member {
            "member"
        } else {
            "not a member"
        };
        let listed = if self.listed { "" } else { ", not listed" };
        writeln!(
            f,
            "{}: {}, {member}{listed}",
            name(self),
            plain(&self.state)
        )?;
        let mut routes = self.paths.iter();
        routes.try_for_each(|route| row(f, &format!("path {}", route.path), route))
    }
}

impl Display for Route {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        if let Some(address) = self.address {
            write!(f, "{address} ")?;
        }
        match &self.carrier {
            Some(carrier) => write!(f, "by {}", plain(carrier))?,
            None => write!(f, "not reached")?,
        }
        if let Some(limit) = self.datagram_limit {
            write!(f, ", limit {limit} bytes")?;
        }
        if let Some(seconds) = self.round_trip_seconds {
            write!(f, ", round trip {:.0} us", seconds * 1e6)?;
        }
        if let Some(seconds) = self.last_heard_seconds {
            write!(f, ", heard {} ago", span(seconds))?;
        }
        Ok(())
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let address = self
            .address
            .map_or("no address".into(), |ip| ip.to_string());
        let (path, group, port) = (self.path, self.mcastaddr, self.mcastport);
        writeln!(
            f,
            "path {path}: {address}, mcastaddr {group}, mcastport {port}"
        )?;

        let device = match (&self.device, self.port, &self.link_layer, self.mtu) {
            (Some(name), Some(port), Some(layer), Some(mtu)) => {
                format!("{name} port {port}, {layer}, MTU {mtu}")
            }
            (Some(name), Some(port), ..) => format!("{name} port {port}, not active"),
            _ => "none".into(),
        };
        row(f, "device", device)?;
        let since = span(self.state_seconds);
        let meanwhile = match (self.state.as_str(), self.unicast_data) {
            ("joining", Some(true)) => ", and sends data by unicast",
            _ => "",
        };
        row(
            f,
            "state",
            format_args!("{} for {since}{meanwhile}", self.state),
        )?;
        if let Some(failover) = &self.failover {
            let role = if self.active {
                ", carries the ring"
            } else {
                ""
            };
            let since = span(failover.state_seconds);
            row(
                f,
                "failover",
                format_args!("{} for {since}{role}", failover.state),
            )?;
        }

        let (sent, received) = (self.frames_sent, self.frames_received);
        row(
            f,
            "frames",
            format_args!("{sent} sent, {received} received"),
        )?;
        let drops = self.drops.iter().filter(|&(_, &count)| count > 0);
        let drops: Vec<_> = drops
            .map(|(cause, count)| format!("{count} {cause}"))
            .collect();
        row(
            f,
            "drops",
            if drops.is_empty() {
                "none".into()
            } else {
                drops.join(", ")
            },
        )?;
        let repairs = format!(
            "{} rejoins, {} queue pairs revived, {} ports reopened",
            self.rejoins,
            self.queue_pairs_revived,
            self.ports_opened.saturating_sub(1)
        );
        row(f, "repairs", repairs)?;
        let last_error = self.last_error.as_ref().map_or("none".into(), |error| {
            format!("{} ago: {}", span(error.age_seconds), error.message)
        });
        row(f, "last error", last_error)
    }
}

fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> Result {
    writeln!(f, "  {label:<12}{}", plain(value))
}

fn span(seconds: f64) -> String {
    match seconds as u64 {
        whole @ 0..60 => format!("{whole}s"),
        whole @ 60..3600 => format!("{}m {}s", whole / 60, whole % 60),
        whole @ 3600..86_400 => format!("{}h {}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d {}h", whole / 86_400, whole / 3600 % 24),
    }
}
