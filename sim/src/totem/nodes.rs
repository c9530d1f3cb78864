//! Node ids, and sets of them.

use std::fmt;
use std::ops::{BitOr, Sub};

/// A node id. Ids start at 1, since Totem uses 0 for "nobody".
pub type NodeId = u32;

const WORDS: usize = 7;

/// A set of node ids, with room for corosync's 384 nodes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Nodes([u64; WORDS]);

impl Nodes {
    pub const ID_LIMIT: NodeId = WORDS as NodeId * u64::BITS;

    pub fn only(node: NodeId) -> Self {
        let mut words = [0; WORDS];
        words[(node / u64::BITS) as usize] = 1 << (node % u64::BITS);
        Self(words)
    }

    pub fn contains(self, node: NodeId) -> bool {
        self.0[(node / u64::BITS) as usize] >> (node % u64::BITS) & 1 == 1
    }

    pub fn includes(self, other: Self) -> bool {
        self | other == self
    }

    pub fn count(self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Iterates in ascending order, which is the order of the ring.
    pub fn iter(mut self) -> impl Iterator<Item = NodeId> {
        std::iter::from_fn(move || {
            let (index, word) = self
                .0
                .iter_mut()
                .enumerate()
                .find(|(_, word)| **word != 0)?;
            let bit = word.trailing_zeros();
            *word &= *word - 1;
            Some(index as NodeId * u64::BITS + bit)
        })
    }
}

impl BitOr for Nodes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] | other.0[index]))
    }
}

impl Sub for Nodes {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] & !other.0[index]))
    }
}

impl FromIterator<NodeId> for Nodes {
    fn from_iter<I: IntoIterator<Item = NodeId>>(nodes: I) -> Self {
        nodes
            .into_iter()
            .fold(Self::default(), |set, node| set | Self::only(node))
    }
}

impl fmt::Debug for Nodes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.iter()).finish()
    }
}
