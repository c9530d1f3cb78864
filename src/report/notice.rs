//! Everything that a ring logs: each fault with its cause and its remedy.

use std::net::IpAddr;
use std::{fmt, io};

use super::carrier::KnetReason;
use super::key_change::KeyChange;
use super::peer::PeerState;
use super::silence::Silence;
use super::status::DropCause;
use crate::fabric::{Call, Error};
use crate::wire::probe::NodeKey;

/// The values are syslog's priorities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Error = 3,
    Warning = 4,
    Notice = 5,
}

/// A topic has one state at a time, and only a change of it is logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Port,
    Addresses,
    Contact,
    Group,
    Sharing,
    Pin,
    Target,
    Peers,
    Reach,
    QueuePair,
    FrameSize,
    ForeignFrames,
    Keys,
    KeyChange,
    Crypto,
    Failover,
    Migration,
    Carrier,
    Watchdog,
}

impl Topic {
    pub const COUNT: usize = Self::Watchdog as usize + 1;

    /// How many lines may be logged at once. Failback is damped, so every migration can be logged.
    pub fn burst_lines(self) -> u32 {
        if matches!(
            self,
            Self::Failover | Self::Migration | Self::Carrier | Self::Reach | Self::KeyChange
        ) {
            100
        } else {
            10
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Notice {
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
    NoDatagrams {
        local: IpAddr,
    },
    Loopback {
        address: IpAddr,
    },
    NotListed {
        local: IpAddr,
    },
    Unheard(Silence),
    Heard,
    GroupShared {
        group: IpAddr,
    },
    Rebuilding(EndpointFault),
    PortReady {
        local: IpAddr,
        device: String,
        port: u8,
        mtu: u16,
    },
    GroupLost {
        group: IpAddr,
        cause: Cause,
        has_record: bool,
    },
    GroupRefused {
        group: IpAddr,
        /// The line to add to OpenSM's partition file.
        entry: String,
    },
    GroupUnsupported {
        group: IpAddr,
        error: Error,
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
    PeerRefuses {
        peer: IpAddr,
        port: u16,
    },
    PeerAnswers {
        peer: IpAddr,
    },
    Peer {
        peer: IpAddr,
        state: PeerState,
    },
    QueuePairFailed(QpFailure),
    QueuePairWorks,
    Oversize {
        mtu: u16,
    },
    MtuMismatch {
        peer: IpAddr,
        ours: u16,
        theirs: u16,
    },
    Refused {
        reason: Refusal,
        from: Option<IpAddr>,
    },
    /// The string is OpenSSL's own error text.
    CryptoFailed(String),
    Key(KeyChange),
    Resizing {
        bytes: usize,
    },
    CannotResize {
        error: Error,
        bytes: usize,
    },
    PathFailed(PathFault),
    PathArmed,
    Migrated {
        count: u64,
    },
    OnRdma,
    OnKnet(KnetReason),
    NoMulticast,
    StandingAside,
    MulticastReturned,
}

/// Why received frames are dropped, where an operator can act on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Malformed,
    Foreign,
    Unlisted,
    StrayToken,
    Plaintext,
    Sealed,
    Forged,
}

/// Why a path cannot carry the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathFault {
    Local,
    NotHeard(NodeKey),
    NotReached(NodeKey),
    NoUnicast(NodeKey),
    Narrow { limit: u16 },
}

/// Why a group join or a resolution has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Call(Error),
    /// An rdma_cm event's status.
    Event(i32),
    NoAnswer,
}

/// Why a path's endpoint must be destroyed, and its port opened again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EndpointFault {
    Call(Error),
    DeviceGone,
    AddressMoved,
    CompletionQueue,
}

/// Why a queue pair may need reviving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpFailure {
    Call(Error),
    /// An `ibv_wc_status`.
    Completion(u32),
    /// The device raised an asynchronous error event.
    Event,
    Stalled,
}

impl Notice {
    /// The notice for a drop, or `None` for the drops that are part of normal operation.
    pub fn refusal(cause: DropCause, from: Option<IpAddr>) -> Option<Self> {
        let reason = match cause {
            DropCause::Malformed => Refusal::Malformed,
            DropCause::Foreign => Refusal::Foreign,
            DropCause::Unlisted => Refusal::Unlisted,
            DropCause::Plaintext => Refusal::Plaintext,
            DropCause::Sealed => Refusal::Sealed,
            DropCause::Forged => Refusal::Forged,
            _ => return None,
        };
        Some(Self::Refused { reason, from })
    }

