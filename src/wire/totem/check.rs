//! Checks a message's counts against its length. Hosts before 2.4.4 trust them, and every host
//! logs each message that it cannot make sense of.

use std::net::IpAddr;

use super::{
    COMMIT_TOKEN, DATA, Dialect, HOLD_CANCEL, JOIN, Layout, MERGE_DETECT, ORF_TOKEN, RING_TESTS,
};
use crate::wire::field;

/// The host's buffer for a commit token or a join.
const MEMBERSHIP_BYTES_MAX: usize = 40_000;
const RETRANSMIT_REQUESTS_MAX: usize = 30;
const RING_TEST_BYTES: usize = 12;
const V3_VERSION: u8 = 3;
const ENCAPSULATED: u8 = 1;
/// A `totem_ip_address`: node id, family, address.
const ADDRESS_BYTES: usize = 22;

/// What the host was built and configured for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// `FRAME_SIZE_MAX`.
    pub frame_bytes: usize,
    /// `PROCESSOR_COUNT_MAX`.
    pub nodes: usize,
    /// Whether the host has two rings, and so knows ring tests.
    pub redundant: bool,
}

impl Limits {
    /// The longest message of any type.
    pub fn message_bytes(self) -> usize {
        self.frame_bytes.max(MEMBERSHIP_BYTES_MAX)
    }
}

/// Who a message says that it is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimedSender {
    Address(IpAddr),
    NodeId(u32),
}

impl Dialect {
    /// Whether the host can be given this message. Old upstream nodes pad what they retransmit,
    /// so it may be longer than its counts say.
    pub fn is_sound(self, frame: &[u8], limits: Limits) -> bool {
        self.bounds(frame, limits)
            .is_some_and(|(least, most)| (least..=most).contains(&frame.len()))
    }

    fn bounds(self, frame: &[u8], limits: Limits) -> Option<(usize, usize)> {
        let Layout {
            type_offset,
            header_bytes: header,
            node_bytes: node,
            ring_id_bytes: ring_id,
            ..
        } = self.layout();
        let word = self.word_reader(frame)?;
        let count =
            |offset, max| Some(word(field(frame, offset)?) as usize).filter(|&count| count <= max);
        let [kind, encapsulation] = field(frame, type_offset)?;
        if self == Self::V3 && frame[2] != V3_VERSION {
            return None;
        }
        let least = match kind {
            ORF_TOKEN => {
                let fixed = header + ring_id + 32;
                fixed + count(fixed - 4, RETRANSMIT_REQUESTS_MAX)? * (ring_id + 4)
            }
            DATA => {
                self.data_header_bytes() as usize
                    * if encapsulation == ENCAPSULATED { 2 } else { 1 }
            }
            MERGE_DETECT => header + node + ring_id,
            JOIN => {
                let entries =
                    count(header + node, limits.nodes)? + count(header + node + 4, limits.nodes)?;
                return Some((header + node + 16 + entries * node, MEMBERSHIP_BYTES_MAX));
            }
            COMMIT_TOKEN => {
                let fixed = header + ring_id + 16;
                let entries = count(fixed - 4, limits.nodes).filter(|&entries| entries > 0)?;
                let _index = count(fixed - 8, entries)?;
                return Some((
                    fixed + entries * (node + ring_id + 12),
                    MEMBERSHIP_BYTES_MAX,
                ));
            }
            HOLD_CANCEL => header + ring_id,
            _ if RING_TESTS.contains(&kind) && limits.redundant => RING_TEST_BYTES,
            _ => return None,
        };
        Some((least, limits.frame_bytes))
    }

