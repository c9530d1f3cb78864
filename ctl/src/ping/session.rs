//! Ping on one path: finds the peers as the transport does, queries them, and answers them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::iter::once;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use totemiba::fabric::verbs::Verbs;
use totemiba::fabric::{CmEvent, Fabric, Fetched, PortSpace, Remote, Result, Route, Tag, UDP_QKEY};
use totemiba::wire::totem::NODES_MAX;

use super::message::{self, Kind, Message};
use super::peer::{PATIENCE, Peer, RESOLVE_LIMIT, RETRY, State};
use super::socket::{self, Arrival, Socket};
use super::tally::Way;
use super::{PathResult, Plan};
use crate::endpoint::{Ah, Endpoint, Membership, diagnose, in_class};
use crate::outcome::Problem;

const LISTENER_TAG: Tag = Tag(1);
const FIRST_PEER_TAG: u32 = 2;
const JOIN_LIMIT: Duration = Duration::from_secs(10);
/// Every multicast answer reaches every node, so this interval bounds ping's load on a port.
const TIME_PER_MULTICAST: Duration = Duration::from_micros(250);

struct Session<'a> {
    plan: &'a Plan,
    endpoint: &'a Endpoint,
    socket: Socket<'a>,
    group: Option<Membership>,
    number: u64,
    /// When to give up on nodes that have not appeared.
    wait_ends: Instant,
    next_hello: Instant,
    peers: Vec<Peer>,
    askers: BTreeMap<IpAddr, Asker>,
}

struct Asker {
    session: u64,
    ah: Ah,
    needs_us_until: Instant,
}

/// Pings one path. After a failure, `result` keeps what was learned so far.
pub fn run(plan: &Plan, result: &mut PathResult) -> Result<(), Problem> {
    let explain = |error| diagnose(error, plan.local);
    result.address = Some(plan.local);
    let endpoint = Endpoint::open(plan.local).map_err(explain)?;
    endpoint.require_active()?;
    result.mtu = Some(endpoint.port.mtu);
    let socket = Socket::new(&endpoint, endpoint.queues(socket::LAYOUT)?).map_err(explain)?;
    let join = || endpoint.join(&socket.queues, plan.group, plan.options, JOIN_LIMIT);
    let group = match plan.fallback.joins_a_group().then(join) {
        Some(Ok(group)) => Some(group),
        Some(Err(fault)) => {
            result.warning = Some(plan.fallback.without_multicast(fault)?);
            None
        }
        None => None,
    };
    let in_group = group.is_some();
    let now = Instant::now();
    let mut session = Session {
        plan,
        endpoint: &endpoint,
        socket,
        group,
        number: RandomState::new().hash_one(plan.local),
        wait_ends: now + plan.wait,
        next_hello: now,
        peers: plan
            .peers
            .iter()
            .map(|&peer| Peer::new(peer, now + plan.wait, in_group))
            .collect(),
        askers: BTreeMap::new(),
    };
    let ending = session.run();
    result.peers = session
        .peers
        .iter()
        .map(|peer| peer.judge(plan, endpoint.port.mtu))
        .collect();
    result.peers.sort_by_key(|peer| peer.address);
    ending.map_err(explain)?;
    if result.peers.is_empty() {
        return Err(Problem::new(
            "no other node is listed, and none was heard",
            "Run ping on the others at the same time, and name all nodes on the command line.",
        ));
    }
    Ok(())
}

