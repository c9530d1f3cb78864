//! The frames with which nodes diagnose a suspected multicast failure.
//!
//! ```text
//! 0..6 header   6 value   7..16 zero   and in a signed beacon: 16..32 sender   32.. padding
//! ```

use std::net::IpAddr;

use super::own::{HEADER_BYTES, Kind};
use super::{address_bytes, address_field, field};

/// A signal is as long as any Totem header, which hosts read before they check a length.
pub const SIGNAL_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A multicast by which other nodes can test their reception.
    Beacon,
    /// Asks the token's target whether it receives multicast from any node but the asker.
    Question,
    Answer {
        hears_third: bool,
    },
}

impl Signal {
    pub fn encode(self, port: u16) -> [u8; SIGNAL_BYTES] {
        let (kind, value) = match self {
            Self::Beacon => (Kind::Beacon, 0),
            Self::Question => (Kind::Question, 0),
            Self::Answer { hears_third } => (Kind::Answer, hears_third.into()),
        };
        let mut frame = [0; SIGNAL_BYTES];
        frame[..HEADER_BYTES].copy_from_slice(&kind.header(port));
        frame[HEADER_BYTES] = value;
        frame
    }

    pub fn decode(frame: &[u8], port: u16) -> Option<Self> {
        let value = field::<SIGNAL_BYTES>(frame, 0)?[HEADER_BYTES];
        match Kind::of(frame, port)? {
            Kind::Beacon => Some(Self::Beacon),
            Kind::Question => Some(Self::Question),
            Kind::Answer => Some(Self::Answer {
                hears_third: value != 0,
            }),
            _ => None,
        }
    }
}

/// Writes a beacon that names its sender over the contents of `frame`.
pub(crate) fn write_signed_beacon(port: u16, sender: IpAddr, frame: &mut Vec<u8>) {
    frame.clear();
    frame.extend(Signal::Beacon.encode(port));
    frame.extend(address_bytes(sender));
}

/// The sender that a beacon names, by its address on path 0.
pub(crate) fn beacon_sender(beacon: &[u8]) -> Option<IpAddr> {
    address_field(beacon, SIGNAL_BYTES)
}

/// As [`beacon_sender`], for a frame that may be anything, with any `mcastport`.
pub(crate) fn sender_on_any_port(frame: &[u8]) -> Option<IpAddr> {
    let port = u16::from_be_bytes(field(frame, 4)?);
    beacon_sender(frame).filter(|_| Signal::decode(frame, port) == Some(Signal::Beacon))
}

#[cfg(test)]
mod tests {
    use super::super::own::is_ours;
    use super::*;

    #[test]
    fn the_bytes_are_fixed() {
        for (signal, kind, value) in [
            (Signal::Beacon, 0x40, 0),
            (Signal::Question, 0x41, 0),
            (Signal::Answer { hears_third: false }, 0x42, 0),
            (Signal::Answer { hears_third: true }, 0x42, 1),
        ] {
            let bytes = [
                kind, 1, 0x1B, 0xA7, 0x15, 0x1D, value, 0, 0, 0, 0, 0, 0, 0, 0, 0,
            ];
            assert_eq!(signal.encode(5405), bytes);
            assert_eq!(Signal::decode(&bytes, 5405), Some(signal));
        }
    }

    #[test]
    fn a_signed_beacon_is_still_a_beacon() {
        let (sender, mut frame) = ([10, 0, 0, 1].into(), vec![9]);
        write_signed_beacon(5405, sender, &mut frame);
        assert_eq!(frame[16..], *b"\0\0\0\0\0\0\0\0\0\0\xFF\xFF\x0A\0\0\x01");
        assert_eq!(Signal::decode(&frame, 5405), Some(Signal::Beacon));
        assert_eq!(beacon_sender(&frame), Some(sender));
        assert_eq!(beacon_sender(&Signal::Beacon.encode(5405)), None);
    }

    #[test]
    fn other_ports_versions_and_lengths_are_ours_but_mean_nothing() {
        let beacon = Signal::Beacon.encode(5405);
        let mut later = beacon;
        later[1] = 2;
        for (frame, port) in [(&beacon[..], 5407), (&later, 5405), (&beacon[..15], 5405)] {
            assert!(is_ours(frame));
            assert_eq!(Signal::decode(frame, port), None);
        }
        assert!(!is_ours(b"hello"));
    }
}