    pub fn topic(&self) -> Topic {
        match self {
            Self::NoAddress { .. }
            | Self::CannotOpen { .. }
            | Self::PortDown { .. }
            | Self::NoDatagrams { .. }
            | Self::Rebuilding(_)
            | Self::Resizing { .. }
            | Self::CannotResize { .. }
            | Self::PortReady { .. } => Topic::Port,
            Self::GroupLost { .. }
            | Self::GroupRefused { .. }
            | Self::GroupUnsupported { .. }
            | Self::Joined { .. } => Topic::Group,
            Self::Loopback { .. } | Self::NotListed { .. } => Topic::Addresses,
            Self::Unheard(_) | Self::Heard => Topic::Contact,
            Self::GroupShared { .. } => Topic::Sharing,
            Self::PinLost(_) | Self::Pinned => Topic::Pin,
            Self::TargetUnresolved { .. } | Self::TargetResolved { .. } => Topic::Target,
            Self::PeerRefuses { .. } | Self::PeerAnswers { .. } => Topic::Peers,
            Self::Peer { .. } => Topic::Reach,
            Self::QueuePairFailed(_) | Self::QueuePairWorks => Topic::QueuePair,
            Self::Oversize { .. } | Self::MtuMismatch { .. } => Topic::FrameSize,
            Self::Refused {
                reason:
                    Refusal::Malformed | Refusal::Foreign | Refusal::Unlisted | Refusal::StrayToken,
                ..
            } => Topic::ForeignFrames,
            Self::Refused { .. } => Topic::Keys,
            Self::CryptoFailed(_) => Topic::Crypto,
            Self::Key(_) => Topic::KeyChange,

            Self::PathFailed(_) | Self::PathArmed => Topic::Failover,
            Self::Migrated { .. } => Topic::Migration,
            Self::OnRdma | Self::OnKnet(_) => Topic::Carrier,
            Self::NoMulticast | Self::StandingAside | Self::MulticastReturned => Topic::Watchdog,
        }
    }

    /// [`Level::Notice`] marks the end of a fault.
    pub fn level(&self) -> Level {
        match self {
            Self::NoAddress { .. }
            | Self::CannotOpen { .. }
            | Self::PortDown { .. }
            | Self::NoDatagrams { .. }
            | Self::Loopback { .. }
            | Self::GroupRefused { .. }
            | Self::PeerRefuses { .. }
            | Self::Oversize { .. }
            | Self::MtuMismatch { .. }
            | Self::CryptoFailed(_)
            | Self::CannotResize { .. }
            | Self::NoMulticast
            | Self::StandingAside => Level::Error,
            Self::Rebuilding(_)
            | Self::GroupLost { .. }
            | Self::GroupUnsupported { .. }
            | Self::NotListed { .. }
            | Self::Unheard(_)
            | Self::GroupShared { .. }
            | Self::PinLost(_)
            | Self::Refused { .. }
            | Self::PathFailed(_)
            | Self::TargetUnresolved { .. }
            | Self::QueuePairFailed(_) => Level::Warning,
            Self::PortReady { .. }
            | Self::Joined { .. }
            | Self::Pinned
            | Self::Heard
            | Self::TargetResolved { .. }
            | Self::PeerAnswers { .. }
            | Self::QueuePairWorks
            | Self::PathArmed
            | Self::Migrated { .. }
            | Self::MulticastReturned => Level::Notice,
            Self::Peer {
                state: PeerState::Sound | PeerState::Stopped,
                ..
            } => Level::Notice,
            Self::Peer { .. } => Level::Warning,
            Self::OnKnet(reason) if reason.is_fault() => Level::Warning,
            Self::Key(change) if change.is_fault() => Level::Warning,
            Self::OnRdma | Self::OnKnet(_) | Self::Key(_) | Self::Resizing { .. } => Level::Notice,
        }
    }

