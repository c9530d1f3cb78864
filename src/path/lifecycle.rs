//! Opens a path's port, keeps it in working order, and closes it.

use std::time::Duration;

use super::endpoint::Endpoint;
use super::resize::{Resize, holds};
use super::resources::Resources;
use super::task::{Jobs, Task};
use super::types::{Event, Purpose};
use super::worker::{Job, Work, Worker};
use super::{Path, RETRY_INTERVAL};
use crate::config::Slabs;
use crate::fabric::{Fabric, Result, SlabLayout};
use crate::report::Notice;
use crate::time::{Time, is_due};

/// An endpoint that breaks at once must not keep the worker busy.
const MIN_LIFETIME: Duration = Duration::from_millis(100);
/// A join is not repeated before switches and peers have had this long to act on it.
const MIN_MEMBERSHIP: Duration = Duration::from_millis(400);

impl<W: Worker> Path<W> {
    /// Does what is due. Returns true if the endpoint was destroyed, and its slots with it.
    pub fn tick(&mut self) -> bool {
        let fault = self.endpoint.as_ref().and_then(|endpoint| endpoint.broken);
        let notice = fault.map(Notice::Rebuilding).or_else(|| self.take_resize());
        let must_close = notice.is_some();
        if let Some(notice) = notice {
            self.report(notice);
            self.close();
        }
        match (&mut self.endpoint, self.local) {
            (Some(endpoint), _) => {
                endpoint.check.alone = self.alone;
                endpoint.tick(&mut self.worker, &mut self.log, self.now);
            }
            (None, Some(local)) if !self.opening && self.now >= self.next_opening => {
                self.opening = true;
                let local = (local, self.config.port).into();
                self.worker.start(Task::Open(local, self.config.slabs));
            }
            (None, _) => {}
        }
        let link = self.present_link();
        if link != self.link {
            (self.link, self.link_since) = (link, self.now);
        }
        must_close
    }

    pub(super) fn on_opened(&mut self, result: Result<Box<Resources<W::Fabric>>>) -> Option<Event> {
        self.opening = false;
        let (local, now) = (self.local?, self.now);
        match result {
            Ok(resources) => {
                let endpoint = Endpoint::new(self.worker.fabric(), &self.config, *resources, now);
                self.counters.ports_opened += 1;
                self.report(endpoint.device.notice());
                self.next_opening = now + MIN_LIFETIME;
                self.endpoint = Some(Box::new(endpoint));
                if self.missing_layout().is_none() {
                    self.resize = Resize::default();
                }
                self.repost();
                Some(Event::Opened(local))
            }
            Err(error) if error.lacks_datagrams() => {
                // No job is running, but none must start either.
                self.opening = true;
                self.report(Notice::NoDatagrams { local });
                None
            }
            Err(error) => {
                if let Some(slabs) = self.resize.undo(error) {
                    let bytes = std::mem::replace(&mut self.config.slabs, slabs)
                        .least()
                        .bytes();
                    self.report(Notice::CannotResize { error, bytes });
                    return None;
                }
                // A device that is being deleted cannot return until the other path has let go too.
                let just_closed = now < self.link_since + MIN_LIFETIME;
                self.next_opening = match self.counters.ports_opened {
                    1.. if just_closed => now + MIN_LIFETIME,
                    _ => now + RETRY_INTERVAL,
                };
                self.report(match error.errno {
                    libc::ENETDOWN => Notice::PortDown { local },
                    _ => Notice::CannotOpen {
                        local,
                        error,
                        needed_bytes: self.config.slabs.least().bytes(),
                        limit_bytes: self.worker.fabric().locked_memory_limit(),
                    },
                });
                None
            }
        }
    }

    /// Has the port opened anew at `time`, if its queues are smaller than these. Smaller ones are not
    /// worth the pause, so they wait until the port is opened for another reason.
    pub fn resize(&mut self, slabs: Slabs, time: Time) {
        let proven = self.proven_slabs();
        if std::mem::replace(&mut self.config.slabs, slabs) != slabs {
            self.resize = Resize::new(proven, slabs, time);
        }
    }

    /// The present sizes, or the last ones while larger ones are untried.
    pub fn proven_slabs(&self) -> Slabs {
        self.resize.fallback.unwrap_or(self.config.slabs)
    }

    /// The line to log, if the port is now to be closed for larger queues.
    fn take_resize(&mut self) -> Option<Notice> {
        if !is_due(self.resize_deadline(), self.now) {
            return None;
        }
        self.resize.due = None;
        let bytes = self.missing_layout()?.bytes();
        Some(Notice::Resizing { bytes })
    }

    /// The layout that the open port is to have, if it has less.
    fn missing_layout(&self) -> Option<SlabLayout> {
        let endpoint = self.endpoint.as_ref()?;
        let wanted = self.config.slabs.at(endpoint.device.port.mtu);
        (!holds(endpoint.layout, wanted)).then_some(wanted)
    }

    /// Looks for a fault that no event has reported, in the port and in the send completions.
    pub fn inspect(&mut self) {
        self.check_port();
        self.reap();
    }

    /// Joins the group anew, since a subnet manager or a switch can forget a member silently.
    pub fn rejoin(&mut self) {
        self.inspect();
        let is_settled = self.now >= self.link_since + MIN_MEMBERSHIP;
        let group = self.endpoint.as_mut().map(|endpoint| &mut endpoint.group);
        if let Some(group) = group.filter(|group| is_settled && group.is_joined()) {
            group.rejoin(&mut self.worker);
        }
    }

    /// Has the worker destroy the endpoint.
    pub fn close(&mut self) {
        Purpose::ALL
            .into_iter()
            .for_each(|it| self.abandon_resolution(it));
        if let Some(endpoint) = self.endpoint.take() {
            self.worker.submit(Job(Work::Close(endpoint)));
        }
    }
}
