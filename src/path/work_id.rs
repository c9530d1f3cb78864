//! Work request ids. A failed completion has no valid opcode, so the id holds the kind and slot.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Send = 1,
    Receive = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct WorkId {
    pub kind: Kind,
    pub slot: u16,
    /// Which use of the slot this is.
    pub generation: u32,
}

impl WorkId {
    pub fn encode(self) -> u64 {
        (self.kind as u64) << 48 | u64::from(self.slot) << 32 | u64::from(self.generation)
    }

    /// The id after this one, where `depth` slots are used in turn.
    #[inline]
    pub fn next(mut self, depth: u16) -> Self {
        self.slot += 1;
        if self.slot == depth {
            (self.slot, self.generation) = (0, self.generation.wrapping_add(1));
        }
        self
    }

    /// `None` unless the id is of this kind.
    pub fn decode(kind: Kind, wr_id: u64) -> Option<Self> {
        let id = Self {
            kind,
            slot: (wr_id >> 32) as u16,
            generation: wr_id as u32,
        };
        (id.encode() == wr_id).then_some(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_comes_back_whole_and_only_as_its_kind() {
        let id = WorkId {
            kind: Kind::Receive,
            slot: 0x1234,
            generation: 0x89AB_CDEF,
        };
        assert_eq!(WorkId::decode(Kind::Receive, id.encode()), Some(id));
        assert_eq!(WorkId::decode(Kind::Send, id.encode()), None);
        assert_eq!(WorkId::decode(Kind::Send, 0), None);
    }
}
