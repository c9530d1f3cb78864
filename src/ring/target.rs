//! Where the token goes: resolving the next node by SIDR, and holding the token meanwhile.
//!
//! Upstream's transport replaces its token queue pair on every request. So such a node is
//! resolved anew for each membership, and is never asked unless the host wants to send to it: a
//! late request would cut off its real predecessor. Our own nodes can be asked at any time, and
//! their last address stays in use until a new one replaces it.

use std::net::IpAddr;
use std::time::Duration;

use super::acquaintances::Acquaintances;
use super::context::Context;
use super::endpoint::Endpoint;
use super::job::{Garbage, RESOLVE_TIMEOUT, Task, Worker};
use super::notice::{Cause, Notice};
use super::resources::Base;
use super::send_queue::{Destination, To};
use super::{DropCause, Time};
use crate::fabric::{CmEvent, Fabric, LinkLayer, MTU_MAX, PortSpace, Remote, Result, Tag};
use crate::wire::greeting::Greeting;
use crate::wire::seal::Stream;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for a SIDR reply; it doubles each time. The kernel would wait for 65 s.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);
const MAX_PATIENCE: Duration = Duration::from_millis(1600);

/// Corosync also repeats a held token for each node that cancels the hold. Those repeats come at
/// once, and are no sign of a loss. Its retransmit timer is never shorter than 30 ms.
const PROMPT_REPEAT: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Address,
    Route,
    /// Waiting until the host wants this peer.
    Routed,
    Asking,
}

struct Attempt<F: Fabric> {
    id: F::Id,
    tag: Tag,
    stage: Stage,
    /// `None` while a job or the host is awaited.
    deadline: Option<Time>,
}

pub(super) struct Target<F: Fabric> {
    peer: Option<IpAddr>,
    /// Whether the peer has greeted us, and so is one of our own.
    greeted: bool,
    /// Whether the last peer that answered runs upstream's transport.
    met_upstream: bool,
    /// Whether the peer has answered since the host chose it.
    answered: bool,
    /// Whether the host is sending tokens, rather than looking for a new membership.
    wanted: bool,
    /// Whether a resolution is needed.
    due: bool,
    attempt: Option<Attempt<F>>,
    /// The answer for which an address handle is being made.
    answer: Option<Remote>,
    /// No attempt starts until this is zero, so results always belong to the present one.
    running_jobs: u8,
    not_before: Time,
    patience: Duration,
    failed_before: bool,
    /// Whether the last attempt got as far as a request, to which nothing came back.
    unanswered: bool,
    pub acquaintances: Acquaintances,
    last_token: Vec<u8>,
    /// When the host first sent it.
    last_token_since: Time,
    /// Whether `last_token` was held back, or seems to have been lost.
    token_in_doubt: bool,
}

impl<F: Fabric> Target<F> {
    pub fn new() -> Self {
        Self {
            peer: None,
            greeted: false,
            met_upstream: false,
            answered: false,
            wanted: false,
            due: false,
            attempt: None,
            answer: None,
            running_jobs: 0,
            not_before: Time::ZERO,
            patience: FIRST_PATIENCE,
            failed_before: false,
            unanswered: false,
            acquaintances: Acquaintances::default(),
            last_token: Vec::with_capacity(MTU_MAX),
            last_token_since: Time::ZERO,
            token_in_doubt: false,
        }
    }

    pub fn is_ours(&self) -> bool {
        self.greeted
    }

    pub fn leads_to(&self, peer: IpAddr) -> bool {
        self.peer == Some(peer)
    }

    /// Tokens take the other path, so the last one here must never be sent again.
    pub fn forget_token(&mut self) {
        self.last_token.clear();
    }

    pub fn met_upstream(&self) -> bool {
        self.met_upstream
    }

