//! Has the worker make peers' address handles, one at a time, so that other jobs get in between.

use std::collections::VecDeque;
use std::net::IpAddr;

use super::task::{Jobs, Task};
use super::types::{FabricAddress, PeerId};
use crate::fabric::Fabric;

#[derive(Clone, Copy)]
pub(super) struct Order {
    pub peer: PeerId,
    pub ip: IpAddr,
    pub address: FabricAddress,
}

/// Holds at most one order for each peer.
#[derive(Default)]
pub(super) struct Handles {
    waiting: VecDeque<Order>,
    is_running: bool,
    /// The order that the worker is running, unless it has been cancelled.
    running: Option<Order>,
}

impl Handles {
    pub fn order(&mut self, order: Order, is_urgent: bool) {
        self.cancel(|peer| peer == order.peer);
        match is_urgent {
            true => self.waiting.push_front(order),
            false => self.waiting.push_back(order),
        }
    }

    pub fn cancel(&mut self, is_cancelled: impl Fn(PeerId) -> bool) {
        self.waiting.retain(|order| !is_cancelled(order.peer));
        self.running.take_if(|order| is_cancelled(order.peer));
    }

    pub fn start_next<F: Fabric>(&mut self, jobs: &mut impl Jobs<F>, domain: &F::Domain) {
        if !self.is_running
            && let Some(order) = self.waiting.pop_front()
        {
            (self.is_running, self.running) = (true, Some(order));
            let route = order.address.remote.route;
            jobs.start(Task::CreatePeerAh(domain.clone(), route));
        }
    }

    /// The order that the worker has finished, if it is still wanted.
    pub fn finish(&mut self) -> Option<Order> {
        self.is_running = false;
        self.running.take()
    }
}
