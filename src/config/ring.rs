//! What is fixed for the life of a ring.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::fabric::MTU_MAX;
use crate::wire::seal::{Protection, SessionId};
use crate::wire::totem::{Dialect, Limits, NODES_MAX};

#[derive(Clone, Debug)]
pub struct Config {
    pub dialect: Dialect,
    pub limits: Limits,
    /// Which of the host's redundant rings this is.
    pub ring_number: u8,
    /// The address or network that the configuration names.
    pub configured_address: IpAddr,
    pub group: IpAddr,
    /// `mcastport`, on which this node listens for SIDR requests.
    pub port: u16,
    /// The host's `net_mtu`: the size of a data frame, less Totem's header.
    pub net_mtu: u32,
    pub window_size: u32,
    pub max_messages: u32,
    pub pin_broadcast: bool,
    /// Whether data frames may take several datagrams.
    pub large_frames: bool,
    /// No datagram is larger than this, whatever the port allows.
    pub mtu_limit: u16,
    /// Anything but [`Protection::Off`] needs `keys`.
    pub protection: Protection,
    pub keys: Option<Keys>,
}

impl Config {
    /// A configuration with corosync's defaults, no large frames and no protection.
    pub fn new(dialect: Dialect, configured_address: IpAddr, group: IpAddr, port: u16) -> Self {
        let frame_bytes = if dialect == Dialect::V3 {
            65_536
        } else {
            10_000
        };
        Self {
            dialect,
            limits: Limits {
                frame_bytes,
                nodes: NODES_MAX,
                redundant: false,
            },
            ring_number: 0,
            configured_address,
            group,
            port,
            net_mtu: 1500 - 2 * dialect.data_header_bytes(),
            window_size: 50,
            max_messages: 17,
            pin_broadcast: true,
            large_frames: false,
            mtu_limit: MTU_MAX as u16,
            protection: Protection::Off,
            keys: None,
        }
    }
}

#[derive(Clone)]
pub struct Keys {
    pub authkey: Arc<[u8]>,
    /// The first session's id, which must be random, and new at each start.
    pub session: SessionId,
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keys(..)")
    }
}

/// A ring's second path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alternate {
    pub configured_address: IpAddr,
    pub group: IpAddr,
    pub port: u16,
    pub failover: FailoverConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailoverConfig {
    pub mode: LinkMode,
    /// How long the preferred path must have been armed before the ring goes back to it.
    pub failback_delay: Duration,
}

/// How a ring uses two paths. The names are knet's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkMode {
    /// One path carries the ring.
    Passive,
    /// Every frame takes both paths.
    Active,
}
