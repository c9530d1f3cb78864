//! The private data of a SIDR request or reply, by which our nodes know each other. Upstream's
//! transport sends none and ignores it.
//!
//! ```text
//! 0..4 "TIBA"   4 version   5 protection (0, none)   6..8 port MTU, big-endian
//! ```

use super::field;

const MARKER: [u8; 4] = *b"TIBA";
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Greeting {
    pub mtu: u16,
}

impl Greeting {
    pub fn encode(self) -> [u8; 8] {
        let [t, i, b, a] = MARKER;
        let [mtu_high, mtu_low] = self.mtu.to_be_bytes();
        [t, i, b, a, VERSION, 0, mtu_high, mtu_low]
    }

    /// Later versions only append, so any version is read.
    pub fn decode(private_data: &[u8]) -> Option<Self> {
        let mtu = u16::from_be_bytes(field(private_data, 6)?);
        private_data.starts_with(&MARKER).then_some(Self { mtu })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed_and_survive_padding() {
        let greeting = Greeting { mtu: 4096 };
        assert_eq!(&greeting.encode(), b"TIBA\x01\x00\x10\x00");
        assert_eq!(
            Greeting::decode(b"TIBA\x02\x00\x10\x00\x55\0\0"),
            Some(greeting)
        );
    }

    #[test]
    fn upstream_sends_none() {
        assert_eq!(Greeting::decode(&[0; 136]), None);
        assert_eq!(Greeting::decode(&[]), None);
    }
}