    /// For the multicasts that can start a membership round. `ring` is the host's ring number.
    pub fn claimed_sender(self, frame: &[u8], ring: usize) -> Option<ClaimedSender> {
        let Layout {
            type_offset,
            header_bytes,
            node_bytes,
            ..
        } = self.layout();
        let word = self.word_reader(frame)?;
        if ![DATA, MERGE_DETECT, JOIN].contains(frame.get(type_offset)?) {
            return None;
        }
        if self == Self::V3 {
            return Some(ClaimedSender::NodeId(word(field(frame, header_bytes)?)));
        }
        let offset = header_bytes + node_bytes - (2 - ring.min(1)) * ADDRESS_BYTES;
        let (family, address) = (
            field::<2>(frame, offset + 4)?,
            field::<16>(frame, offset + 6)?,
        );
        let is_ipv4 = family.contains(&(libc::AF_INET as u8));
        Some(ClaimedSender::Address(if is_ipv4 {
            field::<4>(&address, 0)?.into()
        } else {
            address.into()
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        frame_bytes: 10_000,
        nodes: 384,
        redundant: true,
    };

    type Words<'a> = &'a [(usize, u32)];

    /// A message of `len` bytes with little-endian words at the given offsets.
    fn message(dialect: Dialect, kind: u8, len: usize, words: Words<'_>) -> Vec<u8> {
        let mut frame = vec![0; len.max(100)];
        let header = if dialect == Dialect::V3 {
            [0x70, 0xC0, 3, kind]
        } else {
            [kind, 0, 0x22, 0xFF]
        };
        frame[..4].copy_from_slice(&header);
        for &(offset, word) in words {
            frame[offset..offset + 4].copy_from_slice(&word.to_le_bytes());
        }
        frame.truncate(len);
        frame
    }

    #[test]
    fn each_type_needs_exactly_the_length_that_corosync_gives_it() {
        use Dialect::{V1, V2, V3};
        let cases: [(Dialect, u8, usize, Words<'_>); 18] = [
            (V1, ORF_TOKEN, 1090, &[(66, 30)]),
            (V2, ORF_TOKEN, 70, &[]),
            (V3, ORF_TOKEN, 537, &[(53, 30)]),
            (V1, DATA, 98, &[]),
            (V2, DATA, 99, &[]),
            (V2, DATA, 198, &[(0, 0xFF22_0101)]),
            (V3, DATA, 45, &[]),
            (V2, MERGE_DETECT, 83, &[]),
            (V3, MERGE_DETECT, 29, &[]),
            (V1, JOIN, 68 + 44 * 5, &[(52, 3), (56, 2)]),
            (V2, JOIN, 69 + 45 * 768, &[(53, 384), (57, 384)]),
            (V3, JOIN, 33 + 4 * 5, &[(17, 3), (21, 2)]),
            (V1, COMMIT_TOKEN, 54 + 86 * 3, &[(46, 3), (50, 3)]),
            (V2, COMMIT_TOKEN, 54 + 87 * 384, &[(50, 384)]),
            (V3, COMMIT_TOKEN, 41 + 28 * 3, &[(37, 3)]),
            (V2, HOLD_CANCEL, 38, &[]),
            (V3, HOLD_CANCEL, 25, &[]),
            (V2, 7, 12, &[]),
        ];
        for (dialect, kind, len, words) in cases {
            let sound = |len| dialect.is_sound(&message(dialect, kind, len, words), LIMITS);
            let verdicts = [sound(len - 1), sound(len), sound(len + 40), sound(40_001)];
            assert_eq!(
                verdicts,
                [false, true, true, false],
                "{dialect:?} type {kind}"
            );
        }
    }

    #[test]
    fn counts_beyond_the_hosts_arrays_are_refused_whatever_the_length() {
        let cases: [(u8, Words<'_>); 7] = [
            (ORF_TOKEN, &[(66, 31)]),
            (ORF_TOKEN, &[(66, u32::MAX)]),
            (JOIN, &[(53, 17)]),
            (JOIN, &[(57, 17)]),
            (COMMIT_TOKEN, &[(50, 0)]),
            (COMMIT_TOKEN, &[(46, 4), (50, 3)]),
            (6, &[]),
        ];
        let small = Limits {
            nodes: 16,
            redundant: false,
            ..LIMITS
        };
        for (kind, words) in cases {
            assert!(
                !Dialect::V2.is_sound(&message(Dialect::V2, kind, 9000, words), small),
                "{words:?}"
            );
        }
        assert!(!Dialect::V2.is_sound(&message(Dialect::V2, DATA, 10_001, &[]), LIMITS));
        assert!(
            !Dialect::V3.is_sound(&message(Dialect::V3, DATA, 99, &[(0, 0x0102_C070)]), LIMITS)
        );
    }

    #[test]
    fn a_membership_message_names_its_sender() {
        let address = u32::from_le_bytes([10, 0, 1, 7]);
        let claimed = Some(ClaimedSender::Address([10, 0, 1, 7].into()));
        let v1 = message(Dialect::V1, JOIN, 68, &[(12, 2), (14, address)]);
        assert_eq!(Dialect::V1.claimed_sender(&v1, 0), claimed);
        let v2_ring_1 = message(Dialect::V2, MERGE_DETECT, 83, &[(35, 2), (37, address)]);
        assert_eq!(Dialect::V2.claimed_sender(&v2_ring_1, 1), claimed);
        let v3 = message(Dialect::V3, DATA, 45, &[(13, 7)]);
        assert_eq!(
            Dialect::V3.claimed_sender(&v3, 0),
            Some(ClaimedSender::NodeId(7))
        );
        assert_eq!(
            Dialect::V3.claimed_sender(&message(Dialect::V3, ORF_TOKEN, 57, &[]), 0),
            None
        );
    }
}
