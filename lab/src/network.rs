//! The fabrics: a bridge for each, and a tap on it for each guest.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};

use crate::sandbox::Sandbox;
use crate::tool;

pub const PREFIX_LENGTH: u8 = 24;

/// One guest's connection to one fabric.
#[derive(Clone, Copy)]
pub struct Link {
    pub guest: u8,
    pub fabric: u8,
}

impl Link {
    pub fn tap(self) -> String {
        format!("f{}g{}", self.fabric, self.guest)
    }

    pub fn mac(self) -> String {
        format!("52:54:00:77:{:02x}:{:02x}", self.fabric, self.guest)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, self.fabric, self.guest)
    }
}

/// The name of a fabric's taps, as an nftables wildcard.
pub fn all_taps(fabric: u8) -> String {
    format!("f{fabric}g*")
}

pub fn create(sandbox: &Sandbox, guests: u8, fabrics: u8, mtu: u32) -> Result<()> {
    let mut batch = Vec::new();
    for fabric in 0..fabrics {
        // There is no querier, so a snooping bridge would lose multicast.
        let bridge = format!("fabric{fabric}");
        batch.push(format!("link add {bridge} type bridge mcast_snooping 0"));
        let mut devices = vec![bridge.clone()];
        for guest in 1..=guests {
            let tap = Link { guest, fabric }.tap();
            batch.push(format!("tuntap add {tap} mode tap"));
            batch.push(format!("link set {tap} mtu {mtu} master {bridge}"));
            devices.push(tap);
        }
        batch.extend(devices.iter().map(|name| format!("link set {name} up")));
    }
    tool::filter(
        sandbox.command("ip").args(["-batch", "-"]),
        &(batch.join("\n") + "\n"),
    )
    .context("cannot make the lab's network; it needs bridges and access to /dev/net/tun")?;
    Ok(())
}
