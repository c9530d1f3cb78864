//! A path's registered slots, and the posting of work requests that name them.

use std::ptr;
use std::sync::Arc;

use rdma_sys as sys;

use super::ah::Ah;
use super::chain::Chain;
use super::domain::Domain;
use super::qp::Qp;
use super::region::Region;
use super::view::Leases;
use crate::fabric::{
    Call, PartlyPosted, ReceiveRequest, Result, SLOT_BYTES, SendRequest, SlabLayout,
};

pub struct Slab {
    pub(super) region: Arc<Region>,
    pub(super) leases: Leases,
    sends: Chain<sys::ibv_send_wr>,
    receives: Chain<sys::ibv_recv_wr>,
}

impl Slab {
    pub(super) fn register(domain: &Arc<Domain>, layout: SlabLayout) -> Result<Self> {
        let region = Region::register(domain, layout)?;
        Ok(Self {
            leases: Leases::new(&region.pages, layout.receive_slots),
            sends: Chain::new(layout.send_slots, region.local_key()),
            receives: Chain::new(layout.receive_slots, region.local_key()),
            region,
        })
    }

    pub(super) fn fill_send_slot(&mut self, slot: u16, [head, body]: [&[u8]; 2]) {
        assert_fits(head.len() + body.len());
        let start = self.region.pages.send_slot(slot);
        // SAFETY: the frame fits the slot, and no reference to a send slot ever exists. So
        // refilling a slot too early can garble a datagram, but not this process's memory.
        unsafe {
            ptr::copy_nonoverlapping(head.as_ptr(), start, head.len());
            ptr::copy_nonoverlapping(body.as_ptr(), start.add(head.len()), body.len());
        }
    }

    pub(super) fn post_sends<'a>(
        &mut self,
        qp: &Qp,
        chain: impl Iterator<Item = SendRequest<'a, Ah>>,
    ) -> Result<(), PartlyPosted> {
        qp.assert_uses(&self.region);
        let (raw, pages) = (qp.as_ptr(), &self.region.pages);
        self.sends.post(
            chain,
            |send, request, segment| {
                assert_fits(send.len.into());
                segment.addr = pages.send_slot(send.slot).expose_provenance() as u64;
                segment.length = send.len.into();
                request.wr_id = send.wr_id;
                request.opcode = sys::ibv_wr_opcode::IBV_WR_SEND;
                request.send_flags = send_flags(&send, segment.length <= qp.inline_max);
                request.wr.ud = sys::ud_t {
                    ah: send.ah.as_ptr_in(&qp.domain),
                    remote_qpn: send.qpn,
                    remote_qkey: send.qkey,
                };
            },
            // Soft-RoCE sets no `bad_wr` if it queued every request and its doorbell then failed.
            // SAFETY: the list names only memory that the queue pair keeps alive, and address
            // handles of its domain that are borrowed for this call.
            |first, bad_wr| Call::PostSend.check(unsafe { sys::ibv_post_send(raw, first, bad_wr) }),
        )
    }

    pub(super) fn post_receives(
        &mut self,
        qp: &Qp,
        chain: impl Iterator<Item = ReceiveRequest>,
    ) -> Result<(), PartlyPosted> {
        qp.assert_uses(&self.region);
        self.receives.post(
            chain,
            |receive, request, segment| {
                segment.addr = self.leases.address_to_post(receive.slot) as u64;
                segment.length = SLOT_BYTES as u32;
                request.wr_id = receive.wr_id;
            },
            |first, bad_wr| {
                // SAFETY: the list names only memory that the queue pair keeps alive.
                let code = unsafe { sys::ibv_post_recv(qp.as_ptr(), first, bad_wr) };
                // Receives have no doorbell, so a failure that sets no `bad_wr` posted none.
                if bad_wr.is_null() {
                    *bad_wr = first;
                }
                Call::PostReceive.check(code)
            },
        )
    }
}

fn assert_fits(len: usize) {
    assert!(len <= SLOT_BYTES, "a frame must fit its slot");
}

fn send_flags(send: &SendRequest<'_, Ah>, inline: bool) -> u32 {
    let flag = |wanted, flag: sys::ibv_send_flags| if wanted { flag.0 } else { 0 };
    flag(send.signalled, sys::ibv_send_flags::IBV_SEND_SIGNALED)
        | flag(send.solicited, sys::ibv_send_flags::IBV_SEND_SOLICITED)
        | flag(inline, sys::ibv_send_flags::IBV_SEND_INLINE)
}
