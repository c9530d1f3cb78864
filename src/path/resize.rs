//! Gives a path larger queues. A queue pair cannot grow, so the port is opened anew.

use super::Path;
use super::worker::Worker;
use crate::config::Slabs;
use crate::fabric::{Call, Error, SlabLayout};
use crate::report::{Link, Notice};
use crate::time::{Time, is_due};

#[derive(Default)]
pub(super) struct Resize {
    due: Option<Time>,
    /// The sizes to go back to, until the port has been opened with the larger ones.
    fallback: Option<Slabs>,
}

impl<W: Worker> Path<W> {
    /// Has the port opened anew at `time`, if its queues are smaller than these. Smaller ones are not
    /// worth the pause, so they wait until the port is opened for another reason.
    pub fn resize(&mut self, slabs: Slabs, time: Time) {
        let fallback = self.proven_slabs();
        if std::mem::replace(&mut self.config.slabs, slabs) != slabs {
            self.resize = Resize {
                due: Some(time),
                fallback: Some(fallback).filter(|it| !holds(it.least(), slabs.least())),
            };
        }
    }

    /// The present sizes, or the last ones while larger ones are untried.
    pub fn proven_slabs(&self) -> Slabs {
        self.resize.fallback.unwrap_or(self.config.slabs)
    }

    /// A port that has lost its group sends with the last record, which would go with the port.
    pub(super) fn resize_deadline(&self) -> Option<Time> {
        let is_safe = |_: &Time| self.is_active() && self.present_link() != Link::Rejoining;
        self.resize.due.filter(is_safe)
    }

    /// The line to log, if the port is to be closed now.
    pub(super) fn take_resize(&mut self) -> Option<Notice> {
        if !is_due(self.resize_deadline(), self.now) {
            return None;
        }
        self.resize.due = None;
        let bytes = self.missing_layout()?.bytes();
        Some(Notice::Resizing { bytes })
    }

    /// Call this when the port has been opened.
    pub(super) fn confirm_resize(&mut self) {
        if self.missing_layout().is_none() {
            self.resize = Resize::default();
        }
    }

    /// Goes back to the last sizes if the port may have failed to open for the new ones.
    pub(super) fn undo_resize(&mut self, error: Error) -> bool {
        let is_of_queues = matches!(error.call, Call::Register | Call::CreateCq | Call::CreateQp);
        let Some(slabs) = self.resize.fallback.take_if(|_| is_of_queues) else {
            return false;
        };
        let wanted = std::mem::replace(&mut self.config.slabs, slabs);
        let bytes = wanted.least().bytes();
        self.report(Notice::CannotResize { error, bytes });
        true
    }

    /// The layout that the open port is to have, if it has less.
    fn missing_layout(&self) -> Option<SlabLayout> {
        let endpoint = self.endpoint.as_ref()?;
        let wanted = self.config.slabs.at(endpoint.device.port.mtu);
        (!holds(endpoint.layout, wanted)).then_some(wanted)
    }
}

fn holds(layout: SlabLayout, other: SlabLayout) -> bool {
    layout.send_slots >= other.send_slots && layout.receive_slots >= other.receive_slots
}
