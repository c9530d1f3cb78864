//! The settings that [`Config`](super::Config) has no field for. Callers build that struct field by
//! field, so it cannot grow.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    pub multicast: Multicast,
    /// The DSCP of every datagram, from 0 to 63. `None` leaves the choice to rdma_cm.
    pub dscp: Option<u8>,
    /// The service level of every datagram, from 0 to 15. `None` leaves the choice to rdma_cm.
    pub service_level: Option<u8>,
    /// The knet link whose addresses are on RDMA ports, for a ring beside knet.
    pub knet_link: Option<u8>,
    /// The path that carries a passive ring while both work: the one with the higher
    /// `knet_link_priority`, and otherwise path 0.
    pub preferred_path: u8,
}

/// How Totem's multicasts travel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Multicast {
    /// By multicast to the peers that hear it, and by unicast to the others.
    #[default]
    Auto,
    /// Only by unicast. No group is joined, and every listed node must run totemiba.
    No,
    /// Only by multicast.
    Yes,
}

impl Multicast {
    /// The value's name in the configuration.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::No => "no",
            Self::Yes => "yes",
        }
    }
}
