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
    waiters: Mutex<Vec<Arc<Poller>>>,
}

impl Gate {
    pub const fn new() -> Self {
        Self {
            lock: RwLock::new(()),
            waiters: Mutex::new(Vec::new()),
        }
    }

    /// Runs a worker's call, during which no loop passes.
    pub fn close_during<T>(&self, slow: impl FnOnce() -> T) -> T {
        let closed = self.lock.read().unwrap_or_else(PoisonError::into_inner);
        let result = slow();
        drop(closed);
        self.wake_waiters();
        result
    }

    /// Runs a loop's fetch. If the gate is closed, `poller` announces events once it has opened.
    pub fn pass<T>(&self, poller: &Arc<Poller>, fetch: impl FnOnce() -> T) -> Option<T> {
        // Held while trying, so that whoever is in the way finds the poller afterwards.
        let mut waiters = lock(&self.waiters);
        let passing = self.lock.try_write();
        if matches!(passing, Err(TryLockError::WouldBlock)) {
            if !waiters.iter().any(|other| Arc::ptr_eq(other, poller)) {
                waiters.push(Arc::clone(poller));
            }
            return None;
        }
        drop(waiters);
        let result = fetch();
        drop(passing);
        self.wake_waiters();
        Some(result)
    }

    /// The kernel does not report an event twice.
    fn wake_waiters(&self) {
        let waiters = std::mem::take(&mut *lock(&self.waiters));
        for poller in waiters {
            poller.announce_events();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_was_waiters_is_called_back() {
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
