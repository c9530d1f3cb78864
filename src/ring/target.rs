//! The token target on one path: resolves it by SIDR, and holds the token meanwhile.
//!
//! Upstream's transport replaces its token queue pair on every request. So such a node is
//! resolved anew for each membership, and is never asked unless the host wants to send to it: a
//! late request would cut off its real predecessor. Our own nodes can be asked at any time, and
//! their last address stays in use until a new one replaces it.

use std::net::IpAddr;
use std::time::Duration;

use super::outbound::stage;
use crate::fabric::{LinkLayer, MTU_MAX, Remote, Route};
use crate::framing::Framing;
use crate::path::{Answer, Path, Purpose, Resolution, ResolveError, To, Worker};
use crate::report::{Cause, DropCause, Notice};
use crate::time::{Time, earliest, is_due};
use crate::wire::address_bytes;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The wait for a SIDR reply, which doubles with each request that gets none.
const FIRST_REPLY_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_REPLY_TIMEOUT: Duration = Duration::from_millis(1600);
/// A token that is repeated sooner than this has not been lost: corosync also repeats a held token
/// for each node that cancels the hold. Its retransmit timer is never shorter than 30 ms.
const PROMPT_REPEAT: Duration = Duration::from_millis(25);
/// The retry interval for a token that found the send queue full, as no completion wakes the loop.
const QUEUE_FULL_RETRY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Target {
    peer: Option<IpAddr>,
    /// Whether the configuration rules out peers that run upstream's transport.
    all_peers_are_ours: bool,
    /// Whether the peer is known to run totemiba.
    pub is_ours: bool,
    /// Whether the last peer that answered runs upstream's transport.
    pub met_upstream: bool,
    /// Whether the peer has answered since the host chose it.
    answered: bool,
    /// Whether the host is sending tokens, rather than looking for a new membership.
    wanted: bool,
    needs_resolution: bool,
    not_before: Time,
    attempts: Attempts,
    token: Vec<u8>,
    token_first_sent: Time,
    /// Whether to send `token` again after a resolution, as it was held back or seems to be lost.
    needs_resend: bool,
    /// When to retry a token that found the send queue full.
    token_retry: Option<Time>,
}

/// The failures to resolve the present peer.
#[derive(Default)]
struct Attempts {
    any_failed: bool,
    /// The reply timeout, once it has been raised.
    reply_timeout: Option<Duration>,
    /// Whether the last attempt sent a request, to which nothing came back.
    last_unanswered: bool,
}

impl Target {
    pub fn new(all_peers_are_ours: bool) -> Self {
        Self {
            all_peers_are_ours,
            token: Vec::with_capacity(MTU_MAX),
            ..Self::default()
        }
    }

    pub fn leads_to(&self, peer: IpAddr) -> bool {
        self.peer == Some(peer)
    }

    /// Makes sure that the last token is never sent on this path again.
    pub fn forget_token(&mut self) {
        self.token.clear();
        self.token_retry = None;
    }

    pub fn set<W: Worker>(&mut self, path: &mut Path<W>, peer: Option<IpAddr>) {
        self.suspend(path);
        if peer != self.peer {
            path.abandon_resolution(Purpose::Target);
            (self.peer, self.is_ours, self.attempts) = (peer, false, Attempts::default());
        }
        if !self.is_ours {
            path.clear_target();
        }
        (self.wanted, self.needs_resolution, self.answered) = (true, true, false);
        self.not_before = path.now();
    }

    /// Stops sending, as the host has given up its token. What is known of the peer is kept.
    pub fn suspend<W: Worker>(&mut self, path: &mut Path<W>) {
        self.wanted = false;
        self.forget_token();
        // The kernel would go on repeating the request.
        if let Resolution::AwaitingReply(_) = path.resolution(Purpose::Target) {
            path.abandon_resolution(Purpose::Target);
        }
    }

    /// Resolves the peer again in case it has moved, unless it may run upstream's transport.
    pub fn refresh(&mut self) {
        self.needs_resolution |= self.is_ours;
    }

    /// Call this when the peer's probes show that the address handle does not lead to it. Probes
    /// also show that the peer runs totemiba, whatever a SIDR reply has said.
    pub fn resolve_again(&mut self) {
        (self.is_ours, self.met_upstream, self.needs_resolution) = (true, false, true);
    }

    pub fn on_port_closed(&mut self) {
        (self.token_retry, self.needs_resolution) = (None, true);
    }

