//! The host's membership, as read from the tokens that it sends, and which tokens are for it.
//!
//! A datagram names a LID and a queue pair, and both can pass to another node. A host acts on any
//! token of its ring, so one that strays there makes a second token, and hosts abort on that.

use crate::wire::totem::{Commit, Data, Dialect, Member, RingId, Token};

pub(super) struct Membership {
    dialect: Dialect,
    ring_number: usize,
    /// This node, as its joins name it. With two rings, the first joins may all take the other.
    us: Option<Member>,
    /// The ring that the host's last commit token describes.
    ring: Option<Layout>,
    /// The members of the last ring that formed, in the order of their ids.
    confirmed: Vec<Member>,
}

struct Layout {
    id: RingId,
    members: Vec<Member>,
    predecessor: Member,
    /// Whether the commit token has gone round.
    is_formed: bool,
    /// The hop count in a regular token that the host sends. Only its place in a rotation matters.
    hop_sent: u32,
}

/// The node that a received token is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Addressee {
    /// The token is ours, and this member has passed it on.
    Us {
        from: Member,
    },
    Another,
    /// The token cannot be judged here, as when it is of another ring, so the host decides.
    Unknown,
}

impl Membership {
    pub fn new(dialect: Dialect, ring_number: u8) -> Self {
        Self {
            dialect,
            ring_number: ring_number.into(),
            us: None,
            ring: None,
            confirmed: Vec::new(),
        }
    }

    pub fn on_join_sent(&mut self, join: &[u8]) {
        self.us = self.dialect.origin(join, self.ring_number);
    }

    /// Returns true for the first commit token of a ring.
    pub fn on_token_sent(&mut self, token: &[u8]) -> bool {
        match (self.dialect.token(token), &mut self.ring) {
            (Some(Token::Regular { ring: id, hop, .. }), Some(ring)) if ring.id == id => {
                ring.hop_sent = hop;
            }
            (Some(Token::Commit(commit)), ring)
                if ring.as_ref().is_none_or(|ring| ring.id != commit.ring) =>
            {
                self.ring = self.position_in(commit).map(|(index, predecessor)| Layout {
                    id: commit.ring,
                    members: commit.members(self.ring_number).collect(),
                    predecessor,
                    is_formed: false,
                    // The first member starts the count at zero.
                    hop_sent: index as u32,
                });
                return true;
            }
            _ => {}
        }
        false
    }

    /// Records the members, once the commit token has gone round.
    pub fn on_ring_formed(&mut self) {
        if let Some(ring) = &mut self.ring {
            ring.is_formed = true;
            self.confirmed.clone_from(&ring.members);
            self.confirmed.sort_unstable_by_key(|member| member.id);
        }
    }

    /// This node's index in the commit token's member list, and the member before it.
    fn position_in(&self, commit: Commit<'_>) -> Option<(usize, Member)> {
        let (us, members) = (self.us?, || commit.members(self.ring_number));
        let index = members().position(|member| member == us)?;
        Some((
            index,
            members().nth((index + commit.size - 1) % commit.size)?,
        ))
    }

    pub fn addressee(&self, token: &[u8]) -> Addressee {
        let from = match self.dialect.token(token) {
            Some(Token::Regular {
                ring: id,
                sender,
                hop,
            }) => {
                let Some(ring) = self.ring.as_ref().filter(|ring| ring.id == id) else {
                    return Addressee::Unknown;
                };
                let is_ours =
                    sender.map_or_else(|| ring.is_our_hop(hop), |id| id == ring.predecessor.id);
                is_ours.then_some(ring.predecessor)
            }
            Some(Token::Commit(commit)) if self.us.is_some() => self.commit_sender(commit),
            _ => return Addressee::Unknown,
        };
        from.map_or(Addressee::Another, |from| Addressee::Us { from })
    }

