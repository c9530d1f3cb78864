//! Everything that a path has on its port, and the data path through it.

mod inbound;
mod outbound;

use std::time::Duration;

pub(super) use self::inbound::{Arrival, Station};
use super::context::Context;
use super::group::Group;
use super::job::Worker;
use super::notice::{Breakage, Failure, Notice};
use super::pin::Pin;
use super::port_check::PortCheck;
use super::queue_pair::{self, Revival};
use super::receive_queue::{Lane, ReceiveQueue};
use super::reply::Reply;
use super::resources::{Base, Resources};
use super::send_queue::SendQueue;
use super::{Time, earliest};
use crate::fabric::{Fabric, LinkLayer, Result};

/// A queue pair that fails again and again must not keep the loop busy.
const REVIVAL_INTERVAL: Duration = Duration::from_millis(50);

/// In the order of destruction: memberships, queue pairs, address handles, completion queues,
/// memory, and the ids last. The send queue holds the last handle of the queue pair that sends.
pub(super) struct Endpoint<F: Fabric> {
    pub group: Group<F>,
    pub pin: Pin<F>,
    pub receives: ReceiveQueue<F>,
    pub sends: SendQueue<F>,
    received: F::ReceiveSlots,
    slab: F::Slab,
    pub base: Base<F>,
    pub check: PortCheck,
    pub reply: Reply,
    pub qpn: u32,
    /// Acted on from the loop, never beneath a delivery or a send.
    pub broken: Option<Breakage>,
    /// The device has reported the port down, and no look at it has ended since.
    pub doubted: bool,
    messages_split: u32,
    next_revival: Time,
    /// A queue pair was revived, and no send has succeeded since.
    convalescent: bool,
}

impl<F: Fabric> Endpoint<F> {
    pub fn new<W: Worker<Fabric = F>>(cx: &Context<W>, resources: Resources<F>) -> Self {
        let Resources {
            unicast_qp,
            multicast_qp,
            send_cq,
            receive_cq,
            slab,
            base,
        } = resources;
        let layout = cx.sizes.slab;
        Self {
            group: Group::new(cx.now),
            pin: Pin::new(cx.config.pin_broadcast && base.port.link_layer == LinkLayer::InfiniBand),
            qpn: cx.fabric().qp_number(&unicast_qp),
            sends: SendQueue::new(unicast_qp.clone(), send_cq, layout.send_slots),
            receives: ReceiveQueue::new(unicast_qp, multicast_qp, receive_cq, layout.receive_slots),
            received: cx.fabric().receive_slots(&slab),
            slab,
            check: PortCheck::new(cx, &base.port),
            base,
            reply: Reply::default(),
            broken: None,
            doubted: false,
            messages_split: 0,
            next_revival: cx.now,
            convalescent: false,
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
        if self.require(succeeded) == Some(true) && self.convalescent && !self.needs_revival() {
            self.convalescent = false;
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
        self.group.tick(cx, &self.base);
        self.pin.tick(cx, &mut self.base, self.group.is_joined());
        self.check.tick(cx, &self.base);
        self.say_hello(cx);
    }

    fn needs_revival(&self) -> bool {
        self.sends.failure.is_some()
            || Lane::BOTH
                .iter()
                .any(|&lane| self.receives.lane(lane).failure.is_some())
    }

    /// Revives each queue pair that is in doubt.
    pub fn revive<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>) {
        for lane in Lane::BOTH {
            let sending = lane == Lane::Unicast;
            if sending && self.needs_revival() {
                // The failed send is the cause, and the flushed receives only its effect.
                self.reap(cx);
            }
            let send_failure = self.sends.failure.take_if(|_| sending);
            let receive_failure = self.receives.lane_mut(lane).failure.take();
            let Some(failure) = send_failure.or(receive_failure) else {
                continue;
            };
            self.next_revival = cx.now + REVIVAL_INTERVAL;
            let qp = &self.receives.lane(lane).qp;
            let revival = queue_pair::revive(cx.fabric(), qp, failure == Failure::Stalled);
            match self.require(revival) {
                None | Some(Revival::Unneeded) => continue,
                Some(Revival::Resumed) => {}
                Some(Revival::Reset) => {
                    self.receives.forget_posted(lane);
                    if sending {
                        self.sends.forget_posted();
                    }
                }
            }
            cx.counters.queue_pairs_revived += 1;
            cx.report(Notice::QueuePairFailed(failure));
            self.convalescent = true;
            self.check.request();
        }
    }
}
