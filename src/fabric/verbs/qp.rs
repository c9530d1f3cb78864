//! A datagram queue pair.

use std::ffi::c_int;
use std::sync::Arc;

use rdma_sys as sys;
use sys::ibv_qp_attr_mask as mask;
use sys::ibv_qp_state::*;

use super::cq::Cq;
use super::domain::Domain;
use super::handle::{Handle, Zeroed};
use super::region::Region;
use crate::fabric::{Call, Fabric, QpParts, QpState, Result};

pub struct Qp {
    raw: Handle<sys::ibv_qp>,
    pub(super) inline_max: u32,
    cqs: [Arc<Cq>; 2],
    region: Arc<Region>,
    pub(super) domain: Arc<Domain>,
}

impl Qp {
    pub(super) fn create(
        domain: &Arc<Domain>,
        region: &Arc<Region>,
        parts: &QpParts<'_, impl Fabric<Cq = Arc<Cq>>>,
    ) -> Result<Arc<Self>> {
        let cqs = [parts.send_cq, parts.receive_cq].map(Arc::clone);
        // A driver would take another driver's completion queue for its own private structure.
        if !cqs.iter().all(|cq| cq.is_on_device_of(domain)) {
            return Err(Call::CreateQp.failed(libc::EINVAL));
        }
        let create = |max_inline_data| -> Result<_> {
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: parts.send_cq.as_ptr(),
                recv_cq: parts.receive_cq.as_ptr(),
                cap: sys::ibv_qp_cap {
                    max_send_wr: parts.send_depth.into(),
                    max_recv_wr: parts.receive_depth.into(),
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: sys::ibv_qp_type::IBV_QPT_UD,
                ..Zeroed::zeroed()
            };
            // SAFETY: the domain and both queues are alive, and the attributes outlive the call.
            let raw = unsafe { sys::ibv_create_qp(domain.as_ptr(), &mut attributes) };
            Ok((Call::CreateQp.created(raw)?, attributes.cap.max_inline_data))
        };
        // No call reports a device's inline limit. It only refuses a size above it.
        let (raw, inline_max) = create(256).or_else(|_| create(64)).or_else(|_| create(0))?;
        Ok(Arc::new(Self {
            raw,
            inline_max,
            cqs,
            region: Arc::clone(region),
            domain: Arc::clone(domain),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    /// A queue pair keeps only its own slab's memory alive, so it must post no other.
    pub(super) fn assert_uses(&self, region: &Arc<Region>) {
        assert!(Arc::ptr_eq(&self.region, region), "a foreign slab");
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { (*self.as_ptr()).qp_num }
    }

    pub(super) fn state(&self) -> Result<QpState> {
        let (mut attributes, mut creation) = (Zeroed::zeroed(), Zeroed::zeroed());
        let wanted = mask::IBV_QP_STATE.0 as c_int;
        // SAFETY: the queue pair is alive, and both outputs outlive the call.
        let code =
            unsafe { sys::ibv_query_qp(self.as_ptr(), &mut attributes, wanted, &mut creation) };
        Call::QueryQp.check(code)?;
        Ok(match attributes.qp_state {
            IBV_QPS_RESET => QpState::Reset,
            IBV_QPS_INIT => QpState::Init,
            IBV_QPS_RTR => QpState::ReadyToReceive,
            IBV_QPS_RTS => QpState::ReadyToSend,
            IBV_QPS_SQE => QpState::SendError,
            _ => QpState::Error,
        })
    }

    pub(super) fn modify(&self, from: QpState, to: QpState) -> Result<()> {
        let (mut attributes, mut given) =
            (sys::ibv_qp_attr::zeroed(), mask::IBV_QP_STATE.0 as c_int);
        match to {
            QpState::Reset => attributes.qp_state = IBV_QPS_RESET,
            QpState::Init => (attributes, given) = self.domain.id.init_qp_attr(Call::ModifyQp)?,
            QpState::ReadyToReceive => attributes.qp_state = IBV_QPS_RTR,
            QpState::ReadyToSend => attributes.qp_state = IBV_QPS_RTS,
            QpState::SendError => attributes.qp_state = IBV_QPS_SQE,
            QpState::Error => attributes.qp_state = IBV_QPS_ERR,
        }
        // The first PSN is required from RTR to RTS, and refused from SQE to RTS.
        if (from, to) == (QpState::ReadyToReceive, QpState::ReadyToSend) {
            given |= mask::IBV_QP_SQ_PSN.0 as c_int;
        }
        let set_resetting = |is_on| self.cqs.iter().for_each(|cq| cq.set_resetting(is_on));
        set_resetting(to == QpState::Reset);
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        let code = unsafe { sys::ibv_modify_qp(self.as_ptr(), &mut attributes, given) };
        set_resetting(false);
        Call::ModifyQp.check(code)
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: the queue pair is ours, and events are acknowledged as they are fetched.
        let destroy = || unsafe { sys::ibv_destroy_qp(self.as_ptr()) };
        if self.domain.destroy_queue(destroy) != 0 {
            // The queue pair may still have receives posted, so leak what the device can write to.
            self.region.abandon();
            self.cqs.iter().for_each(|cq| cq.abandon());
        }
    }
}
