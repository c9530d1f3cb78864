//! Protection domains, and the address handles made in them.

use std::time::Duration;

use slotmap::new_key_type;
use totemiba::fabric::{Call, Gid, Origin, Result, Route};

use super::cm::{BoundAddress, IdKey};
use super::header;
use super::path::{Caller, PathId};
use super::topology::address_of;
use super::world::{World, violation};
use crate::agenda::ms;

const NEIGHBOUR_TIMEOUT: Duration = ms(1000);

new_key_type! { pub struct AhKey; }

#[derive(Clone, Copy)]
pub struct Domain {
    pub(super) id: IdKey,
    pub(super) path: PathId,
    pub(super) bound: BoundAddress,
    pub(super) pkey_index: Option<u16>,
}

/// An address handle. It keeps its address even after the peer has moved.
#[derive(Clone, Copy)]
pub(super) struct Ah {
    pub domain: IdKey,
    pub dgid: Gid,
    /// The LID, MLID or MAC.
    pub link_address: u16,
    pub sgid_index: u8,
    /// The handle dies with its source GID, even if another takes that index.
    pub gid_generation: u32,
    pub service_level: u8,
    pub traffic_class: u8,
    pub is_global: bool,
}

pub(super) fn is_multicast(gid: &Gid) -> bool {
    address_of(*gid).is_multicast()
}

impl World {
    pub(super) fn create_domain(&mut self, id: IdKey) -> Result<Domain> {
        let bound = self.begin_blocking_on(id, Call::CreateDomain)?;
        Ok(Domain {
            id,
            path: self.ids[id].path,
            bound,
            pkey_index: self.pkey_index(bound.port),
        })
    }

    /// Begins a blocking call that creates an object in the protection domain.
    pub(super) fn begin_blocking_in(&mut self, domain: &Domain, call: Call) -> Result<()> {
        self.begin_blocking(domain.path, call)?;
        if self.contexts[domain.bound.context].removed {
            Err(call.failed(libc::EIO))
        } else {
            Ok(())
        }
    }

    pub(super) fn create_ah(&mut self, domain: &Domain, route: &Route) -> Result<AhKey> {
        self.begin_blocking_in(domain, Call::CreateAh)?;
        let port = domain.bound.port;
        if route.port != self.ports[port].number || Some(route.sgid_index) != self.gid_index(port) {
            return Err(Call::CreateAh.failed(libc::EINVAL));
        }
        let mut link_address = route.dlid;
        if !self.is_infiniband(port) && !is_multicast(&route.dgid) {
            let peer = self.interface_with(address_of(route.dgid));
            let Some(peer) = peer.filter(|peer| self.find_neighbour(port, *peer)) else {
                self.charge(NEIGHBOUR_TIMEOUT);
                return Err(Call::CreateAh.failed(libc::ETIMEDOUT));
            };
            link_address = self.ports[self.interfaces[peer].port].link_address;
        }
        let Route {
            dgid,
            sgid_index,
            service_level,
            traffic_class,
            is_global,
            ..
        } = *route;
        Ok(self.ahs.insert(Ah {
            domain: domain.id,
            dgid,
            link_address,
            sgid_index,
            gid_generation: self.ports[port].gid_generation,
            service_level,
            traffic_class,
            is_global,
        }))
    }

    pub(super) fn create_reply_ah(&mut self, domain: &Domain, origin: &Origin) -> Result<AhKey> {
        let port = domain.bound.port;
        let source = header::source(self.traits(port), domain.bound.local.is_ipv4(), &origin.grh);
        let route = Route {
            dgid: if origin.sender.has_grh {
                source
            } else {
                Gid::default()
            },
            dlid: origin.sender.lid,
            sgid_index: self.gid_index(port).unwrap_or(u8::MAX),
            is_global: origin.sender.has_grh,
            port: self.ports[port].number,
            ..Route::default()
        };
        self.create_ah(domain, &route)
    }

    pub(super) fn destroy_ah(&mut self, path: PathId, ah: AhKey) {
        self.ahs.remove(ah);
        if self.caller != Caller::Kernel && self.qps.values().any(|qp| qp.may_read(ah)) {
            let name = &self.paths[path].name;
            violation!(
                self,
                "{name} destroys an address handle that an outstanding send names"
            );
        }
    }
}
