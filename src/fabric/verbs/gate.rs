//! Keeps the loop out of a call that must not overlap a worker's, without making it wait.

use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

use super::poller::Poller;
use crate::os::thread::lock;

/// Stands for librdmacm's one lock. Listing devices, binding an id and destroying one hold that
/// across commands to an adapter, and fetching a SIDR request takes it too.
pub(super) static LIBRDMACM: Gate = Gate::new();

#[derive(Default)]
pub(super) struct Gate {
    /// Workers share it as readers. A writer only ever tries, so a reader may nest.
    lock: RwLock<()>,
    turned_away: Mutex<Vec<Arc<Poller>>>,
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            lock: RwLock::new(()),
            turned_away: Mutex::new(Vec::new()),
        }
    }

    /// Runs a worker's call, during which no loop passes.
    pub fn close_during<T>(&self, slow: impl FnOnce() -> T) -> T {
        let closed = self.lock.read().unwrap_or_else(PoisonError::into_inner);
        let result = slow();
        drop(closed);
        self.call_back();
        result
    }

    /// Runs a loop's fetch. If the gate is closed, `poller` announces events once it has opened.
    pub fn pass<T>(&self, poller: &Arc<Poller>, fetch: impl FnOnce() -> T) -> Option<T> {
        // Held while trying, so that whoever is in the way finds the poller afterwards.
        let mut turned_away = lock(&self.turned_away);
        let passing = self.lock.try_write();
        if matches!(passing, Err(TryLockError::WouldBlock)) {
            if !turned_away.iter().any(|other| Arc::ptr_eq(other, poller)) {
                turned_away.push(Arc::clone(poller));
            }
            return None;
        }
        drop(turned_away);
        let result = fetch();
        drop(passing);
        self.call_back();
        Some(result)
    }

    /// The kernel does not report an event twice.
    fn call_back(&self) {
        let turned_away = std::mem::take(&mut *lock(&self.turned_away));
        for poller in turned_away {
            poller.announce_events();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_was_turned_away_is_called_back() {
        let gate = Gate::new();
        let [early, late] = [(); 2].map(|()| Arc::new(Poller::new().unwrap()));

        assert_eq!(gate.pass(&early, || 1), Some(1));
        gate.close_during(|| {
            assert_eq!(gate.pass(&late, || 2), None);
            assert!(!late.ready().events);
        });

        assert!(late.ready().events && !early.ready().events);
        assert_eq!(gate.pass(&late, || 3), Some(3));
    }
}
