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
        let [slot_high, slot_low] = self.slot.to_be_bytes();
        let [a, b, c, d] = self.generation.to_be_bytes();
        u64::from_be_bytes([0, self.kind as u8, slot_high, slot_low, a, b, c, d])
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
