//! From a message to datagrams: split if it does not fit, and sealed if that is asked for.

use super::Framing;
use crate::report::DropCause;
use crate::wire::fragment;
use crate::wire::seal::{OVERHEAD_BYTES, Stream};

impl Framing {
    /// Makes datagrams of at most `mtu` bytes. `reserve` is asked for room for all of them at once,
    /// since a part of a message is of no use, and returns the function that takes each.
    #[inline]
    pub fn pack<Stage: FnMut([&[u8]; 2])>(
        &mut self,
        message: &[u8],
        stream: Stream,
        mtu: u16,
        reserve: impl FnOnce(usize) -> Option<Stage>,
    ) -> Result<(), DropCause> {
        let room = self.room(mtu);
        if message.len() <= room {
            let mut stage = reserve(1).ok_or(DropCause::SendQueue)?;
            return self.seal(stream, [&[], message]).map(&mut stage);
        }
        self.message_number = self.message_number.wrapping_add(1);
        let fragments = fragment::split(message, self.message_number, room);
        let fragments = fragments.ok_or(DropCause::Oversize)?;
        let mut stage = reserve(fragments.len()).ok_or(DropCause::SendQueue)?;
        for fragment in fragments {
            stage(self.seal(stream, [&fragment.header(self.port), fragment.piece])?);
        }
        Ok(())
    }

    /// The largest message that fits one datagram of `mtu` bytes.
    #[inline]
    pub fn room(&self, mtu: u16) -> usize {
        usize::from(mtu)
            - if self.protection.seals() {
                OVERHEAD_BYTES
            } else {
                0
            }
    }

    #[inline]
    fn seal<'a>(
        &'a mut self,
        stream: Stream,
        parts: [&'a [u8]; 2],
    ) -> Result<[&'a [u8]; 2], DropCause> {
        if !self.protection.seals() {
            return Ok(parts);
        }
        let protector = self.keyring.sealing();
        let sealed = protector.and_then(|it| it.seal(stream, parts));
        Ok([&[], sealed.ok_or(DropCause::NoBuffer)?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Config, Sizes};
    use crate::wire::{seal::Protection, totem::Dialect};

    #[test]
    fn a_frame_that_must_be_sealed_never_leaves_without_a_session() {
        let address = [10, 0, 0, 1].into();
        let mut config = Config::new(Dialect::V3, address, address, 5405);
        config.protection = Protection::Send;
        let mut framing = Framing::new(&config, &Sizes::settle(&config, [None].into_iter()), 5405);
        let reserve = |_| Some(|_: [&[u8]; 2]| panic!("a datagram was staged"));
        let result = framing.pack(b"secret", Stream::Multicast, 1024, reserve);
        assert_eq!(result, Err(DropCause::NoBuffer));
    }
}
