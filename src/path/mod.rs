//! One way onto the fabric: finds its port, keeps an endpoint on it, and makes a new one whenever
//! the old is beyond repair.

mod context;
mod endpoint;
mod events;
mod group;
mod inbound;
mod job;
mod outbound;
mod pin;
mod port_check;
mod queue_pair;
mod receive_queue;
mod reply;
mod requests;
mod resolver;
mod resources;
mod revival;
mod send_queue;
mod unpack;
mod work_id;

use std::net::IpAddr;
use std::time::Duration;

use self::events::Handlers;
use self::job::Outcome;
use self::resources::{Plan, Resources};
use crate::config::TOKEN_RESERVE;
use crate::fabric::{Fabric, MTU_MAX, Ready, Result, Wake};
use crate::framing::{PLACES, Pool, Protector, Reassembly};
use crate::report::{Buffers, DropCause, Link, Notice, Status};
use crate::ring::{Nodelist, Screening, Target};
use crate::time::{Time, earliest};
pub use job::{Finished, Job, Worker};
pub(crate) use {
    context::Context,
    endpoint::Endpoint,
    inbound::{Datagram, SourceAddress},
    job::{Garbage, Task},
    receive_queue::Traffic,
    resolver::{Answer, Client, Failed, Resolver},
    resources::{Device, probe_mtu},
    send_queue::{Destination, To},
};

/// How often to look for a missing address, device or link.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// An endpoint that breaks at once must not keep the worker busy.
const MIN_LIFETIME: Duration = Duration::from_millis(100);

/// Switches and peers get this long to answer a join before it is doubted.
const MIN_MEMBERSHIP: Duration = Duration::from_millis(400);

const REASSEMBLY_BUFFERS: usize = PLACES[0] + PLACES[1];
/// A multicast is dropped rather than queued if fewer buffers than this would be left.
pub(super) const POOL_RESERVE: usize = REASSEMBLY_BUFFERS + TOKEN_RESERVE;

pub(crate) struct Path<W: Worker> {
    pub cx: Context<W>,
    /// The node's identity, so once found it never changes.
    pub local: Option<IpAddr>,
    pub endpoint: Option<Box<Endpoint<W::Fabric>>>,
    pub target: Target<W::Fabric>,
    /// Only path 0's is used, since Totem names a node by its address there.
    pub screening: Screening<W::Fabric>,
    pub nodelist: Nodelist,
    /// For received messages that were sealed or split.
    pub pool: Pool,
    reassembly: Reassembly<SourceAddress>,
    link: (Link, Time),
    unread_events: bool,
    opening: bool,
    next_opening: Time,
    alone: bool,
}

impl<W: Worker> Path<W> {
    pub fn new(cx: Context<W>, local: Option<IpAddr>) -> Self {
        let Context {
            config,
            sizes,
            protector,
            now,
            ..
        } = &cx;
        let window = (config.window_size as usize).min(sizes.slab.receive_slots.into());
        let in_daily_use = protector.is_some() || sizes.frame_bytes > MTU_MAX;
        let at_most = 2 * window + REASSEMBLY_BUFFERS + POOL_RESERVE;
        Self {
            local,
            endpoint: None,
            target: Target::new(),
            screening: Screening::new(),
            nodelist: Nodelist::default(),
            pool: Pool::new(
                if in_daily_use { window } else { 0 },
                at_most,
                sizes.frame_bytes,
            ),
            reassembly: Reassembly::new(config.limits.message_bytes()),
            link: (Link::Down, *now),
            unread_events: false,
            opening: false,
            next_opening: *now,
            alone: false,
            cx,
        }
    }

