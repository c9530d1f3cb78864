//! The private data of a SIDR request or reply, which identifies a totemiba node. Upstream's
//! transport sends none and ignores it.
//!
//! ```text
//! 0..4 "TIBA"   4 version   5 protection   6..8 the largest datagram that the node takes
//! 8 features   9..12 zero   12..16 data queue pair   16..32 the node's address on path 0
//! ```

use std::net::IpAddr;

use super::seal::Protection;
use super::{address_bytes, address_field, field};

const MARKER: [u8; 4] = *b"TIBA";
const VERSION: u8 = 1;
/// The feature of knowing heartbeats, relays and unicast copies.
const HEARTBEATS: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub protection: Protection,
    pub mtu: u16,
}

impl Greeting {
    pub fn encode(self) -> [u8; 8] {
        let mut bytes = [0; 8];
        bytes[..4].copy_from_slice(&MARKER);
        bytes[4..6].copy_from_slice(&[VERSION, self.protection as u8]);
        bytes[6..].copy_from_slice(&self.mtu.to_be_bytes());
        bytes
    }

    /// The MTU, unless it is too small to be any port's.
    pub(crate) fn usable_mtu(self) -> Option<u16> {
        Some(self.mtu).filter(|&mtu| mtu >= super::MTU_MIN)
    }

    /// Accepts any version, since later ones only append fields.
    pub fn decode(private_data: &[u8]) -> Option<Self> {
        let mtu = u16::from_be_bytes(field(private_data, 6)?);
        let [code] = field(private_data, 5)?;
        let known = Protection::ALL.get(usize::from(code));
        let protection = *known.unwrap_or(&Protection::Require);
        private_data
            .starts_with(&MARKER)
            .then_some(Self { protection, mtu })
    }
}

/// What a node that knows heartbeats appends to its [`Greeting`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Introduction {
    pub data_qpn: u32,
    /// `None` while the node has no address on path 0.
    pub node: Option<IpAddr>,
}

impl Introduction {
    pub fn encode(self, greeting: Greeting) -> [u8; 32] {
        let mut bytes = [0; 32];
        bytes[..8].copy_from_slice(&greeting.encode());
        bytes[8] = HEARTBEATS;
        bytes[12..16].copy_from_slice(&self.data_qpn.to_be_bytes());
        bytes[16..].copy_from_slice(&self.node.map_or([0; 16], address_bytes));
        bytes
    }

    pub fn decode(private_data: &[u8]) -> Option<Self> {
        let [features] = field(private_data, 8)?;
        Greeting::decode(private_data).filter(|_| features & HEARTBEATS != 0)?;
        Some(Self {
            data_qpn: u32::from_be_bytes(field(private_data, 12)?),
            node: Some(address_field(private_data, 16)?).filter(|it| !it.is_unspecified()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed_and_survive_padding() {
        let greeting = Greeting {
            protection: Protection::Send,
            mtu: 4096,
        };
        assert_eq!(&greeting.encode(), b"TIBA\x01\x02\x10\x00");
        assert_eq!(
            Greeting::decode(b"TIBA\x02\x02\x10\x00\x55\0\0"),
            Some(greeting)
        );
    }

    #[test]
    fn an_introduction_follows_a_greeting_that_the_first_release_can_read() {
        let greeting = Greeting {
            protection: Protection::Off,
            mtu: 1024,
        };
        let introduction = Introduction {
            data_qpn: 258,
            node: Some([10, 0, 0, 1].into()),
        };
        let mut bytes = introduction.encode(greeting);
        assert_eq!(bytes[..16], *b"TIBA\x01\0\x04\0\x01\0\0\0\0\0\x01\x02");
        assert_eq!(bytes[16..], *b"\0\0\0\0\0\0\0\0\0\0\xFF\xFF\x0A\0\0\x01");
        assert_eq!(Introduction::decode(&bytes), Some(introduction));
        bytes[8..].fill(0);
        assert_eq!(
            (Greeting::decode(&bytes), Introduction::decode(&bytes)),
            (Some(greeting), None)
        );
    }

    #[test]
    fn upstream_sends_none() {
        assert_eq!(Greeting::decode(&[0; 136]), None);
        assert_eq!(Greeting::decode(&[]), None);
    }
}
