//! What a ring tells about itself. Times are on the host's clock, [`crate::ring::Host::now`].

use std::net::IpAddr;

use crate::fabric::Port;
use crate::time::Time;

/// The status of one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub local: Option<IpAddr>,
    pub group: IpAddr,
    /// The port, while the path has queues on it.
    pub port: Option<Port>,
    pub link: Link,
    pub link_since: Time,
    /// Whether the IPoIB broadcast record is pinned.
    pub pinned: bool,
    /// Whether the other nodes' multicast is known not to arrive, on any path.
    pub cut_off: bool,
    /// The latest fault, as it is worded in the log, even if it is over.
    pub last_error: Option<(String, Time)>,
    /// When the last of the pending timeouts and backoffs runs out.
    pub last_deadline: Option<Time>,
    pub counters: Counters,
    pub buffers: Buffers,
}

impl Status {
    /// Whether the path is in its group. Sending on the last good group record does not count.
    pub fn joined(&self) -> bool {
        self.link == Link::Joined
    }

    /// The port's MTU, while the port is open and active.
    pub fn port_mtu(&self) -> Option<u16> {
        let port = self.port.as_ref()?;
        port.active.then_some(port.mtu)
    }
}

/// How far a path has come on the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// The address, the device or the carrier is missing.
    Down,
    /// The path is not in the group, and has no record of it.
    Joining,
    /// The path is not in the group, but sends on the last good group record.
    Rejoining,
    Joined,
}

/// A path's failover state, in a ring with two paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathState {
    /// Probes confirm the path in both directions, and no peer's probes show it to have failed.
    Armed,
    /// The path has just failed, and traffic has moved off it.
    Migrated,
    /// The path is being retried, or waits to be confirmed.
    Rearming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailoverStatus {
    /// The path that carries the ring in passive mode.
    pub active: usize,
    pub states: [PathState; 2],
    pub since: [Time; 2],
    /// How often the active path has changed, in either direction.
    pub migrations: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Datagrams posted, so a split frame counts several times.
    pub frames_sent: u64,
    /// Datagrams received from other nodes.
    pub frames_received: u64,
    pub drops: Drops,
    pub joins: u64,
    pub queue_pairs_revived: u64,
    pub ports_opened: u64,
}

/// Why a frame was dropped. Totem repairs the loss of those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropCause {
    /// Not sent: the port is down, or the group or the target is unresolved.
    NoRoute,
    /// Not sent: the send queue is full, or the post failed.
    SendQueue,
    /// Not sent: the message would take more than 255 datagrams, or is too large for any host.
    Oversize,
    /// Too many frames are waiting already.
    NoBuffer,
    /// Not a message that the host can safely be given.
    Malformed,
    /// Meant for another cluster, path, version or node.
    Foreign,
    /// From a node that is not in the nodelist, or from a source address that stays unknown.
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
    /// From a session that has yet to echo our challenge, or from a source address that is new.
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
        std::iter::zip(&mut self.0, other.0).for_each(|(sum, count)| *sum += count);
    }

    pub(crate) fn add(&mut self, cause: DropCause, frames: usize) {
        self.0[cause as usize] += frames as u64;
    }
}

/// How many registered slots are in each state. Every slot is counted exactly once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buffers {
    pub send_free: usize,
    pub send_staged: usize,
    pub send_posted: usize,
    pub receive_free: usize,
    pub receive_posted: usize,
    /// Slots with a frame that waits for the host, or that the host is reading.
    pub receive_held: usize,
}
