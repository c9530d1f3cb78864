//! A message on its way through a third node.
//!
//! ```text
//! 0..6 header   6 flags   7 zero   8..24 origin   24..40 relay   40..56 recipient   56.. message
//! ```

use std::net::IpAddr;

use super::own::PeerKind;
use super::{address_bytes, address_field, field};

pub const HEADER_BYTES: usize = 56;
const TOKEN: u8 = 1;
const FORWARDED: u8 = 2;

/// Nodes are named by their addresses on path 0. A seal on the multicast stream names no recipient,
/// so the header names the node that each leg ends at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Relayed {
    pub(crate) from: IpAddr,
    pub(crate) via: IpAddr,
    pub(crate) to: IpAddr,
    /// Whether the host sent the message as a token.
    pub(crate) is_token: bool,
    /// Whether this is the second leg, from the relay to the recipient.
    pub(crate) is_forwarded: bool,
}

/// Whether the frame is a relayed token.
pub(crate) fn holds_token(frame: &[u8]) -> bool {
    frame.first() == Some(&(PeerKind::Relay as u8))
        && frame.get(6).is_some_and(|flags| flags & TOKEN != 0)
}

impl Relayed {
    /// Writes the frame over the contents of `frame`.
    pub fn wrap(&self, port: u16, message: &[u8], frame: &mut Vec<u8>) {
        let flags = u8::from(self.is_token) * TOKEN + u8::from(self.is_forwarded) * FORWARDED;
        frame.clear();
        frame.extend(PeerKind::Relay.header(port));
        frame.extend([flags, 0]);
        frame.extend(
            [self.from, self.via, self.to]
                .map(address_bytes)
                .as_flattened(),
        );
        frame.extend_from_slice(message);
    }

    pub fn unwrap(frame: &[u8], port: u16) -> Option<(Self, &[u8])> {
        let [flags] = field(frame, 6)?;
        let header = Self {
            from: address_field(frame, 8)?,
            via: address_field(frame, 24)?,
            to: address_field(frame, 40)?,
            is_token: flags & TOKEN != 0,
            is_forwarded: flags & FORWARDED != 0,
        };
        (PeerKind::of(frame, port)? == PeerKind::Relay).then(|| (header, &frame[HEADER_BYTES..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        let [from, via, to] = [1, 3, 2].map(|last| IpAddr::from([10, 0, 0, last]));
        let header = Relayed {
            from,
            via,
            to,
            is_token: false,
            is_forwarded: true,
        };
        let mut frame = vec![9];
        header.wrap(5405, b"data", &mut frame);
        let addresses = [from, via, to].map(address_bytes).concat();
        let expected = [b"\x49\x01\x1B\xA7\x15\x1D\x02\0", &addresses[..], b"data"];
        assert_eq!(frame, expected.concat());
        assert_eq!(Relayed::unwrap(&frame, 5405), Some((header, &b"data"[..])));
        assert_eq!(Relayed::unwrap(&frame, 5407), None);
        assert_eq!(Relayed::unwrap(&frame[..55], 5405), None);
    }
}
