//! When to look at the port again.
//!
//! Events can predate a ring, and a lost address or a new MTU raises none. So any sign of trouble
//! leads to a look, and only what the look finds is believed.

use std::time::Duration;

use super::context::Context;
use super::job::{Task, Worker};
use super::resources::{CHECK_TAG, Device};
use crate::fabric::{Fabric, Port, PortSpace};
use crate::time::Time;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// For a port that is down or has shrunk, or a look that failed.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// A node that is alone has no lost token to tell it of trouble.
const ALONE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct PortCheck {
    last_started: Time,
    running: bool,
    requested: bool,
    unsettled: bool,
    pub alone: bool,
}

impl PortCheck {
    pub fn new<W: Worker>(cx: &Context<W>, port: &Port) -> Self {
        Self {
            last_started: Time::ZERO,
            running: false,
            requested: false,
            unsettled: !is_settled(cx, port),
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
            (self.unsettled, RETRY_INTERVAL),
            (self.alone, ALONE_INTERVAL),
        ];
        let (_, interval) = reasons.into_iter().find(|(applies, _)| *applies)?;
        (!self.running).then_some(self.last_started + interval)
    }

    pub fn tick<W: Worker>(&mut self, cx: &mut Context<W>, device: &Device<W::Fabric>) {
        if self.deadline().is_none_or(|due| cx.now < due) {
            return;
        }
        self.last_started = cx.now;
        self.requested = false;
        match cx
            .fabric()
            .create_id(&device.channel, CHECK_TAG, PortSpace::Udp)
        {
            Ok(id) => {
                self.running = true;
                cx.submit(Task::Check {
                    id,
                    local: device.local,
                });
            }
            Err(_) => self.finish(cx, None),
        }
    }

    pub fn finish<W: Worker>(&mut self, cx: &Context<W>, found: Option<&Port>) {
        self.running = false;
        self.unsettled = found.is_none_or(|port| !is_settled(cx, port));
    }
}

/// A port that has become too small for bare frames is watched until it has grown again: upstream's
/// nodes cannot read the fragments that it takes meanwhile.
fn is_settled<W: Worker>(cx: &Context<W>, port: &Port) -> bool {
    port.active && (cx.config.large_frames || cx.sizes.frame_bytes <= port.mtu.into())
}