    /// Sends the token, or holds it until the peer is resolved and there is room. Returns false if
    /// it is dropped.
    pub fn send<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        framing: &mut Framing,
        token: &[u8],
    ) -> bool {
        if self.peer.is_none() {
            path.counters.drops.count(DropCause::NoRoute);
            return false;
        }
        self.wanted = true;
        if token != self.token {
            token.clone_into(&mut self.token);
            self.token_first_sent = path.now();
        }
        if path.remote(To::Target).is_none() {
            (self.needs_resend, self.needs_resolution) = (true, true);
            return true;
        }
        // Sends to a stale address succeed, so the host's repeat is the only sign of one.
        let is_repeat = path.now() >= self.token_first_sent + PROMPT_REPEAT;
        if is_repeat {
            self.refresh();
            path.check_port();
        }
        let taken = self.stage_token(path, framing);
        self.needs_resend = is_repeat || !taken;
        taken
    }

    /// Returns false if the token is dropped.
    fn stage_token<W: Worker>(&mut self, path: &mut Path<W>, framing: &mut Framing) -> bool {
        self.token_retry = None;
        match stage(path, framing, To::Target, &self.token) {
            Ok(()) => {}
            Err(DropCause::SendQueue) => self.token_retry = Some(path.now() + QUEUE_FULL_RETRY),
            Err(cause) => {
                path.counters.drops.count(cause);
                return false;
            }
        }
        true
    }

    pub fn deadline<W: Worker>(&self, path: &Path<W>) -> Option<Time> {
        earliest([self.resolution_deadline(path), self.token_retry])
    }

    fn resolution_deadline<W: Worker>(&self, path: &Path<W>) -> Option<Time> {
        let is_needed = self.peer.is_some() && self.wanted && self.needs_resolution;
        let start = is_needed.then_some(self.not_before);
        let resolution = path.resolution(Purpose::Target);
        resolution.deadline(start, self.wanted)
    }

    /// `join_qpn` gives the queue pair from which a peer's last join came, once for each join.
    pub fn tick<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        framing: &mut Framing,
        join_qpn: impl FnOnce(IpAddr) -> Option<u32>,
    ) {
        if is_due(self.token_retry, path.now()) {
            self.needs_resend |= !self.stage_token(path, framing);
        }
        let is_step_due = is_due(self.resolution_deadline(path), path.now());
        let Some(peer) = self.peer.filter(|_| is_step_due) else {
            return;
        };
        if path.resolution(Purpose::Target) == Resolution::Idle
            && std::mem::take(&mut self.attempts.last_unanswered)
            && (self.is_ours || self.all_peers_are_ours)
            && let Some(remote) = remote_from_join(path, peer, join_qpn)
        {
            self.is_ours = true;
            return path.set_target(peer, remote);
        }
        if let Err(error) = path.resolve(Purpose::Target, peer, self.reply_timeout()) {
            self.on_resolved(path, Err(error));
        }
    }

    fn reply_timeout(&self) -> Duration {
        self.attempts.reply_timeout.unwrap_or(FIRST_REPLY_TIMEOUT)
    }

    pub fn on_resolved<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        result: Result<Answer, ResolveError>,
    ) {
        match (self.peer, result) {
            (Some(peer), Ok(answer)) => self.on_answer(path, peer, answer),
            (Some(peer), Err(error)) => self.on_failure(path, peer, error),
            (None, _) => {}
        }
    }

    fn on_answer<W: Worker>(&mut self, path: &mut Path<W>, peer: IpAddr, answer: Answer) {
        // Anyone can answer a request, and a peer that a forgery passed off as upstream's would not
        // be asked again. A node changes its transport only by a restart and a new membership.
        let was_ours = self.is_ours && self.answered || self.all_peers_are_ours;
        self.is_ours = answer.greeting.is_some() || was_ours;
        (self.met_upstream, self.answered) = (!self.is_ours, true);
        if let Some(ours) = path.port().map(|port| path.config.mtu(port))
            && let Some(theirs) = answer.greeting.map(|greeting| greeting.mtu)
            && theirs != ours
        {
            path.report(Notice::MtuMismatch { peer, ours, theirs });
        }
        path.set_target(peer, answer.remote);
    }

    fn on_failure<W: Worker>(&mut self, path: &mut Path<W>, peer: IpAddr, error: ResolveError) {
        let cause = error.cause;
        self.attempts.last_unanswered = error.is_unanswered();
        if cause == Cause::NoAnswer {
            self.attempts.reply_timeout = Some(MAX_REPLY_TIMEOUT.min(2 * self.reply_timeout()));
            self.not_before = path.now();
        } else {
            self.not_before = path.now() + RETRY_INTERVAL;
        }
        // The first failure is not logged, as it may be one lost request.
        if std::mem::replace(&mut self.attempts.any_failed, true) {
            path.report(Notice::TargetUnresolved { peer, cause });
        }
    }

    /// Call this when the peer has a new address handle. `moved` is whether that leads elsewhere.
    pub fn on_ready<W: Worker>(&mut self, path: &mut Path<W>, framing: &mut Framing, moved: bool) {
        if (moved || self.needs_resend) && !self.token.is_empty() {
            self.needs_resend = !self.stage_token(path, framing);
        }
        (self.needs_resolution, self.not_before) = (false, path.now() + RETRY_INTERVAL);
        (self.attempts.any_failed, self.attempts.reply_timeout) = (false, None);
        if let Some(peer) = self.peer {
            path.report(Notice::TargetResolved { peer });
        }
    }
}

/// The route to a totemiba peer that does not answer SIDR, unless that route is in use already.
///
/// SIDR needs the kernel's management queue pair at both ends, and Soft-RoCE on Linux 6.12 never
/// revives that after `ip link set down`. Multicast still works then, so the cluster would agree
/// over and over on a membership that it cannot commit. Our nodes receive tokens on the queue pair
/// that sends their joins, and on Ethernet an IP address is all the route that is needed.
fn remote_from_join<W: Worker>(
    path: &Path<W>,
    peer: IpAddr,
    join_qpn: impl FnOnce(IpAddr) -> Option<u32>,
) -> Option<Remote> {
    path.port()
        .filter(|it| it.link_layer == LinkLayer::Ethernet)?;
    let (group, qpn) = (path.remote(To::Group)?, join_qpn(peer)?);
    let (dgid, dlid) = (address_bytes(peer), 0);
    let route = Route {
        dgid,
        dlid,
        ..group.route
    };
    let is_new = path.remote(To::Target).is_none_or(|it| it.qpn != qpn);
    is_new.then_some(Remote {
        route,
        qpn,
        ..group
    })
}
