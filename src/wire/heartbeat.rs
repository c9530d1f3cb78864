//! The heartbeat, by which two peers test the routes between them, and tell each other the result.
//!
//! ```text
//! 0..6 header   6 flags   7 path   8..24 sender   24..40 recipient   40..56 sender on path 1
//! 56..60 round   60..64 round heard   64..68 stamp   68..72 data queue pair   72..76 MTUs
//! 76..84 sizes heard   84 paths with a beacon   85 count of nodes   86 the ask's path   87 features
//! 88..104 the ask's relay   104.. node keys   then padding
//! ```

use std::net::IpAddr;

use super::own::PeerKind;
use super::path_set::{PATHS, PathSet};
use super::probe::NodeKey;
use super::{address_bytes, address_field, field};

const FIXED_BYTES: usize = 104;
/// The most node keys in a heartbeat, which must fit a sealed and relayed datagram of 512 bytes.
pub const MAX_NODES: usize = 64;

const ASK: u8 = 1;
const REPLY: u8 = 2;
const TEST: u8 = 4;
const LEAVING: u8 = 8;
const JUDGED: u8 = 16;
const MULTICAST_ONLY: u8 = 32;
const OLD_PEER: u8 = 64;
const READY: u8 = 128;

/// The feature of knowing bundles.
const BUNDLES: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Heartbeat {
    /// The sender and the recipient, by their addresses on path 0.
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
    pub(crate) alternate: Option<IpAddr>,
    /// The path on which this copy is sent, and the sender's data queue pair there.
    pub(crate) path: usize,
    pub(crate) data_qpn: u32,
    pub(crate) mtus: [Option<u16>; PATHS],
    pub(crate) role: Role,
    /// The sender's round for this recipient, and the recipient's round that it last heard.
    pub(crate) round: u32,
    pub(crate) round_heard: u32,
    /// Whether the round goes out on every route, so that a miss counts against the route.
    pub(crate) is_test: bool,
    /// The paths on which the sender has multicast a beacon since its last round.
    pub(crate) beacons: PathSet,
    /// What has lately come from the recipient on each path.
    pub(crate) heard: [Sizes; PATHS],
    /// Whether enough rounds have come for `heard` to show what does not arrive.
    pub(crate) is_judged: bool,
    /// Whether the sender has `iba_multicast: yes`.
    pub(crate) is_multicast_only: bool,
    /// Whether the sender uses multicast alone for now, for the sake of a peer that must.
    pub(crate) has_old_peer: bool,
    /// Whether the sender runs beside knet, and reaches every member of its ring.
    pub(crate) is_ready: bool,
    pub(crate) knows_bundles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Only tests a size.
    Filler,
    /// Asks for a reply. The stamp is the sender's clock in microseconds.
    Ask { stamp: u32 },
    /// Echoes an ask's stamp, and tells which way the ask came.
    Reply { stamp: u32, way: Way },
    /// The sender is shutting down.
    Leaving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    Path(usize),
    Relay(IpAddr),
}

/// The largest datagram of each kind that arrives, if any does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub unicast: Option<u16>,
    pub multicast: Option<u16>,
}

impl Heartbeat {
    /// Writes the heartbeat over the contents of `frame`. `nodes` are peers that the sender knows
    /// to take heartbeats.
    pub fn encode(&self, port: u16, nodes: &[NodeKey], frame: &mut Vec<u8>) {
        let (role, stamp, way) = match self.role {
            Role::Filler => (0, 0, Way::Path(0)),
            Role::Ask { stamp } => (ASK, stamp, Way::Path(0)),
            Role::Reply { stamp, way } => (REPLY, stamp, way),
            Role::Leaving => (LEAVING, 0, Way::Path(0)),
        };
        let (asked_on, relay) = match way {
            Way::Path(path) => (path, None),
            Way::Relay(relay) => (0, Some(relay)),
        };
        let flag = |is_set: bool, bit: u8| if is_set { bit } else { 0 };
        let flags = role
            | flag(self.is_test, TEST)
            | flag(self.is_judged, JUDGED)
            | flag(self.is_multicast_only, MULTICAST_ONLY)
            | flag(self.has_old_peer, OLD_PEER)
            | flag(self.is_ready, READY);
        let address = |address: Option<IpAddr>| address.map_or([0; 16], address_bytes);
        let nodes = &nodes[..nodes.len().min(MAX_NODES)];

        frame.clear();
        frame.extend(PeerKind::Heartbeat.header(port));
        frame.extend([flags, self.path as u8]);
        for it in [Some(self.from), Some(self.to), self.alternate] {
            frame.extend(address(it));
        }
        for number in [self.round, self.round_heard, stamp, self.data_qpn] {
            frame.extend(number.to_be_bytes());
        }
        let heard = self.heard.iter().flat_map(|it| [it.unicast, it.multicast]);
        for size in self.mtus.into_iter().chain(heard) {
            frame.extend(size.unwrap_or(0).to_be_bytes());
        }
        frame.extend([self.beacons.bits(), nodes.len() as u8, asked_on as u8]);
        frame.push(flag(self.knows_bundles, BUNDLES));
        frame.extend(address(relay));
        frame.extend(nodes.iter().flat_map(|node| node.0.to_be_bytes()));
    }

