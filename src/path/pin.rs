//! Keeps the kernel's record of the IPoIB broadcast group alive by being a member of it.
//!
//! Every InfiniBand join copies from that record, and IPoIB lets go of it for up to 16 s after a
//! subnet manager restarts. The record lasts as long as any member does, even a failed one.

use std::time::Duration;

use super::context::Context;
use super::group::JOIN_LIMIT;
use super::job::{Garbage, Task, Worker};
use super::resources::Device;
use crate::fabric::{Fabric, PortSpace, Result, Tag};
use crate::report::{Cause, Notice};
use crate::time::Time;

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Pin<F: Fabric> {
    member: Option<(Tag, F::Id)>,
    requesting: bool,
    held: bool,
    /// When a request that has had no answer is given up.
    answer_by: Time,
    /// `None` if no pin is wanted.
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

    /// Only our own join shows that there is a record to pin.
    pub fn deadline(&self, group_joined: bool) -> Option<Time> {
        match self.member {
            _ if self.requesting || self.held => None,
            Some(_) => Some(self.answer_by),
            None => self.not_before.filter(|_| group_joined),
        }
    }

    pub fn tick<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &mut Device<F>,
        group_joined: bool,
    ) {
        if self.deadline(group_joined).is_none_or(|due| cx.now < due) {
            return;
        }
        if self.member.is_some() {
            return self.fail(cx, Cause::NoAnswer);
        }
        match device.fresh_id(cx.fabric(), PortSpace::Ipoib) {
            Ok((tag, id)) => {
                self.member = Some((tag, id.clone()));
                self.requesting = true;
                cx.submit(Task::Pin {
                    id,
                    local: device.local,
                });
            }
            Err(error) => self.fail(cx, Cause::Call(error)),
        }
    }

    pub fn on_requested<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, result: Result<()>) {
        self.requesting = false;
        self.answer_by = cx.now + JOIN_LIMIT;
        if let Err(error) = result {
            self.fail(cx, Cause::Call(error));
        }
    }

    pub fn on_joined<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.held = true;
        cx.report(Notice::Pinned);
    }

    /// A subnet manager's restart is what the pin is for. Other errors put the record in doubt.
    pub fn on_error<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, status: i32) {
        if ![-libc::ENETRESET, -libc::EAGAIN].contains(&status) {
            self.fail(cx, Cause::Event(status));
        }
    }

    fn fail<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, cause: Cause) {
        cx.report(Notice::PinLost(cause));
        self.discard(cx);
    }

    pub fn discard<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.held = false;
        self.not_before = self.not_before.map(|_| cx.now + RETRY_INTERVAL);
        if let Some((_, id)) = self.member.take() {
            cx.release(Garbage::Id(id));
        }
    }
}
