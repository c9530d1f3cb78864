//! Sets of a ring's two paths: 0, the preferred one, and 1, the alternate.

use std::ops::{BitAnd, BitOr};

pub const PATHS: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathSet(u8);

impl PathSet {
    pub const NONE: Self = Self(0);
    pub const BOTH: Self = Self(0b11);

    pub fn only(path: usize) -> Self {
        Self(1 << path)
    }

    pub fn matching(mut test: impl FnMut(usize) -> bool) -> Self {
        (0..PATHS)
            .filter(|&path| test(path))
            .map(Self::only)
            .fold(Self::NONE, BitOr::bitor)
    }

    pub(super) fn from_bits(bits: u8) -> Self {
        Self(bits) & Self::BOTH
    }

    pub(super) fn bits(self) -> u8 {
        self.0
    }

    pub fn contains(self, path: usize) -> bool {
        self & Self::only(path) != Self::NONE
    }

    /// `None` for the empty set.
    pub fn any(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

impl BitAnd for PathSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl BitOr for PathSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
