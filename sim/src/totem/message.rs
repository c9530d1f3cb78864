//! Totem's messages, in the layouts of corosync 1.4, 2.x and 3.x on a little-endian machine.
//!
//! This code is independent of the library's parser, so that it exposes a wrong offset there.

use std::net::IpAddr;

use super::nodes::{NodeId, Nodes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V1,
    V2,
    V3,
}

impl Family {
    /// The size of a `totem_ip_address`, or of the node id that replaced it.
    fn address_bytes(self) -> usize {
        if self == Self::V3 { 4 } else { 22 }
    }

    /// How much the host copies from a buffer that holds an ORF token, whatever its length.
    pub fn token_copy_bytes(self) -> usize {
        if self == Self::V3 { 537 } else { 1090 }
    }

    pub fn data_header_bytes(self) -> usize {
        match self {
            Self::V1 => 98,
            Self::V2 => 99,
            Self::V3 => 45,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RingId {
    pub representative: NodeId,
    pub seq: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Token {
    pub seq: u32,
    pub token_seq: u32,
    pub aru: u32,
    pub aru_holder: NodeId,
    pub ring: RingId,
    /// Multicasts in the last rotation.
    pub fcc: u32,
    pub requests: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data {
    pub origin: NodeId,
    /// The message's number among those of its origin.
    pub number: u32,
    pub seq: u32,
    pub ring: RingId,
    pub payload_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Join {
    pub known: Nodes,
    pub failed: Nodes,
    pub ring_seq: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    pub token_seq: u32,
    pub ring: RingId,
    /// How many members have seen the commit token.
    pub visited: u32,
    pub members: Nodes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    Token(Token),
    Data(Data),
    MergeDetect(RingId),
    Join(Join),
    Commit(Commit),
    HoldCancel(RingId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The node that sent this copy. Retransmitted data may have another origin.
    pub sender: NodeId,
    pub body: Body,
}

impl Body {
    pub fn is_token(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Commit(_))
    }
}

struct Writer<'a>(Family, Vec<u8>, &'a dyn Fn(NodeId) -> IpAddr);

impl Writer<'_> {
    fn words(&mut self, words: &[u32]) {
        words
            .iter()
            .for_each(|word| self.1.extend(word.to_le_bytes()));
    }

    fn zeros(&mut self, count: usize) {
        self.1.resize(self.1.len() + count, 0);
    }

    fn header(&mut self, kind: u8, node: NodeId) {
        if self.0 == Family::V3 {
            self.1.extend([0x70, 0xc0, 3, kind, 0]);
            self.words(&[node, 0]);
        } else {
            self.1.extend([kind, 0, 0x22, 0xff]);
            self.words(&[node]);
        }
    }

    fn ring(&mut self, ring: RingId) {
        self.words(&[ring.representative]);
        self.zeros(self.0.address_bytes() - 4);
        self.1.extend(ring.seq.to_le_bytes());
    }

    /// Writes a node entry. Before corosync 3 it has two ring addresses, which are equal here.
    fn processor(&mut self, node: NodeId) {
        match self.0 {
            Family::V3 => return self.words(&[node]),
            Family::V2 => self.1.push(1),
            Family::V1 => (),
        }
        let mut entry = [0; 22];
        entry[..4].copy_from_slice(&node.to_le_bytes());
        match self.2(node) {
            IpAddr::V4(address) => {
                entry[4] = libc::AF_INET as u8;
                entry[6..10].copy_from_slice(&address.octets());
            }
            IpAddr::V6(address) => {
                entry[4] = libc::AF_INET6 as u8;
                entry[6..].copy_from_slice(&address.octets());
            }
        }
        self.1.extend([entry; 2].as_flattened());
    }
}

struct Reader<'a>(Family, &'a [u8]);

impl Reader<'_> {
    fn take(&mut self, count: usize) -> Option<&[u8]> {
        self.1.split_off(..count)
    }

    fn word(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    fn long(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.take(8)?.try_into().ok()?))
    }

    fn node(&mut self) -> Option<NodeId> {
        self.word().filter(|node| *node < Nodes::ID_LIMIT)
    }

    fn header(&mut self) -> Option<(u8, NodeId)> {
        match (self.0, self.take(4)?) {
            (Family::V3, &[0x70, 0xc0, 3, kind]) => {
                self.take(1)?;
                let node = self.node()?;
                self.word().map(|_| (kind, node))
            }
            (Family::V1 | Family::V2, &[kind, _, 0x22, 0xff]) => Some((kind, self.node()?)),
            _ => None,
        }
    }

    fn ring(&mut self) -> Option<RingId> {
        let representative = self.node()?;
        self.take(self.0.address_bytes() - 4)?;
        Some(RingId {
            representative,
            seq: self.long()?,
        })
    }

    fn processor(&mut self) -> Option<NodeId> {
        self.take(usize::from(self.0 == Family::V2))?;
        let node = self.node()?;
        self.take(if self.0 == Family::V3 { 0 } else { 40 })
            .map(|_| node)
    }

    fn processors(&mut self, count: u32) -> Option<Nodes> {
        (0..count).map(|_| self.processor()).collect()
    }

    fn token(&mut self, sender: &mut NodeId) -> Option<Token> {
        let (seq, token_seq, aru, aru_holder) =
            (self.word()?, self.word()?, self.word()?, self.node()?);
        let (ring, backlog, fcc, _flag) = (self.ring()?, self.node()?, self.word()?, self.word()?);
        *sender = backlog;
        let requests = (0..self.word()?)
            .map(|_| self.ring().and(self.word()))
            .collect::<Option<_>>()?;
        Some(Token {
            seq,
            token_seq,
            aru,
            aru_holder,
            ring,
            fcc,
            requests,
        })
    }
}

/// totempg's header for one empty message, with which each payload starts.
const PACKING: [u8; 10] = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0];
/// What each member adds to a commit token after a ring id.
const COMMIT_ENTRY_WORDS: usize = 3;

