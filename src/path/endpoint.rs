//! Everything that a path has on its port while the port is open.

use std::net::IpAddr;
use std::time::Duration;

use super::class::Class;
use super::destinations::Destinations;
use super::group::Group;
use super::handles::Handles;
use super::pin::Pin;
use super::port_check::PortCheck;
use super::queue_pair::Revival;
use super::receive_queue::ReceiveQueue;
use super::reply::Reply;
use super::requests::Requests;
use super::resolver::Resolver;
use super::resources::{Device, Resources};
use super::send_queue::SendQueue;
use super::task::{Jobs, Task};
use super::types::{Purpose, To};
use crate::config::{Multicast, PathConfig};
use crate::fabric::{Fabric, LinkLayer, Remote, Result, SlabLayout, Traffic};
use crate::report::{EndpointFault, LogLimiter, Notice, QpFailure};
use crate::time::{Time, earliest, is_due};
use crate::wire::greeting::Introduction;

/// A queue pair that fails again and again must not keep the worker busy.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(50);

/// The fields are in the order of destruction: memberships, queue pairs, address handles,
/// completion queues, memory, and the ids last. `sends` has the last handle of its queue pair.
pub(super) struct Endpoint<F: Fabric> {
    /// One resolver for each [`Purpose`].
    pub resolvers: [Resolver<F>; Purpose::ALL.len()],
    pub group: Group<F>,
    pub pin: Pin<F>,
    pub receives: ReceiveQueue<F>,
    pub sends: SendQueue<F>,
    pub receive_slots: F::ReceiveSlots,
    pub slab: F::Slab,
    pub requests: Requests<F>,
    pub device: Device<F>,
    pub layout: SlabLayout,
    pub check: PortCheck,
    pub reply: Reply,
    pub handles: Handles,
    /// The number of the queue pair that sends, and that receives unicast.
    pub qpn: u32,
    pub data_qpn: u32,
    /// Why the endpoint must be replaced. Only a tick replaces it, never a delivery or a send.
    pub broken: Option<EndpointFault>,
    /// Whether the device has reported the port down, and no port check has ended since.
    pub reported_down: bool,
    /// Whether the port's GID table has changed since the address handles were made.
    pub gids_changed: bool,
    next_revival: Time,
    /// Whether a queue pair was revived, and no send has succeeded since.
    recovering: bool,
}

impl<F: Fabric> Endpoint<F> {
    pub fn new(fabric: &F, config: &PathConfig, resources: Resources<F>, now: Time) -> Self {
        let (slots, unicast_qp, device) =
            (resources.layout, resources.unicast_qp, resources.device);
        let (multicast_qp, receive_cq) = (resources.multicast_qp, resources.receive_cq);
        Self {
            resolvers: Purpose::ALL.map(Resolver::new),
            group: Group::new(
                device.group_id.clone(),
                config.group,
                config.options.multicast != Multicast::No,
                now,
            ),
            pin: Pin::new(config.pin_broadcast && device.port.link_layer == LinkLayer::InfiniBand),
            qpn: fabric.qp_number(&unicast_qp),
            data_qpn: fabric.qp_number(&multicast_qp),
            sends: SendQueue::new(unicast_qp.clone(), resources.send_cq, slots.send_slots),
            receives: ReceiveQueue::new(unicast_qp, multicast_qp, receive_cq, slots.receive_slots),
            receive_slots: fabric.receive_slots(&resources.slab),
            slab: resources.slab,
            layout: slots,
            check: PortCheck::new(config.needed_mtu, &device.port),
            requests: Requests::new(),
            device,
            reply: Reply::default(),
            handles: Handles::default(),
            broken: None,
            reported_down: false,
            gids_changed: false,
            next_revival: now,
            recovering: false,
        }
    }

