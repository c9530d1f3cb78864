//! What a ring tells about itself.

use super::Time;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// The port's MTU, while there is an active port.
    pub port_mtu: Option<u16>,
    /// Whether the group membership stands. Running on the last good record does not count.
    pub joined: bool,
    /// Whether the IPoIB broadcast record is pinned.
    pub pinned: bool,
    /// When the last of the pending time limits and back-offs runs out.
    pub last_deadline: Option<Time>,
    pub counters: Counters,
    pub buffers: Buffers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    pub frames_sent: u64,
    /// From other nodes.
    pub frames_received: u64,
    /// Frames that were not sent, or not looped back. Totem repairs their loss.
    pub frames_dropped: u64,
    /// Multicasts in a row that the fabric could not take.
    pub multicast_failures: u32,
    pub joins: u64,
    pub queue_pairs_revived: u64,
    pub ports_opened: u64,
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
