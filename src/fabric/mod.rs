//! The RDMA interface of the ring, at about the level of single verbs and rdma_cm calls.
//!
//! At this level, buffer accounting, signalling, completion handling and teardown order belong to
//! the caller, and so run under the simulator too.

mod error;
mod fanout;
mod partition;
mod source;
mod types;
pub mod verbs;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub use error::{Call, Error, Result};
pub use fanout::{Fanout, Subscriber};
pub use partition::{group_mgid, partition_entry};
pub(crate) use source::{SourceAddress, Traffic};
pub use types::*;

pub(crate) use private::CompletedSlot;

mod private {
    /// A receive slot whose completion has been polled, and which has not been posted since.
    /// Other crates cannot name this type, so they cannot claim that of a slot.
    pub struct CompletedSlot(pub(crate) u16);
}

/// The calls for one path.
///
/// Dropping the last handle of an object destroys it. Every object keeps its parents alive: an id
/// its channel, a domain its id, and everything else what it was made from.
///
/// Calls marked **slow** can block for seconds, and so can every destruction, that of a
/// [`Fabric::Request`] included. Those belong in a [`crate::ring::Job`], never on the host's loop.
pub trait Fabric {
    /// An rdma_cm event channel.
    type Channel;
    /// An rdma_cm id. Destroying it leaves the group that it is in.
    type Id: Clone;
    /// A fetched event that has not been acknowledged. Dropping it acknowledges the event.
    type Receipt;
    /// The new id that a SIDR request brings. Dropping it unanswered refuses the request.
    type Request;
    /// A subscription to a device's asynchronous events.
    type Watch;
    /// A protection domain.
    type Domain: Clone;
    /// A completion queue.
    type Cq;
    /// Registered memory, in slots of [`SLOT_BYTES`] for sending and for receiving.
    type Slab;
    /// A view of a slab's receive slots, which keeps their memory alive. Dropping it is not slow.
    type ReceiveSlots: ReceiveSlots;
    /// A datagram queue pair.
    type Qp: Clone;
    /// An address handle. It must outlive the completion of every send that names it.
    type Ah;
    /// A queue pair's attachment to a group. Dropping it detaches.
    type Attachment;