    /// Whether no line will say that the fault is over.
    pub fn never_clears(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::CryptoFailed(_))
    }

    /// Whether a notice that is no fault is logged even when no fault came before it.
    pub fn is_milestone(&self) -> bool {
        matches!(
            self,
            Self::PortReady { .. }
                | Self::Joined { .. }
                | Self::Pinned
                | Self::Peer { .. }
                | Self::PathArmed
                | Self::Migrated { .. }
                | Self::OnRdma
                | Self::OnKnet(_)
                | Self::Key(_)
                | Self::Resizing { .. }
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
            Self::NoDatagrams { local } => write!(
                f,
                "the adapter of {local} has no datagram service (iWARP and EFA have none); not \
                 using it. Use an InfiniBand or RoCE adapter, or another transport"
            ),
            Self::Loopback { address } => write!(
                f,
                "{address} is a loopback address, which no other node can reach. If the nodelist \
                 has a name for it, correct that name in the hosts file, /etc/hosts"
            ),
            Self::NotListed { local } => write!(
                f,
                "this node's address {local} is not in the nodelist, so other nodes that run \
                 totemiba ignore it. Add it, or set iba_block_unlisted: no on every node"
            ),
            Self::Unheard(silence) => silence.fmt(f),
            Self::Heard => f.write_str("a listed peer is heard"),
            Self::GroupShared { group } => write!(
                f,
                "multicast group {group} is shared with nodes outside this ring; dropping their \
                 frames. Give each cluster and link its own mcastaddr: the defaults for similar \
                 cluster names can be equal"
            ),
            Self::Rebuilding(fault) => write!(f, "{fault}; opening the port again"),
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
                has_record,
            } => {
                let remedy =
                    cause.remedy("If this lasts, check the subnet manager and the IPoIB interface");
                let meanwhile = if *has_record {
                    ", and using the last group record"
                } else {
                    ""
                };
                write!(
                    f,
                    "not in multicast group {group} ({cause}); joining again{meanwhile}. {remedy}"
                )
            }
            Self::GroupRefused { group, entry } => write!(
                f,
                "multicast group {group} refuses this port; joining again. The first port to join \
                 fixed its rate and MTU, and this one is probably slower or smaller (OpenSM logs \
                 ERR 1B12). Have the group made beforehand: add {entry} to the partition in \
                 OpenSM's partition file, with that partition's TClass if it has one, and restart \
                 OpenSM"
            ),
            Self::GroupUnsupported { group, error } => write!(
                f,
                "this port cannot have multicast group {group} ({error}), so only unicast can carry \
                 data. List the nodes in the nodelist, and set iba_multicast: no"
            ),
            Self::Joined { group } => write!(f, "joined multicast group {group}"),
            Self::PinLost(cause) => write!(
                f,
                "the IPoIB broadcast record is not pinned ({cause}); retrying. Until then a \
                 rejoin can take as long as IPoIB's own"
            ),
            Self::Pinned => f.write_str("pinned the IPoIB broadcast record"),
            Self::TargetUnresolved { peer, cause } => write!(
                f,
                "cannot reach {peer} to pass the token ({cause}); retrying. {}",
                cause.remedy("Check that corosync runs there, with the same mcastport")
            ),
            Self::TargetResolved { peer } => write!(f, "the token's target {peer} is resolved"),
            Self::PeerRefuses { peer, port } => write!(
                f,
                "{peer} is heard in the group, but takes no tokens on port {port}; leaving it out \
                 of the membership. Give every node the same mcastport"
            ),
            Self::PeerAnswers { peer } => write!(f, "{peer} takes tokens now"),
            Self::Peer { peer, state } => write!(f, "{peer} {state}"),
            Self::QueuePairFailed(failure) => write!(
                f,
                "a queue pair failed ({failure}); reviving it. If this repeats, check the link \
                 and the kernel's log"
            ),
            Self::QueuePairWorks => f.write_str("the queue pairs work again"),
            Self::Oversize { mtu } => write!(
                f,
                "dropping messages that would take more than 255 datagrams at MTU {mtu}. Raise \
                 the MTU of the link, or lower netmtu"
            ),
            Self::MtuMismatch { peer, ours, theirs } => write!(
                f,
                "{peer} has MTU {theirs} and this node has {ours}, so its large frames will be lost. \
                 Upgrade totemiba there, or set iba_mtu: {ours} there"
            ),
            Self::Refused {
                reason,
                from: Some(from),
            } => write!(f, "dropping frames from {from}: {reason}"),
            Self::Refused { reason, from: None } => write!(f, "dropping frames: {reason}"),
            Self::CryptoFailed(error) => write!(
                f,
                "dropping frames that OpenSSL fails to seal or open ({error}). Check the free \
                 memory, and OpenSSL's providers"
            ),
            Self::Key(change) => change.fmt(f),
            Self::Resizing { bytes } => write!(
                f,
                "opening the port again with queues of {} KiB, for window_size and max_messages",
                bytes / 1024
            ),
            Self::CannotResize { error, bytes } => write!(
                f,
                "cannot have queues of {} KiB ({error}); keeping the smaller ones, so bursts may \
                 be lost and repeated. Lower window_size and max_messages, or raise the \
                 locked-memory limit, and reload",
                bytes / 1024
            ),
            Self::PathFailed(fault) => write!(
                f,
                "failed ({fault}); retrying every 2 s. Check this path's cables and switches"
            ),
            Self::PathArmed => f.write_str("armed"),
            Self::Migrated { count } => write!(f, "now carries the ring (migration {count})"),
            Self::OnRdma => f.write_str("RDMA carries the ring"),
            Self::OnKnet(reason) => write!(f, "knet carries the ring: {reason}"),
            Self::NoMulticast => f.write_str(
                "tokens arrive, but the other nodes' multicast does not. Check IGMP snooping on \
                 the switches (RoCE) or the subnet manager (InfiniBand)",
            ),
            Self::StandingAside => f.write_str(
                "the other nodes hear each other; leaving the ring to them until their multicast \
                 arrives here",
            ),
            Self::MulticastReturned => f.write_str("the other nodes' multicast arrives again"),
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
             IPoIB or RoCE address. If it is on a bridge, Soft-RoCE belongs on the bridge and not \
             on its port"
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

impl Cause {
    fn remedy(self, usual: &'static str) -> &'static str {
        match self {
            Self::Call(Error {
                errno: libc::ENOMEM,
                ..
            }) => {
                "Raise the locked-memory limit (LimitMEMLOCK=infinity, ulimit -l), or free memory \
                 and adapter resources"
            }
            _ => usual,
        }
    }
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

impl fmt::Display for EndpointFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::DeviceGone => f.write_str("the RDMA device was removed or has failed"),
            Self::AddressMoved => f.write_str("our address has a new port, GID or P_Key"),
            Self::CompletionQueue => f.write_str("a completion queue has failed"),
        }
    }
}

