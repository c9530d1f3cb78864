//! The replay handshake: a session proves that it is live by echoing a challenge. A hello is always
//! sealed and multicast, and has one note for each session that it addresses.
//!
//! ```text
//! 0..6 header   6..8 zero   8..16 next unicast counter   16..32 sender's address
//! then for each note: 0..16 the session that it is for   16..24 challenge   24..32 echo
//! ```

use std::net::IpAddr;
use std::num::NonZeroU64;

use super::own::Kind;
use super::seal::SessionId;
use super::{address_bytes, address_field, field};

/// The most notes that fit a sealed datagram at an MTU of 512 bytes.
pub const MAX_NOTES: usize = 13;
const HEAD_BYTES: usize = 32;
pub const NOTE_BYTES: usize = 32;

/// A challenge is a counter, so a session never issues the same one twice.
pub type Challenge = NonZeroU64;

/// The challenge and the echo for one other session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Note {
    pub to: SessionId,
    pub challenge: Option<Challenge>,
    pub echo: Option<Challenge>,
}

impl Note {
    pub fn encode(self) -> [u8; NOTE_BYTES] {
        let bytes = |number: Option<Challenge>| number.map_or(0, Challenge::get).to_be_bytes();
        let mut note = [0; NOTE_BYTES];
        note[..16].copy_from_slice(&self.to);
        note[16..24].copy_from_slice(&bytes(self.challenge));
        note[24..].copy_from_slice(&bytes(self.echo));
        note
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello<'a> {
    pub unicast_counter: u64,
    pub address: IpAddr,
    pub notes: &'a [[u8; NOTE_BYTES]],
}

impl<'a> Hello<'a> {
    /// Returns the frame's fixed head and its notes.
    pub fn encode(&self, port: u16) -> ([u8; HEAD_BYTES], &'a [u8]) {
        let mut head = [0; HEAD_BYTES];
        head[..6].copy_from_slice(&Kind::Hello.header(port));
        head[8..16].copy_from_slice(&self.unicast_counter.to_be_bytes());
        head[16..].copy_from_slice(&address_bytes(self.address));
        (head, self.notes.as_flattened())
    }

    pub fn decode(frame: &'a [u8], port: u16) -> Option<Self> {
        Kind::of(frame, port).filter(|&kind| kind == Kind::Hello)?;
        Some(Self {
            unicast_counter: u64::from_be_bytes(field(frame, 8)?),
            address: address_field(frame, 16)?,
            notes: frame.get(HEAD_BYTES..)?.as_chunks().0,
        })
    }

    pub fn note_to(&self, session: &SessionId) -> Option<Note> {
        let note = self.notes.iter().find(|note| note.starts_with(session))?;
        let number = |offset| Challenge::new(u64::from_be_bytes(field(note, offset)?));
        Some(Note {
            to: *session,
            challenge: number(16),
            echo: number(24),
        })
    }
}

const _: () = assert!(HEAD_BYTES + MAX_NOTES * NOTE_BYTES + super::seal::OVERHEAD_BYTES <= 512);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        let note = Note {
            to: [0xBB; 16],
            challenge: Challenge::new(7),
            echo: None,
        };
        let hello = Hello {
            unicast_counter: 258,
            address: [10, 0, 0, 1].into(),
            notes: &[note.encode()],
        };
        let expected = [
            &b"\x47\x01\x1B\xA7\x15\x1D\0\0\0\0\0\0\0\0\x01\x02"[..],
            b"\0\0\0\0\0\0\0\0\0\0\xFF\xFF\x0A\0\0\x01",
            &[0xBB; 16],
            b"\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0\0",
        ]
        .concat();
        let (head, notes) = hello.encode(5405);
        assert_eq!([&head, notes].concat(), expected);
        assert_eq!(Hello::decode(&expected, 5405), Some(hello));
        assert_eq!(hello.note_to(&[0xBB; 16]), Some(note));
        assert_eq!(hello.note_to(&[0xAA; 16]), None);
        assert_eq!(
            Hello::decode(&expected[..63], 5405),
            Some(Hello {
                notes: &[],
                ..hello
            })
        );
        assert_eq!(Hello::decode(&expected[..31], 5405), None);
        assert_eq!(Hello::decode(&expected, 5407), None);
    }
}
