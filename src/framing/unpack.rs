//! From a datagram to a message: opened if it is sealed, and put together if it is a fragment.

use std::net::IpAddr;

use super::Framing;
use super::protection::Opened;
use super::reassembly::Origin;
use crate::fabric::{SourceAddress, Traffic};
use crate::report::{DropCause, Drops};
use crate::time::Time;
use crate::wire::fragment::Fragment;
use crate::wire::own::{self, Kind, PeerKind};
use crate::wire::seal::{Protection, Stream};

pub(crate) enum Unpacked {
    /// The datagram is the message.
    Bare,
    /// A message of this length, in a buffer from the pool.
    Buffered(Vec<u8>, usize),
    /// A fresh hello. It holds no message, but shows that a peer's multicast arrives.
    Hello,
    /// A fragment of a message that is not whole yet.
    Partial,
}

impl Framing {
    /// Whether the datagram is a Totem message or a bundle, and needs no [`Self::unpack`].
    #[inline]
    pub fn is_bare(&self, datagram: &[u8]) -> bool {
        (PeerKind::Bundle.begins(datagram, self.port) || !own::is_ours(datagram))
            && self.protection != Protection::Require
    }

    /// `is_listed` is asked about the authentic sender of a sealed datagram. `drops` counts the
    /// messages that are given up for want of a fragment.
    pub fn unpack(
        &mut self,
        datagram: &[u8],
        (traffic, source): (Traffic, SourceAddress),
        is_listed: impl FnOnce(IpAddr) -> bool,
        drops: &mut Drops,
        now: Time,
    ) -> Result<Unpacked, DropCause> {
        match Kind::of(datagram, self.port) {
            Some(Kind::Sealed) => {}
            None if own::is_ours(datagram) && PeerKind::of(datagram, self.port).is_none() => {
                return Err(DropCause::Foreign);
            }
            _ if self.protection == Protection::Require => return Err(DropCause::Plaintext),
            _ => return self.reassemble(datagram, traffic, Origin::Plain(source), drops, now),
        }
        if self.keyring.is_empty() {
            return Err(DropCause::Sealed);
        }
        let stream = match traffic {
            Traffic::Multicast => Stream::Multicast,
            Traffic::Unicast => Stream::Unicast { to: self.local },
        };
        let mut buffer = self.pool.take(datagram.len()).ok_or(DropCause::NoBuffer)?;
        let result = match self.keyring.open(datagram, stream, &mut buffer, now) {
            Ok(Opened::Content { envelope, sender }) if is_listed(sender) => {
                let (session, counter) = (envelope.session, envelope.counter);
                let (origin, len) = (Origin::Sealed { session, counter }, envelope.content_len);
                match self.reassemble(&buffer[..len], traffic, origin, drops, now) {
                    Ok(Unpacked::Bare) => return Ok(Unpacked::Buffered(buffer, len)),
                    result => result,
                }
            }
            Ok(Opened::Content { .. }) => Err(DropCause::Unlisted),
            Ok(Opened::Hello) => Ok(Unpacked::Hello),
            Err(cause) => Err(cause),
        };
        self.pool.give_back(buffer);
        result
    }

    fn reassemble(
        &mut self,
        frame: &[u8],
        traffic: Traffic,
        origin: Origin<SourceAddress>,
        drops: &mut Drops,
        now: Time,
    ) -> Result<Unpacked, DropCause> {
        if Kind::of(frame, self.port) != Some(Kind::Fragment) {
            return Ok(Unpacked::Bare);
        }
        let fragment = Fragment::decode(frame, self.port).ok_or(DropCause::Malformed)?;
        let from = (traffic as usize, origin);
        let on_loss = || drops.count(DropCause::Incomplete);
        let (reassembly, pool) = (&mut self.reassembly, &mut self.pool);
        let whole = reassembly.add(from, &fragment, pool, on_loss, now)?;
        let len = fragment.message_len;
        Ok(whole.map_or(Unpacked::Partial, |it| Unpacked::Buffered(it, len)))
    }
}
