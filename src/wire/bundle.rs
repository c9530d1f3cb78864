//! Several of a token visit's messages in one frame, and the token with them.
//!
//! ```text
//! 0..6 header   6..8 the token's length   8..12 its target   12.. messages, then the token
//! ```
//!
//! Each message follows its length in two bytes.

use super::field;
use super::own::PeerKind;
use super::probe::NodeKey;

pub const HEADER_BYTES: usize = 12;
pub(crate) const LENGTH_BYTES: usize = 2;

/// Whether one of the transport's own frames is a bundle.
pub(crate) fn is_bundle(frame: &[u8]) -> bool {
    frame.first() == Some(&(PeerKind::Bundle as u8))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Bundle<'a> {
    pub messages: Messages<'a>,
    /// The token, and the node that it is for.
    pub token: Option<(NodeKey, &'a [u8])>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Messages<'a>(&'a [u8]);

/// The first of a sound bundle's messages, as all the bytes from its start, and its length.
#[inline]
pub(crate) fn first_with_rest(messages: &[u8]) -> (&[u8], usize) {
    let (len, rest) = messages.split_at(LENGTH_BYTES);
    (rest, u16::from_be_bytes([len[0], len[1]]).into())
}

/// Writes a message at the start of `room`, if it fits. Returns how many bytes that took.
#[inline]
pub(crate) fn write_message(message: &[u8], room: &mut [u8]) -> Option<usize> {
    let (len, body) = room.split_first_chunk_mut()?;
    *len = u16::try_from(message.len()).ok()?.to_be_bytes();
    body.get_mut(..message.len())?.copy_from_slice(message);
    Some(LENGTH_BYTES + message.len())
}

impl<'a> Iterator for Messages<'a> {
    type Item = &'a [u8];

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (len, rest) = self.0.split_first_chunk()?;
        let message;
        (message, self.0) = rest.split_at_checked(u16::from_be_bytes(*len).into())?;
        Some(message)
    }
}

impl<'a> Bundle<'a> {
    /// `None` unless the messages and the token fill the frame exactly.
    #[inline]
    pub fn decode(frame: &'a [u8], port: u16) -> Option<Self> {
        let token_len = usize::from(u16::from_be_bytes(field(frame, 6)?));
        let target = NodeKey(u32::from_be_bytes(field(frame, 8)?));
        let body = &frame[HEADER_BYTES..];
        let (messages, token) = body.split_at(body.len().checked_sub(token_len)?);
        let mut rest = Messages(messages);
        while rest.next().is_some() {}
        (rest.0.is_empty() && PeerKind::Bundle.begins(frame, port)).then_some(Self {
            messages: Messages(messages),
            token: (token_len > 0).then_some((target, token)),
        })
    }
}

/// A bundle that is being written. Each message, and the token, must be shorter than 64 KiB.
pub struct Draft {
    frame: Vec<u8>,
    /// The number of messages.
    count: usize,
}

impl Draft {
    pub fn with_capacity(bytes: usize) -> Self {
        let mut frame = Vec::with_capacity(bytes);
        frame.resize(HEADER_BYTES, 0);
        Self { frame, count: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The length of its frame.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.frame.len()
    }

    #[inline]
    pub fn push(&mut self, message: &[u8]) {
        self.frame.extend((message.len() as u16).to_be_bytes());
        self.frame.extend_from_slice(message);
        self.count += 1;
    }

    /// Nothing may be pushed after the token.
    pub fn end_with(&mut self, target: NodeKey, token: &[u8]) {
        self.frame[6..8].copy_from_slice(&(token.len() as u16).to_be_bytes());
        self.frame[8..12].copy_from_slice(&target.0.to_be_bytes());
        self.frame.extend_from_slice(token);
    }

    /// The frame, for a path with this `mcastport`. A lone message is its own frame.
    #[inline]
    pub fn frame(&mut self, port: u16) -> &[u8] {
        let has_token = self.frame[6..8] != [0, 0];
        if self.count == 1 && !has_token {
            return &self.frame[HEADER_BYTES + LENGTH_BYTES..];
        }
        self.frame[..6].copy_from_slice(&PeerKind::Bundle.header(port));
        &self.frame
    }

    #[inline]
    pub fn clear(&mut self) {
        self.frame.truncate(HEADER_BYTES);
        self.frame[6..HEADER_BYTES].fill(0);
        self.count = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: NodeKey = NodeKey(0x0A00_0002);

    fn draft() -> Draft {
        let mut draft = Draft::with_capacity(0);
        draft.push(b"one");
        draft.push(b"two!");
        draft.end_with(TARGET, b"token");
        draft
    }

    #[test]
    fn the_bytes_are_fixed() {
        let mut draft = draft();
        let frame = draft.frame(5405);
        let expected = b"\x4A\x01\x1B\xA7\x15\x1D\0\x05\x0A\0\0\x02\0\x03one\0\x04two!token";
        assert_eq!(frame, expected);
        let bundle = Bundle::decode(frame, 5405).unwrap();
        assert_eq!(Vec::from_iter(bundle.messages), [&b"one"[..], b"two!"]);
        assert_eq!(bundle.token, Some((TARGET, &b"token"[..])));
        assert_eq!(Bundle::decode(frame, 5407), None);

        draft.clear();
        draft.push(b"x");
        assert_eq!(draft.frame(5405), b"x");
        draft.push(b"y");
        let frame = draft.frame(5405);
        assert_eq!(frame, b"\x4A\x01\x1B\xA7\x15\x1D\0\0\0\0\0\0\0\x01x\0\x01y");
        assert_eq!(Bundle::decode(frame, 5405).unwrap().token, None);
    }

    #[test]
    fn lengths_that_do_not_add_up_are_refused() {
        let frame = draft().frame(5405).to_vec();
        for (offset, byte) in [(7, 4), (7, 6), (6, 1), (13, 4), (18, 3), (17, 1)] {
            let mut altered = frame.clone();
            altered[offset] = byte;
            assert_eq!(Bundle::decode(&altered, 5405), None, "byte {offset}");
        }
    }
}
