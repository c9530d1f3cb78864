//! The new rdma_cm id of an incoming SIDR request.

use std::sync::Arc;

use rdma_sys as sys;

use super::channel::Channel;
use super::handle::Handle;
use super::id::{self, sidr_parameters};
use crate::fabric::{Call, Result};

pub struct Request {
    raw: Handle<sys::rdma_cm_id>,
    _channel: Arc<Channel>,
}

impl Request {
    /// # Safety
    /// `id` came with a request on `channel`, and has no other owner.
    pub(super) unsafe fn adopt(id: Handle<sys::rdma_cm_id>, channel: &Arc<Channel>) -> Self {
        Self {
            raw: id,
            _channel: Arc::clone(channel),
        }
    }

    /// The reply is sent during the call and is not acknowledged, so the id can be destroyed next.
    pub(super) fn accept(&self, qpn: u32, private_data: &[u8]) -> Result<()> {
        let mut reply = sidr_parameters(Call::Accept, private_data)?;
        reply.qp_num = qpn;
        // SAFETY: the id is alive, and the private data outlives the call.
        Call::Accept.check(unsafe { sys::rdma_accept(self.raw.as_ptr(), &mut reply) })
    }
}

impl Drop for Request {
    /// The kernel refuses a request whose id is destroyed unanswered.
    fn drop(&mut self) {
        // SAFETY: the id is ours, and is not used again.
        unsafe { id::destroy(self.raw.as_ptr()) };
    }
}