    /// Threads read the clock before they have the lock, so they can bring an earlier time.
    pub fn advance(&mut self, now: Time) {
        self.cx.now = self.cx.now.max(now);
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.sends.on_clock(self.cx.now);
        }
    }

    pub fn wants_address(&self) -> bool {
        self.local.is_none() && self.cx.now >= self.next_opening
    }

    pub fn offer_address(&mut self, local: Option<IpAddr>) {
        self.local = local;
        if local.is_none() {
            self.next_opening = self.cx.now + RETRY_INTERVAL;
            self.cx.report(Notice::NoAddress {
                configured: self.cx.config.configured_address,
            });
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.endpoint {
            Some(_) if self.unread_events => Some(Time::ZERO),
            Some(endpoint) => earliest([
                endpoint.deadline(),
                self.target.deadline(),
                self.screening.deadline(),
                self.cx.protector.as_ref().and_then(Protector::deadline),
            ]),
            None => (!self.opening).then_some(self.next_opening),
        }
    }

    pub fn last_deadline(&self) -> Option<Time> {
        let Some(endpoint) = &self.endpoint else {
            return self.deadline();
        };
        let parts = [
            endpoint.group.deadline(),
            endpoint.check.deadline(),
            self.target.deadline(),
            self.screening.last_deadline(),
        ];
        parts.into_iter().flatten().max()
    }

    /// Does what is due. Returns true if the endpoint was destroyed, and its slots with it.
    pub fn tick(&mut self) -> bool {
        let breakage = self.endpoint.as_ref().and_then(|endpoint| endpoint.broken);
        if let Some(breakage) = breakage {
            self.cx.report(Notice::Rebuilding(breakage));
            self.close();
        }
        match (&mut self.endpoint, self.local) {
            (Some(endpoint), _) => {
                endpoint.check.alone = self.alone;
                endpoint.tick(&mut self.cx);
                self.target.tick(&mut self.cx, endpoint);
                self.screening.tick(&mut self.cx, &mut endpoint.device);
            }
            (None, Some(local)) if !self.opening && self.cx.now >= self.next_opening => {
                self.opening = true;
                let plan = Plan {
                    local: (local, self.cx.config.port).into(),
                    layout: self.cx.sizes.slab,
                };
                self.cx.submit(Task::Open(plan));
            }
            (None, _) => {}
        }
        if let Some(error) = self.cx.protector.as_mut().and_then(|it| it.failure.take()) {
            self.cx.report(Notice::CryptoFailed(error));
        }
        let link = self.link();
        if link != self.link.0 {
            self.link = (link, self.cx.now);
        }
        breakage.is_some()
    }

    fn on_opened(&mut self, result: Result<Box<Resources<W::Fabric>>>) {
        self.opening = false;
        let cx = &mut self.cx;
        match (result, self.local) {
            (Ok(resources), _) => {
                let endpoint = Endpoint::new(cx, *resources);
                cx.counters.ports_opened += 1;
                cx.report(port_notice(&endpoint));
                self.next_opening = cx.now + MIN_LIFETIME;
                self.endpoint = Some(Box::new(endpoint));
                self.repost();
            }
            (Err(error), Some(local)) => {
                // A device that is being deleted cannot return until the other path has let go too.
                let just_closed =
                    cx.now < self.link.1 + MIN_LIFETIME && cx.counters.ports_opened > 0;
                self.next_opening = cx.now
                    + if just_closed {
                        MIN_LIFETIME
                    } else {
                        RETRY_INTERVAL
                    };
                cx.report(if error.errno == libc::ENETDOWN {
                    Notice::PortDown { local }
                } else {
                    let needed_bytes = cx.sizes.slab.bytes();
                    let limit_bytes = cx.fabric().locked_memory_limit();
                    Notice::CannotOpen {
                        local,
                        error,
                        needed_bytes,
                        limit_bytes,
                    }
                });
            }
            (Err(_), None) => {}
        }
    }

    /// Takes what woke the loop, but for the frames.
    pub fn catch_up(&mut self, ready: Ready) {
        if ready.completions {
            self.take_notification();
        }
        if self.collect_jobs() || ready.events || self.unread_events {
            self.unread_events = self.handlers().is_some_and(Handlers::read_events);
        }
    }

    fn handlers(&mut self) -> Option<Handlers<'_, W>> {
        Some(Handlers {
            cx: &mut self.cx,
            endpoint: self.endpoint.as_deref_mut()?,
            target: &mut self.target,
            screening: &mut self.screening,
        })
    }

    /// Returns whether the completion queue had raised one.
    pub fn take_notification(&mut self) -> bool {
        self.endpoint.as_mut().is_some_and(|endpoint| {
            let result = endpoint.receives.take_notification(self.cx.fabric());
            endpoint.require(result) == Some(true)
        })
    }

    /// Takes the results of the jobs that have ended. Returns whether there were any.
    fn collect_jobs(&mut self) -> bool {
        let mut any = false;
        while let Some(finished) = self.cx.worker.take_finished() {
            any = true;
            match (finished.0, self.handlers()) {
                (Outcome::Opened(result), _) => self.on_opened(result),
                (outcome, Some(mut handlers)) => handlers.on_outcome(outcome),
                // Jobs end in order, so all those of an old endpoint do before a new one opens.
                (outcome, None) => self.cx.release(Garbage::Outcome(outcome)),
            }
        }
        any
    }

    #[inline]
    pub fn next_arrival(&mut self) -> Option<Datagram> {
        self.endpoint.as_mut()?.next_arrival(self.cx.fabric())
    }

    pub fn arm(&mut self, wake: Wake) {
        if let Some(endpoint) = &mut self.endpoint {
            let result = endpoint.receives.arm(self.cx.fabric(), wake);
            endpoint.require(result);
        }
    }

    /// Takes a message for the next [`Self::post`]. False if it is dropped, and counted.
    pub fn stage(&mut self, to: To, message: &[u8]) -> bool {
        let Some(endpoint) = &mut self.endpoint else {
            self.cx.counters.drops.count(DropCause::NoRoute);
            return false;
        };
        endpoint.stage(&mut self.cx, to, message)
    }

    pub fn send_token(&mut self, token: &[u8]) -> bool {
        self.target
            .send(&mut self.cx, self.endpoint.as_deref_mut(), token)
    }

    pub fn set_target(&mut self, peer: Option<IpAddr>) {
        self.target
            .set(&mut self.cx, self.endpoint.as_deref_mut(), peer);
    }

    /// Whether [`To::Reply`] leads to the question's sender.
    pub fn prepare_reply(&mut self, question: &Datagram) -> bool {
        self.endpoint.as_mut().is_some_and(|endpoint| {
            endpoint
                .reply
                .prepare(&mut self.cx, &endpoint.device.domain, question)
        })
    }

    pub fn post(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.post(&mut self.cx);
        }
    }

    pub fn repost(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.repost(self.cx.fabric());
        }
    }

    pub fn set_alone(&mut self, alone: bool) {
        self.alone = alone;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.alone = alone;
        }
    }

    /// Looks for a fault that no event has told of.
    pub fn inspect(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.request();
            endpoint.reap(&mut self.cx);
        }
    }

    /// A subnet manager or a switch can forget a member without a word.
    pub fn register_again(&mut self) {
        self.inspect();
        if self.cx.now < self.link.1 + MIN_MEMBERSHIP {
            return;
        }
        if let Some(endpoint) = self.endpoint.as_mut().filter(|open| open.group.is_joined()) {
            endpoint.group.rejoin(&mut self.cx, &endpoint.device);
        }
    }

    /// Pushes the last sends out. Returns true when they have left, or cannot.
    pub fn drain_sends(&mut self) -> bool {
        self.collect_jobs();
        self.endpoint.as_mut().is_none_or(|endpoint| {
            endpoint.reap(&mut self.cx);
            endpoint.revive(&mut self.cx);
            endpoint.post(&mut self.cx);
            endpoint.sends.is_empty() || endpoint.broken.is_some()
        })
    }

    /// Whether nothing on this node is known to keep a multicast from going out.
    pub fn is_up(&self) -> bool {
        let trusted = self
            .endpoint
            .as_ref()
            .is_some_and(|endpoint| !endpoint.reported_down && endpoint.broken.is_none());
        trusted && matches!(self.link(), Link::Joined | Link::Rejoining)
    }

    fn link(&self) -> Link {
        match self
            .endpoint
            .as_ref()
            .filter(|endpoint| endpoint.device.port.active)
        {
            None => Link::Down,
            Some(endpoint) if endpoint.group.is_joined() => Link::Joined,
            Some(endpoint) if endpoint.sends.remote(To::Group).is_some() => Link::Rejoining,
            Some(_) => Link::Joining,
        }
    }

    /// The node adds the slots that wait for the host, and what it hears.
    pub fn status(&self) -> Status {
        let endpoint = self.endpoint.as_deref();
        let mut buffers = Buffers::default();
        if let Some(endpoint) = endpoint {
            endpoint.sends.count(&mut buffers);
            endpoint.receives.count(&mut buffers);
        }
        Status {
            local: self.local,
            group: self.cx.config.group,
            port: endpoint.map(|endpoint| endpoint.device.port.clone()),
            link: self.link(),
            link_since: self.link.1,
            pinned: endpoint.is_some_and(|endpoint| endpoint.pin.is_held()),
            cut_off: false,
            last_error: self.cx.log.last_fault(),
            last_deadline: self.last_deadline(),
            counters: self.cx.counters,
            buffers,
        }
    }

    pub fn close(&mut self) {
        self.target.detach(&mut self.cx);
        self.screening.detach(&mut self.cx);
        if let Some(endpoint) = self.endpoint.take() {
            self.cx.release(Garbage::Endpoint(endpoint));
        }
    }
}

pub(super) fn port_notice<F: Fabric>(endpoint: &Endpoint<F>) -> Notice {
    let (local, port) = (endpoint.device.local, &endpoint.device.port);
    if !port.active {
        return Notice::PortDown { local };
    }
    let device = port.binding.device_name.clone();
    Notice::PortReady {
        local,
        device,
        port: port.binding.port,
        mtu: port.mtu,
    }
}
