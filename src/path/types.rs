//! Plain values that a path and its caller exchange.

use std::net::IpAddr;

use crate::fabric::{Origin, Remote, SourceAddress, Traffic};
use crate::report::Cause;
use crate::wire::greeting::{Greeting, Introduction};

/// The caller's number for a peer. The numbers must be small, as they index a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PeerId(pub u16);

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum To {
    Group,
    /// The audience's group, and a copy from the same slot to the data queue pair of each of its peers.
    All(Audience),
    /// The queue pair that the peer sends from, and that SIDR names.
    Token(PeerId),
    /// The queue pair on which the peer receives multicast.
    Data(PeerId),
    /// The sender of the datagram that is being answered.
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    Messages,
    Hellos,
    /// The only audience without the group.
    Peers,
}

/// Where a peer's queue pairs are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FabricAddress {
    pub remote: Remote,
    /// `None` for a peer that has not told it.
    pub data_qpn: Option<u32>,
}

impl FabricAddress {
    /// The source address of the peer's datagrams on InfiniBand.
    pub fn source_by_lid(self) -> SourceAddress {
        let (port, qpn) = (self.remote.route.dlid.into(), self.remote.qpn);
        SourceAddress { port, qpn }
    }

    /// Whether both name the same port and queue pairs. Two ways there can differ in the rest.
    pub fn is_same_place(self, other: Self) -> bool {
        let (ours, theirs) = (self.remote.route, other.remote.route);
        let has_same_gid = !(ours.is_global && theirs.is_global) || ours.dgid == theirs.dgid;
        let numbers = |it: Self| {
            (
                it.remote.route.dlid,
                it.remote.qpn,
                it.remote.qkey,
                it.data_qpn,
            )
        };
        has_same_gid && numbers(self) == numbers(other)
    }
}

impl From<Remote> for FabricAddress {
    fn from(remote: Remote) -> Self {
        let data_qpn = None;
        Self { remote, data_qpn }
    }
}

/// What a completion tells of a received datagram.
#[derive(Clone, Copy)]
pub(crate) struct Datagram {
    pub len: usize,
    pub traffic: Traffic,
    pub source: SourceAddress,
    /// The sender's IP address, which only RoCE's header or a sealed session gives.
    pub ip: Option<IpAddr>,
    pub origin: Origin,
}

/// What a SIDR resolution is for. A path runs one of each kind at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Target,
    /// The misconfiguration check, which only asks whether a node listens on our `mcastport`.
    Check,
    /// One of the resolutions ahead of need. There are several, as a dead peer holds one up.
    Ahead(u8),
}

impl Purpose {
    pub const ALL: [Self; 6] = [
        Self::Check,
        Self::Target,
        Self::Ahead(0),
        Self::Ahead(1),
        Self::Ahead(2),
        Self::Ahead(3),
    ];

    /// The place in [`Self::ALL`].
    #[inline]
    pub fn index(self) -> usize {
        match self {
            Self::Check => 0,
            Self::Target => 1,
            Self::Ahead(number) => 2 + usize::from(number),
        }
    }
}

/// What a path tells its caller.
pub(crate) enum Event {
    /// The port is open at this address, with new queue pairs.
    Opened(IpAddr),
    Joined,
    /// The fabric has changed, so peers' address handles may be out of date.
    Changed,
    /// The source GID has been replaced, and all peers' address handles have gone with it.
    HandlesLost,
    Resolved(Purpose, Result<Answer, ResolveError>),
    /// A node that knows heartbeats has sent a SIDR request.
    Asked(Introduction),
    /// The peer has its new address handle. `moved` is whether that leads somewhere new.
    HandleMade {
        peer: PeerId,
        moved: bool,
    },
    HandleFailed(PeerId, Cause),
}

/// A peer's SIDR reply.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub remote: Remote,
    /// `None` from upstream's transport, which sends no greeting.
    pub greeting: Option<Greeting>,
    pub introduction: Option<Introduction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResolveError {
    pub cause: Cause,
    pub request_sent: bool,
}

impl ResolveError {
    pub fn before_request(cause: Cause) -> Self {
        let request_sent = false;
        Self {
            cause,
            request_sent,
        }
    }

    /// Whether the peer's kernel has replied that nothing listens on our port. A listener whose
    /// backlog is full rejects a request with another status.
    pub fn is_refusal(self) -> bool {
        const SIDR_UNSUPPORTED: i32 = 1;
        self.request_sent && self.cause == Cause::Event(SIDR_UNSUPPORTED)
    }

    /// Whether a request was sent, and the peer neither accepted nor rejected it.
    pub fn is_unanswered(self) -> bool {
        self.request_sent && !matches!(self.cause, Cause::Event(1..))
    }
}
