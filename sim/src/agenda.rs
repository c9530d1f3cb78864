//! Virtual time, and what is due when.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use slotmap::{DefaultKey, SlotMap};

/// Virtual time since the start of the run.
pub type Time = Duration;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub const fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}

/// Events that are due at the same time keep the order in which they were added.
pub struct Agenda<E> {
    order: BinaryHeap<Reverse<(u64, u64, DefaultKey)>>,
    events: SlotMap<DefaultKey, E>,
    added: u64,
}

impl<E> Default for Agenda<E> {
    fn default() -> Self {
        Self {
            order: BinaryHeap::with_capacity(64),
            events: SlotMap::with_capacity(64),
            added: 0,
        }
    }
}

impl<E> Agenda<E> {
    pub fn add(&mut self, due: Time, event: E) {
        self.added += 1;
        self.order.push(Reverse((
            due.as_nanos() as u64,
            self.added,
            self.events.insert(event),
        )));
    }

    /// The earliest event, unless it is due after `limit`.
    pub fn take_until(&mut self, limit: Time) -> Option<(Time, E)> {
        let Reverse((nanos, _, key)) = *self.order.peek()?;
        let due = Duration::from_nanos(nanos);
        if due > limit {
            return None;
        }
        self.order.pop();
        Some((due, self.events.remove(key)?))
    }
}
