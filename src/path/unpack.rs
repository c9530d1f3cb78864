//! From a received datagram to a message: checks its source, opens it, and puts fragments together.

use std::net::IpAddr;

use super::inbound::{Datagram, SourceAddress};
use super::job::Worker;
use super::receive_queue::Traffic;
use super::{POOL_RESERVE, Path};
use crate::framing::{Opened, Origin};
use crate::report::{DropCause, Notice};
use crate::ring::{Admission, Message, Slots, Storage};
use crate::wire::fragment::Fragment;
use crate::wire::own::{self, Kind};
use crate::wire::seal::{Envelope, Protection, Stream};
use crate::wire::totem::ClaimedSender;

/// Whether a message is left after a layer has been taken off.
type Peeled = Result<bool, DropCause>;

impl<W: Worker> Path<W> {
    /// `None` if the datagram completes no message. A sealed one tells `arrival` its source.
    pub fn unpack(&mut self, arrival: &mut Datagram) -> Option<Message<Slots<W>>> {
        let mut message = Message {
            storage: Storage::Slot(self.endpoint.as_ref()?.receive_slots(), arrival.slot),
            len: arrival.len,
        };
        self.cx.counters.frames_received += 1;
        match self.peel(arrival, &mut message) {
            Ok(true) => return Some(message),
            Ok(false) => {}
            Err(cause) => self.refuse(cause, arrival.source),
        }
        self.recycle(message.storage);
        None
    }

    fn peel(&mut self, arrival: &mut Datagram, message: &mut Message<Slots<W>>) -> Peeled {
        if let Some(source) = arrival.source
            && !self.check_listed(ClaimedSender::Address(source))?
        {
            return Ok(false);
        }
        let is_required = self.cx.config.protection == Protection::Require;
        let frame = message.bytes();
        if !own::is_ours(frame) && !is_required {
            return Ok(true);
        }
        match Kind::of(frame, self.cx.config.port) {
            Some(Kind::Sealed) => self.peel_sealed(arrival, message),
            None if own::is_ours(frame) => Err(DropCause::Foreign),
            _ if is_required => Err(DropCause::Plaintext),
            _ => self.reassemble(arrival, Origin::Plain(arrival.station), message),
        }
    }

    #[inline(never)]
    fn peel_sealed(&mut self, arrival: &mut Datagram, message: &mut Message<Slots<W>>) -> Peeled {
        let Opened::Content { envelope, sender } = self.unseal(arrival, message)? else {
            arrival.is_hello = true;
            return Ok(false);
        };
        // The fabric's word on the source is missing on InfiniBand, and is not authentic anywhere.
        let is_listed = arrival.source.replace(sender) == Some(sender)
            || self.check_listed(ClaimedSender::Address(sender))?;
        let Envelope {
            session,
            counter,
            content_len,
        } = envelope;
        message.len = content_len;
        Ok(is_listed && self.reassemble(arrival, Origin::Sealed { session, counter }, message)?)
    }

    /// A node that a reload has just added is dropped without a word, until the list is read again.
    pub fn check_listed(&mut self, sender: ClaimedSender) -> Peeled {
        match self.nodelist.admit(sender, self.cx.now) {
            Admission::Listed => Ok(true),
            Admission::Doubtful => {
                self.cx.counters.drops.count(DropCause::Unlisted);
                Ok(false)
            }
            Admission::Unlisted => Err(DropCause::Unlisted),
        }
    }

    /// Gives `message` the buffer that holds the content.
    fn unseal(
        &mut self,
        arrival: &Datagram,
        message: &mut Message<Slots<W>>,
    ) -> Result<Opened, DropCause> {
        let (protector, local) = self
            .cx
            .protector
            .as_mut()
            .zip(self.local)
            .ok_or(DropCause::Sealed)?;
        let stream = match Traffic::of(arrival.slot) {
            Traffic::Multicast => Stream::Multicast,
            Traffic::Unicast => Stream::Unicast { to: local },
        };
        let mut content = self.pool.take(message.len).ok_or(DropCause::NoBuffer)?;
        let opened = protector.open(message.bytes(), stream, &mut content, self.cx.now);
        self.recycle(std::mem::replace(
            &mut message.storage,
            Storage::Heap(content),
        ));
        opened
    }

    fn reassemble(
        &mut self,
        arrival: &Datagram,
        origin: Origin<SourceAddress>,
        message: &mut Message<Slots<W>>,
    ) -> Peeled {
        let port = self.cx.config.port;
        if Kind::of(message.bytes(), port) != Some(Kind::Fragment) {
            return Ok(true);
        }
        let fragment = Fragment::decode(message.bytes(), port).ok_or(DropCause::Malformed)?;
        let (traffic, drops) = (
            Traffic::of(arrival.slot) as usize,
            &mut self.cx.counters.drops,
        );
        let on_loss = || drops.count(DropCause::Incomplete);
        let added = self.reassembly.add(
            (traffic, origin),
            &fragment,
            &mut self.pool,
            on_loss,
            self.cx.now,
        );
        let Some(whole) = added? else {
            return Ok(false);
        };
        message.len = fragment.message_len;
        self.recycle(std::mem::replace(
            &mut message.storage,
            Storage::Heap(whole),
        ));
        Ok(true)
    }

    /// Counts a received frame that goes no further, and logs it if an operator can act on it.
    pub fn refuse(&mut self, cause: DropCause, from: Option<IpAddr>) {
        self.cx.counters.drops.count(cause);
        if let Some(notice) = Notice::refusal(cause, from) {
            self.cx.report(notice);
        }
    }

    /// Whether a multicast can wait for the host, and still leave a buffer for the token behind it.
    pub fn can_spare(&self, storage: &Storage<Slots<W>>) -> bool {
        matches!(storage, Storage::Slot(..)) || self.pool.available() >= POOL_RESERVE
    }

    pub fn recycle(&mut self, storage: Storage<Slots<W>>) {
        match storage {
            Storage::Heap(buffer) => self.pool.give_back(buffer),
            Storage::Slot(_, slot) => self.release(slot),
        }
    }

    pub fn release(&mut self, slot: u16) {
        if let Some(endpoint) = &mut self.endpoint {
            endpoint.receives.release(slot);
        }
    }
}
