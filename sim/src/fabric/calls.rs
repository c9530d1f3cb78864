//! The [`Fabric`] trait over the simulated world.

use std::cell::RefMut;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use totemiba::fabric::{
    AsyncEvent, Call, CmEvent, Completion, Fabric, Fetched, Origin, PartlyPosted, Port, PortSpace,
    QpParts, QpState, ReceiveRequest, Result, Route, SendRequest, SlabLayout, Subscriber, Tag,
    Wake,
};

use super::cm::{ChannelKey, IdKey};
use super::completion::{CqKey, public_key};
use super::device::ContextId;
use super::handle::{Handle, Object, Owner, Receipt, Request};
use super::memory::{ReceiveSlots, SlabKey};
use super::path::PathId;
use super::queue_pair::{Parts, QpKey, Send};
use super::route::{AhKey, Domain};
use super::world::{Shared, World, trace};

/// One path's handle on the simulated world.
#[derive(Clone)]
pub struct SimFabric {
    pub world: Shared,
    pub path: PathId,
}

impl SimFabric {
    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    fn own<K>(&self, key: K, object: Object, parents: &[&Rc<Owner>]) -> Handle<K> {
        Handle {
            key,
            owner: Owner::new(&self.world, self.path, object, parents),
        }
    }

    fn reply(&self, request: &mut Request, qpn: u32, private_data: &[u8]) -> Result<()> {
        if let Some(unanswered) = request.unanswered {
            self.world()
                .accept(self.path, unanswered, qpn, private_data)?;
            request.unanswered = None;
        }
        Ok(())
    }

    /// Posts requests until one is refused. The whole chain counts as one call.
    fn post_chain<R>(
        &self,
        chain: impl Iterator<Item = R>,
        mut post: impl FnMut(&mut World, R) -> Result<()>,
    ) -> Result<(), PartlyPosted> {
        let mut world = self.world();
        let calls = world.calls;
        let result = chain.enumerate().try_for_each(|(posted, it)| {
            post(&mut world, it).map_err(|error| PartlyPosted { posted, error })
        });
        world.calls = calls + 1;
        result
    }
}

impl Fabric for SimFabric {
    type Channel = Handle<ChannelKey>;
    type Id = Handle<IdKey>;
    type Receipt = Receipt;
    type Request = Request;
    type Watch = Handle<(ContextId, Subscriber)>;
    type Domain = Handle<Domain>;
    type Cq = Handle<CqKey>;
    type Slab = Handle<SlabKey>;
    type ReceiveSlots = ReceiveSlots;
    type Qp = Handle<QpKey>;
    type Ah = Handle<AhKey>;
    type Attachment = Handle<()>;

    fn open_channel(&self) -> Result<Self::Channel> {
        let channel = self.world().open_channel(self.path)?;
        Ok(self.own(channel, Object::Channel(channel), &[]))
    }

    fn create_id(&self, channel: &Self::Channel, tag: Tag, space: PortSpace) -> Result<Self::Id> {
        let id = self.world().create_id(self.path, channel.key, tag, space)?;
        Ok(self.own(id, Object::Id(id), &[&channel.owner]))
    }

    fn bind(&self, id: &Self::Id, local: SocketAddr) -> Result<()> {
        self.world().bind(id.key, local, Call::Bind).map(drop)
    }

    fn query_port(&self, id: &Self::Id) -> Result<Port> {
        self.world().query_port(id.key)
    }

    fn listen(&self, id: &Self::Id) -> Result<()> {
        self.world().listen(id.key)
    }

    fn join(&self, id: &Self::Id, group: IpAddr) -> Result<()> {
        self.world().join(id.key, group)
    }

    fn join_broadcast(&self, id: &Self::Id, _local: IpAddr) -> Result<()> {
        self.world().join_broadcast(id.key)
    }

    fn leave(&self, id: &Self::Id) -> Result<()> {
        self.world().leave(id.key)
    }

    fn resolve_address(
        &self,
        id: &Self::Id,
        local: IpAddr,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        self.world().resolve_address(id.key, local, peer, timeout)
    }

    fn resolve_route(&self, id: &Self::Id, timeout: Duration) -> Result<()> {
        self.world().resolve_route(id.key, timeout)
    }

    fn connect(&self, id: &Self::Id, private_data: &[u8]) -> Result<()> {
        self.world().connect(id.key, private_data)
    }

    fn accept(&self, mut request: Request, qpn: u32, private_data: &[u8]) -> Result<()> {
        self.reply(&mut request, qpn, private_data)
    }

    fn answer(&self, mut request: Request, qpn: u32, private_data: &[u8]) -> Option<Request> {
        _ = self.reply(&mut request, qpn, private_data);
        Some(request)
    }

    fn next_cm_event(&self, channel: &Self::Channel) -> Result<Option<Fetched<Self>>> {
        let Some((tag, event)) = self.world().next_cm_event(self.path, channel.key)? else {
            return Ok(None);
        };
        let event = match event {
            CmEvent::Request {
                request,
                private_data,
            } => CmEvent::Request {
                request: Request {
                    unanswered: Some(request),
                    channel: channel.owner.clone(),
                },
                private_data,
            },
            CmEvent::AddressResolved => CmEvent::AddressResolved,
            CmEvent::RouteResolved => CmEvent::RouteResolved,
            CmEvent::Established {
                remote,
                private_data,
            } => CmEvent::Established {
                remote,
                private_data,
            },
            CmEvent::Unresolved { status } => CmEvent::Unresolved { status },
            CmEvent::Joined(remote) => CmEvent::Joined(remote),
            CmEvent::MulticastError { status } => CmEvent::MulticastError { status },
            CmEvent::AddressChange => CmEvent::AddressChange,
            CmEvent::DeviceRemoval => CmEvent::DeviceRemoval,
            CmEvent::Other => CmEvent::Other,
        };
        Ok(Some(Fetched {
            tag,
            event,
            receipt: Receipt::new(&self.world, self.path),
        }))
    }