impl Message {
    /// Before 1.4.3 a token's header can name any member. So the true sender is also put in a field
    /// that the transport does not read: the backlog, or a commit token's flag.
    fn named_sender(&self, family: Family, ring: RingId) -> NodeId {
        match family {
            Family::V1 => ring.representative,
            Family::V2 | Family::V3 => self.sender,
        }
    }

    pub fn encode(&self, family: Family, address_of: &dyn Fn(NodeId) -> IpAddr) -> Vec<u8> {
        let mut out = Writer(family, Vec::with_capacity(320), address_of);
        match &self.body {
            Body::Token(token) => {
                out.header(0, self.named_sender(family, token.ring));
                out.words(&[token.seq, token.token_seq, token.aru, token.aru_holder]);
                out.ring(token.ring);
                out.words(&[self.sender, token.fcc, 0, token.requests.len() as u32]);
                for seq in &token.requests {
                    out.ring(token.ring);
                    out.words(&[*seq]);
                }
            }
            Body::Data(data) => {
                out.header(1, data.origin);
                out.processor(data.origin);
                out.words(&[data.seq, data.number]);
                out.ring(data.ring);
                // The sender takes the place of the guarantee, which Totem ignores.
                out.words(&[data.origin, self.sender]);
                let end = out.1.len() + data.payload_bytes.max(PACKING.len());
                out.1.extend(PACKING);
                out.1.resize(end, data.seq as u8);
            }
            Body::MergeDetect(ring) => {
                out.header(2, self.sender);
                out.processor(self.sender);
                out.ring(*ring);
            }
            Body::Join(join) => {
                out.header(3, self.sender);
                out.processor(self.sender);
                out.words(&[join.known.count() as u32, join.failed.count() as u32]);
                out.1.extend(join.ring_seq.to_le_bytes());
                join.known
                    .iter()
                    .chain(join.failed.iter())
                    .for_each(|node| out.processor(node));
            }
            Body::Commit(commit) => {
                out.header(4, self.named_sender(family, commit.ring));
                out.words(&[commit.token_seq]);
                out.ring(commit.ring);
                out.words(&[self.sender, commit.visited, commit.members.count() as u32]);
                commit.members.iter().for_each(|node| out.processor(node));
                out.zeros(
                    commit.members.count() * (family.address_bytes() + 8 + 4 * COMMIT_ENTRY_WORDS),
                );
            }
            Body::HoldCancel(ring) => {
                out.header(5, self.sender);
                out.ring(*ring);
            }
        }
        out.1
    }

    /// Decodes a frame, or returns `None` unless it is exactly one intact message.
    pub fn decode(family: Family, frame: &[u8]) -> Option<Self> {
        let mut from = Reader(family, frame);
        let (kind, mut sender) = from.header()?;
        let body = match kind {
            0 => Body::Token(from.token(&mut sender)?),
            1 => {
                let (origin, seq, number, ring) =
                    (from.processor()?, from.word()?, from.word()?, from.ring()?);
                sender = from.word().and(from.node())?;
                let payload = std::mem::take(&mut from.1);
                let damage = payload
                    .strip_prefix(&PACKING)?
                    .iter()
                    .fold(0, |damage, byte| damage | (byte ^ seq as u8));
                let data = Data {
                    origin,
                    number,
                    seq,
                    ring,
                    payload_bytes: payload.len(),
                };
                (damage == 0).then_some(Body::Data(data))?
            }
            2 => Body::MergeDetect(from.processor().and(from.ring())?),
            3 => {
                let (_, known, failed, ring_seq) =
                    (from.processor()?, from.word()?, from.word()?, from.long()?);
                Body::Join(Join {
                    known: from.processors(known)?,
                    failed: from.processors(failed)?,
                    ring_seq,
                })
            }
            4 => {
                let (token_seq, ring) = (from.word()?, from.ring()?);
                sender = from.node()?;
                let (visited, count) = (from.word()?, from.word()?);
                let members = from.processors(count)?;
                from.take(count as usize * (family.address_bytes() + 8 + 4 * COMMIT_ENTRY_WORDS))?;
                Body::Commit(Commit {
                    token_seq,
                    ring,
                    visited,
                    members,
                })
            }
            5 => Body::HoldCancel(from.ring()?),
            _ => return None,
        };
        from.1.is_empty().then_some(Self { sender, body })
    }
}
