//! The transport's own frames, sent only when multicast seems to have failed.
//!
//! ```text
//! 0 kind   1 version   2..4 marker   4..6 mcastport   6 value   7..16 zero
//! ```
//!
//! To upstream's transport the kind is an unknown Totem type, which it logs and drops.

use super::field;

/// No shorter than any Totem header, which hosts read before they check a length.
pub const SIGNAL_BYTES: usize = 16;

/// Totem's types lie below these kinds, and corosync 3's marker above.
const KINDS: std::ops::RangeInclusive<u8> = 0x40..=0x6F;
const BEACON: u8 = 0x40;
const QUESTION: u8 = 0x41;
const ANSWER: u8 = 0x42;
const VERSION: u8 = 1;
const MARKER: [u8; 2] = [0x1B, 0xA7];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// A multicast that gives others something to hear.
    Beacon,
    /// To the token's target: do you hear the multicast of a node other than me?
    Question,
    Answer {
        hears_third: bool,
    },
}

/// Whether the frame is one of the transport's own, of this or any later version.
pub fn is_ours(frame: &[u8]) -> bool {
    frame.first().is_some_and(|kind| KINDS.contains(kind)) && field(frame, 2) == Some(MARKER)
}

impl Signal {
    pub fn encode(self, port: u16) -> [u8; SIGNAL_BYTES] {
        let (kind, value) = match self {
            Self::Beacon => (BEACON, 0),
            Self::Question => (QUESTION, 0),
            Self::Answer { hears_third } => (ANSWER, hears_third.into()),
        };
        let mut frame = [0; SIGNAL_BYTES];
        let [port_high, port_low] = port.to_be_bytes();
        frame[..7].copy_from_slice(&[
            kind, VERSION, MARKER[0], MARKER[1], port_high, port_low, value,
        ]);
        frame
    }

    /// `None` also for another cluster's signal: the port is no part of a group's identity.
    pub fn decode(frame: &[u8], port: u16) -> Option<Self> {
        let [kind, version, _, _, port_high, port_low, value, ..] =
            field::<SIGNAL_BYTES>(frame, 0)?;
        if !is_ours(frame) || version != VERSION || [port_high, port_low] != port.to_be_bytes() {
            return None;
        }
        match kind {
            BEACON => Some(Self::Beacon),
            QUESTION => Some(Self::Question),
            ANSWER => Some(Self::Answer {
                hears_third: value != 0,
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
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
