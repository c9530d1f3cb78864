//! Everything that a ring logs: each fault with its cause and its remedy.

use std::net::IpAddr;
use std::{fmt, io};

use crate::fabric::{Call, Error};

/// Numbered as syslog's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Error = 3,
    Warning = 4,
    Notice = 5,
}

/// A topic has one state at a time, and only a change of it is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Topic {
    Port,
    Group,
    Pin,
    Target,
    QueuePair,
    FrameSize,
    Hearing,
}

impl Topic {
    pub const COUNT: usize = Self::Hearing as usize + 1;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Notice {
    NoAddress {
        configured: IpAddr,
    },
    CannotOpen {
        local: IpAddr,
        error: Error,
        needed_bytes: usize,
        limit_bytes: Option<u64>,
    },
    PortDown {
        local: IpAddr,
    },
    Rebuilding(Breakage),
    PortReady {
        local: IpAddr,
        device: String,
        port: u8,
        mtu: u16,
    },
    GroupLost {
        group: IpAddr,
        cause: Cause,
        bridged: bool,
    },
    Joined {
        group: IpAddr,
    },
    PinLost(Cause),
    Pinned,
    TargetUnresolved {
        peer: IpAddr,
        cause: Cause,
    },
    TargetResolved {
        peer: IpAddr,
    },
    QueuePairFailed(Failure),
    QueuePairWorks,
    Oversize {
        mtu: u16,
    },
    NoMulticast,
    StandingAside,
    HearingAgain,
}

/// Why a join or a resolution came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Call(Error),
    /// An rdma_cm event's status.
    Event(i32),
    NoAnswer,
}

/// Why everything on a port has to be made anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Breakage {
    Call(Error),
    DeviceGone,
    AddressMoved,
    CompletionQueue,
}

/// Why a queue pair is in doubt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Call(Error),
    /// An `ibv_wc_status`.
    Completion(u32),
    Event,
    Stalled,
}

impl Notice {
    pub fn topic(&self) -> Topic {
        match self {
            Self::NoAddress { .. }
            | Self::CannotOpen { .. }
            | Self::PortDown { .. }
            | Self::Rebuilding(_)
            | Self::PortReady { .. } => Topic::Port,
            Self::GroupLost { .. } | Self::Joined { .. } => Topic::Group,
            Self::PinLost(_) | Self::Pinned => Topic::Pin,
            Self::TargetUnresolved { .. } | Self::TargetResolved { .. } => Topic::Target,
            Self::QueuePairFailed(_) | Self::QueuePairWorks => Topic::QueuePair,
            Self::Oversize { .. } => Topic::FrameSize,
            Self::NoMulticast | Self::StandingAside | Self::HearingAgain => Topic::Hearing,
        }
    }

    /// [`Level::Notice`] marks the end of a fault.
    pub fn level(&self) -> Level {
        match self {
            Self::NoAddress { .. }
            | Self::CannotOpen { .. }
            | Self::PortDown { .. }
            | Self::Oversize { .. }
            | Self::NoMulticast
            | Self::StandingAside => Level::Error,
            Self::Rebuilding(_)
            | Self::GroupLost { .. }
            | Self::PinLost(_)
            | Self::TargetUnresolved { .. }
            | Self::QueuePairFailed(_) => Level::Warning,
            Self::PortReady { .. }
            | Self::Joined { .. }
            | Self::Pinned
            | Self::TargetResolved { .. }
            | Self::QueuePairWorks
            | Self::HearingAgain => Level::Notice,
        }
    }

