//! What a simulated cluster is made of.

use std::net::IpAddr;

use totemiba::ring::Config;
use totemiba::wire::totem::Dialect;

use crate::fabric::{Personality, Traits};
use crate::totem::{Family, NodeId, Tuning};

const MCASTPORT: u16 = 5405;
const NETMTU: u32 = 1500;

/// The rings on each node's adapter. Each has a Totem of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rings {
    One,
    TwoOnOnePort,
    /// The second port is on a second subnet.
    TwoOnTwoPorts,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub traits: Traits,
    pub nodes: NodeId,
    pub rings: Rings,
    pub family: Family,
    pub tuning: Tuning,
    pub ipv6: bool,
    pub pin_broadcast: bool,
    /// Whether the drivers are told that the host has redundant rings.
    pub redundant: bool,
    /// The node that looks to the others like corosync's own transport.
    pub upstream: Option<NodeId>,
}

impl Setup {
    pub fn new(personality: Personality, nodes: NodeId) -> Self {
        Self {
            traits: Traits::of(personality),
            nodes,
            rings: Rings::One,
            family: Family::V2,
            tuning: Tuning::default(),
            ipv6: false,
            pin_broadcast: false,
            redundant: false,
            upstream: None,
        }
    }

    pub fn ring_count(&self) -> usize {
        if self.rings == Rings::One { 1 } else { 2 }
    }

    pub fn address(&self, ring: usize, node: NodeId) -> IpAddr {
        let [_, _, high, low] = node.to_be_bytes();
        match self.ipv6 {
            true => [0xfd00, 0, 0, ring as u16, 0, 0, 0, node as u16].into(),
            false => [10, ring as u8, high, low].into(),
        }
    }

    pub fn config(&self, ring: usize, node: NodeId) -> Config {
        Config {
            dialect: match self.family {
                Family::V1 => Dialect::V1,
                Family::V2 => Dialect::V2,
                Family::V3 => Dialect::V3,
            },
            configured_address: self.address(ring, node),
            group: match self.ipv6 {
                true => [0xff05, 0, 0, 0, 0, 0, 0, 1 + ring as u16].into(),
                false => [239, 255, 0, 1 + ring as u8].into(),
            },
            port: MCASTPORT + 2 * ring as u16,
            net_mtu: NETMTU - self.family.data_header_bytes() as u32,
            window_size: 50,
            max_messages: 17,
            // That keeps the driver from judging its own hearing, which upstream does not do.
            redundant: self.redundant || self.upstream == Some(node),
            pin_broadcast: self.pin_broadcast,
        }
    }
}
