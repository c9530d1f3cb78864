//! The handles that the library holds in place of libibverbs and librdmacm pointers.

use std::rc::Rc;

use totemiba::fabric::{Gid, Subscriber};

use super::cm::{ChannelKey, IdKey};
use super::completion::CqKey;
use super::device::ContextId;
use super::memory::SlabKey;
use super::path::PathId;
use super::queue_pair::QpKey;
use super::route::AhKey;
use super::sidr::{REFUSED, SidrRequest};
use super::world::{Shared, trace};

/// Dropping the last clone of a handle destroys its object, and then releases its parents.
#[derive(Clone)]
pub struct Handle<K> {
    pub(super) key: K,
    pub(super) owner: Rc<Owner>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Object {
    Channel(ChannelKey),
    Id(IdKey),
    Watch(ContextId, Subscriber),
    Domain,
    Cq(CqKey),
    Slab(SlabKey),
    Qp(QpKey),
    Ah(AhKey),
    Attachment(QpKey, Gid),
}

pub(super) struct Owner {
    world: Shared,
    path: PathId,
    object: Object,
    _parents: Vec<Rc<Owner>>,
}

impl Owner {
    pub fn new(world: &Shared, path: PathId, object: Object, parents: &[&Rc<Self>]) -> Rc<Self> {
        world.borrow_mut().paths[path].objects += 1;
        let parents = parents.iter().copied().cloned().collect();
        Rc::new(Self {
            world: world.clone(),
            path,
            object,
            _parents: parents,
        })
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let world = &mut *self.world.borrow_mut();
        trace!(
            world,
            "{} destroys {:?}", world.paths[self.path].name, self.object
        );
        world.block(self.path, &self.object);
        world.require_acknowledged(self.path, "a destroy");
        world.paths[self.path].objects -= 1;
        match self.object {
            Object::Channel(channel) => drop(world.channels.remove(channel)),
            Object::Id(id) => world.destroy_id(id),
            Object::Watch(context, subscriber) => world.unsubscribe(context, subscriber),
            Object::Domain => (),
            Object::Cq(cq) => drop(world.cqs.remove(cq)),
            Object::Slab(slab) => world.destroy_slab(slab),
            Object::Qp(qp) => world.destroy_qp(qp),
            Object::Ah(ah) => world.destroy_ah(self.path, ah),
            Object::Attachment(qp, mgid) => world.detach(qp, mgid),
        }
    }
}

/// An event that has been fetched and not acknowledged.
pub struct Receipt {
    world: Shared,
    path: PathId,
}

impl Receipt {
    pub(super) fn new(world: &Shared, path: PathId) -> Self {
        world.borrow_mut().paths[path].receipts += 1;
        Self {
            world: world.clone(),
            path,
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.world.borrow_mut().paths[self.path].receipts -= 1;
    }
}

/// The id that a SIDR request brings.
pub struct Request {
    pub(super) unanswered: Option<SidrRequest>,
    pub(super) channel: Rc<Owner>,
}

impl Drop for Request {
    fn drop(&mut self) {
        let mut world = self.channel.world.borrow_mut();
        world.block(self.channel.path, &"the destruction of a request's id");
        if let Some(request) = self.unanswered {
            world.refuse(request, REFUSED);
        }
    }
}
