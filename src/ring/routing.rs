//! Sends each message the ways that the plan and the failover have chosen.

use std::net::IpAddr;
use std::time::Duration;

use super::bundler::{Bundler, Ways};
use super::failover::{Actions, Failover};
use super::peers::Peers;
use super::plan::{Detour, Hop, PathPlan, Plan, Ports, Relay};
use super::ring_path::RingPath;
use crate::config::Multicast;
use crate::fabric::{MTU_MAX, SourceAddress};
use crate::path::{Audience, Path, To, Worker};
use crate::time::{Time, earliest};
use crate::wire::path_set::PathSet;
use crate::wire::probe::NodeKey;
use crate::wire::relay::Relayed;
use crate::wire::signal::Signal;
use crate::wire::totem::Dialect;
use crate::wire::tunnel;

/// A token that is repeated sooner than this has not been lost: corosync also repeats a held token
/// for each node that cancels the hold. Its retransmit timer is never shorter than 30 ms.
const PROMPT_REPEAT: Duration = Duration::from_millis(25);
const TO_ALL: To = To::All(Audience::Messages);

pub(super) struct Routing<W: Worker> {
    pub paths: Vec<RingPath<W>>,
    /// This node's address on path 0, once the host has been started.
    pub identity: Option<IpAddr>,
    pub plan: Plan,
    /// `None` with one path, and until the host has been started.
    pub failover: Option<Failover>,
    pub bundler: Bundler,
    dialect: Dialect,
    /// The host's last token, which is empty while the host has no ring.
    pub token: Vec<u8>,
    token_first_sent: Time,
    /// A buffer for probes, tunnels and relayed messages.
    scratch: Vec<u8>,
}

