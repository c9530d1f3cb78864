//! What a ring tells about itself. Times are on the host's clock, [`super::Host::now`].

use std::net::IpAddr;

use crate::fabric::Port;
use crate::time::Time;

/// One path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub local: Option<IpAddr>,
    pub group: IpAddr,
    /// While the path has queues on it.
    pub port: Option<Port>,
    pub link: Link,
    pub link_since: Time,
    /// Whether the IPoIB broadcast record is pinned.
    pub pinned: bool,
    /// Whether the other nodes' multicast is known not to arrive, on any path.
    pub cut_off: bool,
    /// The latest fault, as it is worded in the log, even if it is over.
    pub last_error: Option<(String, Time)>,
    /// When the last of the pending time limits and back-offs runs out.
    pub last_deadline: Option<Time>,
    pub counters: Counters,
    pub buffers: Buffers,
}

impl Status {
    /// Running on the last good group record does not count.
    pub fn joined(&self) -> bool {
        self.link == Link::Joined
    }

    /// While there is an active port.
    pub fn port_mtu(&self) -> Option<u16> {
        self.port
            .as_ref()
            .filter(|port| port.active)
            .map(|port| port.mtu)
    }
}

/// How far a path has come on the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The address, the device or the carrier is missing.
    Down,
    /// Not in the group, and with no record of it.
    Joining,
    /// Not in the group, but sending on its last good record.
    Rejoining,
    Joined,
}

/// What a path is to the ring, when there are two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathState {
    /// Traffic is confirmed on it, with every peer and in both directions.
    Armed,
    /// It has just failed, and traffic has moved off it.
    Migrated,
    /// It is being retried, or waits to be confirmed.
    Rearming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailoverStatus {
    /// The path that carries the ring in passive mode.
    pub active: usize,
    pub states: [PathState; 2],
    pub since: [Time; 2],
    /// In either direction.
    pub migrations: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Datagrams.
    pub frames_sent: u64,
    /// Datagrams from other nodes.
    pub frames_received: u64,
    pub drops: Drops,
    pub joins: u64,
    pub queue_pairs_revived: u64,
    pub ports_opened: u64,
}

/// Why a frame went no further. Totem repairs the loss of those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// Not sent: the port is down, or the group or the target is unresolved.
    NoRoute,
    /// Not sent: the send queue is full, or refused it.
    SendQueue,
    /// Not sent: it would take more than 255 datagrams.
    Oversize,
    /// Too many frames are waiting already.
    NoBuffer,
    /// Not a message that the host can safely be given.
    Malformed,
    /// Meant for another cluster, path, version or node.
    Foreign,
    /// From a node that is not in the nodelist.
    Unlisted,
    /// A message of which a fragment never came.
    Incomplete,
    /// Not sealed, though that is required.
    Plaintext,
    /// Sealed, though protection is off here.
    Sealed,
    /// Altered, or sealed with another key.
    Forged,
    /// Seen before, or our own.
    Replayed,
    /// From a session that has yet to echo our challenge.
    Unproven,
}

impl DropCause {
    pub const ALL: [Self; 13] = [
        Self::NoRoute,
        Self::SendQueue,
        Self::Oversize,
        Self::NoBuffer,
        Self::Malformed,
        Self::Foreign,
        Self::Unlisted,
        Self::Incomplete,
        Self::Plaintext,
        Self::Sealed,
        Self::Forged,
        Self::Replayed,
        Self::Unproven,
    ];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Drops([u64; DropCause::ALL.len()]);

impl Drops {
    pub fn of(&self, cause: DropCause) -> u64 {
        self.0[cause as usize]
    }

    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub(crate) fn count(&mut self, cause: DropCause) {
        self.add(cause, 1);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        (self.0.iter_mut().zip(other.0)).for_each(|(sum, count)| *sum += count);
    }

    pub(crate) fn add(&mut self, cause: DropCause, frames: usize) {
        self.0[cause as usize] += frames as u64;
    }
}

/// Who has the registered slots. Every slot is counted exactly once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    pub send_free: usize,
    pub send_staged: usize,
    pub send_posted: usize,
    pub receive_free: usize,
    pub receive_posted: usize,
    /// Holding a frame that waits for the host, or that the host is reading.
    pub receive_held: usize,
}