    /// The commit token's sender, or `None` unless this node is the token's next stop.
    fn commit_sender(&self, commit: Commit<'_>) -> Option<Member> {
        let (index, predecessor) = self.position_in(commit)?;
        let is_next = if commit.visited < commit.size {
            index == commit.visited
        } else {
            commit.sender.is_none_or(|id| id == predecessor.id)
        };
        is_next.then_some(predecessor)
    }

    /// The members of the last ring that formed.
    pub fn members(&self) -> &[Member] {
        &self.confirmed
    }

    /// Those members, but for this node.
    pub fn others(&self) -> impl Iterator<Item = Member> + Clone {
        let members = self.confirmed.iter().copied();
        members.filter(|&member| Some(member) != self.us)
    }

    /// The ring that the host's last commit token describes.
    pub fn ring_id(&self) -> Option<RingId> {
        Some(self.ring.as_ref()?.id)
    }

    /// Whether that ring is `id`, and is not yet known to have formed.
    pub fn is_forming(&self, id: RingId) -> bool {
        self.ring
            .as_ref()
            .is_some_and(|it| it.id == id && !it.is_formed)
    }

    pub fn is_representative(&self) -> bool {
        let first = self.ring.as_ref().and_then(|it| it.members.first());
        first.is_some_and(|&first| Some(first) == self.us)
    }

    pub fn predecessor(&self) -> Option<Member> {
        Some(self.ring.as_ref()?.predecessor)
    }

    pub fn successor(&self) -> Option<Member> {
        let members = &self.ring.as_ref()?.members;
        let index = members.iter().position(|&it| Some(it) == self.us)?;
        Some(members[(index + 1) % members.len()])
    }

    /// Whether the host has sent a commit token yet.
    pub fn has_started(&self) -> bool {
        self.ring.is_some()
    }

    /// Whether the node was in the last ring that formed. Before corosync 3, nodes can share an id.
    #[inline(always)]
    pub fn has(&self, node: Member) -> bool {
        let first = self.confirmed.partition_point(|member| member.id < node.id);
        let mut same_id = self.confirmed[first..]
            .iter()
            .take_while(|it| it.id == node.id);
        same_id.any(|member| *member == node)
    }

    /// Whether this is a member's data in the present ring, which stalls without it.
    #[inline(always)]
    pub fn needs(&self, data: Data) -> bool {
        self.ring_id() == Some(data.ring) && self.has(data.origin)
    }
}

impl Layout {
    /// Each member adds one to the hop count, so this node's counts are whole rotations apart.
    fn is_our_hop(&self, hop: u32) -> bool {
        let hops = hop.wrapping_add(1).wrapping_sub(self.hop_sent) as i32;
        hops % self.members.len() as i32 == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A corosync 2 node with id 7 and the address 10.0.0.`host`.
    fn entry(host: u8) -> Vec<u8> {
        let mut entry = vec![1, 7, 0, 0, 0, libc::AF_INET as u8, 0, 10, 0, 0, host];
        entry.resize(45, 0);
        entry
    }

    fn message(kind: u8, body: &[&[u8]]) -> Vec<u8> {
        [&[kind, 0, 0x22, 0xFF, 7, 0, 0, 0], &body.concat()[..]].concat()
    }

    #[test]
    fn nodes_that_share_an_id_are_told_apart_by_their_address() {
        let counts = [1, 0, 0, 0, 2, 0, 0, 0];
        let commit = message(4, &[&[0; 38], &counts, &entry(1), &entry(2)]);
        for (host, is_next) in [(1, false), (2, true)] {
            let mut membership = Membership::new(Dialect::V2, 0);
            membership.on_join_sent(&message(3, &[&entry(host)]));
            assert_eq!(membership.addressee(&commit) != Addressee::Another, is_next);
            membership.on_token_sent(&commit);
            membership.on_ring_formed();
            assert!(membership.us.is_some_and(|us| membership.has(us)));
        }
    }
}