impl<W: Worker> Routing<W> {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            paths: Vec::new(),
            identity: None,
            plan: Plan::default(),
            failover: None,
            bundler: Bundler::new(),
            dialect,
            token: Vec::with_capacity(MTU_MAX),
            token_first_sent: Time::ZERO,
            scratch: Vec::with_capacity(MTU_MAX),
        }
    }

    pub fn each_path(&mut self, action: impl FnMut(&mut Path<W>)) {
        let paths = self.paths.iter_mut();
        paths.map(|it| &mut it.path).for_each(action);
    }

    fn among(&mut self, set: PathSet) -> impl Iterator<Item = &mut RingPath<W>> {
        let paths = self.paths.iter_mut().enumerate();
        paths.filter_map(move |(index, path)| set.contains(index).then_some(path))
    }

    /// The paths that have an active port, and a way to send to all that needs no peer's help.
    pub fn up(&self) -> PathSet {
        PathSet::matching(|index| {
            self.paths.get(index).is_some_and(|RingPath { path, .. }| {
                let has_way = path.has_handle(To::Group)
                    || path.is_unicast_only() && self.plan.may_unicast
                    || !self.plan.paths[index].copies.is_empty();
                path.is_active() && has_way
            })
        })
    }

    pub fn ports(&self) -> Ports {
        let active = |index: usize| Some(&self.paths.get(index)?.path).filter(|it| it.is_active());
        Ports {
            mtus: [0, 1].map(|index| active(index)?.mtu()),
            groups: PathSet::matching(|index| {
                active(index).is_some_and(|it| it.has_handle(To::Group))
            }),
        }
    }

    /// Makes the plan anew, and hands each path its part.
    pub fn replan(&mut self, peers: &mut Peers, mode: Multicast, now: Time) {
        peers.has_changed = false;
        for (index, id) in std::mem::take(&mut peers.unused_handles) {
            let is_in_use = peers.get(id).is_some_and(|it| it.routes[index].has_handle);
            if let Some(it) = self.paths.get_mut(index).filter(|_| !is_in_use) {
                it.path.drop_handle(id);
            }
        }
        let (ports, last_detour) = (self.ports(), self.plan.detour);
        self.plan.update(peers, ports, mode, now);
        let (target, mut has_shrunk) = (peers.target.and_then(|id| peers.get(id)), false);
        for (index, it) in self.paths.iter_mut().enumerate() {
            let plan = &self.plan.paths[index];
            it.path.set_audience(Audience::Messages, &plan.copies);
            it.path.set_audience(Audience::Hellos, &plan.hello_copies);
            it.path.set_audience(Audience::Peers, &plan.few_peers);
            it.finder.replan(&mut it.path, peers);
            let target = target.filter(|it| it.routes[index].address.is_some());
            let way = target.map(|it| (it.id, it.routes[index].unicast_limit(u16::MAX)));
            let last = std::mem::replace(&mut it.target.peer, way);
            // The last token may have been lost for its size.
            has_shrunk |= last
                .zip(way)
                .is_some_and(|(last, new)| new.1 < last.1 && usize::from(new.1) < self.token.len());
        }
        if let Some(failover) = &mut self.failover {
            failover.set_narrow_path(self.plan.narrow_path());
        }
        match self.token.is_empty() {
            false if has_shrunk => _ = self.route_token(false, false),
            false if self.plan.detour != last_detour => _ = self.take_detour(None),
            _ => {}
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        let paths = self.paths.iter().filter_map(RingPath::deadline).min();
        earliest([
            paths,
            self.bundler.has_messages().then_some(Time::ZERO),
            self.bundler.token_deadline(),
            self.failover.as_ref().map(|it| it.deadline(self.up())),
        ])
    }

    /// Runs the failover, and does what it decides.
    pub fn tick(&mut self, peers: &mut Peers, now: Time) {
        if self.bundler.take_due_token(now) {
            self.resend_token();
        }
        let up = self.failover.is_some().then(|| self.up());
        if let Some((failover, up)) = self.failover.as_mut().zip(up) {
            let actions = failover.tick(peers, up, now);
            self.perform(actions, peers);
        }
    }

    /// Call this before path 1 is removed. If the ring is on it, a last probe moves the peers off it.
    pub fn leave_path_1(&mut self, peers: &mut Peers, now: Time) {
        let up = self.up() & PathSet::only(0);
        if let Some(failover) = self.failover.as_mut().filter(|it| it.status().active == 1) {
            let actions = failover.tick(peers, up, now);
            self.perform(actions, peers);
        }
    }

    fn perform(&mut self, actions: Actions, peers: &mut Peers) {
        let notices = actions.notices.into_iter().enumerate();
        let notices = notices.filter_map(|(index, notice)| Some((index, notice?)));
        for (index, notice) in notices.chain(actions.migration) {
            self.paths[index].path.report(notice);
        }
        self.among(actions.retry).for_each(|it| it.path.inspect());
        self.among(actions.rejoin).for_each(|it| it.path.rejoin());
        let stale = actions.resolve_again | actions.retry;
        if stale != PathSet::NONE {
            peers.suspect_target(stale);
        }
        if actions.probe
            && let Some(failover) = &self.failover
        {
            let alternate = self.paths[1].path.local;
            for (index, it) in self.paths.iter_mut().enumerate() {
                let port = it.path.config.port;
                failover.write_probe(peers, index, port, alternate, &mut self.scratch);
                stage_to_all(it, &self.plan, index, &self.scratch);
                if let Some((id, limit)) = it.target.peer.filter(|_| self.plan.target_runs_totemiba)
                    && it.path.has_handle(To::Token(id))
                {
                    it.stage(To::Token(id), limit, &self.scratch);
                }
            }
        }
        if actions.resend_token {
            self.resend_token();
        }
    }

    /// Sends the host's last token, if it has one, by the present route.
    pub fn resend_token(&mut self) {
        if !self.token.is_empty() {
            self.route_token(false, false);
        }
    }

    /// Stages a multicast. A membership message goes `on_both` paths, so that a late diagnosis of a
    /// path never costs the ring. Returns false if no path took it.
    #[inline(always)]
    pub fn multicast(&mut self, message: &[u8], on_both: bool) -> bool {
        !on_both && self.bundler.append(&mut self.paths, message)
            || self.route_multicast(message, on_both)
    }

    #[inline(never)]
    fn route_multicast(&mut self, message: &[u8], on_both: bool) -> bool {
        if !on_both && let Some(ways) = self.ways() {
            return self.bundler.begin(&mut self.paths, ways, message);
        }
        self.bundler.flush(&mut self.paths);
        // A hold cancel goes the way of its data, as only lost data has the routes tested at once.
        let is_hold_cancel = self.dialect.is_hold_cancel(message);
        let failover = self.failover.as_ref().filter(|_| !on_both);
        let (paths, mut taken) = (failover.map_or(PathSet::BOTH, |it| it.multicast), false);
        for (index, it) in self.paths.iter_mut().enumerate() {
            taken |= paths.contains(index)
                && match self.plan.paths[index].way.filter(|_| is_hold_cancel) {
                    Some(way) => it.stage(way.small, way.limit, message),
                    None => stage_to_all(it, &self.plan, index, message),
                };
        }
        for index in 0..self.plan.relays.len() {
            self.send_through(self.plan.relays[index], false, message);
        }
        taken
    }

    /// The plan's ways for data, if the token takes the same paths and each of them has one.
    #[inline]
    fn ways(&self) -> Option<Ways> {
        let [first, second] = self.plan.paths.each_ref().map(|it| it.way);
        let Some(failover) = &self.failover else {
            return Some([Some(first?), None]);
        };
        let (paths, token) = (failover.multicast, failover.token);
        let ways = [
            first.filter(|_| paths.contains(0)),
            second.filter(|_| paths.contains(1)),
        ];
        let has_all = PathSet::matching(|index| ways[index].is_some()) == paths;
        (has_all && token.paths == paths && token.tunnel.is_none()).then_some(ways)
    }

    /// Whether the host is repeating its token since that seems to be lost. Sends to a stale address
    /// succeed, so this is the first sign of one.
    pub fn is_overdue(&self, token: &[u8], now: Time) -> bool {
        now >= self.token_first_sent + PROMPT_REPEAT && token == self.token
    }

    /// Returns false if no path took or holds the token.
    pub fn send_token(&mut self, token: &[u8], is_overdue: bool, now: Time) -> bool {
        let is_repeat = token == self.token;
        if !is_repeat {
            token.clone_into(&mut self.token);
            self.token_first_sent = now;
        }
        let target = self.plan.target.filter(|_| !is_repeat);
        target.is_some_and(|it| {
            self.bundler
                .add_token(&mut self.paths, it, (self.dialect, token), now)
        }) || self.route_token(is_repeat, is_overdue)
    }

    fn route_token(&mut self, on_both: bool, is_overdue: bool) -> bool {
        self.bundler.flush(&mut self.paths);
        self.bundler.forget_token();
        let route = self.failover.as_ref().map(|failover| failover.token);
        let paths = route
            .filter(|_| !on_both)
            .map_or(PathSet::BOTH, |it| it.paths);
        let mut taken = false;
        for (index, it) in self.paths.iter_mut().enumerate() {
            if paths.contains(index) {
                taken |= it.send_token(&self.token, is_overdue);
            } else {
                it.target.forget_token();
            }
        }
        self.take_detour(route.and_then(|it| it.tunnel)) | taken
    }

    /// Sends the token by the plan's detour, or else in a tunnel to `tunnel`.
    fn take_detour(&mut self, tunnel: Option<NodeKey>) -> bool {
        match self.plan.detour {
            Some(Detour::Relay(relay)) => {
                let token = std::mem::take(&mut self.token);
                let taken = self.send_through(relay, true, &token);
                self.token = token;
                taken
            }
            Some(Detour::Tunnel(target)) => self.tunnel_token(target.into()),
            None => tunnel.is_some_and(|target| self.tunnel_token(target)),
        }
    }

    fn tunnel_token(&mut self, target: NodeKey) -> bool {
        let mut taken = false;
        for (index, it) in self.paths.iter_mut().enumerate() {
            tunnel::wrap(it.path.config.port, target, &self.token, &mut self.scratch);
            taken |= stage_to_group(it, &self.plan, index, &self.scratch);
        }
        taken
    }

    /// Stages the first leg of a message's way through a relay.
    pub fn send_through(&mut self, relay: Relay, is_token: bool, message: &[u8]) -> bool {
        let Relay { to, via, hop } = relay;
        self.identity.is_some_and(|from| {
            let header = Relayed {
                from,
                via,
                to,
                is_token,
                is_forwarded: false,
            };
            self.send_leg(hop, header, message)
        })
    }

    /// Relays another node's message, if both nodes answer this one.
    pub fn forward(&mut self, peers: &Peers, header: Relayed, message: &[u8]) {
        let willing = |address| peers.find(address).filter(|it| it.takes_unicast_data());
        let recipient = willing(header.from)
            .and(willing(header.to))
            .filter(|_| self.plan.may_unicast);
        if let Some(hop) = recipient.and_then(|it| self.plan.hop_to(it)) {
            self.send_leg(
                hop,
                Relayed {
                    is_forwarded: true,
                    ..header
                },
                message,
            );
        }
    }

    fn send_leg(&mut self, hop: Hop, header: Relayed, message: &[u8]) -> bool {
        let it = &mut self.paths[hop.path];
        header.wrap(it.path.config.port, message, &mut self.scratch);
        it.stage(To::Data(hop.peer), hop.limit, &self.scratch)
    }

    /// Stops sending the last token on all paths, as the host has given it up.
    pub fn forget_token(&mut self) {
        self.token.clear();
        self.bundler.forget_token();
        for RingPath {
            path,
            finder,
            target,
            ..
        } in &mut self.paths
        {
            target.forget_token();
            finder.on_ring_end(path);
        }
    }

    /// The paths that work both ways with the node, if its probes tell that.
    pub fn probed_paths(&self, peers: &Peers, node: IpAddr) -> Option<PathSet> {
        peers.probing_peer(node.into())?;
        Some(self.failover.as_ref()?.paths_to(peers, node.into()))
    }

    pub fn set_ring_size(&mut self, size: u32) {
        self.each_path(|path| path.set_alone(size == 1));
        if let Some(failover) = &mut self.failover {
            failover.ring_size = size;
        }
    }

    /// Repeats a peer's multicast on the other path, if some peer can hear it only there.
    #[inline]
    pub fn repeat(&mut self, index: usize, source: SourceAddress, frame: &[u8]) {
        let failover = self.failover.as_ref();
        if failover.is_some_and(|it| it.relays(index, source)) {
            self.repeat_on_other_path(index, frame);
        }
    }

    #[cold]
    fn repeat_on_other_path(&mut self, index: usize, frame: &[u8]) {
        let port = self.paths[index].path.config.port;
        let other = &mut self.paths[1 - index];
        match tunnel::unwrap(frame, port) {
            Some((target, token)) => {
                tunnel::wrap(other.path.config.port, target, token, &mut self.scratch);
                stage_to_group(other, &self.plan, 1 - index, &self.scratch)
            }
            None => stage_to_group(other, &self.plan, 1 - index, frame),
        };
    }

    pub fn beacon(&mut self) {
        for (index, it) in self.paths.iter_mut().enumerate() {
            let beacon = Signal::Beacon.encode(it.path.config.port);
            stage_to_group(it, &self.plan, index, &beacon);
        }
    }

    /// Stages the watchdog's question, except to a target that may run upstream's transport.
    pub fn question(&mut self) {
        for it in self
            .paths
            .iter_mut()
            .filter(|_| self.plan.target_runs_totemiba)
        {
            if let Some((id, limit)) = it.target.peer {
                it.stage(
                    To::Token(id),
                    limit,
                    &Signal::Question.encode(it.path.config.port),
                );
            }
        }
    }

    pub fn post(&mut self) {
        self.bundler.flush(&mut self.paths);
        self.each_path(Path::post);
    }

    pub fn repost(&mut self) {
        self.each_path(Path::repost);
    }
}

/// Stages a multicast with its unicast copies. Returns false if it is dropped.
#[inline]
fn stage_to_all<W: Worker>(
    it: &mut RingPath<W>,
    plan: &Plan,
    index: usize,
    message: &[u8],
) -> bool {
    let PathPlan { copies, limit, .. } = &plan.paths[index];
    // A node that has no group and no peer has sent all that there is to send.
    if copies.is_empty() && it.path.is_unicast_only() && plan.may_unicast {
        return it.path.is_active();
    }
    it.stage(TO_ALL, *limit, message)
}

/// Stages a frame that is of use only as a multicast.
fn stage_to_group<W: Worker>(
    it: &mut RingPath<W>,
    plan: &Plan,
    index: usize,
    frame: &[u8],
) -> bool {
    plan.ports.groups.contains(index) && it.stage(To::Group, plan.paths[index].limit, frame)
}
