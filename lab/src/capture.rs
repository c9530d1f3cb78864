//! The datagrams in a capture of a port, on either link layer.

use std::fs;
use std::path::Path;

use anyhow::Result;

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;
/// Debian 12's QEMU leaves it in front of each frame.
const VIRTIO_HEADER: usize = 12;
const ETHERNET_HEADER: usize = 14;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86DD;
/// `WIRE_PACKET` of `softib/wire.h`.
const INFINIBAND: u16 = 0x88B5;
const UDP: u8 = 17;
const ROCE_PORT: u16 = 4791;

const UD_SEND: u8 = 0x64;
const MULTICAST_QP: u32 = 0xFF_FFFF;
/// The key of rdma_cm's UDP port space. Management datagrams and IPoIB have others.
const RDMA_UDP_QKEY: u32 = 0x0123_4567;

/// A datagram of rdma_cm's UDP port space that a port has sent or received.
#[derive(Clone, Debug)]
pub struct Datagram {
    pub is_multicast: bool,
    /// Of the IP header or the global route header. InfiniBand unicast usually has neither.
    pub traffic_class: Option<u8>,
    /// Only on InfiniBand.
    pub service_level: Option<u8>,
    pub payload: Vec<u8>,
}

/// Every datagram so far in a file of [`Port::capture`](crate::Port::capture), oldest first.
pub fn datagrams(file: &Path) -> Result<Vec<Datagram>> {
    let bytes = fs::read(file)?;
    let mut rest = bytes.get(FILE_HEADER..).unwrap_or_default();
    let frames = std::iter::from_fn(|| {
        // QEMU may be writing the last record just now.
        let (header, body) = rest.split_at_checked(RECORD_HEADER)?;
        let length = u32::from_ne_bytes(field(header, 8)?) as usize;
        let frame;
        (frame, rest) = body.split_at_checked(length)?;
        frame.get(VIRTIO_HEADER..)
    });
    Ok(frames.filter_map(from_ethernet).collect())
}

fn from_ethernet(frame: &[u8]) -> Option<Datagram> {
    let packet = frame.get(ETHERNET_HEADER..)?;
    match u16::from_be_bytes(field(frame, 12)?) {
        IPV4 => {
            let [version_and_words, class] = field(packet, 0)?;
            let header = 4 * usize::from(version_and_words & 0xF);
            from_udp(*packet.get(9)?, packet.get(header..)?, class)
        }
        IPV6 => from_udp(*packet.get(6)?, packet.get(40..)?, class_of_ipv6(packet)?),
        INFINIBAND => from_infiniband(packet),
        _ => None,
    }
}

/// A global route header has the same layout.
fn class_of_ipv6(header: &[u8]) -> Option<u8> {
    Some((u16::from_be_bytes(field(header, 0)?) >> 4) as u8)
}

fn from_udp(protocol: u8, segment: &[u8], class: u8) -> Option<Datagram> {
    if protocol != UDP || u16::from_be_bytes(field(segment, 2)?) != ROCE_PORT {
        return None;
    }
    let length = u16::from_be_bytes(field(segment, 4)?).into();
    from_transport(segment.get(8..length)?, Some(class), None)
}

fn from_infiniband(packet: &[u8]) -> Option<Datagram> {
    let (service_level, is_global) = packet.get(1).map(|byte| (byte >> 4, byte & 3 == 3))?;
    let length = 4 * usize::from(u16::from_be_bytes(field(packet, 4)?) & 0x7FF);
    let body = packet.get(8..length)?;
    let (class, transport) = if is_global {
        (Some(class_of_ipv6(body)?), body.get(40..)?)
    } else {
        (None, body)
    };
    from_transport(transport, class, Some(service_level))
}

/// `packet` runs from the base transport header to the invariant checksum.
fn from_transport(
    packet: &[u8],
    traffic_class: Option<u8>,
    service_level: Option<u8>,
) -> Option<Datagram> {
    let [opcode, flags] = field(packet, 0)?;
    if opcode != UD_SEND || u32::from_be_bytes(field(packet, 12)?) != RDMA_UDP_QKEY {
        return None;
    }
    let padding_and_checksum = usize::from(flags >> 4 & 3) + 4;
    Some(Datagram {
        is_multicast: u32::from_be_bytes(field(packet, 4)?) & MULTICAST_QP == MULTICAST_QP,
        traffic_class,
        service_level,
        payload: packet.get(20..packet.len() - padding_and_checksum)?.into(),
    })
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
