//! Plain values that a path and its caller exchange.

use std::net::IpAddr;

use crate::fabric::{Origin, Remote, SourceAddress, Traffic};
use crate::report::Cause;
use crate::wire::greeting::Greeting;

/// A path's destinations, each of which has an address handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum To {
    Group,
    /// The peer that the caller has chosen for its unicast.
    Target,
    /// The sender of the datagram that is being answered.
    Reply,
}

/// What a completion tells of a received datagram.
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
}

/// What a path tells its caller.
pub(crate) enum Event {
    /// The port is open at this address, with new queue pairs.
    Opened(IpAddr),
    Joined,
    /// The fabric has changed, so the target's address handle may be out of date.
    TargetStale,
    Resolved(Purpose, Result<Answer, ResolveError>),
    /// [`To::Target`] has its new address handle. `moved` is whether that leads somewhere new.
    TargetReady {
        moved: bool,
    },
}

/// A peer's SIDR reply.
pub(crate) struct Answer {
    pub remote: Remote,
    /// `None` from upstream's transport, which sends no greeting.
    pub greeting: Option<Greeting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResolveError {
    pub cause: Cause,
    pub request_sent: bool,
}

impl ResolveError {
    pub(super) fn before_request(cause: Cause) -> Self {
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
