//! The fabrics' cables: a tap for each guest, which on RoCE is part of the fabric's bridge.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};

use crate::sandbox::Sandbox;
use crate::{choice, tool};

pub const PREFIX_LENGTH: u8 = 24;

/// Every guest has this many cables, of which a lab connects one for each of its fabrics.
pub const MAX_FABRICS: u8 = 2;

/// What a lab's fabrics are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// Soft-RoCE on Ethernet bridges.
    Roce,
    /// The software adapter and switch of `softib/`.
    InfiniBand,
}

impl LinkLayer {
    /// Names the link layer of the labs that do not choose one.
    pub const VARIABLE: &str = "TOTEMIBA_LAB_LINK_LAYER";

    pub(crate) fn from_env() -> Result<Self> {
        choice::from_env(Self::VARIABLE, &[Self::Roce, Self::InfiniBand], Self::name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Roce => "roce",
            Self::InfiniBand => "infiniband",
        }
    }
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Roce => "Soft-RoCE",
            Self::InfiniBand => "software InfiniBand",
        })
    }
}

/// One guest's connection to one fabric.
#[derive(Clone, Copy)]
pub struct Link {
    pub guest: u8,
    pub fabric: u8,
}

impl Link {
    /// The router's connection. No guest has its number.
    pub fn of_router(fabric: u8) -> Self {
        Self { guest: 254, fabric }
    }

    /// Every link that a guest has, connected or not.
    pub fn all_of(guest: u8) -> impl Iterator<Item = Self> {
        (0..MAX_FABRICS).map(move |fabric| Self { guest, fabric })
    }

    pub fn tap(self) -> String {
        format!("f{}g{}", self.fabric, self.guest)
    }

    pub fn mac(self) -> String {
        format!("52:54:00:77:{:02x}:{:02x}", self.fabric, self.guest)
    }

    /// The guest's end of the cable.
    pub fn ethernet(self) -> String {
        format!("eth{}", self.fabric)
    }

    /// softib makes it of the guest's first MAC and the port's number.
    pub fn port_guid(self) -> u64 {
        0x5254_0077_0000_0000 | u64::from(self.guest) << 16 | u64::from(self.fabric + 1)
    }

    pub fn ipv6_address(self) -> Ipv6Addr {
        Ipv6Addr::new(0xfd77, self.fabric.into(), 0, 0, 0, 0, 0, self.guest.into())
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, self.fabric, self.guest)
    }
}

/// The name of a fabric's taps, as an nftables wildcard.
pub fn all_taps(fabric: u8) -> String {
    format!("f{fabric}g*")
}

/// Makes the taps of a new guest. They last as long as the sandbox.
pub fn add_taps(sandbox: &Sandbox, links: &[Link]) -> Result<()> {
    let add = |link: &Link| format!("tuntap add {} mode tap", link.tap());
    ip(sandbox, links.iter().map(add).collect())
}

/// Connects the first `guests` to these fabrics, in place of the previous lab's.
pub fn connect(sandbox: &Sandbox, fabrics: &[LinkLayer], guests: u8, mtu: u32) -> Result<()> {
    // Every bridge is in this interface group, so that one command deletes those that exist.
    const BRIDGES: &str = "group 77";
    let mut batch = vec![
        // `ip` refuses to delete an empty group.
        format!("link add placeholder {BRIDGES} type bridge"),
        format!("link delete {BRIDGES}"),
        "link set group default down".to_owned(),
    ];
    for (fabric, layer) in (0..).zip(fabrics) {
        let attachment = match layer {
            LinkLayer::Roce => {
                // There is no querier, so a snooping bridge would lose multicast.
                batch.push(format!(
                    "link add fabric{fabric} {BRIDGES} up type bridge mcast_snooping 0"
                ));
                format!("txqueuelen 1000 master fabric{fabric}")
            }
            // InfiniBand drops nothing for lack of room.
            LinkLayer::InfiniBand => "txqueuelen 10000".to_owned(),
        };
        for guest in 1..=guests {
            let tap = Link { guest, fabric }.tap();
            batch.push(format!("link set {tap} mtu {mtu} {attachment} up"));
        }
    }
    ip(sandbox, batch)
}

/// Moves the guests' cables of every other fabric to fabric 0's bridge.
pub fn merge_fabrics(sandbox: &Sandbox, links: impl Iterator<Item = Link>) -> Result<()> {
    let to_first = |link: Link| format!("link set {} master fabric0", link.tap());
    ip(sandbox, links.map(to_first).collect())
}

/// Has the sandbox's own kernel route unicast between the bridges, for as long as they last.
pub fn add_router(sandbox: &Sandbox, fabrics: u8) -> Result<()> {
    // With the next lab's bridges there are no addresses, and so no routes to forward by.
    let forward = "cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding";
    tool::run(sandbox.command("sh").args(["-ec", forward]))
        .context("the lab's router needs IPv4 and IPv6 forwarding in a network namespace")?;
    let addresses = (0..fabrics).flat_map(|fabric| {
        let link = Link::of_router(fabric);
        let (ipv4, ipv6) = (link.address(), link.ipv6_address());
        [
            format!("address add {ipv4}/{PREFIX_LENGTH} dev fabric{fabric}"),
            format!("address add {ipv6}/64 dev fabric{fabric} nodad"),
        ]
    });
    ip(sandbox, addresses.collect())
}

fn ip(sandbox: &Sandbox, commands: Vec<String>) -> Result<()> {
    tool::filter(
        sandbox.command("ip").args(["-batch", "-"]),
        &(commands.join("\n") + "\n"),
    )
    .context("cannot make the lab's network; it needs bridges and access to /dev/net/tun")?;
    Ok(())
}
