//! Sends and receives ping's messages on one queue pair.

use std::iter::once;
use std::time::{Duration, Instant};

use totemiba::fabric::{
    Call, Fabric, GRH_BYTES, MTU_MAX, Origin, ReceiveRequest, ReceiveSlots, Remote, Result,
    SendRequest, SlabLayout, Wake,
};

use super::message::Message;
use crate::endpoint::{Ah, Endpoint, Queues};

/// The slab has one send slot, so no address handle is in use when it is dropped.
pub const LAYOUT: SlabLayout = SlabLayout {
    send_slots: 1,
    receive_slots: 512,
};
const SEND_LIMIT: Duration = Duration::from_secs(5);

pub struct Socket<'a> {
    endpoint: &'a Endpoint,
    pub queues: Queues,
}

pub struct Arrival {
    pub message: Message,
    pub len: u16,
    pub origin: Origin,
}

impl<'a> Socket<'a> {
    pub fn new(endpoint: &'a Endpoint, queues: Queues) -> Result<Self> {
        let mut socket = Self { endpoint, queues };
        (0..LAYOUT.receive_slots).try_for_each(|slot| socket.post(slot))?;
        Ok(socket)
    }

    /// Pads the message to `len`, as far as the port allows, and waits until it has left.
    pub fn send(&mut self, message: Message, len: u16, ah: &Ah, to: Remote) -> Result<()> {
        let (verbs, queues) = (&self.endpoint.verbs, &mut self.queues);
        let header = message.encode();
        let len = len.min(self.endpoint.port.mtu).max(header.len() as u16);
        let padding = &[0; MTU_MAX][header.len()..len.into()];
        verbs.fill_send_slot(&mut queues.slab, 0, [&header, padding]);
        let request = SendRequest {
            wr_id: 0,
            slot: 0,
            len,
            ah,
            qpn: to.qpn,
            qkey: to.qkey,
            signalled: true,
            solicited: true,
        };
        let posted = verbs.post_sends(&queues.qp, &mut queues.slab, once(request));
        posted.map_err(|partly| partly.error)?;
        let (mut done, start) = (Vec::new(), Instant::now());
        loop {
            verbs.poll(&queues.send_cq, &mut done)?;
            match done.first().map(|completion| completion.status) {
                Some(0) => return Ok(()),
                Some(_) => return Err(Call::PostSend.failed(libc::EIO)),
                None if start.elapsed() > SEND_LIMIT => {
                    return Err(Call::PostSend.failed(libc::ETIMEDOUT));
                }
                None => std::thread::yield_now(),
            }
        }
    }

    /// Returns the messages that have arrived. A later arrival ends [`Endpoint::wait`].
    pub fn receive(&mut self) -> Result<Vec<Arrival>> {
        let (verbs, cq) = (&self.endpoint.verbs, &self.queues.receive_cq);
        while verbs.next_cq_event(cq)?.is_some() {}
        verbs.arm(cq, Wake::Any)?;
        let mut completions = Vec::new();
        loop {
            let before = completions.len();
            verbs.poll(cq, &mut completions)?;
            if completions.len() == before {
                break;
            }
        }
        let slots = verbs.receive_slots(&self.queues.slab);
        let mut arrivals = Vec::new();
        for completion in completions {
            if completion.status != 0 {
                return Err(Call::PostReceive.failed(libc::EIO));
            }
            let slot = completion.wr_id as u16;
            let bytes = slots.slot(slot);
            if let Some(bytes) = bytes.get(..completion.byte_len as usize)
                && let Some((&grh, payload)) = bytes.split_first_chunk::<GRH_BYTES>()
                && let Some(message) = Message::decode(payload)
            {
                let sender = completion.sender;
                arrivals.push(Arrival {
                    message,
                    len: payload.len() as u16,
                    origin: Origin { sender, grh },
                });
            }
            self.post(slot)?;
        }
        Ok(arrivals)
    }

    fn post(&mut self, slot: u16) -> Result<()> {
        let (verbs, queues) = (&self.endpoint.verbs, &mut self.queues);
        let wr_id = slot.into();
        let request = once(ReceiveRequest { wr_id, slot });
        let posted = verbs.post_receives(&queues.qp, &mut queues.slab, request);
        posted.map_err(|partly| partly.error)
    }
}