    pub fn decode(frame: &[u8], port: u16) -> Option<(Self, impl Iterator<Item = NodeKey>)> {
        let fixed: [u8; FIXED_BYTES] = field(frame, 0)?;
        let number = |offset| field(&fixed, offset).map(u32::from_be_bytes);
        let address = |offset| address_field(&fixed, offset).filter(|it| !it.is_unspecified());
        let size = |offset| {
            let size = field(&fixed, offset).map(u16::from_be_bytes);
            size.filter(|&size| size >= super::MTU_MIN)
        };
        let (flags, path, asked_on) = (fixed[6], usize::from(fixed[7]), usize::from(fixed[86]));
        let (has, stamp) = (|bit: u8| flags & bit != 0, number(64)?);
        let way = address(88).map_or(Way::Path(asked_on), Way::Relay);
        let role = match flags {
            _ if has(LEAVING) => Role::Leaving,
            _ if has(REPLY) => Role::Reply { stamp, way },
            _ if has(ASK) => Role::Ask { stamp },
            _ => Role::Filler,
        };
        let heartbeat = Self {
            from: address(8)?,
            to: address(24)?,
            alternate: address(40),
            path,
            data_qpn: number(68)?,
            mtus: [72, 74].map(size),
            role,
            round: number(56)?,
            round_heard: number(60)?,
            is_test: has(TEST),
            beacons: PathSet::from_bits(fixed[84]),
            heard: [76, 80].map(|offset| Sizes {
                unicast: size(offset),
                multicast: size(offset + 2),
            }),
            is_judged: has(JUDGED),
            is_multicast_only: has(MULTICAST_ONLY),
            has_old_peer: has(OLD_PEER),
            is_ready: has(READY),
            knows_bundles: fixed[87] & BUNDLES != 0,
        };
        let nodes = frame[FIXED_BYTES..].as_chunks().0.get(..fixed[85].into())?;
        let nodes = nodes.iter().map(|&key| NodeKey(u32::from_be_bytes(key)));
        let is_heartbeat = PeerKind::of(frame, port) == Some(PeerKind::Heartbeat);
        (is_heartbeat && path < PATHS && asked_on < PATHS).then_some((heartbeat, nodes))
    }
}

const _: () = assert!(
    FIXED_BYTES + 4 * MAX_NODES + super::relay::HEADER_BYTES + super::seal::OVERHEAD_BYTES <= 512
);

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped(last: u8) -> [u8; 16] {
        address_bytes([10, 0, 0, last].into())
    }

    fn bytes() -> Vec<u8> {
        let parts: [&[u8]; 8] = [
            b"\x48\x01\x1B\xA7\x15\x1D\xD6\x01",
            &mapped(1),
            &mapped(2),
            &[0; 16],
            b"\0\0\0\x07\0\0\x01\x02\0\0\0\x09\0\0\0\x12\x10\0\x04\0",
            b"\x08\0\0\0\0\0\x02\0\x02\x01\0\x01",
            &mapped(3),
            b"\x0A\0\0\x04",
        ];
        parts.concat()
    }

    #[test]
    fn the_bytes_are_fixed_and_survive_padding() {
        let sizes = |unicast, multicast| Sizes { unicast, multicast };
        let heartbeat = Heartbeat {
            from: [10, 0, 0, 1].into(),
            to: [10, 0, 0, 2].into(),
            alternate: None,
            path: 1,
            data_qpn: 18,
            mtus: [Some(4096), Some(1024)],
            role: Role::Reply {
                stamp: 9,
                way: Way::Relay([10, 0, 0, 3].into()),
            },
            round: 7,
            round_heard: 258,
            is_test: true,
            beacons: PathSet::only(1),
            heard: [sizes(Some(2048), None), sizes(None, Some(512))],
            is_judged: true,
            is_multicast_only: false,
            has_old_peer: true,
            is_ready: true,
            knows_bundles: true,
        };
        let (nodes, mut frame) = ([NodeKey(0x0A00_0004)], vec![9]);
        heartbeat.encode(5405, &nodes, &mut frame);
        assert_eq!(frame, bytes());
        frame.resize(1024, 0);
        let (decoded, listed) = Heartbeat::decode(&frame, 5405).unwrap();
        assert_eq!((decoded, Vec::from_iter(listed)), (heartbeat, nodes.into()));
    }

    #[test]
    fn a_cut_or_foreign_heartbeat_or_one_for_a_third_path_is_refused() {
        let frame = bytes();
        assert!((0..frame.len()).all(|len| Heartbeat::decode(&frame[..len], 5405).is_none()));
        assert!(Heartbeat::decode(&frame, 5407).is_none());
        for offset in [7, 86] {
            let mut altered = frame.clone();
            altered[offset] = 2;
            assert!(Heartbeat::decode(&altered, 5405).is_none());
        }
    }

    #[test]
    fn a_size_too_small_to_split_a_message_for_counts_as_none() {
        let mut frame = bytes();
        frame[72..74].copy_from_slice(&[0, 40]);
        assert_eq!(Heartbeat::decode(&frame, 5405).unwrap().0.mtus[0], None);
    }
}
