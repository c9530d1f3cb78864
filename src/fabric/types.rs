//! Plain values that cross the [`Fabric`](super::Fabric) trait.

use super::Error;

/// The room for a routing header that precedes every received datagram.
pub const GRH_BYTES: usize = 40;
/// The largest MTU of any port.
pub const MTU_MAX: usize = 4096;
/// No arrival can overflow a slot, and each starts on a cache line.
pub const SLOT_BYTES: usize = (GRH_BYTES + MTU_MAX).next_multiple_of(64);
/// The most completions that one poll returns.
pub const POLL_BATCH: usize = 32;
/// The Q_Key of every queue pair and group in rdma_cm's UDP port space.
pub const UDP_QKEY: u32 = 0x0123_4567;

pub type Gid = [u8; 16];

/// Names an id in its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSpace {
    Udp,
    Ipoib,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}

/// A port as an id bound to it sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub binding: Binding,
    pub link_layer: LinkLayer,
    pub active: bool,
    /// The active MTU in bytes.
    pub mtu: u16,
    /// Zero on Ethernet.
    pub lid: u16,
}

/// What queue pairs and address handles are tied to: if any of it changes, they are useless.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub device_name: String,
    /// Differs between a device and its namesake that was added again.
    pub device_key: u64,
    pub port: u8,
    pub gid: Gid,
    pub gid_index: u32,
    pub pkey: u16,
    pub pkey_index: u16,
}

/// The attributes of an address handle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Route {
    pub dgid: Gid,
    pub dlid: u16,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub service_level: u8,
    pub source_path_bits: u8,
    pub static_rate: u8,
    pub is_global: bool,
    pub port: u8,
}

/// Where to send: what a join or a SIDR reply tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub route: Route,
    pub qpn: u32,
    pub qkey: u32,
}

/// A failure's `status` is rdma_cm's: usually a negative errno, but zero and SIDR's positive
/// codes occur too.
#[derive(Debug)]
pub enum CmEvent<Request> {
    AddressResolved,
    RouteResolved,
    /// A SIDR reply. Private data arrives padded with zeros.
    Established {
        remote: Remote,
        private_data: Vec<u8>,
    },
    /// An address, route or connect error, an unreachable peer or a rejection.
    Unresolved {
        status: i32,
    },
    Request {
        request: Request,
        private_data: Vec<u8>,
    },
    Joined(Remote),
    MulticastError {
        status: i32,
    },
    AddressChange,
    DeviceRemoval,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AsyncEvent {
    Port { port: u8, change: PortChange },
    QpError { qpn: u32 },
    CqError { key: u64 },
    DeviceFatal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChange {
    Active,
    Error,
    Reregister,
    Lid,
    SubnetManager,
    Pkey,
    Gid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QpState {
    Reset,
    Init,
    ReadyToReceive,
    ReadyToSend,
    /// A send failed: later ones are flushed, while receives go on.
    SendError,
    /// Also stands for any state that we never ask for.
    Error,
}

/// Send and receive slots are numbered apart, each from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlabLayout {
    pub send_slots: u16,
    pub receive_slots: u16,
}

impl SlabLayout {
    pub fn bytes(self) -> usize {
        (usize::from(self.send_slots) + usize::from(self.receive_slots)) * SLOT_BYTES
    }
}

/// Which completions raise a notification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Any,
    /// Only a failure, or the arrival of a frame that its sender marked.
    Solicited,
}

pub struct SendRequest<'a, Ah> {
    pub wr_id: u64,
    pub slot: u16,
    pub len: u16,
    pub ah: &'a Ah,
    pub qpn: u32,
    pub qkey: u32,
    pub signalled: bool,
    /// Whether its arrival wakes a receiver that waits for [`Wake::Solicited`].
    pub solicited: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest {
    pub wr_id: u64,
    pub slot: u16,
}

/// A chain of which only the first `posted` requests were taken.
#[derive(Clone, Copy, Debug)]
pub struct PartlyPosted {
    pub posted: usize,
    pub error: Error,
}

/// Unless `status` is zero, only it and `wr_id` mean anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    pub wr_id: u64,
    /// An `ibv_wc_status`.
    pub status: u32,
    /// Counts [`GRH_BYTES`], header or no header.
    pub byte_len: u32,
    pub sender: Sender,
}

/// What a receive completion says of the frame's source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub qpn: u32,
    pub lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub has_grh: bool,
}

/// All that is needed to answer a frame.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub sender: Sender,
    pub grh: [u8; GRH_BYTES],
}

/// Why a path's file descriptor woke the loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ready {
    /// A completion queue's notification.
    pub completions: bool,
    /// An rdma_cm or asynchronous event.
    pub events: bool,
}
