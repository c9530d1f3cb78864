//! The messages that wait for the host.

use std::collections::VecDeque;
use std::net::IpAddr;

use crate::fabric::ReceiveSlots;
use crate::framing::Pool;
use crate::path::Slot;
use crate::wire::bundle;
use crate::wire::totem::Kind;

pub(super) enum Storage<R> {
    Slot(Slot<R>),
    Heap(Vec<u8>),
}

pub(super) struct Message<R> {
    pub storage: Storage<R>,
    pub len: usize,
}

impl<R> Message<R> {
    /// Adds data to a batch in a buffer of the pool. Returns false if there is no room.
    #[inline(always)]
    pub fn append(&mut self, data: &[u8]) -> bool {
        let Storage::Heap(buffer) = &mut self.storage else {
            return false;
        };
        let added = bundle::write_message(data, &mut buffer[self.len..]);
        added.map(|added| self.len += added).is_some()
    }
}

impl<R: ReceiveSlots> Message<R> {
    /// `None` if the pool has no buffer left.
    #[inline]
    pub fn copy(bytes: &[u8], pool: &mut Pool) -> Option<Self> {
        let (storage, len) = (Storage::Heap(pool.copy(bytes)?), bytes.len());
        Some(Self { storage, len })
    }

    /// The message and the bytes after it, since the host reads beyond a short message's end.
    pub fn buffer(&self) -> &[u8] {
        match &self.storage {
            Storage::Slot(slot) => slot.bytes(),
            Storage::Heap(buffer) => buffer,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer()[..self.len]
    }
}

pub(super) struct Delivery<R> {
    pub message: Message<R>,
    /// The path that owns the message's storage, or `None` for one of this node's own messages.
    pub path: Option<usize>,
    pub from: IpAddr,
    pub kind: Kind,
    /// Whether this is several data messages, laid out as in a bundle.
    pub is_batch: bool,
}

impl<R> Delivery<R> {
    pub fn is_own(&self) -> bool {
        self.path.is_none()
    }

    /// The path whose receive slot holds the message, if a slot does.
    pub fn slot_of(&self) -> Option<usize> {
        self.path
            .filter(|_| matches!(self.message.storage, Storage::Slot(..)))
    }
}

pub(super) struct Inbox<R> {
    pub multicasts: VecDeque<Delivery<R>>,
    pub tokens: VecDeque<Delivery<R>>,
}

impl<R> Inbox<R> {
    /// Adds one of this node's data messages to the last batch, if that is its own and has the room.
    #[inline(always)]
    pub fn append_own(&mut self, data: &[u8]) -> bool {
        let last = self.multicasts.back_mut();
        last.is_some_and(|it| it.is_batch && it.is_own() && it.message.append(data))
    }

    /// The slots and pools bound the inbox's length, so `capacity` only saves reallocations.
    pub fn new(capacity: usize) -> Self {
        Self {
            multicasts: VecDeque::with_capacity(capacity),
            tokens: VecDeque::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.multicasts.len() + self.tokens.len()
    }

    #[cold]
    pub fn move_last_to(&mut self, place: usize) {
        self.multicasts.make_contiguous()[place..].rotate_right(1);
    }

    /// Hosts before 2.3.5 cannot take a Totem join while they handle a token.
    pub fn take_multicast_but_no_join(&mut self) -> Option<Delivery<R>> {
        let index = self
            .multicasts
            .iter()
            .position(|delivery| delivery.kind != Kind::Join)?;
        self.multicasts.remove(index)
    }

    /// Drops the messages in a path's receive slots, after its port has been closed.
    pub fn forget_slots(&mut self, path: usize) {
        self.retain(|delivery| delivery.slot_of() != Some(path));
    }

    /// Drops every message that a path has brought, after the path has been removed.
    pub fn forget_path(&mut self, path: usize) {
        self.retain(|delivery| delivery.path != Some(path));
    }

    fn retain(&mut self, keep: impl Fn(&Delivery<R>) -> bool) {
        self.multicasts.retain(&keep);
        self.tokens.retain(&keep);
    }

    pub fn slots_held(&self, path: usize) -> usize {
        self.multicasts
            .iter()
            .chain(&self.tokens)
            .filter(|delivery| delivery.slot_of() == Some(path))
            .count()
    }
}
