//! Decides when to read the port's state again.
//!
//! Events can predate a ring, and a lost address or a new MTU raises none. So any sign of trouble
//! leads to a check, and only what the check finds is believed.

use std::time::Duration;

use super::resources::{CHECK_TAG, Device};
use super::task::{Jobs, Task};
use crate::fabric::{Fabric, Port, PortSpace};
use crate::time::Time;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The interval while the port is down or its MTU is too small, and after a check has failed.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The interval for a node without peers, whose traffic shows no trouble, and for a port whose MTU
/// may grow again.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct PortCheck {
    needed_mtu: usize,
    largest_mtu: u16,
    has_shrunk: bool,
    last_started: Time,
    running: bool,
    requested: bool,
    needs_retry: bool,
    pub alone: bool,
}

impl PortCheck {
    pub fn new(needed_mtu: usize, port: &Port) -> Self {
        Self {
            needed_mtu,
            largest_mtu: port.mtu,
            has_shrunk: false,
            last_started: Time::ZERO,
            running: false,
            requested: false,
            needs_retry: !is_healthy(port, needed_mtu),
            alone: false,
        }
    }

    pub fn request(&mut self) {
        self.requested = true;
    }

    pub fn is_requested(&self) -> bool {
        self.requested
    }

    pub fn deadline(&self) -> Option<Time> {
        let reasons = [
            (self.requested, MIN_INTERVAL),
            (self.needs_retry, RETRY_INTERVAL),
            (self.alone || self.has_shrunk, POLL_INTERVAL),
        ];
        let (_, interval) = reasons.into_iter().find(|(applies, _)| *applies)?;
        (!self.running).then_some(self.last_started + interval)
    }

    pub fn start<F: Fabric>(&mut self, jobs: &mut impl Jobs<F>, device: &Device<F>, now: Time) {
        (self.last_started, self.requested) = (now, false);
        let fabric = jobs.fabric();
        match fabric.create_id(&device.channel, CHECK_TAG, PortSpace::Udp) {
            Ok(id) => {
                self.running = true;
                jobs.start(Task::Check(id, device.local));
            }
            Err(_) => self.finish(None),
        }
    }

    pub fn finish(&mut self, found: Option<&Port>) {
        self.running = false;
        self.largest_mtu = found.map_or(0, |port| port.mtu).max(self.largest_mtu);
        self.has_shrunk = found.is_some_and(|port| port.mtu < self.largest_mtu);
        self.needs_retry = found.is_none_or(|port| !is_healthy(port, self.needed_mtu));
    }
}

/// A port whose MTU has become too small for unsplit frames is polled until it has grown again:
/// upstream's nodes cannot read the fragments that are sent meanwhile.
fn is_healthy(port: &Port, needed_mtu: usize) -> bool {
    port.active && usize::from(port.mtu) >= needed_mtu
}
