//! The memory of a slab's slots, on pages of its own.

use std::ptr::{self, NonNull};
use std::slice;
use std::sync::Arc;

use crate::fabric::{Call, GRH_BYTES, ReceiveSlots, Result, SLOT_BYTES, SlabLayout};

/// The send slots, then the receive slots.
pub struct Pages {
    start: NonNull<u8>,
    layout: SlabLayout,
}

// SAFETY: it is plain memory. Send slots are written only through the one `Slab`, mutably
// borrowed, and receive slots only by the device.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    pub(super) fn map(layout: SlabLayout) -> Result<Arc<Self>> {
        let call = Call::Register;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), layout.bytes(), protection, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(call.last_error());
        }
        let pages = Self {
            start: call.created(start.cast())?,
            layout,
        };
        // After a fork, copy-on-write could leave us one page and the device another.
        // SAFETY: the range is exactly our mapping.
        call.check(unsafe { libc::madvise(start, layout.bytes(), libc::MADV_DONTFORK) })?;
        Ok(Arc::new(pages))
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The first of the slot's [`SLOT_BYTES`].
    pub(super) fn send_slot(&self, slot: u16) -> *mut u8 {
        assert!(slot < self.layout.send_slots, "no send slot {slot}");
        self.as_ptr().wrapping_add(usize::from(slot) * SLOT_BYTES)
    }

    /// The first of the slot's [`SLOT_BYTES`].
    pub(super) fn receive_slot(&self, slot: u16) -> *mut u8 {
        assert!(slot < self.layout.receive_slots, "no receive slot {slot}");
        let index = usize::from(self.layout.send_slots) + usize::from(slot);
        self.as_ptr().wrapping_add(index * SLOT_BYTES)
    }
}

impl ReceiveSlots for Arc<Pages> {
    fn slot(&self, slot: u16) -> &[u8] {
        // SAFETY: the slot lies within the mapping, and the device writes only to posted slots,
        // which the trait forbids to borrow.
        unsafe { slice::from_raw_parts(self.receive_slot(slot), SLOT_BYTES) }
    }

    fn route_header(&self, slot: u16) -> [u8; GRH_BYTES] {
        *self
            .slot(slot)
            .first_chunk()
            .expect("a slot has room for it")
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and a region that may still be in use never lets go of it.
        unsafe { libc::munmap(self.as_ptr().cast(), self.layout.bytes()) };
    }
}
