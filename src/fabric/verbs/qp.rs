//! A datagram queue pair.

use std::ffi::c_int;
use std::sync::Arc;

use rdma_sys as sys;
use sys::ibv_qp_attr_mask as mask;
use sys::ibv_qp_state::*;

use super::Verbs;
use super::cq::Cq;
use super::domain::Domain;
use super::handle::{Handle, Zeroed};
use super::region::Region;
use crate::fabric::{Call, QpParts, QpState, Result};

/// Inline sizes to ask for, in turn. No call tells what a device allows; it just refuses more.
const INLINE_WISHES: [u32; 3] = [256, 64, 0];

pub struct Qp {
    raw: Handle<sys::ibv_qp>,
    inline_max: u32,
    cqs: [Arc<Cq>; 2],
    region: Arc<Region>,
    domain: Arc<Domain>,
}

impl Qp {
    pub(super) fn create(domain: &Arc<Domain>, parts: &QpParts<'_, Verbs>) -> Result<Arc<Self>> {
        let [first, fallbacks @ ..] = INLINE_WISHES;
        let (raw, inline_max) = fallbacks
            .into_iter()
            .fold(create_raw(domain, parts, first), |result, smaller| {
                result.or_else(|_| create_raw(domain, parts, smaller))
            })?;
        Ok(Arc::new(Self {
            raw,
            inline_max,
            cqs: [Arc::clone(parts.send_cq), Arc::clone(parts.receive_cq)],
            region: Arc::clone(parts.slab.region()),
            domain: Arc::clone(domain),
        }))
    }

    pub(super) fn as_ptr(&self) -> *mut sys::ibv_qp {
        self.raw.as_ptr()
    }

    pub(super) fn inline_max(&self) -> u32 {
        self.inline_max
    }

    pub(super) fn uses(&self, region: &Arc<Region>) -> bool {
        Arc::ptr_eq(&self.region, region)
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
        let plain = |qp_state, given: mask| {
            (
                sys::ibv_qp_attr {
                    qp_state,
                    ..Zeroed::zeroed()
                },
                given.0 as c_int,
            )
        };
        let (mut attributes, given) = match (from, to) {
            (_, QpState::Reset) => plain(IBV_QPS_RESET, mask::IBV_QP_STATE),
            (_, QpState::Init) => self.domain.id().initial_qp_attributes(Call::ModifyQp)?,
            (_, QpState::ReadyToReceive) => plain(IBV_QPS_RTR, mask::IBV_QP_STATE),
            // The first sequence number is required here, and refused when leaving a send error.
            (QpState::ReadyToReceive, QpState::ReadyToSend) => {
                plain(IBV_QPS_RTS, mask::IBV_QP_STATE | mask::IBV_QP_SQ_PSN)
            }
            (_, QpState::ReadyToSend) => plain(IBV_QPS_RTS, mask::IBV_QP_STATE),
            (_, QpState::SendError) => plain(IBV_QPS_SQE, mask::IBV_QP_STATE),
            (_, QpState::Error) => plain(IBV_QPS_ERR, mask::IBV_QP_STATE),
        };
        let set_resetting = |is_on| self.cqs.iter().for_each(|cq| cq.set_resetting(is_on));
        set_resetting(to == QpState::Reset);
        // SAFETY: the queue pair is alive, and the attributes outlive the call.
        let result = Call::ModifyQp
            .check(unsafe { sys::ibv_modify_qp(self.as_ptr(), &mut attributes, given) });
        set_resetting(false);
        result
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: the queue pair is ours, and events are acknowledged as they are fetched.
        let destroy = || unsafe { sys::ibv_destroy_qp(self.as_ptr()) };
        if self.domain.destroy_queue(destroy) != 0 {
            // It may live on, with receives posted. The ids and channel can still go.
            self.region.abandon();
            self.cqs.iter().for_each(|cq| cq.abandon());
        }
    }
}

/// Returns the inline size that was granted too.
fn create_raw(
    domain: &Domain,
    parts: &QpParts<'_, Verbs>,
    max_inline_data: u32,
) -> Result<(Handle<sys::ibv_qp>, u32)> {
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
    let raw =
        Call::CreateQp.created(unsafe { sys::ibv_create_qp(domain.as_ptr(), &mut attributes) })?;
    Ok((raw, attributes.cap.max_inline_data))
}
