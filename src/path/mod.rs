//! One local port. A path finds its port, keeps an endpoint on it, and makes a new endpoint
//! whenever the old one is beyond repair. It carries datagrams, and knows nothing of Totem.

mod class;
mod destinations;
mod endpoint;
mod events;
mod group;
mod handles;
mod inbound;
mod lifecycle;
mod outbound;
mod pin;
mod port_check;
mod queue_pair;
mod receive_queue;
mod reply;
mod requests;
mod resize;
mod resolver;
mod resources;
mod results;
mod send_queue;
mod task;
mod types;
mod unicast;
mod work_id;
mod worker;

use std::net::IpAddr;
use std::time::Duration;

use self::class::Class;
use self::endpoint::Endpoint;
pub(crate) use self::inbound::{Lease, Slot};
use self::resize::Resize;
pub(crate) use self::resolver::Resolution;
pub(crate) use self::resources::probe_port;
pub(crate) use self::types::{
    Answer, Audience, Datagram, Event, FabricAddress, PeerId, Purpose, ResolveError, To,
};
pub use self::worker::{Finished, Job, Worker};
use crate::config::PathConfig;
use crate::fabric::Port;
use crate::report::{Buffers, Counters, Link, LogLimiter, Notice, Status};
use crate::time::{Time, earliest};

/// How often to look for a missing address, device or link.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Path<W: Worker> {
    pub config: PathConfig,
    pub log: LogLimiter,
    pub counters: Counters,
    /// The local IP address. Peers know the node by that, so once found it never changes.
    pub local: Option<IpAddr>,
    /// The address by which Totem knows this node, which SIDR tells its peers.
    pub identity: Option<IpAddr>,
    class: Class,
    worker: W,
    endpoint: Option<Box<Endpoint<W::Fabric>>>,
    now: Time,
    link: Link,
    link_since: Time,
    unread_events: bool,
    opening: bool,
    next_opening: Time,
    alone: bool,
    resize: Resize,
}

impl<W: Worker> Path<W> {
    pub fn new(config: PathConfig, worker: W, local: Option<IpAddr>, now: Time) -> Self {
        Self {
            class: Class::new(config.options),
            identity: None,
            config,
            log: LogLimiter::default(),
            counters: Counters::default(),
            local,
            worker,
            endpoint: None,
            now,
            link: Link::Down,
            link_since: now,
            unread_events: false,
            opening: false,
            next_opening: now,
            alone: false,
            resize: Resize::default(),
        }
    }

    /// The time of the last [`Self::set_time`].
    pub fn now(&self) -> Time {
        self.now
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.sends.on_clock(now);
        }
    }

    pub fn report(&mut self, notice: Notice) {
        self.log.report(notice, self.now);
    }

    /// The port's state as last seen, while the port is open.
    pub fn port(&self) -> Option<&Port> {
        Some(&self.endpoint.as_ref()?.device.port)
    }

    pub fn wants_address(&self) -> bool {
        self.local.is_none() && self.now >= self.next_opening
    }

    pub fn offer_address(&mut self, local: Option<IpAddr>) {
        self.local = local;
        if local.is_none() {
            self.next_opening = self.now + RETRY_INTERVAL;
            let configured = self.config.configured_address;
            self.report(Notice::NoAddress { configured });
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        match &self.endpoint {
            Some(_) if self.unread_events => Some(Time::ZERO),
            Some(endpoint) => earliest([endpoint.deadline(), self.resize_deadline()]),
            None => (!self.opening).then_some(self.next_opening),
        }
    }

    /// A port that has lost its group sends with the last record, which would go with the port.
    fn resize_deadline(&self) -> Option<Time> {
        let is_safe = |_: &Time| self.is_active() && self.present_link() != Link::Rejoining;
        self.resize.due.filter(is_safe)
    }

    /// A node without peers sees no sign of trouble in its traffic, so it polls its port.
    pub fn set_alone(&mut self, alone: bool) {
        self.alone = alone;
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.alone = alone;
        }
    }

    /// Asks for the port's state to be read again soon.
    pub fn check_port(&mut self) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.check.request();
        }
    }

    /// Whether nothing on this node is known to keep a datagram from going out.
    pub fn is_active(&self) -> bool {
        let endpoint = self.endpoint.as_ref();
        endpoint.is_some_and(|it| it.device.port.active && !it.reported_down && it.broken.is_none())
    }

    /// Whether the path has no group by its setting, or since the port can have none.
    pub fn is_unicast_only(&self) -> bool {
        self.endpoint.as_ref().is_some_and(|it| it.group.is_off())
    }

    /// The largest datagram that this node sends, while the port is open.
    pub fn mtu(&self) -> Option<u16> {
        Some(self.config.mtu(self.port()?))
    }

    fn present_link(&self) -> Link {
        match self.endpoint.as_ref().filter(|it| it.device.port.active) {
            None => Link::Down,
            Some(endpoint) if endpoint.group.is_joined() => Link::Joined,
            Some(endpoint) if endpoint.group_remote().is_some() => Link::Rejoining,
            Some(_) => Link::Joining,
        }
    }

    /// The caller adds what only the ring knows, such as the slots that the inbox holds.
    pub fn status(&self) -> Status {
        let (mut buffers, mut last_deadline) = (Buffers::default(), self.deadline());
        if let Some(endpoint) = &self.endpoint {
            endpoint.sends.count(&mut buffers);
            endpoint.receives.count(&mut buffers);
            last_deadline = endpoint.group.deadline().max(endpoint.check.deadline());
        }
        Status {
            local: self.local,
            group: self.config.group,
            port: self.port().cloned(),
            link: self.present_link(),
            link_since: self.link_since,
            pinned: self.endpoint.as_ref().is_some_and(|it| it.pin.is_held()),
            cut_off: false,
            last_error: self.log.last_fault(),
            last_deadline,
            counters: self.counters,
            buffers,
        }
    }

    pub fn into_worker(self) -> W {
        self.worker
    }
}
