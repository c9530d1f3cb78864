//! Where the token goes: resolving the next node by SIDR, and holding the token meanwhile.
//!
//! Upstream's transport replaces its token queue pair on every request. So such a node is
//! resolved anew for each membership, and is never asked unless the host wants to send to it: a
//! late request would cut off its real predecessor. Our own nodes can be asked at any time, and
//! their last address stays in use until a new one replaces it.

use std::net::IpAddr;
use std::time::Duration;

use super::peers::Acquaintances;
use crate::fabric::{CmEvent, Fabric, LinkLayer, MTU_MAX, Remote, Result, Tag};
use crate::path::{
    Answer, Client, Context, Destination, Device, Endpoint, Failed, Garbage, Resolver, Task, To,
    Worker,
};
use crate::report::{Cause, DropCause, Notice};
use crate::time::{Time, earliest};
use crate::wire::greeting::Greeting;
use crate::wire::seal::Stream;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// How long to wait for a SIDR reply; it doubles each time.
const FIRST_PATIENCE: Duration = Duration::from_millis(200);
const MAX_PATIENCE: Duration = Duration::from_millis(1600);

/// Corosync also repeats a held token for each node that cancels the hold. Those repeats come at
/// once, and are no sign of a loss. Its retransmit timer is never shorter than 30 ms.
const PROMPT_REPEAT: Duration = Duration::from_millis(25);

/// How often a token that found the send queue full tries again. No completion wakes the loop.
const ROOM_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Target<F: Fabric> {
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
    resolver: Resolver<F>,
    /// The answer for which an address handle is being made.
    answer: Option<Remote>,
    /// No attempt starts meanwhile, so a handle always belongs to the latest answer.
    creating_ah: bool,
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
    /// When `last_token` looks for room in the send queue again.
    token_retry: Option<Time>,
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
            resolver: Resolver::new(Client::Target),
            answer: None,
            creating_ah: false,
            not_before: Time::ZERO,
            patience: FIRST_PATIENCE,
            failed_before: false,
            unanswered: false,
            acquaintances: Acquaintances::default(),
            last_token: Vec::with_capacity(MTU_MAX),
            last_token_since: Time::ZERO,
            token_in_doubt: false,
            token_retry: None,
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
        self.token_retry = None;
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
        self.forget_token();
        // The kernel would go on repeating the request.
        if self.resolver.is_asking() {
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
        self.resolver.detach(cx);
        (self.answer, self.creating_ah, self.token_retry) = (None, false, None);
        self.due = true;
    }

    /// Sends the token, or holds it until the peer is resolved and there is room. False if it is dropped.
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
        let taken = self.stage_token(cx, endpoint);
        self.token_in_doubt = repeated || !taken;
        taken
    }

    /// False if the token is dropped.
    fn stage_token<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
    ) -> bool {
        self.token_retry = None;
        match endpoint.try_stage(cx, To::Target, &self.last_token) {
            Ok(()) => {}
            Err(DropCause::SendQueue) => self.token_retry = Some(cx.now + ROOM_INTERVAL),
            Err(cause) => {
                cx.counters.drops.count(cause);
                return false;
            }
        }
        true
    }

    pub fn deadline(&self) -> Option<Time> {
        earliest([self.resolution_deadline(), self.token_retry])
    }

    fn resolution_deadline(&self) -> Option<Time> {
        if !self.resolver.can_start() {
            return self.resolver.deadline(self.wanted);
        }
        (self.peer.is_some() && self.wanted && self.due && !self.creating_ah)
            .then_some(self.not_before)
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, endpoint: &mut Endpoint<F>) {
        if self.token_retry.is_some_and(|due| cx.now >= due) {
            self.token_in_doubt |= !self.stage_token(cx, endpoint);
        }
        if self.resolution_deadline().is_none_or(|due| cx.now < due) {
            return;
        }
        let result = if self.resolver.can_start() {
            self.start(cx, endpoint)
        } else {
            self.resolver.tick(cx, &endpoint.device, self.patience)
        };
        if let Err(failed) = result {
            self.fail(cx, failed);
        }
    }

    fn start<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
    ) -> Result<(), Failed> {
        let Some(peer) = self.peer else {
            return Ok(());
        };
        if let Some(remote) = self.guess(cx, endpoint, peer) {
            self.greeted = true;
            self.accept(cx, &endpoint.device, remote);
            return Ok(());
        }
        self.resolver.start(cx, &mut endpoint.device, peer)
    }

    /// Where a peer that has not answered is, if it is one of ours and that is news.
    fn guess<W: Worker<Fabric = F>>(
        &mut self,
        cx: &Context<W>,
        endpoint: &Endpoint<F>,
        peer: IpAddr,
    ) -> Option<Remote> {
        let is_ours = self.greeted || cx.config.has_only_our_peers();
        let on_ethernet = endpoint.device.port.link_layer == LinkLayer::Ethernet;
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
        device: &Device<F>,
        remote: Remote,
    ) {
        self.answer = Some(remote);
        let (domain, route) = (device.domain.clone(), remote.route);
        self.creating_ah = true;
        cx.submit(Task::CreateTargetAh { domain, route });
    }

    pub fn on_event<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        tag: Tag,
        event: CmEvent<F::Request>,
    ) {
        match self.resolver.on_event(cx, tag, event) {
            Some(Ok(Answer { remote, greeting })) => {
                self.on_greeting(cx, device, greeting);
                self.accept(cx, device, remote);
            }
            Some(Err(failed)) => self.fail(cx, failed),
            None => {}
        }
    }

    fn on_greeting<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        greeting: Option<Greeting>,
    ) {
        // Anyone can answer a request. If a stranger could pass a peer off as upstream's, we would
        // not ask again, and a node changes its transport only by a restart and a new membership.
        let known_to_be_ours = self.greeted && self.answered || cx.config.has_only_our_peers();
        self.greeted = greeting.is_some() || known_to_be_ours;
        self.met_upstream = !self.greeted;
        self.answered = true;
        let ours = cx.mtu(&device.port);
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
        if let Err(failed) = self.resolver.on_requested(cx, result) {
            self.fail(cx, failed);
        }
    }

    pub fn on_ah<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        endpoint: &mut Endpoint<F>,
        ah: Result<F::Ah>,
    ) {
        self.creating_ah = false;
        match (self.answer.take(), ah) {
            (Some(remote), Ok(ah)) => self.arrive(cx, endpoint, remote, ah),
            (Some(_), Err(error)) => self.fail(cx, Failed::before_asking(Cause::Call(error))),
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
            self.token_in_doubt = !self.stage_token(cx, endpoint);
        }
        self.due = false;
        self.not_before = cx.now + RETRY_INTERVAL;
        self.patience = FIRST_PATIENCE;
        self.failed_before = false;
        cx.report(Notice::TargetResolved { peer });
    }

    fn fail<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, failed: Failed) {
        let cause = failed.cause;
        self.unanswered = failed.is_unanswered();
        if cause == Cause::NoAnswer {
            self.patience = (2 * self.patience).min(MAX_PATIENCE);
            self.not_before = cx.now;
        } else {
            self.not_before = cx.now + RETRY_INTERVAL;
        }
        // One lost request is not worth a line.
        if let Some(peer) = self.peer.filter(|_| self.failed_before) {
            cx.report(Notice::TargetUnresolved { peer, cause });
        }
        self.failed_before = true;
    }

    fn abandon<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.answer = None;
        self.resolver.abandon(cx);
    }
}
