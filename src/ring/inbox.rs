//! The frames that wait for the host: other nodes' in their receive slots, and copies of our own.

use std::collections::VecDeque;
use std::net::IpAddr;

use crate::fabric::{GRH_BYTES, ReceiveSlots};
use crate::wire::totem::HOST_READS_BYTES;

/// Beyond a visit's new messages: its retransmissions, and membership messages.
const SPARE_COPIES: usize = 48;
/// More of our own frames than this can only pile up if the loop has stopped.
const MAX_COPIES: usize = 1024;

pub(super) struct Frame<R> {
    pub storage: Storage<R>,
    pub len: usize,
    pub from: IpAddr,
    pub is_join: bool,
}

pub(super) enum Storage<R> {
    Slot(R, u16),
    Copy(Vec<u8>),
}

impl<R: ReceiveSlots> Frame<R> {
    /// The frame, and at least as much as the host reads of any.
    pub fn buffer(&self) -> &[u8] {
        match &self.storage {
            Storage::Slot(slots, slot) => &slots.slot(*slot)[GRH_BYTES..],
            Storage::Copy(copy) => copy,
        }
    }

    pub fn is_own(&self) -> bool {
        matches!(self.storage, Storage::Copy(_))
    }
}

pub(super) struct Inbox<R> {
    pub multicasts: VecDeque<Frame<R>>,
    pub tokens: VecDeque<Frame<R>>,
    spare: Vec<Vec<u8>>,
    copies: usize,
    copy_bytes: usize,
}

impl<R: ReceiveSlots> Inbox<R> {
    pub fn new(frames_per_visit: usize, frame_bytes: usize, receive_slots: usize) -> Self {
        let copies = frames_per_visit
            .saturating_add(SPARE_COPIES)
            .min(MAX_COPIES);
        let copy_bytes = frame_bytes.max(HOST_READS_BYTES);
        Self {
            multicasts: VecDeque::with_capacity(copies + receive_slots),
            tokens: VecDeque::new(),
            spare: (0..copies)
                .map(|_| Vec::with_capacity(copy_bytes))
                .collect(),
            copies,
            copy_bytes,
        }
    }

    /// Storage for one of our own frames, unless too many wait already.
    pub fn copy(&mut self, frame: &[u8]) -> Option<Storage<R>> {
        let mut copy = self.spare.pop().or_else(|| {
            (self.copies < MAX_COPIES).then(|| {
                self.copies += 1;
                Vec::with_capacity(self.copy_bytes)
            })
        })?;
        copy.extend_from_slice(frame);
        copy.resize(frame.len().max(HOST_READS_BYTES), 0);
        Some(Storage::Copy(copy))
    }

    /// Takes back a frame's storage. Returns its receive slot, if it had one.
    pub fn recycle(&mut self, frame: Frame<R>) -> Option<u16> {
        match frame.storage {
            Storage::Slot(_, slot) => Some(slot),
            Storage::Copy(mut copy) => {
                copy.clear();
                copy.shrink_to(self.copy_bytes);
                self.spare.push(copy);
                None
            }
        }
    }

    /// Hosts before 2.3.5 cannot take a join while they handle a token.
    pub fn take_multicast_but_no_join(&mut self) -> Option<Frame<R>> {
        let index = self.multicasts.iter().position(|frame| !frame.is_join)?;
        self.multicasts.remove(index)
    }

    /// The slab is gone.
    pub fn forget_slots(&mut self) {
        self.multicasts.retain(Frame::is_own);
        self.tokens.retain(Frame::is_own);
    }

    pub fn slots_held(&self) -> usize {
        self.multicasts
            .iter()
            .chain(&self.tokens)
            .filter(|frame| !frame.is_own())
            .count()
    }
}
