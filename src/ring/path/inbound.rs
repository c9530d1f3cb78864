//! From a received datagram to a message: checks its source, opens it, and puts fragments together.

use std::net::IpAddr;

use super::Path;
use crate::ring::endpoint::Arrival;
use crate::ring::guard::Opened;
use crate::ring::inbox::{Message, Slots, Storage};
use crate::ring::job::Worker;
use crate::ring::nodelist::Admission;
use crate::ring::notice::Notice;
use crate::ring::receive_queue::Lane;
use crate::ring::status::DropCause;
use crate::wire::fragment::Fragment;
use crate::wire::own::{self, Kind};
use crate::wire::seal::{Protection, Stream};
use crate::wire::totem::ClaimedSender;

/// Whether a message is left after a layer has been taken off.
type Peeled = Result<bool, DropCause>;

impl<W: Worker> Path<W> {
    /// `None` if the datagram completes no message. A sealed one tells `arrival` its source.
    pub fn unpack(
        &mut self,
        arrival: &mut Arrival,
        mut message: Message<Slots<W>>,
    ) -> Option<Message<Slots<W>>> {
        self.cx.counters.frames_received += 1;
        match self.peel(arrival, &mut message) {
            Ok(true) => return Some(message),
            Ok(false) => {}
            Err(cause) => self.refuse(cause, arrival.source),
        }
        self.recycle(message.storage);
        None
    }

    fn peel(&mut self, arrival: &mut Arrival, message: &mut Message<Slots<W>>) -> Peeled {
        let listed = arrival.source.map_or(Ok(true), |source| {
            self.check_listed(ClaimedSender::Address(source))
        });
        Ok(listed? && self.unseal(arrival, message)? && self.reassemble(arrival, message)?)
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

    fn unseal(&mut self, arrival: &mut Arrival, message: &mut Message<Slots<W>>) -> Peeled {
        match Kind::of(message.bytes(), self.cx.config.port) {
            Some(Kind::Sealed) => {}
            None if own::is_ours(message.bytes()) => return Err(DropCause::Foreign),
            _ if self.cx.config.protection == Protection::Require => {
                return Err(DropCause::Plaintext);
            }
            _ => return Ok(true),
        }
        let (guard, local) = self
            .cx
            .guard
            .as_mut()
            .zip(self.local)
            .ok_or(DropCause::Sealed)?;
        let stream = match Lane::of(arrival.slot) {
            Lane::Multicast => Stream::Multicast,
            Lane::Unicast => Stream::Unicast { to: local },
        };
        let mut content = self.pool.take(message.len).ok_or(DropCause::NoBuffer)?;
        let opened = guard.open(message.bytes(), stream, &mut content, self.cx.now);
        self.recycle(std::mem::replace(
            &mut message.storage,
            Storage::Heap(content),
        ));
        let Opened::Content { len, sender } = opened? else {
            return Ok(false);
        };
        (message.len, arrival.source) = (len, Some(sender));
        Ok(true)
    }

    fn reassemble(&mut self, arrival: &Arrival, message: &mut Message<Slots<W>>) -> Peeled {
        let port = self.cx.config.port;
        if Kind::of(message.bytes(), port) != Some(Kind::Fragment) {
            return Ok(true);
        }
        let fragment = Fragment::decode(message.bytes(), port).ok_or(DropCause::Malformed)?;
        let (from, drops) = (
            (Lane::of(arrival.slot), arrival.station),
            &mut self.cx.counters.drops,
        );
        let Some(whole) =
            self.reassembly
                .add(from, &fragment, &mut self.pool, drops, self.cx.now)?
        else {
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

    pub fn recycle(&mut self, storage: Storage<Slots<W>>) {
        match (storage, &mut self.endpoint) {
            (Storage::Heap(buffer), _) => self.pool.give_back(buffer),
            (Storage::Slot(_, slot), Some(endpoint)) => endpoint.receives.release(slot),
            (Storage::Slot(..), None) => {}
        }
    }
}
