//! One SIDR exchange at a time: a peer's address, a route to it, and then the request.

use std::net::IpAddr;
use std::time::Duration;

use super::context::Context;
use super::job::{Garbage, RESOLVE_TIMEOUT, Task, Worker};
use super::resources::Device;
use crate::fabric::{CmEvent, Fabric, PortSpace, Remote, Result, Tag};
use crate::report::Cause;
use crate::time::Time;
use crate::wire::greeting::Greeting;

/// A listener whose backlog is full rejects a request with another status.
const SIDR_UNSUPPORTED: i32 = 1;

/// Whose resolver a job is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    Target,
    Screening,
}

pub(crate) struct Answer {
    pub remote: Remote,
    /// Upstream's transport sends none.
    pub greeting: Option<Greeting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failed {
    pub cause: Cause,
    /// Whether the exchange got as far as a request.
    asked: bool,
}

impl Failed {
    pub fn before_asking(cause: Cause) -> Self {
        Self {
            cause,
            asked: false,
        }
    }

    /// The peer's kernel has replied that nothing listens on our port.
    pub fn is_refusal(self) -> bool {
        self.asked && self.cause == Cause::Event(SIDR_UNSUPPORTED)
    }

    pub fn is_unanswered(self) -> bool {
        self.asked && !matches!(self.cause, Cause::Event(1..))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Address,
    Route,
    /// Waiting until the client wants the request sent.
    Routed,
    Asking,
}

struct Attempt<F: Fabric> {
    id: F::Id,
    tag: Tag,
    stage: Stage,
    /// `None` while a job is awaited.
    deadline: Option<Time>,
}

pub(crate) struct Resolver<F: Fabric> {
    client: Client,
    attempt: Option<Attempt<F>>,
    /// No attempt starts until this is zero, so results always belong to the present one.
    running_jobs: u8,
}

impl<F: Fabric> Resolver<F> {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            attempt: None,
            running_jobs: 0,
        }
    }

    pub fn can_start(&self) -> bool {
        self.attempt.is_none() && self.running_jobs == 0
    }

    pub fn is_asking(&self) -> bool {
        self.stage() == Some(Stage::Asking)
    }

    pub fn has_tag(&self, tag: Tag) -> bool {
        self.attempt.as_ref().is_some_and(|it| it.tag == tag)
    }

    fn stage(&self) -> Option<Stage> {
        self.attempt.as_ref().map(|attempt| attempt.stage)
    }

    /// When [`Self::tick`] has something to do.
    pub fn deadline(&self, may_ask: bool) -> Option<Time> {
        match self.attempt.as_ref()? {
            attempt if attempt.stage == Stage::Routed => may_ask.then_some(Time::ZERO),
            attempt => attempt.deadline,
        }
    }

    pub fn start<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &mut Device<F>,
        peer: IpAddr,
    ) -> Result<(), Failed> {
        let (tag, id) = device
            .fresh_id(cx.fabric(), PortSpace::Udp)
            .map_err(|error| Failed::before_asking(Cause::Call(error)))?;
        self.attempt = Some(Attempt {
            id: id.clone(),
            tag,
            stage: Stage::Address,
            deadline: None,
        });
        self.running_jobs += 1;
        cx.submit(Task::ResolveAddress {
            client: self.client,
            id,
            local: device.local,
            peer: (peer, cx.config.port).into(),
        });
        Ok(())
    }

    /// Call it at the deadline. It sends the request, and gives up after `patience`: the kernel
    /// would wait for 65 s.
    pub fn tick<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        patience: Duration,
    ) -> Result<(), Failed> {
        let Some(attempt) = self.attempt.as_mut().filter(|it| it.stage == Stage::Routed) else {
            return Err(self.fail(cx, Cause::NoAnswer));
        };
        attempt.stage = Stage::Asking;
        attempt.deadline = Some(cx.now + patience);
        let greeting = cx.greeting(&device.port).encode();
        let result = cx.fabric().connect(&attempt.id, &greeting);
        result.map_err(|error| self.fail(cx, Cause::Call(error)))
    }

    /// `None` while the exchange goes on. Events for an id that was given up mean nothing.
    pub fn on_event<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        tag: Tag,
        event: CmEvent<F::Request>,
    ) -> Option<Result<Answer, Failed>> {
        let attempt = self.attempt.as_mut().filter(|attempt| attempt.tag == tag)?;
        match (attempt.stage, event) {
            (Stage::Address, CmEvent::AddressResolved) => {
                attempt.stage = Stage::Route;
                attempt.deadline = None;
                self.running_jobs += 1;
                cx.submit(Task::ResolveRoute {
                    client: self.client,
                    id: attempt.id.clone(),
                });
            }
            (Stage::Route, CmEvent::RouteResolved) => attempt.stage = Stage::Routed,
            (
                Stage::Asking,
                CmEvent::Established {
                    remote,
                    private_data,
                },
            ) => {
                self.abandon(cx);
                let greeting = Greeting::decode(&private_data);
                return Some(Ok(Answer { remote, greeting }));
            }
            (_, CmEvent::Unresolved { status }) => {
                return Some(Err(self.fail(cx, Cause::Event(status))));
            }
            _ => {}
        }
        None
    }

    /// The job that asks the kernel for an address or a route has ended.
    pub fn on_requested<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        result: Result<()>,
    ) -> Result<(), Failed> {
        self.running_jobs -= 1;
        match (&mut self.attempt, result) {
            (Some(_), Err(error)) => return Err(self.fail(cx, Cause::Call(error))),
            (Some(attempt), Ok(())) if self.running_jobs == 0 => {
                // Only in case the kernel's own timeout yields no event.
                attempt.deadline.get_or_insert(cx.now + 2 * RESOLVE_TIMEOUT);
            }
            _ => {}
        }
        Ok(())
    }

    fn fail<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, cause: Cause) -> Failed {
        let asked = self.is_asking();
        self.abandon(cx);
        Failed { cause, asked }
    }

    pub fn abandon<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if let Some(attempt) = self.attempt.take() {
            cx.release(Garbage::Id(attempt.id));
        }
    }

    /// The endpoint is being destroyed, with the results of all jobs.
    pub fn detach<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.abandon(cx);
        self.running_jobs = 0;
    }
}
