//! The memory of a slab's slots, on pages of its own.

use std::sync::Arc;

use crate::fabric::{Call, Result, SLOT_BYTES, SlabLayout};
use crate::os::memory::Mapping;

/// The send slots, then the receive slots.
pub struct Pages {
    mapping: Mapping,
    layout: SlabLayout,
}

impl Pages {
    pub(super) fn map(layout: SlabLayout) -> Result<Arc<Self>> {
        let mapping = Mapping::new(layout.bytes()).map_err(|e| Call::Register.failed_with(&e))?;
        Ok(Arc::new(Self { mapping, layout }))
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_ptr()
    }

    pub(super) fn send_slot(&self, slot: u16) -> *mut u8 {
        assert!(slot < self.layout.send_slots, "no send slot {slot}");
        self.as_ptr().wrapping_add(usize::from(slot) * SLOT_BYTES)
    }

    pub(super) fn receive_slot(&self, slot: u16) -> *mut u8 {
        assert!(slot < self.layout.receive_slots, "no receive slot {slot}");
        let index = usize::from(self.layout.send_slots) + usize::from(slot);
        self.as_ptr().wrapping_add(index * SLOT_BYTES)
    }
}
