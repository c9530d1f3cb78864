//! The header of the transport's own frames.
//!
//! ```text
//! 0 kind   1 version   2..4 marker   4..6 mcastport
//! ```
//!
//! To upstream's transport the kind is an unknown Totem type, which it logs and drops. Numbers in
//! all our frames are big-endian.

use super::field;

pub const HEADER_BYTES: usize = 6;

/// The first bytes that our frames use. Totem's types are below, and corosync 3's marker above.
const KINDS: std::ops::RangeInclusive<u8> = 0x40..=0x6F;
const VERSION: u8 = 1;
const MARKER: [u8; 2] = [0x1B, 0xA7];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Beacon = 0x40,
    Question = 0x41,
    Answer = 0x42,
    Probe = 0x43,
    Tunnel = 0x44,
    Fragment = 0x45,
    Sealed = 0x46,
    Hello = 0x47,
}

/// The kinds that are sent only to peers that have said that they know them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PeerKind {
    Heartbeat = 0x48,
    Relay = 0x49,
    Bundle = 0x4A,
}

fn header(kind: u8, port: u16) -> [u8; HEADER_BYTES] {
    let [port_high, port_low] = port.to_be_bytes();
    [kind, VERSION, MARKER[0], MARKER[1], port_high, port_low]
}

/// Whether the frame is one of the transport's own, of this or any later version.
pub fn is_ours(frame: &[u8]) -> bool {
    frame.first().is_some_and(|kind| KINDS.contains(kind)) && field(frame, 2) == Some(MARKER)
}

impl Kind {
    /// Every kind, in numerical order.
    const ALL: [Self; 8] = [
        Self::Beacon,
        Self::Question,
        Self::Answer,
        Self::Probe,
        Self::Tunnel,
        Self::Fragment,
        Self::Sealed,
        Self::Hello,
    ];

    pub(super) fn header(self, port: u16) -> [u8; HEADER_BYTES] {
        header(self as u8, port)
    }

    /// `None` also for another cluster's frame, which can share the group but has another port.
    pub fn of(frame: &[u8], port: u16) -> Option<Self> {
        let header = field(frame, 0)?;
        let kind = *Self::ALL.get(usize::from(header[0].checked_sub(*KINDS.start())?))?;
        (kind.header(port) == header).then_some(kind)
    }
}

impl PeerKind {
    pub(super) fn header(self, port: u16) -> [u8; HEADER_BYTES] {
        header(self as u8, port)
    }

    pub fn of(frame: &[u8], port: u16) -> Option<Self> {
        let mut kinds = [Self::Heartbeat, Self::Relay, Self::Bundle].into_iter();
        kinds.find(|kind| kind.begins(frame, port))
    }

    #[inline]
    pub fn begins(self, frame: &[u8], port: u16) -> bool {
        field(frame, 0) == Some(self.header(port))
    }
}