impl Session<'_> {
    fn run(&mut self) -> Result<()> {
        let Endpoint { verbs, channel, .. } = self.endpoint;
        let listener = verbs.create_id(channel, LISTENER_TAG, PortSpace::Udp)?;
        verbs.bind(&listener, (self.plan.local, self.plan.port).into())?;
        verbs.listen(&listener)?;
        loop {
            let arrivals = self.socket.receive()?;
            let now = Instant::now();
            for arrival in arrivals {
                self.on_arrival(&arrival, now)?;
            }
            while let Some(fetched) = verbs.next_cm_event(channel)? {
                self.on_event(fetched);
            }
            if self.is_over(now) {
                return Ok(());
            }
            let next = self.do_what_is_due(now)?;
            self.endpoint.wait(next);
        }
    }

    fn is_discovering(&self, now: Instant) -> bool {
        self.group.is_some() && self.plan.peers.is_empty() && now < self.wait_ends
    }

    fn is_over(&self, now: Instant) -> bool {
        let is_done = |peer: &Peer| {
            peer.is_done(
                self.plan.count,
                self.askers.contains_key(&peer.address),
                now,
            )
        };
        !self.is_discovering(now)
            && self.peers.iter().all(is_done)
            && self
                .askers
                .values()
                .all(|asker| now >= asker.needs_us_until)
    }

    /// Does the work that is due, and returns when to call again.
    fn do_what_is_due(&mut self, now: Instant) -> Result<Instant> {
        if let Some(group) = &self.group
            && self.is_discovering(now)
            && now >= self.next_hello
        {
            self.next_hello = now + RETRY;
            let hello = self.message(Kind::Hello);
            self.socket.send(hello, 0, &group.ah, group.remote)?;
        }
        let mut next = now + RETRY;
        for index in 0..self.peers.len() {
            if now >= self.peers[index].due {
                match self.peers[index].state {
                    State::Unresolved | State::Resolving(_) => self.resolve(index),
                    State::Found { .. } => self.query(index)?,
                    State::Stranger => {}
                }
            }
            let due = self.peers[index].due;
            next = if due > now { next.min(due) } else { next };
        }
        Ok(next)
    }

    fn resolve(&mut self, index: usize) {
        let (Endpoint { verbs, channel, .. }, peer) = (self.endpoint, &mut self.peers[index]);
        // Drop the old rdma_cm id first, so that its events go with it.
        peer.enter(State::Unresolved);
        let tag = Tag(FIRST_PEER_TAG + index as u32);
        let (local, target) = (self.plan.local, (peer.address, self.plan.port).into());
        if let Ok(id) = verbs.create_id(channel, tag, PortSpace::Udp)
            && verbs
                .resolve_address(&id, local, target, RESOLVE_LIMIT)
                .is_ok()
        {
            peer.enter(State::Resolving(id));
        }
    }

    fn query(&mut self, index: usize) -> Result<()> {
        let nodes = self.peers.len() as u32 + 1;
        let interval = self.plan.interval.max(nodes * nodes * TIME_PER_MULTICAST);
        let mut query = self.message(Kind::Query);
        let peer = &mut self.peers[index];
        query.sequence = peer.tally.sent();
        if let State::Found { ah, remote, mtu } = &peer.state
            && query.sequence < self.plan.count
        {
            if query.sequence + 1 < self.plan.count {
                query.ms_to_next = interval.as_millis() as u32;
            }
            let now = Instant::now();
            peer.due = now + interval;
            peer.tally.note_query(now);
            self.socket
                .send(query, self.plan.size.min(*mtu), ah, *remote)?;
        }
        Ok(())
    }

    fn message(&self, kind: Kind) -> Message {
        Message {
            kind,
            sender: self.plan.local,
            session: self.number,
            sequence: 0,
            ms_to_next: 0,
        }
    }

    fn on_event(&mut self, Fetched { tag, event, .. }: Fetched<Verbs>) {
        let (verbs, queues) = (&self.endpoint.verbs, &self.socket.queues);
        let greeting = message::greeting(self.endpoint.port.mtu);
        if let CmEvent::Request {
            request,
            private_data,
        } = event
        {
            if message::greeting_mtu(&private_data).is_some() {
                // If the accept fails, the peer repeats its request.
                let _ = verbs.accept(request, verbs.qp_number(&queues.qp), &greeting);
            }
            return;
        }
        let index = tag.0.checked_sub(FIRST_PEER_TAG);
        let Some(peer) = index.and_then(|index| self.peers.get_mut(index as usize)) else {
            return;
        };
        let State::Resolving(id) = &peer.state else {
            return;
        };
        let next_step = |step: Result<()>| step.map(|()| State::Resolving(id.clone()));
        let state = match event {
            CmEvent::AddressResolved => next_step(verbs.resolve_route(id, RESOLVE_LIMIT)),
            CmEvent::RouteResolved => next_step(verbs.connect(id, &greeting)),
            CmEvent::Established {
                remote,
                private_data,
            } => message::greeting_mtu(&private_data).map_or(Ok(State::Stranger), |mtu| {
                let route = in_class(remote.route, self.plan.options);
                let ah = verbs.create_ah(&queues.domain, &route)?;
                Ok(State::Found { ah, remote, mtu })
            }),
            _ => Ok(State::Unresolved),
        };
        peer.enter(state.unwrap_or(State::Unresolved));
    }

    fn on_arrival(&mut self, arrival: &Arrival, now: Instant) -> Result<()> {
        let Message {
            kind,
            sender,
            session,
            sequence,
            ..
        } = arrival.message;
        let is_welcome =
            self.is_discovering(now) && sender != self.plan.local && self.peers.len() < NODES_MAX;
        let way = match kind {
            Kind::UnicastAnswer => Some(Way::Unicast),
            Kind::MulticastAnswer => Some(Way::Multicast),
            Kind::Hello | Kind::Query => None,
        };
        match (
            self.peers.iter_mut().find(|peer| peer.address == sender),
            way,
        ) {
            (Some(peer), Some(way)) if session == self.number => {
                peer.tally.note_answer(way, sequence, now);
            }
            (None, None) if is_welcome => {
                // A peer that is discovered at the last moment still gets time to be resolved.
                let wait_ends = self.wait_ends.max(now + 3 * RESOLVE_LIMIT);
                self.peers.push(Peer::new(sender, wait_ends, true));
            }
            _ => {}
        }
        if kind == Kind::Query {
            self.answer(arrival, now)?;
        }
        Ok(())
    }

    fn answer(&mut self, arrival: &Arrival, now: Instant) -> Result<()> {
        let query = arrival.message;
        let known = self.askers.remove(&query.sender);
        if self.askers.len() >= NODES_MAX {
            return Ok(());
        }
        let (verbs, domain) = (&self.endpoint.verbs, &self.socket.queues.domain);
        let ah = match known.filter(|asker| asker.session == query.session) {
            Some(asker) => asker.ah,
            None => verbs.create_reply_ah(domain, &arrival.origin)?,
        };
        // The address handle holds the route, and every id in this port space has the same Q_Key.
        let asker = Remote {
            route: Route::default(),
            qpn: arrival.origin.sender.qpn,
            qkey: UDP_QKEY,
        };
        let group = self.group.iter();
        let by_multicast = group.map(|group| (Kind::MulticastAnswer, &group.ah, group.remote));
        for (kind, ah, to) in once((Kind::UnicastAnswer, &ah, asker)).chain(by_multicast) {
            let sender = self.plan.local;
            self.socket.send(
                Message {
                    kind,
                    sender,
                    ..query
                },
                arrival.len,
                ah,
                to,
            )?;
        }
        let needs_us_until = match query.ms_to_next {
            0 => now,
            ms => now + 3 * Duration::from_millis(ms.into()) + PATIENCE,
        };
        let session = query.session;
        self.askers.insert(
            query.sender,
            Asker {
                session,
                ah,
                needs_us_until,
            },
        );
        Ok(())
    }
}