    fn watch(&self, id: &Self::Id) -> Result<Self::Watch> {
        let context = self.world().begin_blocking_on(id.key, Call::Watch)?.context;
        let subscriber = self.world().subscribe(context, self.path);
        Ok(self.own(
            (context, subscriber),
            Object::Watch(context, subscriber),
            &[&id.owner],
        ))
    }

    fn next_async_event(&self, watch: &Self::Watch) -> Option<AsyncEvent> {
        let mut world = self.world();
        world.count_call();
        let event = world.next_async_event(watch.key.0, watch.key.1)?;
        trace!(world, "{} fetches {event:?}", world.paths[self.path].name);
        Some(event)
    }

    fn create_domain(&self, id: &Self::Id) -> Result<Self::Domain> {
        let domain = self.world().create_domain(id.key)?;
        Ok(self.own(domain, Object::Domain, &[&id.owner]))
    }

    fn create_cq(&self, domain: &Self::Domain, entries: u32, notify: bool) -> Result<Self::Cq> {
        let cq = self.world().create_cq(&domain.key, entries, notify)?;
        Ok(self.own(cq, Object::Cq(cq), &[&domain.owner]))
    }

    fn cq_key(&self, cq: &Self::Cq) -> u64 {
        public_key(cq.key)
    }

    fn register(&self, domain: &Self::Domain, layout: SlabLayout) -> Result<Self::Slab> {
        let slab = self.world().register_slab(&domain.key, layout)?;
        Ok(self.own(slab, Object::Slab(slab), &[&domain.owner]))
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        self.world().locked_memory_limit(self.path)
    }

    fn create_qp(&self, domain: &Self::Domain, parts: QpParts<'_, Self>) -> Result<Self::Qp> {
        let QpParts {
            send_cq,
            receive_cq,
            slab,
            send_depth,
            receive_depth,
        } = parts;
        let keys = Parts {
            send_cq: send_cq.key,
            receive_cq: receive_cq.key,
            slab: slab.key,
            send_depth: send_depth.into(),
            receive_depth: receive_depth.into(),
        };
        let qp = self.world().create_qp(&domain.key, keys)?;
        let parents = [
            &send_cq.owner,
            &receive_cq.owner,
            &slab.owner,
            &domain.owner,
        ];
        Ok(self.own(qp, Object::Qp(qp), &parents))
    }

    fn qp_number(&self, qp: &Self::Qp) -> u32 {
        self.world().qps[qp.key].number
    }

    fn qp_state(&self, qp: &Self::Qp) -> Result<QpState> {
        self.world().qp_state(qp.key)
    }

    fn modify_qp(&self, qp: &Self::Qp, from: QpState, to: QpState) -> Result<()> {
        self.world().modify_qp(qp.key, from, to)
    }

    fn attach(&self, qp: &Self::Qp, route: &Route) -> Result<Self::Attachment> {
        self.world().attach(qp.key, route)?;
        Ok(self.own((), Object::Attachment(qp.key, route.dgid), &[&qp.owner]))
    }

    fn create_ah(&self, domain: &Self::Domain, route: &Route) -> Result<Self::Ah> {
        let ah = self.world().create_ah(&domain.key, route)?;
        Ok(self.own(ah, Object::Ah(ah), &[&domain.owner]))
    }

    fn create_reply_ah(&self, domain: &Self::Domain, origin: &Origin) -> Result<Self::Ah> {
        let ah = self.world().create_reply_ah(&domain.key, origin)?;
        Ok(self.own(ah, Object::Ah(ah), &[&domain.owner]))
    }

    fn receive_slots(&self, slab: &Self::Slab) -> ReceiveSlots {
        ReceiveSlots::new(&self.world, slab.key)
    }

    fn fill_send_slot(&self, slab: &mut Self::Slab, slot: u16, parts: [&[u8]; 2]) {
        self.world().fill_send_slot(slab.key, slot, parts);
    }

    fn post_sends<'a>(
        &self,
        qp: &Self::Qp,
        slab: &mut Self::Slab,
        chain: impl Iterator<Item = SendRequest<'a, Self::Ah>>,
    ) -> Result<(), PartlyPosted> {
        self.world().paths[self.path].posts += 1;
        self.post_chain(chain, |world, request| {
            let send = Send {
                wr_id: request.wr_id,
                slot: request.slot,
                len: request.len,
                ah: request.ah.key,
                qpn: request.qpn,
                qkey: request.qkey,
                signalled: request.signalled,
                solicited: request.solicited,
            };
            world.post_send(qp.key, slab.key, send)
        })
    }

    fn post_receives(
        &self,
        qp: &Self::Qp,
        _slab: &mut Self::Slab,
        chain: impl Iterator<Item = ReceiveRequest>,
    ) -> Result<(), PartlyPosted> {
        self.post_chain(chain, |world, request| world.post_receive(qp.key, request))
    }

    fn poll(&self, cq: &Self::Cq, completions: &mut Vec<Completion>) -> Result<()> {
        self.world().poll(cq.key, completions)
    }

    fn next_cq_event(&self, cq: &Self::Cq) -> Result<Option<Receipt>> {
        let found = self.world().next_cq_event(cq.key)?;
        Ok(found.then(|| Receipt::new(&self.world, self.path)))
    }

    fn arm(&self, cq: &Self::Cq, wake: Wake) -> Result<()> {
        self.world().arm(cq.key, wake)
    }
}