    /// **Slow.** Fails with `ENOENT` without the kernel's `rdma_ucm`, `ENODEV` without a device.
    /// It rescans the devices first, which lets go of those that are being removed.
    fn open_channel(&self) -> Result<Self::Channel>;
    /// Creates an id whose events carry `tag`.
    fn create_id(&self, channel: &Self::Channel, tag: Tag, space: PortSpace) -> Result<Self::Id>;
    /// **Slow.** Binds an id, at most once. Fails with `EADDRNOTAVAIL` if no interface has the
    /// address, `ENODEV` if the interface has no RDMA device, and `ENETDOWN` if it is down.
    fn bind(&self, id: &Self::Id, local: SocketAddr) -> Result<()>;
    /// **Slow.** The present state of the port that the id is bound to.
    fn query_port(&self, id: &Self::Id) -> Result<Port>;
    /// **Slow.**
    fn listen(&self, id: &Self::Id) -> Result<()>;
    /// **Slow.** Starts a join. [`CmEvent::Joined`], [`CmEvent::MulticastError`] or no event
    /// follows.
    fn join(&self, id: &Self::Id, group: IpAddr) -> Result<()>;
    /// **Slow.** Joins the IPoIB broadcast group of the interface that has `local`, on a bound id
    /// in [`PortSpace::Ipoib`]. Fails with `ENETDOWN` while the interface has no carrier.
    fn join_broadcast(&self, id: &Self::Id, local: IpAddr) -> Result<()>;
    /// **Slow.** Leaves the group, or cancels the join, and withdraws its queued events. Succeeds
    /// if there is nothing to leave. After a failure the id's channel yields no more events.
    fn leave(&self, id: &Self::Id) -> Result<()>;
    /// **Slow.** Binds a fresh id to `local` and starts to resolve `peer`.
    fn resolve_address(
        &self,
        id: &Self::Id,
        local: IpAddr,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()>;
    /// **Slow.**
    fn resolve_route(&self, id: &Self::Id, timeout: Duration) -> Result<()>;
    /// Sends a SIDR request on an id whose route is resolved.
    fn connect(&self, id: &Self::Id, private_data: &[u8]) -> Result<()>;
    /// **Slow.** Answers a SIDR request with `qpn`, and destroys its id.
    fn accept(&self, request: Self::Request, qpn: u32, private_data: &[u8]) -> Result<()>;
    /// Answers a SIDR request with `qpn`, and hands its id back for a job to destroy. A failure is
    /// not reported, since the peer asks again.
    fn answer(
        &self,
        request: Self::Request,
        qpn: u32,
        private_data: &[u8],
    ) -> Option<Self::Request> {
        _ = self.accept(request, qpn, private_data);
        None
    }
    /// A copy of the next event. Readiness is edge-triggered, so read until there is none. While a
    /// job runs on any path this may return none, and readiness is then reported again.
    fn next_cm_event(&self, channel: &Self::Channel) -> Result<Option<Fetched<Self>>>;

    /// **Slow.** Subscribes to the events of the id's device: all ports, and all rings' objects.
    fn watch(&self, id: &Self::Id) -> Result<Self::Watch>;
    /// The next event, already acknowledged. Read until there is none.
    fn next_async_event(&self, watch: &Self::Watch) -> Option<AsyncEvent>;

    /// **Slow.**
    fn create_domain(&self, id: &Self::Id) -> Result<Self::Domain>;
    /// **Slow.** Only a queue with `notify` can be armed and wake the path's loop.
    fn create_cq(&self, domain: &Self::Domain, entries: u32, notify: bool) -> Result<Self::Cq>;
    /// The key by which [`AsyncEvent::CqError`] names the queue.
    fn cq_key(&self, cq: &Self::Cq) -> u64;
    /// **Slow.**
    fn register(&self, domain: &Self::Domain, layout: SlabLayout) -> Result<Self::Slab>;
    /// The process's limit on locked memory in bytes, if it has one.
    fn locked_memory_limit(&self) -> Option<u64>;
    /// **Slow.** The queue pair starts in [`QpState::Reset`].
    fn create_qp(&self, domain: &Self::Domain, parts: QpParts<'_, Self>) -> Result<Self::Qp>;
    fn qp_number(&self, qp: &Self::Qp) -> u32;
    /// **Slow.** Queries the device, since the library's copy of the state can be stale.
    fn qp_state(&self, qp: &Self::Qp) -> Result<QpState>;
    /// **Slow.** One transition. Port, P_Key and Q_Key are those of the domain's id.
    fn modify_qp(&self, qp: &Self::Qp, from: QpState, to: QpState) -> Result<()>;
    /// **Slow.** Attachments are not counted: drop one before making another to the same GID.
    fn attach(&self, qp: &Self::Qp, route: &Route) -> Result<Self::Attachment>;
    /// **Slow.**
    fn create_ah(&self, domain: &Self::Domain, route: &Route) -> Result<Self::Ah>;
    /// **Slow.** A handle that reaches the sender of a unicast frame.
    fn create_reply_ah(&self, domain: &Self::Domain, origin: &Origin) -> Result<Self::Ah>;

    fn receive_slots(&self, slab: &Self::Slab) -> Self::ReceiveSlots;
    /// A view that lends `slot` without a copy. Posting the slot panics until the view is dropped.
    #[doc(hidden)]
    fn lease(&self, slab: &Self::Slab, _slot: CompletedSlot) -> Self::ReceiveSlots {
        self.receive_slots(slab)
    }
    /// Copies `parts`, one after the other, into a send slot, which no outstanding send may name.
    fn fill_send_slot(&self, slab: &mut Self::Slab, slot: u16, parts: [&[u8]; 2]);
    /// Posts a list of send requests.
    fn post_sends<'a>(
        &self,
        qp: &Self::Qp,
        slab: &mut Self::Slab,
        chain: impl Iterator<Item = SendRequest<'a, Self::Ah>>,
    ) -> Result<(), PartlyPosted>
    where
        Self::Ah: 'a;
    /// Posts a list of receive requests.
    fn post_receives(
        &self,
        qp: &Self::Qp,
        slab: &mut Self::Slab,
        chain: impl Iterator<Item = ReceiveRequest>,
    ) -> Result<(), PartlyPosted>;
    /// Appends up to [`POLL_BATCH`] completions; fewer means that the queue is empty. It yields
    /// none while a job is resetting one of the queue's queue pairs, so poll again after that job.
    fn poll(&self, cq: &Self::Cq, completions: &mut Vec<Completion>) -> Result<()>;
    /// Fetches one notification, if there is one. Readiness is reported once for each.
    fn next_cq_event(&self, cq: &Self::Cq) -> Result<Option<Self::Receipt>>;
    /// Requests one notification, for the next completion that matches `wake`.
    fn arm(&self, cq: &Self::Cq, wake: Wake) -> Result<()>;
}

/// Read access to received frames, usable while the ring's lock is released.
pub trait ReceiveSlots: Clone {
    /// All [`SLOT_BYTES`] of a slot that is not posted. They may be a copy, which is freed only
    /// with the view, so take a new view or a clone for each batch of completions.
    fn slot(&self, slot: u16) -> &[u8];
    /// A copy of the GRH at the start of a slot that is not posted.
    fn route_header(&self, slot: u16) -> [u8; GRH_BYTES];
}

/// A copy of an rdma_cm event, with the receipt that acknowledges the original.
pub struct Fetched<F: Fabric + ?Sized> {
    /// The id's tag; for a request, the listener's.
    pub tag: Tag,
    pub event: CmEvent<F::Request>,
    pub receipt: F::Receipt,
}

/// The queues, memory and depths of a new queue pair.
pub struct QpParts<'a, F: Fabric + ?Sized> {
    pub send_cq: &'a F::Cq,
    pub receive_cq: &'a F::Cq,
    /// The memory that its work requests name, which is not freed before the queue pair is gone.
    pub slab: &'a F::Slab,
    pub send_depth: u16,
    pub receive_depth: u16,
}
