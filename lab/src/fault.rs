//! Frames that a fabric drops silently.
//!
//! They are dropped on the bridge, because Soft-RoCE takes a drop inside the sending guest for a
//! failed send.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::network::{self, Link};
use crate::sandbox::Sandbox;
use crate::tool;

/// Which frames to drop: all on one fabric, unless narrowed.
#[derive(Clone, Copy, Debug)]
#[must_use = "a fault does nothing until it is given to `Lab::inject`"]
pub struct Fault {
    fabric: u8,
    from: Option<u8>,
    to: Option<u8>,
    multicast_only: bool,
    percent: Option<u8>,
}

impl Fault {
    pub fn on_fabric(fabric: u8) -> Self {
        Self {
            fabric,
            from: None,
            to: None,
            multicast_only: false,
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
            multicast_only: true,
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

    fn rule(self) -> String {
        let fabric = self.fabric;
        let taps = |guest: Option<u8>| match guest {
            Some(guest) => Link { guest, fabric }.tap(),
            None => network::all_taps(fabric),
        };
        let mut rule = format!("iifname {:?} oifname {:?}", taps(self.from), taps(self.to));
        if self.multicast_only {
            // Neighbour solicitations are IPv6 multicast too, hence the test for UDP.
            rule += " ether daddr { 01:00:5e:00:00:00/24, 33:33:00:00:00:00/16 } meta l4proto udp";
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
