//! How a session shows that it is alive and not a recording: it echoes a challenge. A hello is
//! always sealed and multicast, and can answer many nodes at once.
//!
//! ```text
//! 0..6 header   6 asks (1) or not (0)   7 zero   8..16 next unicast counter
//! 16..32 sender's address   32..56 its challenge   56.. the challenges that it echoes
//! ```

use std::net::IpAddr;

use super::own::Kind;
use super::seal::SessionId;
use super::{address_bytes, address_field, field};

/// So many fit a sealed datagram on a port of 512 bytes.
pub const MAX_ECHOES: usize = 16;
const ECHOES_OFFSET: usize = 56;

/// The asker's session and a count, so that none is ever used twice.
pub type Challenge = [u8; 24];

pub fn challenge(session: &SessionId, generation: u64) -> Challenge {
    let mut challenge = [0; 24];
    challenge[..16].copy_from_slice(session);
    challenge[16..].copy_from_slice(&generation.to_be_bytes());
    challenge
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello<'a> {
    /// The sender's challenge, if it wants every node to echo it.
    pub asks: Option<Challenge>,
    pub unicast_counter: u64,
    pub address: IpAddr,
    pub echoes: &'a [Challenge],
}

impl<'a> Hello<'a> {
    /// The frame, in two parts.
    pub fn encode(&self, port: u16) -> ([u8; ECHOES_OFFSET], &'a [u8]) {
        let mut head = [0; ECHOES_OFFSET];
        head[..6].copy_from_slice(&Kind::Hello.header(port));
        head[6] = self.asks.is_some().into();
        head[8..16].copy_from_slice(&self.unicast_counter.to_be_bytes());
        head[16..32].copy_from_slice(&address_bytes(self.address));
        head[32..].copy_from_slice(&self.asks.unwrap_or_default());
        (head, self.echoes.as_flattened())
    }

    pub fn decode(frame: &'a [u8], port: u16) -> Option<Self> {
        let (challenge, [asks]) = (field(frame, 32)?, field(frame, 6)?);
        let hello = Self {
            asks: (asks != 0).then_some(challenge),
            unicast_counter: u64::from_be_bytes(field(frame, 8)?),
            address: address_field(frame, 16)?,
            echoes: frame.get(ECHOES_OFFSET..)?.as_chunks().0,
        };
        (Kind::of(frame, port)? == Kind::Hello).then_some(hello)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        let (ours, theirs) = (challenge(&[0xAA; 16], 1), challenge(&[0xBB; 16], 2));
        let address = [10, 0, 0, 1].into();
        let hello = Hello {
            asks: Some(ours),
            unicast_counter: 258,
            address,
            echoes: &[theirs],
        };
        let expected = [
            &b"\x47\x01\x1B\xA7\x15\x1D\x01\0\0\0\0\0\0\0\x01\x02"[..],
            b"\0\0\0\0\0\0\0\0\0\0\xFF\xFF\x0A\0\0\x01",
            &[0xAA; 16],
            b"\0\0\0\0\0\0\0\x01",
            &[0xBB; 16],
            b"\0\0\0\0\0\0\0\x02",
        ]
        .concat();
        let (head, echoes) = hello.encode(5405);
        assert_eq!([&head, echoes].concat(), expected);
        assert_eq!(Hello::decode(&expected, 5405), Some(hello));
        assert_eq!(
            Hello::decode(&expected[..79], 5405),
            Some(Hello {
                echoes: &[],
                ..hello
            })
        );
        assert_eq!(Hello::decode(&expected[..55], 5405), None);
        assert_eq!(Hello::decode(&expected, 5407), None);
    }
}
