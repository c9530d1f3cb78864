//! Registered memory, and who may touch each slot of it.

use std::cell::RefCell;
use std::rc::Rc;

use elsa::FrozenVec;
use slotmap::new_key_type;
use totemiba::fabric::{self, Call, GRH_BYTES, Result, SLOT_BYTES, SlabLayout};

use super::fault::Fault;
use super::header::Header;
use super::path::PathId;
use super::route::Domain;
use super::world::{Shared, World, violation};

new_key_type! { pub struct SlabKey; }

type Page = Rc<[u8; SLOT_BYTES]>;

/// Enough for the slots of a busy run.
const SPARE_PAGES_MAX: usize = 4096;

thread_local! {
    /// Pages are reused, because clearing 4 kB would cost more than simulating the frame. A page
    /// keeps its old contents, as a real slot does.
    static SPARE_PAGES: RefCell<Vec<Page>> = const { RefCell::new(Vec::new()) };
}

fn recycle(page: Page) {
    SPARE_PAGES.with_borrow_mut(|spare| {
        if Rc::strong_count(&page) == 1 && spare.len() < SPARE_PAGES_MAX {
            spare.push(page);
        }
    });
}

fn spare_page() -> Page {
    SPARE_PAGES
        .with_borrow_mut(Vec::pop)
        .unwrap_or_else(|| Rc::new([0xee; SLOT_BYTES]))
}

pub(super) struct Slab {
    pub path: PathId,
    layout: SlabLayout,
    sends_posted: usize,
    receives_posted: usize,
    pub send: Vec<SendSlot>,
    pub receive: Rc<RefCell<Vec<ReceiveSlot>>>,
}

/// A slab's slot counts, and how many slots are posted to the adapter.
#[derive(Clone, Copy, Debug)]
pub struct Census {
    pub sends: usize,
    pub receives: usize,
    pub sends_posted: usize,
    pub receives_posted: usize,
}

#[derive(Clone, Default)]
pub(super) struct SendSlot {
    pub bytes: Vec<u8>,
    /// The number of sends from this slot that the library cannot yet know to be complete.
    outstanding: u16,
}

#[derive(Default)]
pub(super) struct ReceiveSlot {
    /// The slot's memory, allocated when the first frame arrives.
    page: Option<Page>,
    /// True from the slot's posting until its completion is polled.
    posted: bool,
}

impl Slab {
    pub fn hold_send(&mut self, slot: u16) {
        let slot = &mut self.send[usize::from(slot)];
        self.sends_posted += usize::from(slot.outstanding == 0);
        slot.outstanding += 1;
    }

    pub fn free_send(&mut self, slot: u16) {
        let slot = &mut self.send[usize::from(slot)];
        slot.outstanding -= 1;
        self.sends_posted -= usize::from(slot.outstanding == 0);
    }

    /// Marks a receive slot as posted. `delivering` lists the buffers that hosts are reading.
    pub fn hold_receive(&mut self, slot: u16, delivering: &[usize]) -> Result<(), &'static str> {
        let slot = &mut self.receive.borrow_mut()[usize::from(slot)];
        self.receives_posted += 1;
        if std::mem::replace(&mut slot.posted, true) {
            return Err("posts a receive slot twice");
        }
        if delivering.iter().any(|address| slot.contains(*address)) {
            return Err("posts the slot that the host is reading");
        }
        Ok(())
    }

    pub fn free_receive(&mut self, slot: u16) {
        self.receive.borrow_mut()[usize::from(slot)].posted = false;
        self.receives_posted -= 1;
    }
}

impl Drop for ReceiveSlot {
    fn drop(&mut self) {
        if let Some(page) = self.page.take() {
            recycle(page);
        }
    }
}

impl ReceiveSlot {
    pub fn write(&mut self, header: &Header, payload: &[u8]) {
        let mut page = self
            .page
            .take()
            .filter(|it| Rc::strong_count(it) == 1)
            .unwrap_or_else(spare_page);
        let bytes = Rc::make_mut(&mut page);
        bytes[..GRH_BYTES].copy_from_slice(header);
        bytes[GRH_BYTES..][..payload.len()].copy_from_slice(payload);
        self.page = Some(page);
    }

    fn contains(&self, address: usize) -> bool {
        self.page
            .as_ref()
            .is_some_and(|page| address.wrapping_sub(page.as_ptr().addr()) < SLOT_BYTES)
    }
}

