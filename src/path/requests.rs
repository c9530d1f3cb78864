//! Queues the ids of answered SIDR requests for the worker to destroy, since destroying an id can
//! wait for a lock in the kernel or in librdmacm.

use super::task::{Jobs, Task};
use crate::fabric::Fabric;

/// Room for several requests from each of corosync's 384 nodes while the worker is blocked.
const MAX_WAITING: usize = 1024;

pub(super) struct Requests<F: Fabric> {
    answered: Vec<F::Request>,
    /// One task at a time takes all waiting ids, so a flood of requests cannot pile tasks up.
    destroying: bool,
}

impl<F: Fabric> Requests<F> {
    pub fn new() -> Self {
        Self {
            answered: Vec::new(),
            destroying: false,
        }
    }

    /// While the list is full, further requests stay in the kernel's queue, which is bounded too.
    pub fn is_full(&self) -> bool {
        self.answered.len() >= MAX_WAITING
    }

    pub fn keep(&mut self, request: Option<F::Request>) {
        self.answered.extend(request);
    }

    pub fn tick(&mut self, jobs: &mut impl Jobs<F>) {
        if !self.answered.is_empty() && !self.destroying {
            self.destroying = true;
            jobs.start(Task::DestroyRequests(std::mem::take(&mut self.answered)));
        }
    }

    pub fn on_destroyed(&mut self) {
        self.destroying = false;
    }
}
