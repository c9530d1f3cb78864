//! The header layouts of corosync 1.4, 2.x and 3.x.

use std::net::IpAddr;

use crate::wire::field;

/// The bytes that corosync reads of any token: it copies the largest size, whatever the length.
pub const HOST_READS_BYTES: usize = 1090;
/// Corosync's `PROCESSOR_COUNT_MAX`, unless it is built with a small footprint.
pub const NODES_MAX: usize = 384;

pub(super) const ORF_TOKEN: u8 = 0;
pub(super) const DATA: u8 = 1;
pub(super) const MERGE_DETECT: u8 = 2;
pub(super) const JOIN: u8 = 3;
pub(super) const COMMIT_TOKEN: u8 = 4;
pub(super) const HOLD_CANCEL: u8 = 5;
pub(super) const RING_TESTS: [u8; 2] = [6, 7];
/// A `totem_ip_address`: node id, family, address.
const ADDRESS_BYTES: usize = 22;

/// The message layouts of one major version of corosync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    V1,
    V2,
    V3,
}

/// The types of message that the transport treats differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    RegularToken,
    Data,
    Join,
    Other,
}

/// The sequence numbers in a regular token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// The highest message number sent.
    pub seq: u32,
    /// "All received up to": every node has every message up to this number.
    pub aru: u32,
}

pub(super) struct Layout {
    marker: u16,
    marker_offset: usize,
    pub type_offset: usize,
    /// The offset of the header's node id.
    pub sender_offset: usize,
    pub header_bytes: usize,
    /// The size of a node's entry in a membership list.
    pub node_bytes: usize,
    pub ring_id_bytes: usize,
}

/// A message, and the byte order of its sender.
#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub bytes: &'a [u8],
    big_endian: bool,
}

impl Reader<'_> {
    #[inline]
    pub(super) fn short(self, offset: usize) -> Option<u16> {
        self.number(offset, u16::from_be_bytes, u16::from_le_bytes)
    }

    #[inline]
    pub(super) fn word(self, offset: usize) -> Option<u32> {
        self.number(offset, u32::from_be_bytes, u32::from_le_bytes)
    }

    #[inline]
    pub(super) fn long(self, offset: usize) -> Option<u64> {
        self.number(offset, u64::from_be_bytes, u64::from_le_bytes)
    }

    #[inline(always)]
    fn number<const N: usize, T>(
        self,
        offset: usize,
        big: fn([u8; N]) -> T,
        little: fn([u8; N]) -> T,
    ) -> Option<T> {
        let bytes = field(self.bytes, offset)?;
        Some(if self.big_endian {
            big(bytes)
        } else {
            little(bytes)
        })
    }
}

impl Dialect {
    /// The size of a data message's header. Recovery wraps a message in a second one.
    pub fn data_header_bytes(self) -> u32 {
        let layout = self.layout();
        (layout.header_bytes + layout.node_bytes + layout.ring_id_bytes + 16) as u32
    }

    /// Whether the frame starts with a Totem header.
    pub fn is_message(self, frame: &[u8]) -> bool {
        self.reader(frame).is_some()
    }

    /// Classifies by the type byte alone, as do the hosts that cannot take a join during a flush.
    pub fn kind(self, frame: &[u8]) -> Kind {
        match frame.get(self.layout().type_offset) {
            Some(&ORF_TOKEN) => Kind::RegularToken,
            Some(&DATA) => Kind::Data,
            Some(&JOIN) => Kind::Join,
            _ => Kind::Other,
        }
    }

    pub(crate) fn is_hold_cancel(self, frame: &[u8]) -> bool {
        frame.get(self.layout().type_offset) == Some(&HOLD_CANCEL)
    }

