//! The fragments of a message that does not fit one datagram. All but the last are equally long.
//!
//! ```text
//! 0..6 header   6 index   7 count   8..12 message number   12..16 message length   16.. piece
//! ```

use super::field;
use super::own::Kind;

pub const HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fragment<'a> {
    pub index: u8,
    pub count: u8,
    pub number: u32,
    pub message_len: usize,
    pub piece: &'a [u8],
}

/// Splits a message into datagrams of `room` bytes. `None` if that takes more than 255.
pub fn split(
    message: &[u8],
    number: u32,
    room: usize,
) -> Option<impl ExactSizeIterator<Item = Fragment<'_>>> {
    let piece_max = room.checked_sub(HEADER_BYTES).filter(|&bytes| bytes > 0)?;
    let count = u8::try_from(message.len().div_ceil(piece_max))
        .ok()
        .filter(|&count| count > 0)?;
    let pieces = message.chunks(piece_bytes(message.len(), count));
    let message_len = message.len();
    Some((0..count).zip(pieces).map(move |(index, piece)| Fragment {
        index,
        count,
        number,
        message_len,
        piece,
    }))
}

fn piece_bytes(message_len: usize, count: u8) -> usize {
    message_len.div_ceil(count.into())
}

impl<'a> Fragment<'a> {
    pub fn header(&self, port: u16) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..6].copy_from_slice(&Kind::Fragment.header(port));
        header[6..8].copy_from_slice(&[self.index, self.count]);
        header[8..12].copy_from_slice(&self.number.to_be_bytes());
        header[12..].copy_from_slice(&(self.message_len as u32).to_be_bytes());
        header
    }

    /// `None` unless the piece has exactly the length that its index implies. So once every index
    /// has arrived, every byte of the message has been written.
    pub fn decode(frame: &'a [u8], port: u16) -> Option<Self> {
        let [index, count] = field(frame, 6)?;
        let fragment = Self {
            index,
            count,
            number: u32::from_be_bytes(field(frame, 8)?),
            message_len: u32::from_be_bytes(field(frame, 12)?) as usize,
            piece: frame.get(HEADER_BYTES..)?,
        };
        if Kind::of(frame, port)? != Kind::Fragment || index >= count {
            return None;
        }
        let rest = fragment.message_len.checked_sub(fragment.offset())?;
        (fragment.piece.len() == rest.min(piece_bytes(fragment.message_len, count)))
            .then_some(fragment)
    }

    /// The piece's offset in the message.
    pub fn offset(&self) -> usize {
        usize::from(self.index) * piece_bytes(self.message_len, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(message: &[u8], room: usize) -> Vec<Vec<u8>> {
        let fragments = split(message, 0x0102_0304, room).unwrap();
        fragments
            .map(|fragment| [&fragment.header(5405), fragment.piece].concat())
            .collect()
    }

    #[test]
    fn the_bytes_are_fixed() {
        let expected = [
            &b"\x45\x01\x1B\xA7\x15\x1D\x00\x02\x01\x02\x03\x04\0\0\0\x05hel"[..],
            b"\x45\x01\x1B\xA7\x15\x1D\x01\x02\x01\x02\x03\x04\0\0\0\x05lo",
        ];
        assert_eq!(frames(b"hello", 20), expected);
    }

    #[test]
    fn every_length_fits_its_datagrams_and_comes_back_whole() {
        let bytes: Vec<u8> = (0..=255).cycle().take(7 * 255).collect();
        for len in 1..=bytes.len() {
            let mut message = vec![0; len];
            let frames = frames(&bytes[..len], HEADER_BYTES + 7);
            for frame in &frames {
                assert!(frame.len() <= HEADER_BYTES + 7);
                let fragment = Fragment::decode(frame, 5405).unwrap();
                assert_eq!(usize::from(fragment.count), frames.len());
                message[fragment.offset()..][..fragment.piece.len()]
                    .copy_from_slice(fragment.piece);
            }
            assert_eq!(message, bytes[..len]);
        }
        assert!(split(&[0; 7 * 255 + 1], 0, HEADER_BYTES + 7).is_none());
        assert!(split(b"x", 0, HEADER_BYTES).is_none());
    }

    #[test]
    fn a_piece_that_does_not_fill_its_place_is_refused() {
        let frame = &frames(b"hello", 20)[1];
        assert!(Fragment::decode(&frame[..frame.len() - 1], 5405).is_none());
        assert!(Fragment::decode(&[frame, &b"!"[..]].concat(), 5405).is_none());
        for (offset, byte) in [(6, 2), (7, 0), (15, 0), (5, 0)] {
            let mut altered = frame.clone();
            altered[offset] = byte;
            assert!(Fragment::decode(&altered, 5405).is_none(), "byte {offset}");
        }
    }
}
