//! The ids of answered SIDR requests, on their way to the worker: destroying one can wait for a
//! lock in the kernel or in librdmacm.

use super::context::Context;
use super::job::{Task, Worker};
use crate::fabric::Fabric;

/// Room for several requests from each of corosync's 384 nodes while the worker is blocked.
const MAX_WAITING: usize = 1024;

pub(crate) struct Requests<F: Fabric> {
    answered: Vec<F::Request>,
    /// One job at a time takes all that are waiting, so a flood cannot pile jobs up.
    destroying: bool,
}

impl<F: Fabric> Requests<F> {
    pub fn new() -> Self {
        Self {
            answered: Vec::new(),
            destroying: false,
        }
    }

    /// If so, further requests must stay in the kernel's queue, which has a bound of its own.
    pub fn is_full(&self) -> bool {
        self.answered.len() >= MAX_WAITING
    }

    pub fn keep(&mut self, request: Option<F::Request>) {
        self.answered.extend(request);
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if !self.answered.is_empty() && !self.destroying {
            self.destroying = true;
            cx.submit(Task::DestroyRequests(std::mem::take(&mut self.answered)));
        }
    }

    pub fn on_destroyed(&mut self) {
        self.destroying = false;
    }
}
