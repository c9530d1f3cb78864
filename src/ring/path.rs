//! One way onto the fabric: finds its port, keeps an endpoint on it, and makes a new one whenever
//! the old is beyond repair.

mod events;

use std::net::IpAddr;
use std::time::Duration;

use super::context::Context;
use super::endpoint::Endpoint;
use super::job::{Garbage, Outcome, Task, Worker};
use super::notice::Notice;
use super::resources::{Plan, Resources};
use super::send_queue::To;
use super::target::Target;
use super::{Time, earliest};
use crate::fabric::{Call, Fabric, Result};

/// How often to look for a missing address, device or link.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// An endpoint that breaks at once must not keep the worker busy.
const MIN_LIFETIME: Duration = Duration::from_millis(100);

pub(super) struct Path<W: Worker> {
    pub cx: Context<W>,
    /// The node's identity, so once found it never changes.
    pub local: Option<IpAddr>,
    pub endpoint: Option<Box<Endpoint<W::Fabric>>>,
    pub target: Target<W::Fabric>,
    opening: bool,
    next_opening: Time,
    alone: bool,
}

impl<W: Worker> Path<W> {
    pub fn new(cx: Context<W>, local: Option<IpAddr>) -> Self {
        let (target, next_opening) = (Target::new(), cx.now);
        Self {
            cx,
            local,
            endpoint: None,
            target,
            opening: false,
            next_opening,
            alone: false,
        }
    }

    pub fn wants_address(&self) -> bool {
        self.local.is_none() && self.cx.now >= self.next_opening
    }

    pub fn offer_address(&mut self, local: Option<IpAddr>) {
        self.local = local;
        if local.is_none() {
            self.next_opening = self.cx.now + RETRY_INTERVAL;
            self.cx.report(Notice::NoAddress {
                configured: self.cx.config.configured_address,
            });
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.endpoint {
            Some(endpoint) => earliest([endpoint.deadline(), self.target.deadline()]),
            None => (!self.opening).then_some(self.next_opening),
        }
    }

    pub fn last_deadline(&self) -> Option<Time> {
        let Some(endpoint) = &self.endpoint else {
            return self.deadline();
        };
        let parts = [
            endpoint.group.deadline(),
            endpoint.check.deadline(),
            self.target.deadline(),
        ];
        parts.into_iter().flatten().max()
    }

    /// Does what is due. Returns true if the endpoint was destroyed, and its slots with it.
    pub fn tick(&mut self) -> bool {
        let breakage = self.endpoint.as_ref().and_then(|endpoint| endpoint.broken);
        if let Some(breakage) = breakage {
            self.cx.report(Notice::Rebuilding(breakage));
            self.close();
        }
        match (&mut self.endpoint, self.local) {
            (Some(endpoint), _) => {
                endpoint.check.alone = self.alone;
                endpoint.tick(&mut self.cx);
                self.target.tick(&mut self.cx, endpoint);
            }
            (None, Some(local)) if !self.opening && self.cx.now >= self.next_opening => {
                self.opening = true;
                let config = &self.cx.config;
                let plan = Plan {
                    local: (local, config.port).into(),
                    layout: config.slab_layout(),
                };
                self.cx.submit(Task::Open(plan));
            }
            (None, _) => {}
        }
        breakage.is_some()
    }

    fn on_opened(&mut self, result: Result<Box<Resources<W::Fabric>>>) {
        self.opening = false;
        let cx = &mut self.cx;
        match (result, self.local) {
            (Ok(resources), _) => {
                let endpoint = Endpoint::new(cx, *resources);
                cx.counters.ports_opened += 1;
                cx.report(port_notice(&endpoint));
                self.next_opening = cx.now + MIN_LIFETIME;
                self.endpoint = Some(Box::new(endpoint));
                self.repost();
            }
            (Err(error), Some(local)) => {
                self.next_opening = cx.now + RETRY_INTERVAL;
                cx.report(if error == Call::QueryPort.failed(libc::ENETDOWN) {
                    Notice::PortDown { local }
                } else {
                    let needed_bytes = cx.config.slab_layout().bytes();
                    let limit_bytes = cx.fabric().locked_memory_limit();
                    Notice::CannotOpen {
                        local,
                        error,
                        needed_bytes,
                        limit_bytes,
                    }
                });
            }
            (Err(_), None) => {}
        }
    }

    /// Takes the results of the jobs that have ended. Returns whether there were any.
    pub fn collect_jobs(&mut self) -> bool {
        let mut any = false;
        while let Some(finished) = self.cx.worker.take_finished() {
            any = true;
            match (finished.0, &mut self.endpoint) {
                (Outcome::Opened(result), _) => self.on_opened(result),
                (outcome, Some(endpoint)) => {
                    events::on_outcome(&mut self.cx, endpoint, &mut self.target, outcome);
                }
                // Jobs end in order, so all those of an old endpoint do before a new one opens.
                (outcome, None) => self.cx.release(Garbage::Outcome(outcome)),
            }
        }
        any
    }

    /// Reads rdma_cm's and the device's events. Returns true if it stopped before the last.
    pub fn read_events(&mut self) -> bool {
        let endpoint = self.endpoint.as_deref_mut();
        endpoint.is_some_and(|endpoint| events::read(&mut self.cx, endpoint, &mut self.target))
    }

    /// Takes a frame for the next [`Self::post`]. False if it is dropped.
    pub fn stage(&mut self, to: To, frame: &[u8]) -> bool {
        self.endpoint
            .as_mut()
            .is_some_and(|endpoint| endpoint.stage(&mut self.cx, to, frame))
    }

    pub fn post(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.post(&mut self.cx);
        }
    }

    pub fn repost(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.repost(self.cx.fabric());
        }
    }

    pub fn set_alone(&mut self, alone: bool) {
        self.alone = alone;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.alone = alone;
        }
    }

    /// Looks for a fault that no event has told of.
    pub fn inspect(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.request();
            endpoint.reap(&mut self.cx);
        }
    }

    /// A subnet manager or a switch can forget a member without a word.
    pub fn register_again(&mut self) {
        self.inspect();
        if let Some(endpoint) = self.endpoint.as_mut().filter(|open| open.group.is_joined()) {
            endpoint.group.rejoin(&mut self.cx, &endpoint.base);
        }
    }

    pub fn close(&mut self) {
        self.target.detach(&mut self.cx);
        if let Some(endpoint) = self.endpoint.take() {
            self.cx.release(Garbage::Endpoint(endpoint));
        }
    }
}

fn port_notice<F: Fabric>(endpoint: &Endpoint<F>) -> Notice {
    let (local, port) = (endpoint.base.local, &endpoint.base.port);
    if !port.active {
        return Notice::PortDown { local };
    }
    let device = port.binding.device_name.clone();
    Notice::PortReady {
        local,
        device,
        port: port.binding.port,
        mtu: port.mtu,
    }
}
