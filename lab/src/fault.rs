//! Frames that a fabric drops silently.
//!
//! They are dropped on the bridge or switch, because Soft-RoCE takes a drop inside the sending guest for a
//! failed send.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::network::{self, Link};
use crate::sandbox::Sandbox;
use crate::tool;

/// Which frames to drop: all on one fabric, unless narrowed.
#[derive(Clone, Copy, Debug)]
#[must_use = "a fault does nothing until it is given to `Lab::inject`"]
pub struct Fault {
    pub(crate) fabric: u8,
    from: Option<u8>,
    to: Option<u8>,
    traffic: Traffic,
    spared_bytes: u16,
    percent: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Traffic {
    All,
    Multicast,
    Unicast,
    Administration,
}

impl Fault {
    pub fn on_fabric(fabric: u8) -> Self {
        Self {
            fabric,
            from: None,
            to: None,
            traffic: Traffic::All,
            spared_bytes: 0,
            percent: None,
        }
    }

    /// Only frames that this guest sent.
    pub fn from(self, guest: u8) -> Self {
        Self {
            from: Some(guest),
            ..self
        }
    }

    /// Only frames on their way to this guest.
    pub fn to(self, guest: u8) -> Self {
        Self {
            to: Some(guest),
            ..self
        }
    }

    /// Only IP multicast. Address resolution goes on working.
    pub fn multicast_only(self) -> Self {
        Self {
            traffic: Traffic::Multicast,
            ..self
        }
    }

    /// Only unicast. On RoCE, ARP and neighbour discovery go on working: an adapter keeps a peer's
    /// MAC in its address handle, but Soft-RoCE asks the kernel at each send.
    pub fn unicast_only(self) -> Self {
        Self {
            traffic: Traffic::Unicast,
            ..self
        }
    }

    /// Only InfiniBand's subnet administration, so that joins and path queries go unanswered.
    pub fn administration_only(self) -> Self {
        Self {
            traffic: Traffic::Administration,
            ..self
        }
    }

    /// Only IP or InfiniBand packets of more than so many bytes, with their headers.
    pub fn larger_than(self, bytes: u16) -> Self {
        Self {
            spared_bytes: bytes,
            ..self
        }
    }

    /// Only this share of the frames, chosen at random for each receiver.
    pub fn percent(self, percent: u8) -> Self {
        Self {
            percent: (percent < 100).then_some(percent),
            ..self
        }
    }

    pub(crate) fn switch_command(self) -> String {
        let traffic = match self.traffic {
            Traffic::All => "all",
            Traffic::Multicast => "multicast",
            Traffic::Unicast => "unicast",
            Traffic::Administration => "administration",
        };
        let (from, to) = (self.from.unwrap_or(0), self.to.unwrap_or(0));
        let (bytes, percent) = (self.spared_bytes, self.percent.unwrap_or(100));
        format!("drop {from} {to} {traffic} {bytes} {percent}")
    }

    fn rule(self) -> String {
        let fabric = self.fabric;
        let taps = |guest: Option<u8>| match guest {
            Some(guest) => Link { guest, fabric }.tap(),
            None => network::all_taps(fabric),
        };
        let mut rule = format!("iifname {:?} oifname {:?}", taps(self.from), taps(self.to));
        if self.traffic == Traffic::Multicast {
            // Neighbour solicitations are IPv6 multicast too, hence the test for UDP.
            rule += " ether daddr { 01:00:5e:00:00:00/24, 33:33:00:00:00:00/16 } meta l4proto udp";
        }
        if self.traffic == Traffic::Unicast {
            rule += " ether daddr & 01:00:00:00:00:00 == 00:00:00:00:00:00 meta l4proto udp";
        }
        if self.spared_bytes > 0 {
            rule += &format!(" meta length > {}", self.spared_bytes);
        }
        if let Some(percent) = self.percent {
            rule += &format!(" numgen random mod 100 < {percent}");
        }
        rule + " counter drop"
    }
}

const CHAIN: &str = "add table bridge lab
add chain bridge lab faults { type filter hook forward priority 0; }";

pub fn inject(sandbox: &Sandbox, fault: Fault) -> Result<()> {
    ensure!(
        fault.traffic != Traffic::Administration,
        "RoCE has no subnet administration"
    );
    nft(
        sandbox,
        &format!("add rule bridge lab faults {}", fault.rule()),
    )
}

pub fn clear(sandbox: &Sandbox) -> Result<()> {
    nft(sandbox, "flush chain bridge lab faults")
}

pub fn dropped_frames(sandbox: &Sandbox) -> Result<u64> {
    let listing = tool::run(sandbox.command("nft").args(["--json", "list", "ruleset"]))?;
    let listing: Value = serde_json::from_str(&listing)?;
    let objects = listing["nftables"].as_array();
    Ok(objects
        .context("nft listed no rule set")?
        .iter()
        .filter_map(|object| object["rule"]["expr"].as_array())
        .flatten()
        .filter_map(|expression| expression["counter"]["packets"].as_u64())
        .sum())
}

fn nft(sandbox: &Sandbox, command: &str) -> Result<()> {
    let script = format!("{CHAIN}\n{command}\n");
    tool::filter(sandbox.command("nft").args(["--file", "-"]), &script)?;
    Ok(())
}
