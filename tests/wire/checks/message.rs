//! Totem's messages as corosync lays them out, written apart from the library's reader.

use totemiba::wire::totem::Dialect;

#[derive(Clone, Copy, Debug)]
pub enum Body {
    Token {
        requests: u32,
    },
    /// `wrapped` gives the byte order of the message inside a recovery message.
    Data {
        packed: u16,
        each: u16,
        wrapped: Option<bool>,
    },
    MergeDetect,
    Join {
        known: u32,
        failed: u32,
    },
    Commit {
        members: u32,
        visited: u32,
    },
    HoldCancel,
    RingTest {
        activate: bool,
    },
}

/// From node 7, which is 10.0.0.7 on ring 0 and fd00::7 on ring 1.
pub fn build(dialect: Dialect, big_endian: bool, body: Body) -> Vec<u8> {
    let mut writer = Writer {
        dialect,
        big_endian,
        bytes: Vec::new(),
    };
    writer.message(body);
    writer.bytes
}

struct Writer {
    dialect: Dialect,
    big_endian: bool,
    bytes: Vec<u8>,
}

impl Writer {
    fn number<const N: usize>(&mut self, mut little_endian: [u8; N]) {
        if self.big_endian {
            little_endian.reverse();
        }
        self.bytes.extend(little_endian);
    }

    fn short(&mut self, short: u16) {
        self.number(short.to_le_bytes());
    }

    fn words(&mut self, words: &[u32]) {
        words
            .iter()
            .for_each(|word| self.number(word.to_le_bytes()));
    }

    fn header(&mut self, kind: u8, encapsulation: u8) {
        if self.dialect == Dialect::V3 {
            self.short(0xC070);
            self.bytes.extend([3, kind, encapsulation]);
            self.words(&[7, 0]);
        } else {
            self.bytes.extend([kind, encapsulation]);
            self.short(0xFF22);
            self.words(&[7]);
        }
    }

    fn address(&mut self, family: u16, address: u128) {
        self.words(&[7]);
        if self.dialect != Dialect::V3 {
            self.short(family);
            self.bytes.extend(address.to_be_bytes());
        }
    }

    fn node(&mut self) {
        self.bytes
            .extend((self.dialect == Dialect::V2).then_some(2));
        self.address(2, 0x0A00_0007 << 96);
        if self.dialect != Dialect::V3 {
            self.address(10, 0xFD00 << 112 | 7);
        }
    }

    fn ring_id(&mut self) {
        self.address(2, 0x0A00_0001 << 96);
        self.number(44_u64.to_le_bytes());
    }

    fn message(&mut self, body: Body) {
        match body {
            Body::Token { requests } => {
                self.header(0, 0);
                self.words(&[9, 100, 8, 7]);
                self.ring_id();
                self.words(&[0, 0, 0, requests]);
                for seq in 0..requests {
                    self.ring_id();
                    self.words(&[seq]);
                }
            }
            Body::Data {
                packed,
                each,
                wrapped,
            } => {
                self.header(1, if wrapped.is_some() { 1 } else { 2 });
                self.node();
                self.words(&[9, 3]);
                self.ring_id();
                self.words(&[7, 0]);
                if let Some(big_endian) = wrapped {
                    self.big_endian = big_endian;
                    return self.message(Body::Data {
                        packed,
                        each,
                        wrapped: None,
                    });
                }
                self.bytes.extend([0; 6]);
                self.short(packed);
                (0..packed).for_each(|_| self.short(each));
                let end = self.bytes.len() + usize::from(packed) * usize::from(each);
                self.bytes.resize(end, 0xEE);
            }
            Body::MergeDetect => {
                self.header(2, 0);
                self.node();
                self.ring_id();
            }
            Body::Join { known, failed } => {
                self.header(3, 0);
                self.node();
                self.words(&[known, failed]);
                self.number(44_u64.to_le_bytes());
                (0..known + failed).for_each(|_| self.node());
            }
            Body::Commit { members, visited } => {
                self.header(4, 0);
                self.words(&[1]);
                self.ring_id();
                self.words(&[0, visited, members]);
                (0..members).for_each(|_| self.node());
                // A member's entry is all zeros until the token has reached it.
                let entry = if self.dialect == Dialect::V3 { 24 } else { 42 };
                self.bytes
                    .resize(self.bytes.len() + members as usize * entry, 0);
            }
            Body::HoldCancel => {
                self.header(5, 0);
                self.ring_id();
            }
            Body::RingTest { activate } => {
                self.header(6 + u8::from(activate), 0);
                self.words(&[7]);
            }
        }
    }
}
