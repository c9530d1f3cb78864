//! Ping's messages. Numbers are big-endian, and any padding is ignored.

use std::net::{IpAddr, Ipv6Addr};

use totemiba::wire::address_bytes;

/// The start of every message. The last byte is the version.
const MAGIC: &[u8; 8] = b"ibaping\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Multicast by a node that has no list of the others.
    Hello,
    Query,
    UnicastAnswer,
    MulticastAnswer,
}

/// An answer repeats all of its query but the kind and the sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub kind: Kind,
    pub sender: IpAddr,
    /// A random number that identifies the querying process.
    pub session: u64,
    pub sequence: u32,
    /// The time until the next query, or zero in the last one.
    pub ms_to_next: u32,
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        [
            &MAGIC[..],
            &[self.kind as u8],
            &address_bytes(self.sender),
            &self.session.to_be_bytes(),
            &self.sequence.to_be_bytes(),
            &self.ms_to_next.to_be_bytes(),
        ]
        .concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        use Kind::{Hello, MulticastAnswer, Query, UnicastAnswer};
        let (&kind, rest) = bytes.strip_prefix(MAGIC)?.split_first()?;
        let (sender, rest) = rest.split_first_chunk::<16>()?;
        let (session, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        Some(Self {
            kind: *[Hello, Query, UnicastAnswer, MulticastAnswer].get(usize::from(kind))?,
            sender: Ipv6Addr::from(*sender).to_canonical(),
            session: u64::from_be_bytes(*session),
            sequence: u32::from_be_bytes(*sequence),
            ms_to_next: u32::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

/// The SIDR private data by which two pings recognise each other.
pub fn greeting(mtu: u16) -> Vec<u8> {
    [&MAGIC[..], &mtu.to_be_bytes()].concat()
}

/// The peer's MTU, or `None` if the peer is not a ping.
pub fn greeting_mtu(private_data: &[u8]) -> Option<u16> {
    let mtu = private_data.strip_prefix(MAGIC)?.first_chunk()?;
    Some(u16::from_be_bytes(*mtu))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_message_is_read() {
        for sender in ["192.0.2.1", "2001:db8::1"] {
            let message = Message {
                kind: Kind::MulticastAnswer,
                sender: sender.parse().unwrap(),
                session: u64::MAX - 1,
                sequence: 7,
                ms_to_next: 200,
            };
            let mut bytes = message.encode();
            assert!((0..bytes.len()).all(|len| Message::decode(&bytes[..len]).is_none()));
            bytes.resize(1024, 0);
            assert_eq!(Message::decode(&bytes), Some(message));
            bytes[MAGIC.len()] = 4;
            assert_eq!(Message::decode(&bytes), None);
        }
        assert_eq!(greeting_mtu(&greeting(2048)), Some(2048));
        assert_eq!(greeting_mtu(&[0; 136]), None);
    }
}
