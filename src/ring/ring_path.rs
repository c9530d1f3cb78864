//! A path, with the framing and the token target that the ring keeps for it.

use std::net::IpAddr;

use super::inbox::{Message, Storage};
use super::outbound::{stage, stage_hello};
use super::peers::Nodelist;
use super::target::Target;
use crate::framing::{Framing, Unpacked};
use crate::path::{Datagram, Lease, Path, Slot, To, Worker};
use crate::report::{DropCause, Notice};
use crate::time::{Time, earliest};
use crate::wire::totem::ClaimedSender;

pub(super) struct RingPath<W: Worker> {
    pub path: Path<W>,
    pub framing: Framing,
    pub target: Target,
}

impl<W: Worker> RingPath<W> {
    /// Stages a message for the next post. Returns false, and counts it, if it is dropped.
    pub fn stage(&mut self, to: To, message: &[u8]) -> bool {
        let result = stage(&mut self.path, &mut self.framing, to, message);
        let drops = &mut self.path.counters.drops;
        result.inspect_err(|&cause| drops.count(cause)).is_ok()
    }

    pub fn send_token(&mut self, token: &[u8]) -> bool {
        self.target.send(&mut self.path, &mut self.framing, token)
    }

    pub fn set_target(&mut self, peer: Option<IpAddr>) {
        self.target.set(&mut self.path, peer);
    }

    pub fn deadline(&self) -> Option<Time> {
        let hello = self.path.port().and(self.framing.deadline());
        earliest([
            self.path.deadline(),
            self.target.deadline(&self.path),
            hello,
        ])
    }

    /// Does what is due. `join_qpn` is as for [`Target::tick`]. Returns true if the path has closed
    /// its port, and its receive slots are gone.
    pub fn tick(&mut self, join_qpn: impl FnOnce(IpAddr) -> Option<u32>) -> bool {
        let Self {
            path,
            framing,
            target,
        } = self;
        let has_closed = path.tick();
        if has_closed {
            target.on_port_closed();
        } else if path.port().is_some() {
            stage_hello(path, framing);
            target.tick(path, framing, join_qpn);
        }
        if let Some(error) = framing.take_failure() {
            path.report(Notice::CryptoFailed(error));
        }
        has_closed
    }

    /// The message that the datagram holds or completes. A sealed datagram's `ip` is set to its
    /// sender's authentic address.
    pub fn unpack(
        &mut self,
        datagram: &mut Datagram,
        slot: Slot<Lease<W>>,
        nodelist: &mut Nodelist,
    ) -> Received<Lease<W>> {
        self.path.counters.frames_received += 1;
        let (storage, len, now) = (Storage::Slot(slot), datagram.len, self.path.now());
        let message = Message { storage, len };
        let mut is_listed = |ip| nodelist.admits(ClaimedSender::Address(ip), now);
        let unpacked = if !datagram.ip.is_none_or(&mut is_listed) {
            Err(DropCause::Unlisted)
        } else if self.framing.is_bare(message.bytes()) {
            return Received::Message(message);
        } else {
            // InfiniBand gives no IP address and RoCE's can be forged, so a session's replaces it.
            let from = (datagram.traffic, datagram.source);
            let is_listed = |ip| datagram.ip.replace(ip) == Some(ip) || is_listed(ip);
            let (framing, drops) = (&mut self.framing, &mut self.path.counters.drops);
            framing.unpack(message.bytes(), from, is_listed, drops, now)
        };
        let mut received = Received::Nothing;
        match unpacked {
            Ok(Unpacked::Bare) => return Received::Message(message),
            Ok(Unpacked::Buffered(buffer, len)) => {
                let storage = Storage::Heap(buffer);
                received = Received::Message(Message { storage, len });
            }
            Ok(Unpacked::Hello) => received = Received::Hello,
            Ok(Unpacked::Partial) => {}
            // A reload may just have added the sender, so the log waits for a fresh list.
            Err(cause @ DropCause::Unlisted) if nodelist.stale => {
                self.path.counters.drops.count(cause)
            }
            Err(cause) => self.refuse(cause, datagram.ip),
        }
        self.recycle(message.storage);
        received
    }

    /// Counts a received frame as dropped, and logs it if an operator can act on it.
    pub fn refuse(&mut self, cause: DropCause, from: Option<IpAddr>) {
        self.path.counters.drops.count(cause);
        if let Some(notice) = Notice::refusal(cause, from) {
            self.path.report(notice);
        }
    }

    /// A copy of the message in one of the framing's buffers. A failure is counted.
    pub fn copy(&mut self, message: &[u8]) -> Option<Message<Lease<W>>> {
        let copy = Message::copy(message, &mut self.framing.pool);
        let drops = &mut self.path.counters.drops;
        drops.add(DropCause::NoBuffer, copy.is_none().into());
        copy
    }

    pub fn recycle(&mut self, storage: Storage<Lease<W>>) {
        match storage {
            Storage::Heap(buffer) => self.framing.pool.give_back(buffer),
            Storage::Slot(slot) => self.path.release(slot),
        }
    }
}

pub(super) enum Received<R> {
    Message(Message<R>),
    /// A fresh hello. It holds no message, but shows that a peer's multicast arrives.
    Hello,
    Nothing,
}
