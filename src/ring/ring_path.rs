//! A path, with the framing, the finder and the token target that the ring keeps for it.

use std::net::IpAddr;

use super::finder::Finder;
use super::inbox::{Message, Storage};
use super::outbound::{stage, stage_hello};
use super::peers::Nodelist;
use super::strangers::Strangers;
use super::target::Target;
use crate::framing::{Framing, Unpacked};
use crate::path::{Datagram, Lease, Path, Slot, To, Worker};
use crate::report::{DropCause, Notice};
use crate::time::{Time, earliest, is_due};
use crate::wire::signal;
use crate::wire::totem::ClaimedSender;

pub(super) struct RingPath<W: Worker> {
    pub path: Path<W>,
    pub framing: Framing,
    pub finder: Finder,
    pub target: Target,
    pub strangers: Strangers,
    pub contact: Contact,
}

/// What the path has last had of its peers.
#[derive(Default)]
pub(super) struct Contact {
    /// Since when there has been none, and how many frames protection had refused by then.
    pub lost: Option<(Time, u64)>,
    pub is_logged: bool,
}

impl<W: Worker> RingPath<W> {
    /// Logs what makes this node's own address, or a listed one, useless to the other nodes.
    pub fn check_addresses(&mut self, nodelist: &Nodelist) {
        let listed = || nodelist.nodes().iter().map(|it| it.address);
        let own = self.path.config.configured_address;
        if let Some(address) = [own].into_iter().chain(listed()).find(IpAddr::is_loopback) {
            self.path.report(Notice::Loopback { address });
        } else if let Some(local) = self.path.local.filter(|_| nodelist.is_enforced())
            && listed().all(|it| it != local)
        {
            self.path.report(Notice::NotListed { local });
        }
    }

    /// Stages a message for the next post. Returns false, and counts it, if it is dropped.
    pub fn stage(&mut self, to: To, limit: u16, message: &[u8]) -> bool {
        let result = stage(&mut self.path, &mut self.framing, to, limit, message);
        let drops = &mut self.path.counters.drops;
        result.inspect_err(|&cause| drops.count(cause)).is_ok()
    }

    /// Stages one of our own frames, padded so that its datagram has `size` bytes.
    pub fn stage_padded(&mut self, to: To, frame: &mut Vec<u8>, size: Option<u16>) {
        if let Some(size) = size {
            frame.resize(self.framing.room(size), 0);
        }
        self.stage(to, u16::MAX, frame);
    }

    pub fn send_token(&mut self, token: &[u8], is_overdue: bool) -> bool {
        self.target
            .send(&mut self.path, &mut self.framing, token, is_overdue)
    }

    pub fn deadline(&self) -> Option<Time> {
        let hello = self.path.port().and(self.framing.keyring.deadline());
        earliest([
            self.path.deadline(),
            self.finder.deadline(),
            self.target.retry,
            hello,
        ])
    }

    /// Does what is due. `token` is the host's last. Returns true if the path has closed its port,
    /// and its receive slots are gone.
    pub fn tick(&mut self, token: &[u8]) -> bool {
        if is_due(self.target.retry, self.path.now()) {
            self.send_token(token, false);
        }
        let Self { path, framing, .. } = self;
        let has_closed = path.tick();
        if has_closed {
            self.finder.on_port_closed();
        } else if path.port().is_some() {
            stage_hello(path, framing);
        }
        if let Some(error) = framing.keyring.take_failure() {
            path.report(Notice::CryptoFailed(error));
        }
        has_closed
    }

    /// Whether the datagram, at the start of `slot`, is a listed node's, and needs no [`Self::unpack`].
    #[inline]
    pub fn is_bare(&self, datagram: &Datagram, slot: &[u8], nodelist: &mut Nodelist) -> bool {
        let is_listed = |ip| nodelist.admits(ClaimedSender::Address(ip), self.path.now());
        self.framing.is_bare(&slot[..datagram.len]) && datagram.ip.is_none_or(is_listed)
    }

    /// The message that the datagram holds or completes. A sealed datagram's `ip` is set to its
    /// sender's authentic address.
    pub fn unpack(
        &mut self,
        datagram: &mut Datagram,
        slot: Slot<Lease<W>>,
        nodelist: &mut Nodelist,
    ) -> Received<Lease<W>> {
        let (storage, len, now) = (Storage::Slot(slot), datagram.len, self.path.now());
        let message = Message { storage, len };
        let mut is_listed = |ip| nodelist.admits(ClaimedSender::Address(ip), now);
        let unpacked = if !datagram.ip.is_none_or(&mut is_listed) {
            Err(DropCause::Unlisted)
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
            Err(cause) => {
                self.refuse(cause, datagram.ip);
                let sender = signal::sender_on_any_port(message.bytes());
                if let Some(sender) = sender.filter(|_| cause == DropCause::Foreign) {
                    received = Received::OtherPort(sender);
                }
            }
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
        if matches!(cause, DropCause::Foreign | DropCause::Unlisted) {
            self.on_stranger();
        }
    }

    /// Call this for each frame that seems to be another cluster's.
    pub fn on_stranger(&mut self) {
        if self.strangers.on_frame(self.path.now()) && self.path.has_handle(To::Group) {
            let group = self.path.config.group;
            self.path.report(Notice::GroupShared { group });
        }
    }

    /// A copy of the message in one of the framing's buffers. A failure is counted.
    pub fn copy(&mut self, message: &[u8]) -> Option<Message<Lease<W>>> {
        let copy = Message::copy(message, &mut self.framing.pool);
        let drops = &mut self.path.counters.drops;
        drops.add(DropCause::NoBuffer, copy.is_none().into());
        copy
    }

    #[inline(always)]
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
    /// A beacon with another `mcastport`, from the node at this address.
    OtherPort(IpAddr),
    Nothing,
}
