//! The host's ring, as read from the tokens that it sends, and which tokens are meant for it.
//!
//! A datagram names a LID and a queue pair, and both can pass to another node. A host acts on any
//! token of its ring, so one that strays there makes a second token, and hosts abort on that.

use crate::wire::totem::{Commit, Dialect, Member, RingId, Token};

pub(super) struct Membership {
    dialect: Dialect,
    ring_number: usize,
    /// With two rings, the host may send nothing on this one for a while.
    own_id: Option<u32>,
    /// That of the last commit token that the host sent.
    ring: Option<Ring>,
    /// The members of the last ring that a commit token has gone round, in the order of their ids.
    confirmed: Vec<Member>,
}

struct Ring {
    id: RingId,
    predecessor: Member,
}

/// What a token is to this node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Addressee {
    /// The token is ours, and this member has passed it on.
    Us {
        from: Member,
    },
    Another,
    /// The host decides, as it does for a token of a ring that it is not in.
    Unknown,
}

impl Membership {
    pub fn new(dialect: Dialect, ring_number: u8) -> Self {
        Self {
            dialect,
            ring_number: ring_number.into(),
            own_id: None,
            ring: None,
            confirmed: Vec::new(),
        }
    }

    pub fn on_join_sent(&mut self, join: &[u8]) {
        let origin = self.dialect.origin(join, self.ring_number);
        self.own_id = origin.map(|origin| origin.id);
    }

    pub fn on_token_sent(&mut self, token: &[u8]) {
        match self.dialect.token(token) {
            Some(Token::Regular { sender, .. }) => self.own_id = Some(sender),
            Some(Token::Commit(commit)) => self.on_commit_sent(commit),
            None => {}
        }
    }

    fn on_commit_sent(&mut self, commit: Commit<'_>) {
        self.ring = self.place_in(commit).map(|(_, predecessor)| Ring {
            id: commit.ring,
            predecessor,
        });
        if commit.visited == commit.size {
            self.confirmed.clear();
            self.confirmed.extend(commit.members(self.ring_number));
            self.confirmed.sort_unstable_by_key(|member| member.id);
        }
    }

    /// This node's index in the list, and the member before it.
    fn place_in(&self, commit: Commit<'_>) -> Option<(usize, Member)> {
        let (own_id, members) = (self.own_id?, || commit.members(self.ring_number));
        let index = members().position(|member| member.id == own_id)?;
        Some((
            index,
            members().nth((index + commit.size - 1) % commit.size)?,
        ))
    }

    pub fn addressee(&self, token: &[u8]) -> Addressee {
        let from = match self.dialect.token(token) {
            Some(Token::Regular { ring: id, sender }) => {
                let Some(ring) = self.ring.as_ref().filter(|ring| ring.id == id) else {
                    return Addressee::Unknown;
                };
                Some(ring.predecessor).filter(|predecessor| predecessor.id == sender)
            }
            Some(Token::Commit(commit)) if self.own_id.is_some() => self.commit_sender(commit),
            _ => return Addressee::Unknown,
        };
        from.map_or(Addressee::Another, |from| Addressee::Us { from })
    }

    /// `None` unless this node is the commit token's next stop.
    fn commit_sender(&self, commit: Commit<'_>) -> Option<Member> {
        let (index, predecessor) = self.place_in(commit)?;
        let is_next = if commit.visited < commit.size {
            index == commit.visited
        } else {
            let last = commit.members(self.ring_number).last()?;
            commit.sender == predecessor.id
                || self.dialect == Dialect::V1 && commit.sender == last.id
        };
        is_next.then_some(predecessor)
    }

    /// Whether the host has sent a commit token yet.
    pub fn has_started(&self) -> bool {
        self.ring.is_some()
    }

    /// Whether the node was in the last ring that formed.
    pub fn has(&self, node: Member) -> bool {
        self.confirmed
            .binary_search_by_key(&node.id, |member| member.id)
            .is_ok_and(|index| self.confirmed[index] == node)
    }

    /// Whether the frame is a member's data in the present ring, which stalls without it.
    pub fn needs(&self, frame: &[u8], origin: Member) -> bool {
        self.ring
            .as_ref()
            .is_some_and(|ring| Some(ring.id) == self.dialect.ring_of_data(frame))
            && self.has(origin)
    }
}
