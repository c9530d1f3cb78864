//! The health probe. A node with two paths sends it on both, to the group and the token's target.
//!
//! ```text
//! 0..6 header   6 path   7 paths that are up   8..12 round   12..16 node
//! 16..32 address on path 1 (IPv4-mapped; zero if unknown)
//! then for each peer: 0..4 node   4 paths of its multicast   5 paths of its unicast
//! ```

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::own::Kind;
use super::path_set::{PATHS, PathSet};
use super::{address_bytes, address_field, field};

const FIXED_BYTES: usize = 32;
const REPORT_BYTES: usize = 6;
/// The most peer reports in a probe. They fit an MTU of 1024 bytes, with room to spare.
pub const MAX_REPORTS: usize = 144;
pub const MAX_BYTES: usize = FIXED_BYTES + MAX_REPORTS * REPORT_BYTES;

/// Names a node by its address on path 0, which is how Totem names the token's target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeKey(pub u32);

/// Prints the key as an IPv4 address. On an IPv6 ring it is only a hash.
impl fmt::Display for NodeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv4Addr::from_bits(self.0).fmt(f)
    }
}

impl From<IpAddr> for NodeKey {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_bits(),
            // FNV-1a.
            IpAddr::V6(address) => address
                .octets()
                .into_iter()
                .fold(0x811C_9DC5, |hash, byte| {
                    (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
                }),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub path: usize,
    /// The paths that the sender itself finds usable.
    pub up: PathSet,
    /// The probe's number. It is the same on both paths, so a receiver can see one fall behind.
    pub round: u32,
    pub node: NodeKey,
    pub alternate: Option<IpAddr>,
}

/// The paths on which a peer's probes arrive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reception {
    pub multicast: PathSet,
    pub unicast: PathSet,
}

impl Probe {
    /// Writes the probe over the contents of `frame`.
    pub fn encode(
        self,
        port: u16,
        reports: impl Iterator<Item = (NodeKey, Reception)>,
        frame: &mut Vec<u8>,
    ) {
        frame.clear();
        frame.extend(Kind::Probe.header(port));
        frame.extend([self.path as u8, self.up.bits()]);
        frame.extend(self.round.to_be_bytes());
        frame.extend(self.node.0.to_be_bytes());
        frame.extend(self.alternate.map_or([0; 16], address_bytes));
        for (node, reception) in reports.take(MAX_REPORTS) {
            frame.extend(node.0.to_be_bytes());
            frame.extend([reception.multicast.bits(), reception.unicast.bits()]);
        }
    }

    pub fn decode(frame: &[u8], port: u16) -> Option<(Self, Reports<'_>)> {
        let [path, up] = field(frame, 6)?;
        let alternate = address_field(frame, 16)?;
        let probe = Self {
            path: path.into(),
            up: PathSet::from_bits(up),
            round: u32::from_be_bytes(field(frame, 8)?),
            node: NodeKey(u32::from_be_bytes(field(frame, 12)?)),
            alternate: (!alternate.is_unspecified()).then_some(alternate),
        };
        let valid = Kind::of(frame, port) == Some(Kind::Probe) && probe.path < PATHS;
        valid.then_some((probe, Reports(frame.get(FIXED_BYTES..)?)))
    }
}

#[derive(Clone, Copy)]
pub struct Reports<'a>(&'a [u8]);

impl Reports<'_> {
    pub fn about(self, node: NodeKey) -> Option<Reception> {
        let mut reports = self.0.chunks_exact(REPORT_BYTES);
        let report = reports.find(|report| report.starts_with(&node.0.to_be_bytes()))?;
        let [multicast, unicast] = field(report, 4)?.map(PathSet::from_bits);
        Some(Reception { multicast, unicast })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: [u8; 38] = [
        0x43, 1, 0x1B, 0xA7, 0x15, 0x1D, 1, 2, 0, 0, 1, 2, 10, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        0, 0xFF, 0xFF, 10, 0, 1, 1, 10, 0, 0, 2, 3, 1,
    ];

    fn key(last: u8) -> NodeKey {
        IpAddr::from([10, 0, 0, last]).into()
    }

    #[test]
    fn the_bytes_are_fixed() {
        let alternate = Some([10, 0, 1, 1].into());
        let probe = Probe {
            path: 1,
            up: PathSet::only(1),
            round: 258,
            node: key(1),
            alternate,
        };
        let reception = Reception {
            multicast: PathSet::BOTH,
            unicast: PathSet::only(0),
        };
        let mut frame = vec![9];
        probe.encode(5405, [(key(2), reception)].into_iter(), &mut frame);
        assert_eq!(frame, BYTES);
        let (decoded, reports) = Probe::decode(&BYTES, 5405).unwrap();
        assert_eq!(
            (decoded, reports.about(key(2)), reports.about(key(3))),
            (probe, Some(reception), None)
        );
    }

    #[test]
    fn a_cut_or_foreign_probe_gives_no_more_than_it_holds() {
        for len in 0..BYTES.len() {
            let report =
                Probe::decode(&BYTES[..len], 5405).map(|(_, reports)| reports.about(key(2)));
            assert_eq!(report, (len >= FIXED_BYTES).then_some(None));
        }
        assert!(Probe::decode(&BYTES, 5407).is_none());
        let mut third_path = BYTES;
        third_path[6] = 2;
        assert!(Probe::decode(&third_path, 5405).is_none());
    }

    #[test]
    fn an_ipv6_address_is_hashed() {
        assert_eq!(NodeKey::from(IpAddr::from([0; 16])), NodeKey(0x6969_1905));
    }
}
