//! Plain values that cross the [`Fabric`](super::Fabric) trait.

use super::Error;

/// The space for the global route header (GRH) that precedes every received datagram.
pub const GRH_BYTES: usize = 40;
/// The largest MTU of any port.
pub const MTU_MAX: usize = 4096;
/// The size of a slot. It holds any datagram, and keeps each slot aligned to a cache line.
pub const SLOT_BYTES: usize = (GRH_BYTES + MTU_MAX).next_multiple_of(64);
/// The most completions that one poll returns.
pub const POLL_BATCH: usize = 32;
/// The Q_Key of every queue pair and group in rdma_cm's UDP port space.
pub const UDP_QKEY: u32 = 0x0123_4567;

pub type Gid = [u8; 16];

/// Identifies an rdma_cm id in its events.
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

/// The state of the port that an id is bound to.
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

/// The identity of a port. If any field changes, its queue pairs and address handles are invalid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub device_name: String,
    /// Changes when a device is removed and added again under the same name.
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

/// A UD destination, from a multicast join or a SIDR reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub route: Route,
    pub qpn: u32,
    pub qkey: u32,
}

/// An rdma_cm event. A failure's `status` is usually a negative errno, but zero and SIDR's positive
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
    /// SQE: a send failed. Later sends are flushed, while receives go on.
    SendError,
    /// ERR, or any other state that we never request.
    Error,
}

/// The size of a slab. Send and receive slots are numbered separately, each from zero.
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
    /// Only a failed completion, or the receipt of a solicited send.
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
    /// Whether the datagram wakes a receiver that is armed with [`Wake::Solicited`].
    pub solicited: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct ReceiveRequest {
    pub wr_id: u64,
    pub slot: u16,
}

/// A failed post, of which only the first `posted` requests were queued.
#[derive(Clone, Copy, Debug)]
pub struct PartlyPosted {
    pub posted: usize,
    pub error: Error,
}

/// A work completion. If `status` is not zero, only it and `wr_id` are valid.
#[derive(Clone, Copy, Debug, Default)]
pub struct Completion {
    pub wr_id: u64,
    /// An `ibv_wc_status`.
    pub status: u32,
    /// The length, including [`GRH_BYTES`] whether or not a GRH is present.
    pub byte_len: u32,
    pub sender: Sender,
}

/// A datagram's source, from its receive completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub qpn: u32,
    pub lid: u16,
    pub service_level: u8,
    pub path_bits: u8,
    pub has_grh: bool,
}

/// The completion fields and GRH from which a reply's address handle is made.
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
