//! An address handle, and its attributes as a plain value.

use std::mem;
use std::sync::Arc;

use rdma_sys as sys;

use super::domain::Domain;
use super::handle::{Handle, Zeroed};
use crate::fabric::{Call, GRH_BYTES, Origin, Result, Route};

const CALL: Call = Call::CreateAh;

pub struct Ah {
    raw: Handle<sys::ibv_ah>,
    domain: Arc<Domain>,
}

impl Ah {
    pub(super) fn for_route(domain: &Arc<Domain>, route: &Route) -> Result<Self> {
        Self::create(domain, attributes_from(route))
    }

    pub(super) fn for_reply(domain: &Arc<Domain>, origin: &Origin) -> Result<Self> {
        let sender = origin.sender;
        let mut completion = sys::ibv_wc {
            src_qp: sender.qpn,
            slid: sender.lid,
            sl: sender.service_level,
            dlid_path_bits: sender.path_bits,
            ..Zeroed::zeroed()
        };
        if sender.has_grh {
            completion.wc_flags = sys::ibv_wc_flags::IBV_WC_GRH.0;
        }
        // SAFETY: the header holds only integers, and has no padding.
        let mut header = unsafe { mem::transmute::<[u8; GRH_BYTES], sys::ibv_grh>(origin.grh) };
        let (context, port) = (domain.id.context(CALL)?, domain.id.port());
        let mut attributes = sys::ibv_ah_attr::zeroed();
        // SAFETY: the domain keeps the context open, and the three structures outlive the call.
        let code = unsafe {
            sys::ibv_init_ah_from_wc(context, port, &mut completion, &mut header, &mut attributes)
        };
        if code != 0 {
            // The header is malformed or names none of our GIDs; errno is not always set.
            return Err(CALL.failed(libc::EINVAL));
        }
        Self::create(domain, attributes)
    }

    fn create(domain: &Arc<Domain>, mut attributes: sys::ibv_ah_attr) -> Result<Self> {
        // SAFETY: the domain is alive, and the attributes outlive the call.
        let raw = CALL.created(unsafe { sys::ibv_create_ah(domain.as_ptr(), &mut attributes) })?;
        Ok(Self {
            raw,
            domain: Arc::clone(domain),
        })
    }

    /// Panics for a handle of another domain, which may be another driver's private structure.
    pub(super) fn as_ptr_in(&self, domain: &Arc<Domain>) -> *mut sys::ibv_ah {
        assert!(Arc::ptr_eq(&self.domain, domain), "a foreign handle");
        self.raw.as_ptr()
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. A send that still names it can fail, since Soft-RoCE looks
        // it up only when it transmits, but no send touches its memory.
        unsafe { sys::ibv_destroy_ah(self.raw.as_ptr()) };
    }
}

pub(super) fn route_from(attributes: &sys::ibv_ah_attr) -> Route {
    Route {
        // SAFETY: any bytes are a GID.
        dgid: unsafe { attributes.grh.dgid.raw },
        dlid: attributes.dlid,
        flow_label: attributes.grh.flow_label,
        sgid_index: attributes.grh.sgid_index,
        hop_limit: attributes.grh.hop_limit,
        traffic_class: attributes.grh.traffic_class,
        service_level: attributes.sl,
        source_path_bits: attributes.src_path_bits,
        static_rate: attributes.static_rate,
        is_global: attributes.is_global != 0,
        port: attributes.port_num,
    }
}

fn attributes_from(route: &Route) -> sys::ibv_ah_attr {
    sys::ibv_ah_attr {
        grh: sys::ibv_global_route {
            dgid: sys::ibv_gid { raw: route.dgid },
            flow_label: route.flow_label,
            sgid_index: route.sgid_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        },
        dlid: route.dlid,
        sl: route.service_level,
        src_path_bits: route.source_path_bits,
        static_rate: route.static_rate,
        is_global: route.is_global.into(),
        port_num: route.port,
    }
}
