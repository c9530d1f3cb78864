//! The fabric on libibverbs and librdmacm.
//!
//! Each resource has one owning type, which holds its parents, so that handles can be dropped in
//! any order and on any thread. A destruction that fails leaks what the device may still use.

#![allow(unsafe_code)]

mod address;
mod ah;
mod async_event;
mod attachment;
mod chain;
mod channel;
mod cm_event;
mod cq;
mod devices;
mod domain;
mod errno;
mod gate;
mod handle;
mod id;
mod pages;
mod poller;
mod port;
mod qp;
mod region;
mod removal;
mod request;
mod slab;
mod view;
mod watch;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

pub use poller::Poller;

use super::{
    AsyncEvent, Call, CompletedSlot, Completion, Fabric, Fetched, Origin, PartlyPosted, Port,
    PortSpace, QpParts, QpState, ReceiveRequest, Result, Route, SendRequest, SlabLayout, Tag, Wake,
};
use address::Address;

/// Definitions that rdma-sys lacks, exported so that tests can compare them with the C headers.
pub mod abi {
    pub use super::address::SOCKADDR_IB_GID_OFFSET;
    pub use super::port::LINK_LAYER_ETHERNET;
}

/// One path's access to the RDMA devices. Its objects report to the path's [`Poller`].
#[derive(Clone)]
pub struct Verbs {
    poller: Arc<Poller>,
}

impl Verbs {
    pub fn new(poller: Arc<Poller>) -> Self {
        Self { poller }
    }
}

/// An empty receipt. Events are acknowledged as soon as they are copied, because a failed leave on
/// another thread would free memory that a later acknowledgement writes to.
pub struct Acknowledged;

impl Fabric for Verbs {
    type Channel = Arc<channel::Channel>;
    type Id = Arc<id::Id>;
    type Receipt = Acknowledged;
    type Request = request::Request;
    type Watch = watch::Watch;
    type Domain = Arc<domain::Domain>;
    type Cq = Arc<cq::Cq>;
    type Slab = slab::Slab;
    type ReceiveSlots = view::View;
    type Qp = Arc<qp::Qp>;
    type Ah = ah::Ah;
    type Attachment = attachment::Attachment;

    fn open_channel(&self) -> Result<Self::Channel> {
        channel::Channel::open(&self.poller)
    }

    fn create_id(&self, channel: &Self::Channel, tag: Tag, space: PortSpace) -> Result<Self::Id> {
        id::Id::create(channel, tag, space)
    }

    fn bind(&self, id: &Self::Id, local: SocketAddr) -> Result<()> {
        id.bind(local, Call::Bind)
    }

    fn query_port(&self, id: &Self::Id) -> Result<Port> {
        port::query(id)
    }

    fn listen(&self, id: &Self::Id) -> Result<()> {
        id.listen()
    }

    fn join(&self, id: &Self::Id, group: IpAddr) -> Result<()> {
        id.join(Address::ip((group, 0).into()))
    }

    fn join_broadcast(&self, id: &Self::Id, local: IpAddr) -> Result<()> {
        id.join_broadcast(local)
    }

    fn leave(&self, id: &Self::Id) -> Result<()> {
        id.leave()
    }

    fn resolve_address(
        &self,
        id: &Self::Id,
        local: IpAddr,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        id.resolve_address(local, peer, timeout)
    }

    fn resolve_route(&self, id: &Self::Id, timeout: Duration) -> Result<()> {
        id.resolve_route(timeout)
    }

    fn connect(&self, id: &Self::Id, private_data: &[u8]) -> Result<()> {
        id.connect(private_data)
    }

    fn accept(&self, request: Self::Request, qpn: u32, private_data: &[u8]) -> Result<()> {
        request.accept(qpn, private_data)
    }

    fn answer(
        &self,
        request: Self::Request,
        qpn: u32,
        private_data: &[u8],
    ) -> Option<Self::Request> {
        _ = request.accept(qpn, private_data);
        Some(request)
    }

    fn next_cm_event(&self, channel: &Self::Channel) -> Result<Option<Fetched<Self>>> {
        Ok(cm_event::fetch(channel)?.map(|(tag, event)| Fetched {
            tag,
            event,
            receipt: Acknowledged,
        }))
    }

    fn watch(&self, id: &Self::Id) -> Result<Self::Watch> {
        watch::Watch::subscribe(id, &self.poller)
    }

    fn next_async_event(&self, watch: &Self::Watch) -> Option<AsyncEvent> {
        watch.next()
    }

    fn create_domain(&self, id: &Self::Id) -> Result<Self::Domain> {
        domain::Domain::create(id)
    }

    fn create_cq(&self, domain: &Self::Domain, entries: u32, notify: bool) -> Result<Self::Cq> {
        cq::Cq::create(domain, entries, notify.then_some(&self.poller))
    }

    fn cq_key(&self, cq: &Self::Cq) -> u64 {
        cq.key as u64
    }

    fn register(&self, domain: &Self::Domain, layout: SlabLayout) -> Result<Self::Slab> {
        slab::Slab::register(domain, layout)
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        getrlimit(Resource::Memlock).current
    }

    fn create_qp(&self, domain: &Self::Domain, parts: QpParts<'_, Self>) -> Result<Self::Qp> {
        qp::Qp::create(domain, &parts.slab.region, &parts)
    }

    fn qp_number(&self, qp: &Self::Qp) -> u32 {
        qp.number()
    }

    fn qp_state(&self, qp: &Self::Qp) -> Result<QpState> {
        qp.state()
    }

    fn modify_qp(&self, qp: &Self::Qp, from: QpState, to: QpState) -> Result<()> {
        qp.modify(from, to)
    }

    fn attach(&self, qp: &Self::Qp, route: &Route) -> Result<Self::Attachment> {
        attachment::Attachment::attach(qp, route)
    }

    fn create_ah(&self, domain: &Self::Domain, route: &Route) -> Result<Self::Ah> {
        ah::Ah::for_route(domain, route)
    }

    fn create_reply_ah(&self, domain: &Self::Domain, origin: &Origin) -> Result<Self::Ah> {
        ah::Ah::for_reply(domain, origin)
    }

    fn receive_slots(&self, slab: &Self::Slab) -> Self::ReceiveSlots {
        view::View::new(&slab.region.pages, None)
    }

    fn lease(&self, slab: &Self::Slab, slot: CompletedSlot) -> Self::ReceiveSlots {
        slab.leases.lease(slot.0)
    }

    fn fill_send_slot(&self, slab: &mut Self::Slab, slot: u16, parts: [&[u8]; 2]) {
        slab.fill_send_slot(slot, parts);
    }

    fn post_sends<'a>(
        &self,
        qp: &Self::Qp,
        slab: &mut Self::Slab,
        chain: impl Iterator<Item = SendRequest<'a, Self::Ah>>,
    ) -> Result<(), PartlyPosted> {
        slab.post_sends(qp, chain)
    }

    fn post_receives(
        &self,
        qp: &Self::Qp,
        slab: &mut Self::Slab,
        chain: impl Iterator<Item = ReceiveRequest>,
    ) -> Result<(), PartlyPosted> {
        slab.post_receives(qp, chain)
    }

    fn poll(&self, cq: &Self::Cq, completions: &mut Vec<Completion>) -> Result<()> {
        cq.poll(completions)
    }

    fn next_cq_event(&self, cq: &Self::Cq) -> Result<Option<Self::Receipt>> {
        Ok(cq.take_notification()?.then_some(Acknowledged))
    }

    fn arm(&self, cq: &Self::Cq, wake: Wake) -> Result<()> {
        cq.arm(wake)
    }
}