    /// Whether good news is worth a line even when no fault came before it.
    pub fn is_milestone(&self) -> bool {
        matches!(
            self,
            Self::PortReady { .. } | Self::Joined { .. } | Self::Pinned
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAddress { configured } => write!(
                f,
                "no interface has an address that matches {configured}; waiting for one. Check \
                 the interface, and bindnetaddr or the nodelist"
            ),
            Self::CannotOpen {
                local,
                error,
                needed_bytes,
                limit_bytes,
            } => cannot_open(f, *local, *error, *needed_bytes, *limit_bytes),
            Self::PortDown { local } => write!(
                f,
                "the RDMA port of {local} is down; waiting for it. Check the cable, the \
                 interface and, on InfiniBand, the subnet manager"
            ),
            Self::Rebuilding(breakage) => write!(f, "{breakage}; opening the port again"),
            Self::PortReady {
                local,
                device,
                port,
                mtu,
            } => {
                write!(f, "{local} is on {device} port {port}, MTU {mtu}")
            }
            Self::GroupLost {
                group,
                cause,
                bridged,
            } => {
                let meanwhile = if *bridged {
                    ", and using the last group record"
                } else {
                    ""
                };
                write!(
                    f,
                    "not in multicast group {group} ({cause}); joining again{meanwhile}. If this \
                     lasts, check the subnet manager and the IPoIB interface"
                )
            }
            Self::Joined { group } => write!(f, "joined multicast group {group}"),
            Self::PinLost(cause) => write!(
                f,
                "the IPoIB broadcast record is not pinned ({cause}); retrying. Until then a \
                 rejoin can take as long as IPoIB's own"
            ),
            Self::Pinned => f.write_str("pinned the IPoIB broadcast record"),
            Self::TargetUnresolved { peer, cause } => write!(
                f,
                "cannot reach {peer} to pass the token ({cause}); retrying. Check that corosync \
                 runs there, with the same mcastport"
            ),
            Self::TargetResolved { peer } => write!(f, "the token's target {peer} is resolved"),
            Self::QueuePairFailed(failure) => write!(
                f,
                "a queue pair failed ({failure}); reviving it. If this repeats, check the link \
                 and the kernel's log"
            ),
            Self::QueuePairWorks => f.write_str("the queue pairs work again"),
            Self::Oversize { mtu } => write!(
                f,
                "dropping messages that exceed the port's MTU of {mtu}. Raise the MTU of the \
                 link, or lower netmtu"
            ),
            Self::NoMulticast => f.write_str(
                "tokens arrive, but the other nodes' multicast does not. Check IGMP snooping on \
                 the switches (RoCE) or the subnet manager (InfiniBand)",
            ),
            Self::StandingAside => f.write_str(
                "the other nodes hear each other; leaving the ring to them until their multicast \
                 arrives here",
            ),
            Self::HearingAgain => f.write_str("the other nodes' multicast arrives again"),
        }
    }
}

fn cannot_open(
    f: &mut fmt::Formatter<'_>,
    local: IpAddr,
    error: Error,
    needed_bytes: usize,
    limit_bytes: Option<u64>,
) -> fmt::Result {
    match (error.call, error.errno) {
        (Call::OpenChannel, libc::ENOENT) => {
            f.write_str("the kernel's RDMA connection manager is missing: load module rdma_ucm")
        }
        (Call::OpenChannel, libc::ENODEV) => f.write_str(
            "there is no RDMA device: load the adapter's driver and module ib_uverbs, and install \
             its libibverbs provider",
        ),
        (Call::Bind, libc::EADDRNOTAVAIL) => {
            write!(f, "no interface has the address {local}: restore it")
        }
        (Call::Bind, libc::ENODEV) => write!(
            f,
            "the interface of {local} has no RDMA device: check `rdma link`, and that this is an \
             IPoIB or RoCE address"
        ),
        (_, libc::EADDRINUSE) => write!(
            f,
            "another RDMA program listens on mcastport at {local}: stop it, or change mcastport"
        ),
        (_, libc::ENOMEM | libc::EPERM) => {
            let limit =
                limit_bytes.map_or("unlimited".into(), |bytes| format!("{} KiB", bytes / 1024));
            write!(
                f,
                "cannot allocate RDMA resources, which lock at least {} KiB; the locked-memory \
                 limit is {limit}: raise it (LimitMEMLOCK=infinity, ulimit -l), or free memory \
                 and adapter resources",
                needed_bytes / 1024
            )
        }
        _ => write!(
            f,
            "cannot use RDMA at {local}: check the device and the kernel's log"
        ),
    }?;
    write!(f, " ({error}); retrying")
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Call(error) => error.fmt(f),
            Self::Event(status @ ..0) => {
                io::Error::from_raw_os_error(status.saturating_neg()).fmt(f)
            }
            Self::Event(status) => write!(f, "refused with status {status}"),
            Self::NoAnswer => f.write_str("no answer"),
        }
    }
}

impl fmt::Display for Breakage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::DeviceGone => f.write_str("the RDMA device was removed or has failed"),
            Self::AddressMoved => f.write_str("our address has a new port, GID or P_Key"),
            Self::CompletionQueue => f.write_str("a completion queue has failed"),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::Completion(status) => write!(f, "completion status {status}"),
            Self::Event => f.write_str("the device reported an error"),
            Self::Stalled => f.write_str("sends do not complete"),
        }
    }
}