/// Safe code cannot lend out bytes that it will overwrite, so a view keeps each page that it has
/// lent, and the slot takes another. An overwrite is caught earlier, when the slot is posted.
pub struct ReceiveSlots {
    world: Shared,
    path: PathId,
    slots: Rc<RefCell<Vec<ReceiveSlot>>>,
    lent: FrozenVec<Page>,
}

impl ReceiveSlots {
    pub(super) fn new(world: &Shared, slab: SlabKey) -> Self {
        let Slab { path, receive, .. } = &world.borrow().slabs[slab];
        Self {
            world: world.clone(),
            path: *path,
            slots: receive.clone(),
            lent: FrozenVec::new(),
        }
    }

    fn page(&self, slot: u16) -> Page {
        let slot = &self.slots.borrow()[usize::from(slot)];
        if slot.posted || slot.page.is_none() {
            let mut world = self.world.borrow_mut();
            violation!(
                world,
                "{} reads a slot that holds no frame of its own",
                world.paths[self.path].name
            );
        }
        slot.page.clone().unwrap_or_else(spare_page)
    }
}

impl Clone for ReceiveSlots {
    fn clone(&self) -> Self {
        let Self {
            world, path, slots, ..
        } = self;
        Self {
            world: world.clone(),
            path: *path,
            slots: slots.clone(),
            lent: FrozenVec::new(),
        }
    }
}

impl Drop for ReceiveSlots {
    fn drop(&mut self) {
        self.lent.as_mut().drain(..).for_each(recycle);
    }
}

impl fabric::ReceiveSlots for ReceiveSlots {
    fn slot(&self, slot: u16) -> &[u8] {
        self.lent.push_get(self.page(slot))
    }

    fn route_header(&self, slot: u16) -> [u8; GRH_BYTES] {
        let page = self.page(slot);
        *page.first_chunk().expect("a slot has room for it")
    }
}

impl World {
    pub(super) fn locked_memory_limit(&self, path: PathId) -> Option<u64> {
        self.find_fault(|fault| match fault {
            Fault::LockedMemoryLimit(it, bytes) if it == self.paths[path].machine => Some(bytes),
            _ => None,
        })
    }

    pub(super) fn register_slab(&mut self, domain: &Domain, layout: SlabLayout) -> Result<SlabKey> {
        self.begin_blocking_in(domain, Call::Register)?;
        let limit = self.locked_memory_limit(domain.path).unwrap_or(u64::MAX);
        let locked = &mut self.machines[self.paths[domain.path].machine].locked_bytes;
        if *locked + layout.bytes() as u64 > limit {
            return Err(Call::Register.failed(libc::ENOMEM));
        }
        *locked += layout.bytes() as u64;
        let receive = (0..layout.receive_slots)
            .map(|_| ReceiveSlot::default())
            .collect();
        let slab = self.slabs.insert(Slab {
            path: domain.path,
            layout,
            sends_posted: 0,
            receives_posted: 0,
            send: vec![SendSlot::default(); layout.send_slots.into()],
            receive: Rc::new(RefCell::new(receive)),
        });
        self.paths[domain.path].slab = Some(slab);
        Ok(slab)
    }

    pub(super) fn destroy_slab(&mut self, slab: SlabKey) {
        if let Some(Slab { path, layout, .. }) = self.slabs.remove(slab) {
            self.machines[self.paths[path].machine].locked_bytes -= layout.bytes() as u64;
        }
    }

    /// Counts the slots of the path's newest slab.
    pub fn slot_census(&self, path: PathId) -> Option<Census> {
        let Slab {
            layout,
            sends_posted,
            receives_posted,
            ..
        } = *self.slabs.get(self.paths[path].slab?)?;
        let (sends, receives) = (layout.send_slots.into(), layout.receive_slots.into());
        Some(Census {
            sends,
            receives,
            sends_posted,
            receives_posted,
        })
    }

    pub fn locked_bytes(&self, path: PathId) -> u64 {
        self.machines[self.paths[path].machine].locked_bytes
    }

    pub(super) fn fill_send_slot(&mut self, slab: SlabKey, slot: u16, parts: [&[u8]; 2]) {
        let Slab { path, send, .. } = &mut self.slabs[slab];
        let (path, slot) = (*path, &mut send[usize::from(slot)]);
        slot.bytes.clear();
        parts
            .iter()
            .for_each(|part| slot.bytes.extend_from_slice(part));
        if slot.outstanding > 0 {
            violation!(
                self,
                "{} refills the slot of an outstanding send",
                self.paths[path].name
            );
        } else if slot.bytes.len() > SLOT_BYTES {
            violation!(self, "{} overflows a send slot", self.paths[path].name);
        }
    }
}
