//! A token that goes by multicast, because no path carries unicast to its target.
//!
//! ```text
//! 0..6 header   6..10 target node   10..16 zero   16.. the token
//! ```

use super::field;
use super::own::Kind;
use super::probe::NodeKey;

pub const TOKEN_OFFSET: usize = 16;

/// Writes the tunnel frame over the contents of `frame`.
pub fn wrap(port: u16, target: NodeKey, token: &[u8], frame: &mut Vec<u8>) {
    frame.clear();
    frame.extend(Kind::Tunnel.header(port));
    frame.extend(target.0.to_be_bytes());
    frame.resize(TOKEN_OFFSET, 0);
    frame.extend_from_slice(token);
}

/// Returns the target node and the token.
pub fn unwrap(frame: &[u8], port: u16) -> Option<(NodeKey, &[u8])> {
    let target = NodeKey(u32::from_be_bytes(field(frame, 6)?));
    (Kind::of(frame, port)? == Kind::Tunnel).then_some((target, frame.get(TOKEN_OFFSET..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        let (mut frame, target) = (vec![9], NodeKey(0x0A00_0002));
        wrap(5405, target, b"token", &mut frame);
        assert_eq!(
            frame,
            b"\x44\x01\x1B\xA7\x15\x1D\x0A\0\0\x02\0\0\0\0\0\0token"
        );
        assert_eq!(unwrap(&frame, 5405), Some((target, &b"token"[..])));
        assert_eq!(unwrap(&frame, 5407), None);
        assert_eq!(unwrap(&frame[..15], 5405), None);
    }
}
