//! What a ring beside knet tells of its carrier.

use std::fmt;

use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CarrierStatus {
    /// Why this node sends by knet, or `None` while it sends by RDMA.
    pub on_knet: Option<KnetReason>,
    /// When the carrier last changed, and how often it has.
    pub since: Time,
    pub changes: u64,
}

/// Why knet carries the ring. A number is a node id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KnetReason {
    /// The settings do not ask for RDMA, are wrong, or have just been changed.
    Settings,
    Port,
    Forming,
    Alone,
    Unreachable(u32),
    /// None of several other members answers.
    Isolated,
    PeerNotReady(u32),
    /// The named node has passed on a token by knet, in a ring that was on RDMA.
    TokenByKnet(u32),
    DataLost,
    Waiting,
}

impl KnetReason {
    /// The reason's number in corosync's statistics, and its name in JSON. Scripts rely on both.
    pub fn code(self) -> (u64, &'static str) {
        match self {
            Self::Settings => (1, "settings"),
            Self::Port => (2, "port"),
            Self::Forming => (3, "forming"),
            Self::Alone => (4, "alone"),
            Self::Unreachable(_) => (5, "unreachable"),
            Self::Isolated => (6, "isolated"),
            Self::PeerNotReady(_) => (7, "peer_not_ready"),
            Self::TokenByKnet(_) => (8, "token_by_knet"),
            Self::DataLost => (9, "data_lost"),
            Self::Waiting => (10, "waiting"),
        }
    }

    /// The node that the reason names.
    pub fn node_id(self) -> Option<u32> {
        match self {
            Self::Unreachable(id) | Self::PeerNotReady(id) | Self::TokenByKnet(id) => Some(id),
            _ => None,
        }
    }

    /// Whether the reason is a fault, rather than a part of normal operation.
    pub fn is_fault(self) -> bool {
        !matches!(
            self,
            Self::Settings | Self::Forming | Self::Alone | Self::Waiting
        )
    }
}

impl fmt::Display for KnetReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings => f.write_str("the settings have changed"),
            Self::Port => f.write_str(
                "this node has no working RDMA port. Check the adapter, its driver, the cable and, \
                 on InfiniBand, the subnet manager",
            ),
            Self::Forming => f.write_str("a new membership is forming"),
            Self::Alone => f.write_str("this node is the only member"),
            Self::Unreachable(id) => write!(
                f,
                "node {id} does not answer on RDMA. Check its port, and that its corosync has \
                 totemiba and the same corosync.conf and key"
            ),
            Self::Isolated => f.write_str(
                "no other member answers on RDMA. Check the fabric, and that their corosync has \
                 totemiba and the same corosync.conf and key",
            ),
            Self::PeerNotReady(id) => write!(
                f,
                "node {id} does not reach every member on RDMA. Run `totemiba-ctl status` there"
            ),
            Self::TokenByKnet(id) => write!(
                f,
                "the token came from node {id} by knet, so RDMA has failed between that node and \
                 this one, or earlier in the ring. If this repeats, check the fabric"
            ),
            Self::DataLost => f.write_str(
                "RDMA loses data. Check the fabric for errors, congestion and unequal MTUs",
            ),
            Self::Waiting => f.write_str("RDMA works, but has not done so for long enough yet"),
        }
    }
}
