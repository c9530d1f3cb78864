//! Keeps the kernel's record of the IPoIB broadcast group alive by being a member of it.
//!
//! Every InfiniBand join copies from that record, and IPoIB lets go of it for up to 16 s after a
//! subnet manager restarts. The record lasts as long as any member does, even a failed one.

use std::time::Duration;

use super::group::JOIN_TIMEOUT;
use super::resources::Device;
use super::task::{Garbage, Jobs, Task};
use crate::fabric::{Fabric, PortSpace, Result, Tag};
use crate::report::{Cause, Notice};
use crate::time::Time;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Pin<F: Fabric> {
    member: Option<(Tag, F::Id)>,
    requesting: bool,
    held: bool,
    /// The deadline for the answer to a join request.
    answer_by: Time,
    /// The earliest time for the next join, or `None` if no pin is wanted.
    not_before: Option<Time>,
}

impl<F: Fabric> Pin<F> {
    pub fn new(wanted: bool) -> Self {
        Self {
            member: None,
            requesting: false,
            held: false,
            answer_by: Time::ZERO,
            not_before: wanted.then_some(Time::ZERO),
        }
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.member.as_ref().is_some_and(|member| member.0 == tag)
    }

    /// The pin waits for the path's own group, whose join shows that the broadcast record exists.
    pub fn deadline(&self, group_joined: bool) -> Option<Time> {
        match self.member {
            _ if self.requesting || self.held => None,
            Some(_) => Some(self.answer_by),
            None => self.not_before.filter(|_| group_joined),
        }
    }

    /// Joins the broadcast group, or gives up an unanswered join. Call it at the deadline.
    pub fn step(
        &mut self,
        jobs: &mut impl Jobs<F>,
        device: &mut Device<F>,
        now: Time,
    ) -> Option<Notice> {
        if self.member.is_some() {
            return Some(self.fail(jobs, Cause::NoAnswer, now));
        }
        match device.fresh_id(jobs.fabric(), PortSpace::Ipoib) {
            Ok((tag, id)) => {
                (self.member, self.requesting) = (Some((tag, id.clone())), true);
                jobs.start(Task::Pin(id, device.local));
                None
            }
            Err(error) => Some(self.fail(jobs, Cause::Call(error), now)),
        }
    }

    pub fn on_requested(
        &mut self,
        jobs: &mut impl Jobs<F>,
        result: Result<()>,
        now: Time,
    ) -> Option<Notice> {
        (self.requesting, self.answer_by) = (false, now + JOIN_TIMEOUT);
        Some(self.fail(jobs, Cause::Call(result.err()?), now))
    }

    pub fn on_joined(&mut self) -> Notice {
        self.held = true;
        Notice::Pinned
    }

    /// The pin is kept through the errors of a subnet manager's restart, which is what it is for.
    /// After any other error the record may be wrong.
    pub fn on_error(&mut self, jobs: &mut impl Jobs<F>, status: i32, now: Time) -> Option<Notice> {
        let is_restart = [-libc::ENETRESET, -libc::EAGAIN].contains(&status);
        (!is_restart).then(|| self.fail(jobs, Cause::Event(status), now))
    }

    fn fail(&mut self, jobs: &mut impl Jobs<F>, cause: Cause, now: Time) -> Notice {
        self.discard(jobs, now);
        Notice::PinLost(cause)
    }

    pub fn discard(&mut self, jobs: &mut impl Jobs<F>, now: Time) {
        self.held = false;
        self.not_before = self.not_before.map(|_| now + RETRY_INTERVAL);
        if let Some((_, id)) = self.member.take() {
            jobs.destroy(Garbage::Id(id));
        }
    }
}
