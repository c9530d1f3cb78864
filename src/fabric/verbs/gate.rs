//! Mutual exclusion between the loop and the workers, in which the loop never blocks.

use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

use super::poller::Poller;
use crate::os::thread::lock;

/// Mirrors librdmacm's global lock. Listing devices, binding an id and destroying one hold that
/// lock across slow adapter commands, and fetching a SIDR request takes it too.
pub(super) static LIBRDMACM: Gate = Gate::new();

#[derive(Default)]
pub(super) struct Gate {
    /// Workers take the read side. The loop only tries the write side, so reads can nest.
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

    /// Runs a worker's slow call with the gate closed.
    pub fn close_during<T>(&self, slow: impl FnOnce() -> T) -> T {
        let closed = self.lock.read().unwrap_or_else(PoisonError::into_inner);
        let result = slow();
        drop(closed);
        self.wake_waiters();
        result
    }

    /// Runs the loop's `fetch`. If the gate is closed, returns `None` and wakes `poller` later.
    pub fn pass<T>(&self, poller: &Arc<Poller>, fetch: impl FnOnce() -> T) -> Option<T> {
        // The list stays locked during the attempt, so that the gate's holder cannot miss a waiter.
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

    /// Epoll is edge-triggered, so it will not report the waiters' events again.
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
    fn only_a_loop_that_found_the_gate_closed_is_woken() {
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
