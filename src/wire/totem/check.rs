//! Checks a message's counts against its length. Hosts before 2.4.4 trust the counts, and every
//! host logs each message that it cannot parse.
//!
//! Refusing a member's message would stall the ring for good, so only messages that no corosync
//! sends are refused. docs/wire-format.md lists what that leaves unchecked.

use super::dialect::{
    COMMIT_TOKEN, DATA, Dialect, HOLD_CANCEL, JOIN, Layout, MERGE_DETECT, ORF_TOKEN, RING_TESTS,
    Reader,
};
use super::token::{Member, RingId};

/// The host's buffer for a commit token or a join.
const MEMBERSHIP_BYTES_MAX: usize = 40_000;
const RETRANSMIT_REQUESTS_MAX: usize = 30;
const RING_TEST_BYTES: usize = 12;
const V3_VERSION: u8 = 3;
const ENCAPSULATED: u8 = 1;
/// totempg's header, which ends in the count of the packed messages. Their lengths follow.
const PACKING_BYTES: usize = 8;

/// The host's compiled and configured limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `FRAME_SIZE_MAX`.
    pub frame_bytes: usize,
    /// `PROCESSOR_COUNT_MAX`.
    pub nodes: usize,
    /// Whether the host has two rings, and so accepts ring test messages.
    pub redundant: bool,
}

impl Limits {
    /// The longest message of any type.
    pub fn message_bytes(self) -> usize {
        self.frame_bytes.max(MEMBERSHIP_BYTES_MAX)
    }
}

/// What the header of a sound data message says.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub origin: Member,
    pub ring: RingId,
    pub seq: u32,
}

impl Dialect {
    /// `None` unless the frame is sound data. `ring` is the host's ring number.
    #[inline(always)]
    pub(crate) fn data(self, frame: &[u8], limits: Limits, ring: usize) -> Option<Data> {
        let (layout, (message, kind)) = (self.layout(), self.open(frame)?);
        let (least, most) = (kind == DATA).then(|| self.bounds_of_data(message, limits))??;
        let seq_offset = layout.header_bytes + layout.node_bytes;
        (least..=most).contains(&frame.len()).then_some(Data {
            origin: self.member(message, layout.header_bytes, ring)?,
            ring: self.ring_id(message, seq_offset + 8)?,
            seq: message.word(seq_offset)?,
        })
    }

    /// Whether the host can be given this message. Old upstream nodes pad what they retransmit,
    /// so it may be longer than its counts say.
    pub fn is_sound(self, frame: &[u8], limits: Limits) -> bool {
        self.bounds(frame, limits)
            .is_some_and(|(least, most)| (least..=most).contains(&frame.len()))
    }

    /// The message and its type, if the part of the header that all types share is sound.
    #[inline(always)]
    fn open(self, frame: &[u8]) -> Option<(Reader<'_>, u8)> {
        let (layout, message) = (self.layout(), self.reader(frame)?);
        let kind = *frame.get(layout.type_offset)?;
        if [DATA, MERGE_DETECT, JOIN].contains(&kind) {
            self.end_of_nodes(message, layout.header_bytes, 1)?;
        }
        (self != Self::V3 || frame[2] == V3_VERSION).then_some((message, kind))
    }

    /// The least and the greatest length that the frame may have.
    fn bounds(self, frame: &[u8], limits: Limits) -> Option<(usize, usize)> {
        let Layout {
            header_bytes: header,
            node_bytes: node,
            ring_id_bytes: ring_id,
            ..
        } = self.layout();
        let (message, kind) = self.open(frame)?;
        let count =
            |offset, max| Some(message.word(offset)? as usize).filter(|&count| count <= max);
        let least = match kind {
            ORF_TOKEN => {
                let fixed = header + ring_id + 32;
                fixed + count(fixed - 4, RETRANSMIT_REQUESTS_MAX)? * (ring_id + 4)
            }
            DATA => return self.bounds_of_data(message, limits),
            MERGE_DETECT => header + node + ring_id,
            JOIN => {
                let entries =
                    count(header + node, limits.nodes)? + count(header + node + 4, limits.nodes)?;
                let end = self.end_of_nodes(message, header + node + 16, entries)?;
                return Some((end, MEMBERSHIP_BYTES_MAX));
            }
            COMMIT_TOKEN => {
                let fixed = header + ring_id + 16;
                let entries = count(fixed - 4, limits.nodes).filter(|&entries| entries > 0)?;
                let _index = count(fixed - 8, entries)?;
                let end = self.end_of_nodes(message, fixed, entries)? + entries * (ring_id + 12);
                return Some((end, MEMBERSHIP_BYTES_MAX));
            }
            HOLD_CANCEL => header + ring_id,
            _ if RING_TESTS.contains(&kind) && limits.redundant => RING_TEST_BYTES,
            _ => return None,
        };
        Some((least, limits.frame_bytes))
    }

    #[inline(always)]
    fn bounds_of_data(self, message: Reader<'_>, limits: Limits) -> Option<(usize, usize)> {
        let wrapping = self.data_header_bytes() as usize;
        if *message.bytes.get(self.layout().type_offset + 1)? == ENCAPSULATED {
            // The wrapped message is in the byte order of the node that first sent it.
            let wrapped = self.reader(message.bytes.get(wrapping..)?)?;
            return Some((wrapping + self.end_of_data(wrapped)?, limits.frame_bytes));
        }
        // Recovery may wrap the message in a second header, within the same frame limit.
        let most = limits.frame_bytes.checked_sub(wrapping)?;
        Some((self.end_of_data(message)?, most))
    }

    /// Where a list of nodes ends. Old hosts assert that the addresses that they compare are IP.
    #[inline]
    fn end_of_nodes(self, message: Reader<'_>, start: usize, count: usize) -> Option<usize> {
        let node = self.layout().node_bytes;
        let is_ip = |index| {
            self.ring_address(message, start + index * node, 0)
                .is_some()
        };
        (self == Self::V3 || (0..count).all(is_ip)).then_some(start + count * node)
    }

    /// Where the last of a data message's packed messages ends. Corosync 3 checks that itself.
    #[inline(always)]
    fn end_of_data(self, message: Reader<'_>) -> Option<usize> {
        let header = self.data_header_bytes() as usize;
        if self == Self::V3 {
            return Some(header);
        }
        let lengths = header + PACKING_BYTES;
        let count = usize::from(message.short(lengths - 2).filter(|&count| count > 0)?);
        (0..count).try_fold(lengths + 2 * count, |end, index| {
            end.checked_add(message.short(lengths + 2 * index)?.into())
        })
    }
}
