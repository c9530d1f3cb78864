//! Whatever corosync sends is accepted, and a host can walk whatever is accepted.

use totemiba::wire::totem::{Dialect, Kind, Limits};

use super::message::{Body, build};

pub const DIALECTS: [Dialect; 3] = [Dialect::V1, Dialect::V2, Dialect::V3];

pub fn limits(dialect: Dialect) -> Limits {
    let old = dialect != Dialect::V3;
    Limits {
        frame_bytes: if old { 10_000 } else { 65_536 },
        nodes: 384,
        redundant: old,
    }
}

/// The input is tried as a frame. Its first bytes also choose a message, which the rest damages.
pub fn check(input: &[u8]) -> bool {
    for dialect in DIALECTS {
        accepts(dialect, input);
    }
    let Some((&[choice, kind, first, second, padding], damage)) = input.split_first_chunk() else {
        return false;
    };
    let (dialect, big_endian) = (DIALECTS[usize::from(choice) % 3], choice >= 128);
    let (many, few) = (u32::from(first) * 384 / 255, u32::from(second) % 31);
    let body = match kind % 8 {
        0 => Body::Token { requests: few },
        1 | 2 => Body::Data {
            packed: 1 + few as u16,
            each: first.into(),
            wrapped: (kind % 8 == 2).then_some(kind >= 128),
        },
        3 => Body::Join {
            known: many,
            failed: few,
        },
        4 => Body::Commit {
            members: many.max(1),
            visited: few.min(many),
        },
        5 => Body::MergeDetect,
        6 if dialect != Dialect::V3 => Body::RingTest {
            activate: kind >= 128,
        },
        _ => Body::HoldCancel,
    };
    let mut frame = build(dialect, big_endian, body);
    let cut = frame.len() - 1 - usize::from(padding) % frame.len();
    let host_checks_it = dialect == Dialect::V3 && matches!(body, Body::Data { .. });
    assert!(
        host_checks_it || !accepts(dialect, &frame[..cut]),
        "{body:?} cut to {cut}"
    );
    frame.resize(frame.len() + usize::from(padding), padding);
    assert!(accepts(dialect, &frame), "{dialect:?} {body:?}");

    for &[low, high, byte] in damage.as_chunks().0.iter().take(16) {
        // Most counts lie near the start.
        let offset = usize::from(low) + usize::from(high.saturating_sub(128)) * 256;
        let len = frame.len();
        frame[offset % len] = byte;
    }
    accepts(dialect, &frame)
}

fn accepts(dialect: Dialect, frame: &[u8]) -> bool {
    let named = [0, 1].map(|ring| dialect.claimed_sender(frame, ring).is_some());
    let (progress, told) = (dialect.progress(frame), dialect.kind(frame));
    let sound = dialect.is_sound(frame, limits(dialect));
    if sound {
        let kind = Host {
            dialect,
            rest: frame,
            big_endian: false,
        }
        .take_message();
        let expected = match kind {
            0 => Kind::RegularToken,
            1 => Kind::Data,
            3 => Kind::Join,
            _ => Kind::Other,
        };
        assert_eq!((progress.is_some(), told), (kind == 0, expected));
        assert_eq!(named, [(1..=3).contains(&kind); 2]);
    }
    sound
}

/// Reads as a host that trusts every count, and panics where that one would come to harm.
struct Host<'a> {
    dialect: Dialect,
    rest: &'a [u8],
    big_endian: bool,
}

impl<'a> Host<'a> {
    fn take(&mut self, bytes: usize) -> &'a [u8] {
        self.rest
            .split_off(..bytes)
            .expect("the host reads past the end")
    }

    fn number(&mut self, bytes: usize) -> usize {
        let (digits, append) = (self.take(bytes).iter(), |sum, &byte| {
            sum << 8 | usize::from(byte)
        });
        if self.big_endian {
            digits.fold(0, append)
        } else {
            digits.rfold(0, append)
        }
    }

    fn count(&mut self, room: usize) -> usize {
        let count = self.number(4);
        assert!(count <= room, "the host overruns an array of {room}");
        count
    }

    /// The type, and whether another message is inside.
    fn header(&mut self) -> (u8, bool) {
        let (kind, encapsulation, marker) = match self.dialect {
            Dialect::V3 => (self.rest[3], self.rest[4], self.take(13)[0] == 0xC0),
            _ => (self.rest[0], self.rest[1], self.take(8)[2] == 0xFF),
        };
        self.big_endian = marker;
        (kind, encapsulation == 1)
    }

    fn nodes(&mut self, count: usize) {
        for _ in 0..count {
            self.take(4 + usize::from(self.dialect == Dialect::V2));
            if self.dialect != Dialect::V3 {
                assert!(
                    [2, 10].contains(&self.number(2)),
                    "the host asserts on the family"
                );
                self.take(16 + 22);
            }
        }
    }

    fn take_message(mut self) -> u8 {
        let (dialect, len) = (self.dialect, self.rest.len());
        let (ring_id, node) = match dialect {
            Dialect::V1 => (30, 44),
            Dialect::V2 => (30, 45),
            Dialect::V3 => (12, 4),
        };
        let (kind, wrapped) = self.header();
        let mut room = limits(dialect).frame_bytes;
        match kind {
            0 => {
                self.take(16 + ring_id + 12);
                let requests = self.count(30);
                self.take(requests * (ring_id + 4));
            }
            1 => {
                self.nodes(1);
                self.take(8 + ring_id + 8);
                if wrapped {
                    self.header();
                    self.take(node + 8 + ring_id + 8);
                } else {
                    room -= len - self.rest.len();
                }
                if dialect != Dialect::V3 {
                    self.take(6);
                    let packed = self.number(2);
                    assert!(packed > 0, "the host reads the length before the first");
                    let bytes = (0..packed).map(|_| self.number(2)).sum();
                    self.take(bytes);
                }
            }
            2 => {
                self.nodes(1);
                self.take(ring_id);
            }
            3 => {
                self.nodes(1);
                let entries = self.count(384) + self.count(384);
                self.take(8);
                self.nodes(entries);
                room = 40_000;
            }
            4 => {
                self.take(4 + ring_id + 4);
                let (visited, members) = (self.number(4), self.count(384));
                assert!(
                    members > 0 && visited <= members,
                    "the host asserts on the index"
                );
                self.nodes(members);
                self.take(members * (ring_id + 12));
                room = 40_000;
            }
            5 => _ = self.take(ring_id),
            6 | 7 if dialect != Dialect::V3 => _ = self.take(4),
            _ => panic!("the host logs type {kind}"),
        }
        assert!(len <= room, "the host overruns a buffer");
        kind
    }
}