    pub fn set<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: Option<&mut Endpoint<F>>,
        peer: Option<IpAddr>,
    ) {
        self.suspend(cx);
        if peer != self.peer {
            self.abandon(cx);
            self.peer = peer;
            self.greeted = false;
            self.patience = FIRST_PATIENCE;
            self.failed_before = false;
            self.unanswered = false;
        }
        if !self.greeted {
            self.answer = None;
            if let Some(endpoint) = endpoint {
                endpoint.sends.set_destination(cx, To::Target, None);
            }
        }
        self.wanted = true;
        self.due = true;
        self.answered = false;
        self.not_before = cx.now;
    }

    /// The host has given up on its token. What was learnt so far is kept for the next one.
    pub fn suspend<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.wanted = false;
        self.last_token.clear();
        // The kernel would go on repeating the request.
        if self
            .attempt
            .as_ref()
            .is_some_and(|attempt| attempt.stage == Stage::Asking)
        {
            self.abandon(cx);
        }
    }

    /// The peer may have moved.
    pub fn refresh(&mut self) {
        self.due |= self.greeted;
    }

    /// The peer's probes show that it is one of our own, whatever was answered in its name, and that
    /// what we have of its address is no good.
    pub fn resolve_again(&mut self) {
        (self.greeted, self.met_upstream, self.due) = (true, false, true);
    }

    /// The endpoint is being destroyed, with the address handle and the results of all jobs.
    pub fn detach<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.abandon(cx);
        self.running_jobs = 0;
        self.due = true;
    }

    /// Sends the token, or holds it until the peer is resolved. False if it is dropped.
    pub fn send<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: Option<&mut Endpoint<F>>,
        token: &[u8],
    ) -> bool {
        if self.peer.is_none() {
            cx.counters.drops.count(DropCause::NoRoute);
            return false;
        }
        self.wanted = true;
        // Sends to a stale address succeed, so the host's repeat is the only sign of one.
        if token != self.last_token {
            token.clone_into(&mut self.last_token);
            self.last_token_since = cx.now;
        }
        let repeated = cx.now >= self.last_token_since + PROMPT_REPEAT;
        self.token_in_doubt = true;
        let Some(endpoint) = endpoint.filter(|open| open.sends.remote(To::Target).is_some()) else {
            self.due = true;
            return true;
        };
        if repeated {
            self.refresh();
            endpoint.check.request();
        }
        let staged = endpoint.stage(cx, To::Target, token);
        self.token_in_doubt = repeated || !staged;
        staged
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.attempt {
            Some(attempt) if attempt.stage == Stage::Routed => self.wanted.then_some(Time::ZERO),
            Some(attempt) => attempt.deadline,
            None => (self.peer.is_some() && self.wanted && self.due && self.running_jobs == 0)
                .then_some(self.not_before),
        }
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, endpoint: &mut Endpoint<F>) {
        if self.deadline().is_none_or(|due| cx.now < due) {
            return;
        }
        let result = match &mut self.attempt {
            None => self.start(cx, endpoint),
            Some(attempt) if attempt.stage == Stage::Routed => {
                attempt.stage = Stage::Asking;
                attempt.deadline = Some(cx.now + self.patience);
                cx.fabric()
                    .connect(&attempt.id, &cx.greeting(&endpoint.base.port).encode())
            }
            Some(_) => {
                self.patience = (2 * self.patience).min(MAX_PATIENCE);
                self.fail(cx, Cause::NoAnswer);
                self.not_before = cx.now;
                return;
            }
        };
        if let Err(error) = result {
            self.fail(cx, Cause::Call(error));
        }
    }

    fn start<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
    ) -> Result<()> {
        let Some(peer) = self.peer else {
            return Ok(());
        };
        if let Some(remote) = self.guess(cx, endpoint, peer) {
            self.greeted = true;
            self.accept(cx, &endpoint.base, remote);
            return Ok(());
        }
        let (tag, id) = endpoint.base.fresh_id(cx.fabric(), PortSpace::Udp)?;
        self.attempt = Some(Attempt {
            id: id.clone(),
            tag,
            stage: Stage::Address,
            deadline: None,
        });
        let (local, peer) = (endpoint.base.local, (peer, cx.config.port).into());
        self.submit(cx, Task::ResolveAddress { id, local, peer });
        Ok(())
    }

    /// Where a peer that has not answered is, if it is one of ours and that is news.
    fn guess<W: Worker<Fabric = F>>(
        &mut self,
        cx: &Context<W>,
        endpoint: &Endpoint<F>,
        peer: IpAddr,
    ) -> Option<Remote> {
        let is_ours = self.greeted || cx.config.has_only_our_peers();
        let on_ethernet = endpoint.base.port.link_layer == LinkLayer::Ethernet;
        if !(std::mem::take(&mut self.unanswered) && is_ours && on_ethernet) {
            return None;
        }
        let guess = self
            .acquaintances
            .take(peer, endpoint.sends.remote(To::Group)?)?;
        let present = endpoint.sends.remote(To::Target);
        present
            .is_none_or(|present| present.qpn != guess.qpn)
            .then_some(guess)
    }

    /// Always with a new handle: on RoCE the same route can have a new MAC.
    fn accept<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        base: &Base<F>,
        remote: Remote,
    ) {
        self.answer = Some(remote);
        let (domain, route) = (base.domain.clone(), remote.route);
        self.submit(cx, Task::CreateTargetAh { domain, route });
    }

    /// Events for an id that was given up mean nothing.
    pub fn on_event<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        base: &Base<F>,
        tag: Tag,
        event: CmEvent<F::Request>,
    ) {
        let Some(attempt) = self.attempt.as_mut().filter(|attempt| attempt.tag == tag) else {
            return;
        };
        match (attempt.stage, event) {
            (Stage::Address, CmEvent::AddressResolved) => {
                attempt.stage = Stage::Route;
                attempt.deadline = None;
                let id = attempt.id.clone();
                self.submit(cx, Task::ResolveRoute { id });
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
                self.on_greeting(cx, base, Greeting::decode(&private_data));
                self.accept(cx, base, remote);
            }
            (_, CmEvent::Unresolved { status }) => self.fail(cx, Cause::Event(status)),
            _ => {}
        }
    }

    fn on_greeting<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        base: &Base<F>,
        greeting: Option<Greeting>,
    ) {
        // Anyone can answer a request. If a stranger could pass a peer off as upstream's, we would
        // not ask again, and a node changes its transport only by a restart and a new membership.
        let known_to_be_ours = self.greeted && self.answered || cx.config.has_only_our_peers();
        self.greeted = greeting.is_some() || known_to_be_ours;
        self.met_upstream = !self.greeted;
        self.answered = true;
        let ours = cx.mtu(&base.port);
        if let Some((peer, Greeting { mtu: theirs, .. })) = self.peer.zip(greeting)
            && theirs != ours
        {
            cx.report(Notice::MtuMismatch { peer, ours, theirs });
        }
    }

    pub fn on_resolution_requested<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        result: Result<()>,
    ) {
        self.running_jobs -= 1;
        match (&mut self.attempt, result) {
            (Some(_), Err(error)) => self.fail(cx, Cause::Call(error)),
            (Some(attempt), Ok(())) if self.running_jobs == 0 => {
                // Only in case the kernel's own timeout yields no event.
                attempt.deadline.get_or_insert(cx.now + 2 * RESOLVE_TIMEOUT);
            }
            _ => {}
        }
    }

    pub fn on_ah<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
        ah: Result<F::Ah>,
    ) {
        self.running_jobs -= 1;
        match (self.answer.take(), ah) {
            (Some(remote), Ok(ah)) => self.arrive(cx, endpoint, remote, ah),
            (Some(_), Err(error)) => self.fail(cx, Cause::Call(error)),
            (None, Ok(ah)) => cx.release(Garbage::Ah(ah)),
            (None, Err(_)) => {}
        }
    }

    fn arrive<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
        remote: Remote,
        ah: F::Ah,
    ) {
        let Some(peer) = self.peer else {
            return cx.release(Garbage::Ah(ah));
        };
        let moved = endpoint.sends.remote(To::Target) != Some(remote);
        endpoint.sends.set_destination(
            cx,
            To::Target,
            Some(Destination::new(ah, remote, Stream::Unicast { to: peer })),
        );
        if (moved || self.token_in_doubt) && !self.last_token.is_empty() {
            self.token_in_doubt = !endpoint.stage(cx, To::Target, &self.last_token);
        }
        self.due = false;
        self.not_before = cx.now + RETRY_INTERVAL;
        self.patience = FIRST_PATIENCE;
        self.failed_before = false;
        cx.report(Notice::TargetResolved { peer });
    }

    fn fail<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, cause: Cause) {
        let asked = self
            .attempt
            .as_ref()
            .is_some_and(|attempt| attempt.stage == Stage::Asking);
        self.unanswered = asked && !matches!(cause, Cause::Event(1..));
        self.abandon(cx);
        self.not_before = cx.now + RETRY_INTERVAL;
        // One lost request is not worth a line.
        if let Some(peer) = self.peer.filter(|_| self.failed_before) {
            cx.report(Notice::TargetUnresolved { peer, cause });
        }
        self.failed_before = true;
    }

    fn abandon<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.answer = None;
        if let Some(attempt) = self.attempt.take() {
            cx.release(Garbage::Id(attempt.id));
        }
    }

    fn submit<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, task: Task<F>) {
        self.running_jobs += 1;
        cx.submit(task);
    }
}
