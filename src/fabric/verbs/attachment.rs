//! A queue pair's attachment to a multicast group.

use std::sync::Arc;

use rdma_sys as sys;

use super::qp::Qp;
use crate::fabric::{Call, Result, Route};

/// Holds the queue pair, which cannot be destroyed while it is attached.
pub struct Attachment {
    qp: Arc<Qp>,
    gid: sys::ibv_gid,
    lid: u16,
}

impl Attachment {
    pub(super) fn attach(qp: &Arc<Qp>, route: &Route) -> Result<Self> {
        let (gid, lid) = (sys::ibv_gid { raw: route.dgid }, route.dlid);
        // SAFETY: the queue pair is alive, and the GID outlives the call.
        Call::Attach.check(unsafe { sys::ibv_attach_mcast(qp.as_ptr(), &gid, lid) })?;
        Ok(Self {
            qp: Arc::clone(qp),
            gid,
            lid,
        })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // SAFETY: the queue pair is alive. If the detach fails, `Qp::drop` leaks the queue pair.
        unsafe { sys::ibv_detach_mcast(self.qp.as_ptr(), &self.gid, self.lid) };
    }
}
