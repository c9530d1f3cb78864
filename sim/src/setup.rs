//! What a simulated cluster is made of.

use std::net::IpAddr;
use std::time::Duration;

use totemiba::ring::{Alternate, Config, FailoverConfig, Keys, LinkMode, Multicast, Options};
use totemiba::wire::seal::Protection;
use totemiba::wire::totem::Dialect;

use crate::agenda::ms;
use crate::fabric::{Personality, Traits};
use crate::totem::{Family, NodeId, Nodes, Tuning};

pub const MCASTPORT: u16 = 5405;

/// The index of one of a node's addresses: a ring of two, or a path of its only ring.
pub type LinkId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OnePath,
    /// Each ring has a Totem of its own.
    TwoRings(Cabling),
    TwoPaths(Cabling, LinkMode),
}

/// Where a node's two links are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cabling {
    OnePort,
    /// Two ports, on two subnets.
    OneAdapter,
    /// Two adapters, on the same subnet.
    OneFabric,
    /// Two adapters, on two subnets.
    Apart,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub traits: Traits,
    pub nodes: NodeId,
    pub layout: Layout,
    pub family: Family,
    pub tuning: Tuning,
    pub ipv6: bool,
    pub pin_broadcast: bool,
    pub protection: Protection,
    pub large_frames: bool,
    pub has_nodelist: bool,
    pub failback_delay: Duration,
    /// The hosts run no Totem: a test makes their calls, and reads what they are given.
    pub scripted: bool,
    /// The node that looks to the others like corosync's own transport. It has one path.
    pub upstream: Option<NodeId>,
    /// The nodes that say nothing of heartbeats, as the first release, and so use none.
    pub first_release: Nodes,
    pub multicast: Multicast,
    /// For a ring beside knet, the latency of knet.
    pub knet: Option<Duration>,
    /// For how long each datagram that a node sends or receives keeps its loop busy.
    pub datagram_cost: Duration,
}

impl Setup {
    pub fn new(personality: Personality, nodes: NodeId) -> Self {
        Self {
            traits: Traits::of(personality),
            nodes,
            layout: Layout::OnePath,
            family: Family::V2,
            tuning: Tuning::default(),
            ipv6: false,
            pin_broadcast: false,
            protection: Protection::Off,
            large_frames: false,
            has_nodelist: false,
            failback_delay: ms(2000),
            scripted: false,
            upstream: None,
            first_release: Nodes::default(),
            multicast: Multicast::Auto,
            knet: None,
            datagram_cost: Duration::ZERO,
        }
    }

    pub fn beside_knet(self, latency: Duration) -> Self {
        Self {
            knet: Some(latency),
            family: Family::V3,
            large_frames: true,
            has_nodelist: true,
            ..self
        }
    }

    pub fn ring_count(&self) -> usize {
        1 + usize::from(matches!(self.layout, Layout::TwoRings(_)))
    }

    pub fn cabling(&self) -> Option<Cabling> {
        match self.layout {
            Layout::OnePath => None,
            Layout::TwoRings(cabling) | Layout::TwoPaths(cabling, _) => Some(cabling),
        }
    }

    pub fn address(&self, link: LinkId, node: NodeId) -> IpAddr {
        let [_, _, high, low] = node.to_be_bytes();
        match self.ipv6 {
            true => [0xfd00, 0, 0, link as u16, 0, 0, 0, node as u16].into(),
            false => [10, link as u8, high, low].into(),
        }
    }

    pub fn group(&self, link: LinkId) -> IpAddr {
        match self.ipv6 {
            true => [0xff05, 0, 0, 0, 0, 0, 0, 1 + link as u16].into(),
            false => [239, 255, 0, 1 + link as u8].into(),
        }
    }

    /// A ring's configuration. Its session id is a placeholder, which each start replaces.
    pub fn config(&self, ring: usize, node: NodeId) -> Config {
        let dialect = match self.family {
            Family::V1 => Dialect::V1,
            Family::V2 => Dialect::V2,
            Family::V3 => Dialect::V3,
        };
        let port = MCASTPORT + 2 * ring as u16;
        let mut config = Config {
            ring_number: ring as u8,
            window_size: self.tuning.window_size,
            max_messages: self.tuning.max_messages,
            pin_broadcast: self.pin_broadcast,
            large_frames: self.large_frames,
            protection: self.protection,
            keys: Some(Keys {
                authkey: [7; 128].into(),
                session: Default::default(),
            }),
            ..Config::new(dialect, self.address(ring, node), self.group(ring), port)
        };
        let netmtu = match self.large_frames {
            true => config.limits.frame_bytes,
            false => 1500,
        };
        config.net_mtu = (netmtu - self.family.data_header_bytes()) as u32;
        // This turns off the multicast watchdog, which upstream does not have.
        config.limits.redundant = self.upstream == Some(node);
        config
    }

    pub fn options(&self, node: NodeId) -> Options {
        let mut options = Options::default();
        let is_old = self.upstream == Some(node) || self.first_release.contains(node);
        options.multicast = if is_old {
            Multicast::Yes
        } else {
            self.multicast
        };
        options
    }

    pub fn alternate(&self, node: NodeId) -> Option<Alternate> {
        let Layout::TwoPaths(_, mode) = self.layout else {
            return None;
        };
        (self.upstream != Some(node)).then(|| Alternate {
            configured_address: self.address(1, node),
            group: self.group(1),
            port: MCASTPORT + u16::from(self.family == Family::V3),
            failover: FailoverConfig {
                mode,
                failback_delay: self.failback_delay,
            },
        })
    }
}
