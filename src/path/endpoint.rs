//! Everything that a path has on its port, and the data path through it.

use super::context::Context;
use super::group::Group;
use super::job::{Task, Worker};
use super::outbound::first_message_number;
use super::pin::Pin;
use super::port_check::PortCheck;
use super::receive_queue::ReceiveQueue;
use super::reply::Reply;
use super::requests::Requests;
use super::resources::{Device, Resources};
use super::send_queue::{SendQueue, To};
use crate::fabric::{Fabric, LinkLayer, Result};
use crate::report::{Breakage, Notice};
use crate::time::{Time, earliest};

/// In the order of destruction: memberships, queue pairs, address handles, completion queues,
/// memory, and the ids last. The send queue holds the last handle of the queue pair that sends.
pub(crate) struct Endpoint<F: Fabric> {
    pub group: Group<F>,
    pub pin: Pin<F>,
    pub receives: ReceiveQueue<F>,
    pub sends: SendQueue<F>,
    pub received: F::ReceiveSlots,
    pub slab: F::Slab,
    pub requests: Requests<F>,
    pub device: Device<F>,
    pub check: PortCheck,
    pub reply: Reply,
    pub qpn: u32,
    /// Acted on from the loop, never beneath a delivery or a send.
    pub broken: Option<Breakage>,
    /// The device has reported the port down, and no look at it has ended since.
    pub reported_down: bool,
    /// The port's GID table has changed since the address handles were made.
    pub gids_changed: bool,
    pub messages_split: u32,
    pub next_revival: Time,
    /// A queue pair was revived, and no send has succeeded since.
    pub recovering: bool,
}

impl<F: Fabric> Endpoint<F> {
    pub fn new<W: Worker<Fabric = F>>(cx: &Context<W>, resources: Resources<F>) -> Self {
        let Resources {
            unicast_qp,
            multicast_qp,
            send_cq,
            receive_cq,
            slab,
            device,
        } = resources;
        let layout = cx.sizes.slab;
        Self {
            group: Group::new(cx.now),
            pin: Pin::new(
                cx.config.pin_broadcast && device.port.link_layer == LinkLayer::InfiniBand,
            ),
            qpn: cx.fabric().qp_number(&unicast_qp),
            sends: SendQueue::new(unicast_qp.clone(), send_cq, layout.send_slots),
            receives: ReceiveQueue::new(unicast_qp, multicast_qp, receive_cq, layout.receive_slots),
            received: cx.fabric().receive_slots(&slab),
            slab,
            check: PortCheck::new(cx, &device.port),
            messages_split: first_message_number(device.local, cx.now),
            requests: Requests::new(),
            device,
            reply: Reply::default(),
            broken: None,
            reported_down: false,
            gids_changed: false,
            next_revival: cx.now,
            recovering: false,
        }
    }

    /// Notes a failure that only opening the port again can mend.
    pub fn require<T>(&mut self, result: Result<T>) -> Option<T> {
        result
            .inspect_err(|error| _ = self.broken.get_or_insert(Breakage::Call(*error)))
            .ok()
    }

    pub fn reap<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        let succeeded = self.sends.reap(cx);
        if self.require(succeeded) == Some(true) && self.recovering && !self.needs_revival() {
            self.recovering = false;
            cx.report(Notice::QueuePairWorks);
        }
    }

    pub fn repost(&mut self, fabric: &F) {
        self.receives.repost(fabric, &mut self.slab);
    }

    pub fn deadline(&self) -> Option<Time> {
        earliest([
            (self.broken.is_some() || self.sends.can_post()).then_some(Time::ZERO),
            self.needs_revival().then_some(self.next_revival),
            self.group.deadline(),
            self.pin.deadline(self.group.is_joined()),
            self.check.deadline(),
        ])
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        if self.needs_revival() && cx.now >= self.next_revival {
            self.revive(cx);
        }
        self.group.tick(cx, &self.device);
        self.pin.tick(cx, &mut self.device, self.group.is_joined());
        self.check.tick(cx, &self.device);
        self.requests.tick(cx);
        self.say_hello(cx);
    }

    /// A handle dies with its source GID, even if the same GID is back at the same index.
    pub fn renew_handles<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        self.reply.forget();
        for to in [To::Group, To::Target] {
            if let Some(remote) = self.sends.remote(to) {
                let domain = self.device.domain.clone();
                cx.submit(Task::RenewAh { domain, to, remote });
            }
        }
    }
}