    /// Marks the endpoint broken if the call has failed.
    pub fn require<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .inspect_err(|error| _ = self.broken.get_or_insert(EndpointFault::Call(*error)))
            .ok()
    }

    /// Takes the send completions.
    pub fn reap(&mut self, jobs: &mut impl Jobs<F>, log: &mut LogLimiter, now: Time) {
        let succeeded = self.sends.reap(jobs, now);
        if self.require(succeeded) == Some(true) && self.recovering && !self.needs_revival() {
            self.recovering = false;
            log.report(Notice::QueuePairWorks, now);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        earliest([
            self.broken.map(|_| Time::ZERO),
            self.sends.deadline(),
            self.needs_revival().then_some(self.next_revival),
            self.group.deadline(),
            self.pin.deadline(self.group.is_joined()),
            self.check.deadline(),
        ])
    }

    pub fn tick(&mut self, jobs: &mut impl Jobs<F>, log: &mut LogLimiter, now: Time) {
        if self.needs_revival() && now >= self.next_revival {
            self.revive(jobs, log, now);
        }
        log.report(self.group.tick(jobs, &self.device.port, now), now);
        if is_due(self.pin.deadline(self.group.is_joined()), now) {
            log.report(self.pin.step(jobs, &mut self.device, now), now);
        }
        if is_due(self.check.deadline(), now) {
            self.check.start(jobs, &self.device, now);
        }
        self.requests.tick(jobs);
    }

    /// An address handle dies with its source GID, even if the same GID is back at the same index.
    pub fn drop_handles(&mut self, jobs: &mut impl Jobs<F>) {
        self.reply.forget();
        self.handles.cancel(|_| true);
        self.sends.redirect(jobs, Destinations::clear_peers);
        if let Some(remote) = self.group_remote() {
            jobs.start(Task::RenewGroupAh(self.device.domain.clone(), remote));
        }
    }

    /// Has the group's address handle made anew if it is in another class than the peers'.
    pub fn reclassify_group(&mut self, jobs: &mut impl Jobs<F>, class: &Class) {
        if let Some(remote) = self.group_remote() {
            let route = class.apply(remote.route);
            if route != remote.route {
                jobs.start(Task::RenewGroupAh(
                    self.device.domain.clone(),
                    Remote { route, ..remote },
                ));
            }
        }
    }

    /// The last good group record.
    pub fn group_remote(&self) -> Option<Remote> {
        Some(self.sends.destinations.get(To::Group)?.address.remote)
    }

    /// The private data of this node's SIDR requests and replies.
    pub fn greeting(&self, config: &PathConfig, node: Option<IpAddr>) -> [u8; 32] {
        let data_qpn = self.data_qpn;
        Introduction { data_qpn, node }.encode(config.greeting(&self.device.port))
    }

    fn needs_revival(&self) -> bool {
        Traffic::BOTH.into_iter().any(|it| self.has_failed(it))
    }

    fn has_failed(&self, traffic: Traffic) -> bool {
        let receiver = self.receives.receiver(traffic);
        let cannot_send = traffic == Traffic::Unicast && self.sends.failure.is_some();
        (receiver.failure.is_some() || cannot_send) && !receiver.paused
    }

    /// Has the worker revive each queue pair that has failed. Nothing is posted on it meanwhile.
    pub fn revive(&mut self, jobs: &mut impl Jobs<F>, log: &mut LogLimiter, now: Time) {
        if self.needs_revival() {
            // A failed send is the cause to report. The flushed receives are only its effect.
            self.reap(jobs, log, now);
        }
        for traffic in Traffic::BOTH {
            if self.has_failed(traffic)
                && let Some(failure) = self.take_failure(traffic)
            {
                self.pause(traffic, true);
                self.next_revival = now + REVIVAL_INTERVAL;
                let qp = self.receives.receiver(traffic).qp.clone();
                jobs.start(Task::Revive(qp, traffic, failure));
            }
        }
    }

    /// Returns whether the queue pair had really failed. Do not call this if the task failed: the
    /// queue pair's state is unknown then, so it must stay paused.
    pub fn on_revived(&mut self, traffic: Traffic, revival: Revival) -> bool {
        self.pause(traffic, false);
        match revival {
            Revival::Unneeded => return false,
            Revival::Resumed => {}
            Revival::Reset => {
                // A failure that was noted during the task concerns requests from before the reset.
                self.take_failure(traffic);
                self.receives.forget_posted(traffic);
                if traffic == Traffic::Unicast {
                    self.sends.forget_posted();
                }
            }
        }
        self.recovering = true;
        self.check.request();
        true
    }

    fn take_failure(&mut self, traffic: Traffic) -> Option<QpFailure> {
        let send_failure = self.sends.failure.take_if(|_| traffic == Traffic::Unicast);
        let receive_failure = self.receives.receiver_mut(traffic).failure.take();
        send_failure.or(receive_failure)
    }

    fn pause(&mut self, traffic: Traffic, paused: bool) {
        self.receives.receiver_mut(traffic).paused = paused;
        if traffic == Traffic::Unicast {
            self.sends.paused = paused;
        }
    }
}
