//! The private data of a SIDR request or reply, which identifies a totemiba node. Upstream's
//! transport sends none and ignores it.
//!
//! ```text
//! 0..4 "TIBA"   4 version   5 protection   6..8 the largest datagram that the node takes
//! ```

use super::field;
use super::seal::Protection;

const MARKER: [u8; 4] = *b"TIBA";
const VERSION: u8 = 1;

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
    fn upstream_sends_none() {
        assert_eq!(Greeting::decode(&[0; 136]), None);
        assert_eq!(Greeting::decode(&[]), None);
    }
}
