//! Read access to a slab's receive slots, which the device overwrites while they are posted.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use super::pages::Pages;
use crate::fabric::{GRH_BYTES, ReceiveSlots, SLOT_BYTES};
use crate::os::thread::lock;

/// Only a lease lends the slab's own bytes. Any other view lends copies, since it cannot tell
/// when a borrow has ended and the slot may be posted again.
pub struct View(Arc<Shared>);

struct Shared {
    pages: Arc<Pages>,
    /// The leased slot and its address. Without a lease, a number above any slot's, and zero.
    leased: (u32, usize),
    /// Every copy that was lent. None is changed or removed before the view is dropped.
    copies: Mutex<Vec<Vec<u64>>>,
}

impl View {
    pub(super) fn new(pages: &Arc<Pages>, leased: Option<u16>) -> Self {
        let locate = |slot: u16| (slot.into(), pages.receive_slot(slot).expose_provenance());
        Self(Arc::new(Shared {
            pages: Arc::clone(pages),
            leased: leased.map_or((u32::MAX, 0), locate),
            copies: Mutex::default(),
        }))
    }

    /// The read is volatile, because the slot may be posted.
    fn word(&self, slot: u16, index: usize) -> u64 {
        assert!(index < SLOT_BYTES / 8);
        let start = self.0.pages.receive_slot(slot).cast::<u64>();
        // SAFETY: the word lies within the slot, which starts on a cache line.
        unsafe { start.add(index).read_volatile() }
    }

    #[cold]
    fn copy(&self, slot: u16) -> *const u8 {
        let copy = Vec::from_iter((0..SLOT_BYTES / 8).map(|index| self.word(slot, index)));
        let start = copy.as_ptr().cast();
        lock(&self.0.copies).push(copy);
        start
    }
}

/// A clone has copies of its own, so a view that is kept only to be cloned never grows.
impl Clone for View {
    fn clone(&self) -> Self {
        Self::new(&self.0.pages, None)
    }
}

impl ReceiveSlots for View {
    #[inline]
    fn slot(&self, slot: u16) -> &[u8] {
        let start = if self.0.leased.0 == slot.into() {
            ptr::with_exposed_provenance(self.0.leased.1)
        } else {
            self.copy(slot)
        };
        // SAFETY: the view keeps these bytes alive, and nothing writes to them. Only
        // `Path::next_datagram` leases a slot, on its completion, and `Leases` refuses to post it.
        unsafe { slice::from_raw_parts(start, SLOT_BYTES) }
    }

    #[inline]
    fn route_header(&self, slot: u16) -> [u8; GRH_BYTES] {
        let mut header = [0; GRH_BYTES];
        for (index, word) in header.as_chunks_mut().0.iter_mut().enumerate() {
            *word = self.word(slot, index).to_ne_bytes();
        }
        header
    }
}

/// One view for each receive slot. A lease shares it, so leasing allocates nothing.
pub(super) struct Leases(Vec<View>);

impl Leases {
    pub fn new(pages: &Arc<Pages>, slots: u16) -> Self {
        Self(Vec::from_iter(
            (0..slots).map(|n| View::new(pages, Some(n))),
        ))
    }

    pub fn lease(&self, slot: u16) -> View {
        View(Arc::clone(&self.0[usize::from(slot)].0))
    }

    /// The address under which to post a slot. Panics if the slot is leased.
    pub fn address_to_post(&mut self, slot: u16) -> usize {
        let View(view) = &self.0[usize::from(slot)];
        assert!(Arc::strong_count(view) == 1, "a leased slot was posted");
        // Orders the last lease's reads, on any thread, before the device's writes.
        fence(Ordering::Acquire);
        view.leased.1
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;
    use crate::fabric::SlabLayout;

    const LAYOUT: SlabLayout = SlabLayout {
        send_slots: 1,
        receive_slots: 2,
    };

    /// Posts a slot, and fills it as the device would.
    fn receive(leases: &mut Leases, slot: u16, byte: u8) {
        let start = ptr::with_exposed_provenance_mut::<u8>(leases.address_to_post(slot));
        // SAFETY: the address is that of a whole slot, to which no reference exists.
        unsafe { start.write_bytes(byte, SLOT_BYTES) };
    }

    #[test]
    fn a_lease_lends_the_slot_itself_and_keeps_it_from_being_posted() {
        let pages = Pages::map(LAYOUT).unwrap();
        let mut leases = Leases::new(&pages, 2);
        let lease = leases.lease(1);
        assert_eq!(lease.slot(1).as_ptr(), pages.receive_slot(1));
        assert!(catch_unwind(AssertUnwindSafe(|| leases.address_to_post(1))).is_err());
        receive(&mut leases, 0, 7);
        drop(lease);
        receive(&mut leases, 1, 8);
        assert_eq!(leases.lease(1).route_header(1), [8; GRH_BYTES]);
    }

    #[test]
    fn bytes_lent_without_a_lease_survive_the_next_receive() {
        let pages = Pages::map(LAYOUT).unwrap();
        let mut leases = Leases::new(&pages, 2);
        for view in [View::new(&pages, None), leases.lease(0)] {
            receive(&mut leases, 1, 7);
            let first = view.slot(1);
            receive(&mut leases, 1, 8);
            assert!(first == [7; SLOT_BYTES] && view.slot(1) == [8; SLOT_BYTES]);
        }
    }

    #[test]
    fn a_clones_copies_are_not_kept_by_the_original() {
        let view = View::new(&Pages::map(LAYOUT).unwrap(), None);
        let clone = view.clone();
        assert_eq!(clone.slot(0), [0; SLOT_BYTES]);
        assert_eq!([&view, &clone].map(|it| lock(&it.0.copies).len()), [0, 1]);
    }
}
