//! Reads ring ids, membership lists and senders from Totem's messages.

use std::net::IpAddr;

use super::dialect::{COMMIT_TOKEN, DATA, Dialect, JOIN, Kind, MERGE_DETECT, ORF_TOKEN, Reader};

/// Compares two message numbers, or two hops. Both wrap.
pub(crate) fn is_after(later: u32, earlier: u32) -> bool {
    (later.wrapping_sub(earlier) as i32) > 0
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingId {
    representative: u32,
    seq: u64,
}

/// The sender that a message names. It is not verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimedSender {
    Address(IpAddr),
    NodeId(u32),
}

/// An entry of a membership list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Member {
    pub id: u32,
    /// The member's key in the nodelist, which before corosync 3 need not have node ids.
    pub name: ClaimedSender,
}

#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    Regular {
        ring: RingId,
        /// The id of the node that forwarded the token, on versions that set it reliably.
        sender: Option<u32>,
        /// Totem's `token_seq`.
        hop: u32,
    },
    Commit(Commit<'a>),
}

/// A commit token. It goes round its members twice, in the order of its list.
#[derive(Clone, Copy)]
pub(crate) struct Commit<'a> {
    pub ring: RingId,
    /// The id of the node that forwarded the token, on versions that set it reliably.
    pub sender: Option<u32>,
    /// The number of members that have had the token. In the second rotation that is all of them.
    pub visited: usize,
    pub size: usize,
    dialect: Dialect,
    message: Reader<'a>,
    list_offset: usize,
}

impl Commit<'_> {
    /// The members, in token order. `ring` is the host's ring number.
    pub fn members(self, ring: usize) -> impl Iterator<Item = Member> {
        let entry_bytes = self.dialect.layout().node_bytes;
        (0..self.size).map_while(move |index| {
            let offset = self.list_offset + index * entry_bytes;
            self.dialect.member(self.message, offset, ring)
        })
    }
}

impl Dialect {
    /// `None` for anything but a regular token or a commit token.
    pub(crate) fn token(self, frame: &[u8]) -> Option<Token<'_>> {
        let (layout, message) = (self.layout(), self.reader(frame)?);
        let header = layout.header_bytes;
        // Before 1.4.3, a repeated token and a commit token's second rotation name an earlier node.
        let sender = Some(message.word(layout.sender_offset)?).filter(|_| self != Self::V1);
        match *frame.get(layout.type_offset)? {
            ORF_TOKEN => Some(Token::Regular {
                ring: self.ring_id(message, header + 16)?,
                sender,
                hop: message.word(header + 4)?,
            }),
            COMMIT_TOKEN => {
                let list_offset = header + layout.ring_id_bytes + 16;
                Some(Token::Commit(Commit {
                    ring: self.ring_id(message, header + 4)?,
                    sender,
                    visited: message.word(list_offset - 8)? as usize,
                    size: message.word(list_offset - 4)? as usize,
                    dialect: self,
                    message,
                    list_offset,
                }))
            }
            _ => None,
        }
    }

    /// A regular token's hop.
    pub(crate) fn hop(self, frame: &[u8]) -> Option<u32> {
        let message = self.reader(frame)?;
        let hop = message.word(self.layout().header_bytes + 4);
        hop.filter(|_| self.kind(frame) == Kind::RegularToken)
    }

    /// The node that first sent a data, join or merge detect message.
    pub(crate) fn origin(self, frame: &[u8], ring: usize) -> Option<Member> {
        let (layout, message) = (self.layout(), self.reader(frame)?);
        if ![DATA, MERGE_DETECT, JOIN].contains(frame.get(layout.type_offset)?) {
            return None;
        }
        self.member(message, layout.header_bytes, ring)
    }

    /// The sender of a data, join or merge detect message. `ring` is the host's ring number.
    pub fn claimed_sender(self, frame: &[u8], ring: usize) -> Option<ClaimedSender> {
        self.origin(frame, ring).map(|origin| origin.name)
    }

    /// The number of a data message.
    pub(crate) fn seq_of_data(self, frame: &[u8]) -> Option<u32> {
        let layout = self.layout();
        let offset = layout.header_bytes + layout.node_bytes;
        self.reader(frame)?.word(offset)
    }

    #[inline]
    pub(super) fn ring_id(self, message: Reader<'_>, offset: usize) -> Option<RingId> {
        let seq_offset = offset + self.layout().ring_id_bytes - 8;
        Some(RingId {
            representative: message.word(offset)?,
            seq: message.long(seq_offset)?,
        })
    }

    #[inline]
    pub(super) fn member(self, message: Reader<'_>, entry: usize, ring: usize) -> Option<Member> {
        // Corosync 2 starts an entry with the count of its addresses.
        let id = message.word(entry + usize::from(self == Self::V2))?;
        let name = match self {
            Self::V3 => ClaimedSender::NodeId(id),
            // A node with no address on this ring gets 0.0.0.0, which matches no nodelist entry.
            Self::V1 | Self::V2 => ClaimedSender::Address(
                self.ring_address(message, entry, ring)
                    .unwrap_or([0; 4].into()),
            ),
        };
        Some(Member { id, name })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From node 7 of corosync 3 on a big-endian machine, on its way to the second of 7 and 9.
    fn big_endian_commit() -> Vec<u8> {
        let header = [0xC0, 0x70, 3, COMMIT_TOKEN, 0];
        let words: [u32; 11] = [7, 9, 1, 7, 1, 4, 0, 1, 2, 7, 9];
        let words = words.into_iter().flat_map(u32::to_be_bytes);
        header.into_iter().chain(words).collect()
    }

    fn member_ids(frame: &[u8]) -> Vec<u32> {
        match Dialect::V3.token(frame) {
            Some(Token::Commit(commit)) => commit.members(0).map(|member| member.id).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn a_commit_token_is_read_in_its_senders_byte_order() {
        let frame = big_endian_commit();
        let Some(Token::Commit(commit)) = Dialect::V3.token(&frame) else {
            panic!("it is no commit token");
        };
        let ring = RingId {
            representative: 7,
            seq: (1 << 32) + 4,
        };
        assert_eq!(
            (commit.ring, commit.sender, commit.visited, commit.size),
            (ring, Some(7), 1, 2)
        );
        assert_eq!(member_ids(&frame), [7, 9]);
    }

    #[test]
    fn a_cut_commit_token_gives_only_the_members_that_it_holds() {
        let frame = big_endian_commit();
        for len in 0..frame.len() {
            let whole_entries = usize::from(len >= frame.len() - 4);
            assert_eq!(member_ids(&frame[..len]), [7][..whole_entries]);
        }
    }
}
