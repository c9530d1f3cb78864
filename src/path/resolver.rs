//! One SIDR exchange at a time: a peer's address, a route to it, and then the request.

use std::net::SocketAddr;

use super::resources::Device;
use super::task::{Garbage, Jobs, RESOLVE_TIMEOUT, Task};
use super::types::{Answer, Purpose, ResolveError};
use crate::fabric::{CmEvent, Fabric, PortSpace, Result, Tag};
use crate::report::Cause;
use crate::time::Time;
use crate::wire::greeting::{Greeting, Introduction};

/// How far a resolver has come, as its caller needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resolution {
    Idle,
    /// The resolver waits for the kernel, the worker or the port, in some cases with a deadline.
    Pending(Option<Time>),
    /// The route is known, and the request can be sent.
    Routed,
    AwaitingReply(Option<Time>),
}

impl Resolution {
    /// When the next step is due, if an idle resolver is to start at `start`.
    #[inline]
    pub fn deadline(self, start: Option<Time>, may_send_request: bool) -> Option<Time> {
        match self {
            Self::Idle => start,
            Self::Routed => may_send_request.then_some(Time::ZERO),
            Self::Pending(limit) | Self::AwaitingReply(limit) => limit,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Address,
    Route,
    Routed,
    Reply,
}

struct Attempt<F: Fabric> {
    id: F::Id,
    tag: Tag,
    stage: Stage,
    /// `None` while a task is running.
    deadline: Option<Time>,
}

pub(super) struct Resolver<F: Fabric> {
    pub purpose: Purpose,
    attempt: Option<Attempt<F>>,
    /// No attempt starts until this count is zero, so a task's result is never an older attempt's.
    running_tasks: u8,
}

impl<F: Fabric> Resolver<F> {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            attempt: None,
            running_tasks: 0,
        }
    }

    pub fn state(&self) -> Resolution {
        match self.attempt.as_ref().map(|it| (it.stage, it.deadline)) {
            None if self.running_tasks == 0 => Resolution::Idle,
            None => Resolution::Pending(None),
            Some((Stage::Address | Stage::Route, limit)) => Resolution::Pending(limit),
            Some((Stage::Routed, _)) => Resolution::Routed,
            Some((Stage::Reply, limit)) => Resolution::AwaitingReply(limit),
        }
    }

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.attempt.as_ref().is_some_and(|it| it.tag == tag)
    }

    /// Takes the step that is due: starts an attempt, sends its request, or times it out. The
    /// reply must come by `reply_by`, as the kernel would wait for 65 s.
    pub fn step(
        &mut self,
        jobs: &mut impl Jobs<F>,
        device: &mut Device<F>,
        peer: SocketAddr,
        greeting: &[u8],
        reply_by: Time,
    ) -> Result<(), ResolveError> {
        let result = match &mut self.attempt {
            None => device
                .fresh_id(jobs.fabric(), PortSpace::Udp)
                .map(|(tag, id)| {
                    let task = Task::ResolveAddress(self.purpose, id.clone(), device.local, peer);
                    let (stage, deadline) = (Stage::Address, None);
                    self.attempt = Some(Attempt {
                        id,
                        tag,
                        stage,
                        deadline,
                    });
                    self.running_tasks += 1;
                    jobs.start(task);
                }),
            Some(attempt) if attempt.stage == Stage::Routed => {
                (attempt.stage, attempt.deadline) = (Stage::Reply, Some(reply_by));
                jobs.fabric().connect(&attempt.id, greeting)
            }
            Some(_) => return Err(self.fail(jobs, Cause::NoAnswer)),
        };
        result.map_err(|error| self.fail(jobs, Cause::Call(error)))
    }

    /// Takes an event for the attempt's id. Returns `None` while the exchange goes on.
    pub fn on_event(
        &mut self,
        jobs: &mut impl Jobs<F>,
        event: CmEvent<F::Request>,
    ) -> Option<Result<Answer, ResolveError>> {
        let attempt = self.attempt.as_mut()?;
        match (attempt.stage, event) {
            (Stage::Address, CmEvent::AddressResolved) => {
                (attempt.stage, attempt.deadline) = (Stage::Route, None);
                self.running_tasks += 1;
                jobs.start(Task::ResolveRoute(self.purpose, attempt.id.clone()));
            }
            (Stage::Route, CmEvent::RouteResolved) => attempt.stage = Stage::Routed,
            (
                Stage::Reply,
                CmEvent::Established {
                    remote,
                    private_data,
                },
            ) => {
                self.abandon(jobs);
                let greeting = Greeting::decode(&private_data);
                let introduction = Introduction::decode(&private_data);
                return Some(Ok(Answer {
                    remote,
                    greeting,
                    introduction,
                }));
            }
            (_, CmEvent::Unresolved { status }) => {
                return Some(Err(self.fail(jobs, Cause::Event(status))));
            }
            _ => {}
        }
        None
    }

    /// Takes the result of the call that asks the kernel for an address or a route.
    pub fn on_requested(
        &mut self,
        jobs: &mut impl Jobs<F>,
        result: Result<()>,
        now: Time,
    ) -> Option<ResolveError> {
        self.running_tasks -= 1;
        let attempt = self.attempt.as_mut()?;
        if result.is_ok() && self.running_tasks == 0 {
            // This deadline matters only if the kernel's own timeout yields no event.
            attempt.deadline.get_or_insert(now + 2 * RESOLVE_TIMEOUT);
        }
        Some(self.fail(jobs, Cause::Call(result.err()?)))
    }

    fn fail(&mut self, jobs: &mut impl Jobs<F>, cause: Cause) -> ResolveError {
        let request_sent = matches!(self.state(), Resolution::AwaitingReply(_));
        self.abandon(jobs);
        ResolveError {
            cause,
            request_sent,
        }
    }

    pub fn abandon(&mut self, jobs: &mut impl Jobs<F>) {
        if let Some(attempt) = self.attempt.take() {
            jobs.destroy(Garbage::Id(attempt.id));
        }
    }
}
