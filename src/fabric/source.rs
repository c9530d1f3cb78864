//! Where a received datagram came from, and how.

/// A sender's fabric address, which is the same in its unicast and its multicast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceAddress {
    /// The GID on Ethernet. InfiniBand unicast carries none, so there it is the LID.
    pub port: u128,
    pub qpn: u32,
}

#[cfg(test)]
impl SourceAddress {
    pub fn numbered(qpn: u32) -> Self {
        Self { port: 1, qpn }
    }
}

/// A path receives each kind of traffic on a queue pair of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Unicast,
    Multicast,
}

impl Traffic {
    pub const BOTH: [Self; 2] = [Self::Unicast, Self::Multicast];
}