    /// `None` for anything but a regular token.
    pub fn progress(self, frame: &[u8]) -> Option<Progress> {
        let (layout, message) = (self.layout(), self.reader(frame)?);
        if frame.get(layout.type_offset) != Some(&ORF_TOKEN) {
            return None;
        }
        Some(Progress {
            seq: message.word(layout.header_bytes)?,
            aru: message.word(layout.header_bytes + 8)?,
        })
    }

    /// On 1.4 and 2.x, a node's entry ends in its address on each of two rings.
    pub(super) fn ring_address(
        self,
        message: Reader<'_>,
        entry: usize,
        ring: usize,
    ) -> Option<IpAddr> {
        let offset = entry + self.layout().node_bytes - (2 - ring.min(1)) * ADDRESS_BYTES;
        match i32::from(message.short(offset + 4)?) {
            libc::AF_INET => field::<4>(message.bytes, offset + 6).map(Into::into),
            libc::AF_INET6 => field::<16>(message.bytes, offset + 6).map(Into::into),
            _ => None,
        }
    }

    /// Senders use their own byte order, and show it in the header's marker.
    pub(super) fn reader(self, bytes: &[u8]) -> Option<Reader<'_>> {
        let layout = self.layout();
        let marker = field(bytes.get(..layout.header_bytes)?, layout.marker_offset)?;
        let big_endian = marker == layout.marker.to_be_bytes();
        (big_endian || marker == layout.marker.to_le_bytes())
            .then_some(Reader { bytes, big_endian })
    }

    pub(super) fn layout(self) -> Layout {
        match self {
            Self::V1 | Self::V2 => Layout {
                marker: 0xFF22,
                marker_offset: 2,
                type_offset: 0,
                sender_offset: 4,
                header_bytes: 8,
                node_bytes: if self == Self::V1 { 44 } else { 45 },
                ring_id_bytes: 30,
            },
            Self::V3 => Layout {
                marker: 0xC070,
                marker_offset: 0,
                type_offset: 3,
                sender_offset: 5,
                header_bytes: 13,
                node_bytes: 4,
                ring_id_bytes: 12,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2_TOKEN: [u8; 20] = [
        0, 0, 0x22, 0xFF, 1, 0, 0, 0, 9, 0, 0, 0, 5, 0, 0, 0, 7, 0, 0, 0,
    ];
    const V3_BIG_ENDIAN_TOKEN: [u8; 25] = [
        0xC0, 0x70, 3, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 9, 0, 0, 0, 5, 0, 0, 0, 7,
    ];

    #[test]
    fn reads_a_token_in_either_byte_order() {
        let progress = Some(Progress { seq: 9, aru: 7 });
        assert_eq!(Dialect::V1.progress(&V2_TOKEN), progress);
        assert_eq!(Dialect::V2.progress(&V2_TOKEN), progress);
        assert_eq!(Dialect::V3.progress(&V3_BIG_ENDIAN_TOKEN), progress);
    }

    #[test]
    fn a_short_or_foreign_frame_shows_no_progress() {
        for len in 0..V2_TOKEN.len() {
            assert_eq!(Dialect::V2.progress(&V2_TOKEN[..len]), None);
            assert_eq!(Dialect::V2.is_message(&V2_TOKEN[..len]), len >= 8);
        }
        assert!(!Dialect::V3.is_message(&V2_TOKEN));
    }

    #[test]
    fn a_join_is_told_by_its_type() {
        let mut join = V2_TOKEN;
        join[0] = JOIN;
        assert_eq!(Dialect::V2.kind(&join), Kind::Join);
        assert_eq!(Dialect::V2.progress(&join), None);
        assert_eq!(Dialect::V2.kind(&V2_TOKEN), Kind::RegularToken);
        assert_eq!(Dialect::V3.kind(&[0x70, 0xC0, 3, JOIN]), Kind::Join);
        assert_eq!(Dialect::V3.kind(&[0x70, 0xC0, 3, DATA]), Kind::Data);
        assert_eq!(Dialect::V3.kind(&V3_BIG_ENDIAN_TOKEN), Kind::RegularToken);
    }
}