impl fmt::Display for QpFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(f),
            Self::Completion(status) => write!(f, "completion status {status}"),
            Self::Event => f.write_str("the device reported an error"),
            Self::Stalled => f.write_str("sends do not complete"),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Malformed => {
                "they are not messages of this corosync version. Check what else uses mcastaddr"
            }
            Self::Foreign => {
                "they have another mcastport or come from a later release. Give a cluster's \
                 nodes one mcastport, and each cluster and link its own mcastaddr"
            }
            Self::Unlisted => {
                "the sender is not in the nodelist. Add it, admit all nodes with \
                 iba_block_unlisted: no, or give its cluster another mcastaddr"
            }
            Self::StrayToken => {
                "they are tokens for another node. That passes once their sender has found its \
                 new address, as after a subnet manager has reassigned LIDs"
            }
            Self::Plaintext => {
                "they are not sealed, and this node requires protection. Turn it on there too, or \
                 give that cluster another mcastaddr"
            }
            Self::Sealed => {
                "they are sealed, and protection is off on this node. Turn it on here too, or give \
                 that cluster another mcastaddr"
            }
            Self::Forged => {
                "they fail authentication, so they were altered or the sender has another key. \
                 Give every node the same authkey, and another cluster another mcastaddr"
            }
        })
    }
}

impl fmt::Display for PathFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("our own port is down, or not in the group"),
            Self::NotHeard(node) => write!(f, "node {node} is heard only on the other path"),
            Self::NotReached(node) => write!(f, "node {node} hears us only on the other path"),
            Self::Narrow { limit } => write!(f, "datagrams of more than {limit} bytes are lost"),
            Self::NoUnicast(node) => write!(f, "tokens reach node {node} only on the other path"),
        }
    }
}
