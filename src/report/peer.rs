//! What a ring tells about each of its peers.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use crate::time::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStatus {
    /// The peer's address on path 0, by which Totem knows it.
    pub address: IpAddr,
    /// `None` if neither the nodelist nor the peer's messages have told it.
    pub node_id: Option<u32>,
    pub is_listed: bool,
    /// Whether the peer was in the last ring that formed here.
    pub is_member: bool,
    pub reach: Reach,
    /// `None` if nothing shows whether corosync runs there.
    pub is_running: Option<bool>,
    /// One for each of this node's paths.
    pub routes: Vec<RouteStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    Direct,
    /// Tokens or data get there only through the peer with this address.
    Relayed(IpAddr),
    Unreachable,
}

/// How one peer is reached on one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteStatus {
    pub address: Option<IpAddr>,
    /// How data gets to the peer, or `None` if it does not on this path.
    pub carrier: Option<Carrier>,
    /// The largest datagram that gets there.
    pub datagram_limit: Option<u16>,
    /// The round trip and the time last heard are known only of peers that send heartbeats.
    pub round_trip: Option<Duration>,
    pub last_heard: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Carrier {
    Multicast,
    Unicast,
}

/// What a path's own port can carry, beyond what its [`Link`](super::Link) tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Carriage {
    /// Whether the port is active, and data may go by unicast where multicast fails.
    pub has_unicast_data: bool,
    /// Whether the path has no group by its setting, or since the adapter or kernel has none.
    pub is_unicast_only: bool,
}

/// A peer, as a log line names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeName {
    pub node_id: Option<u32>,
    pub address: IpAddr,
}

impl fmt::Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node_id {
            Some(id) => write!(f, "node {id} at {}", self.address),
            None => self.address.fmt(f),
        }
    }
}

/// How a peer is reached, as far as the log tells it. Of two faults, the later variant is the worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PeerState {
    Sound,
    NoMulticast,
    Narrow { limit: u16 },
    NoUnicast,
    Relayed { via: IpAddr },
    Unreachable,
    Stopped,
}

/// The rest of a sentence that starts with the peer's address.
impl fmt::Display for PeerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sound => f.write_str("is reached again"),
            Self::NoMulticast => f.write_str(
                "does not hear our multicast; sending it data by unicast. Check IGMP snooping \
                 (RoCE) or the subnet manager (InfiniBand), or set iba_multicast: no",
            ),
            Self::Narrow { limit } => write!(
                f,
                "gets no datagram of more than {limit} bytes; splitting messages to fit. Check \
                 the MTU of the switches between the nodes"
            ),
            Self::NoUnicast => f.write_str(
                "is reached only by multicast. Check the routes and filters between the nodes",
            ),
            Self::Relayed { via } => write!(
                f,
                "is not reached directly; relaying through {via}. Check the cables, switches and \
                 routes between the nodes"
            ),
            Self::Unreachable => f.write_str(
                "cannot be reached. Check the fabric, and that corosync runs there with the same \
                 settings, and run totemiba-ctl check there",
            ),
            Self::Stopped => f.write_str("has stopped"),
        }
    }
}
