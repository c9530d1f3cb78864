//! A capture of a port on either link layer: its datagrams, and its form for Wireshark.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::LinkLayer;

const FILE_HEADER: usize = 24;
const RECORD_HEADER: usize = 16;
/// Debian 12's QEMU leaves it in front of each frame.
const VIRTIO_HEADER: usize = 12;
const ERF_HEADER: usize = 16;
const ETHERNET_HEADER: usize = 14;
/// It ends an InfiniBand packet on a real cable.
const VARIANT_CHECKSUM: usize = 2;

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

/// One frame of a pcap file.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Since 1970.
    pub time: Duration,
    pub frame: Vec<u8>,
}

/// Every datagram so far in a file of [`Port::capture`](crate::Port::capture), oldest first.
pub fn datagrams(file: &Path) -> Result<Vec<Datagram>> {
    let records = records(file)?;
    let frames = records.iter().map(|record| record.frame.as_slice());
    Ok(frames.filter_map(from_ethernet).collect())
}

/// Rewrites a file of [`Port::capture`](crate::Port::capture) as a capture on a real cable would
/// be, which Wireshark can read. Returns the new file.
pub fn as_on_a_cable(file: &Path, link_layer: LinkLayer) -> Result<PathBuf> {
    let mut records = records(file)?;
    if link_layer == LinkLayer::InfiniBand {
        records.retain(|record| field(&record.frame, 12) == Some(INFINIBAND.to_be_bytes()));
        for Record { frame, .. } in &mut records {
            frame.drain(..ETHERNET_HEADER);
            frame.truncate(infiniband_length(frame).context("a packet has no header")?);
            frame.extend([0; VARIANT_CHECKSUM]);
        }
    }
    let rewritten = file.with_extension("cable.pcap");
    write(&rewritten, link_layer, &records)?;
    Ok(rewritten)
}

/// Writes a pcap file of Ethernet frames, or of InfiniBand packets in ERF records as `ibdump` does.
pub fn write(file: &Path, link_layer: LinkLayer, records: &[Record]) -> Result<()> {
    let link_type = match link_layer {
        LinkLayer::Roce => 1,
        LinkLayer::InfiniBand => 197,
    };
    // The magic number, version 2.4, two unused words and the snapshot length.
    let header: [u32; 6] = [0xA1B2_C3D4, 0x0004_0002, 0, 0, 0xFFFF, link_type];
    let mut bytes = header.map(u32::to_le_bytes).concat();
    for record in records {
        let prefix = match link_layer {
            LinkLayer::Roce => Vec::new(),
            LinkLayer::InfiniBand => erf_header(record),
        };
        let length = (prefix.len() + record.frame.len()) as u32;
        let (seconds, micros) = (record.time.as_secs(), record.time.subsec_micros());
        let header = [seconds as u32, micros, length, length];
        bytes.extend(header.map(u32::to_le_bytes).concat());
        bytes.extend(prefix.iter().chain(&record.frame));
    }
    Ok(fs::write(file, bytes)?)
}

fn erf_header(record: &Record) -> Vec<u8> {
    // The type for InfiniBand, and the flag for records of varying length.
    const TYPE_AND_FLAGS: [u8; 2] = [21, 4];
    let fixed_point = (record.time.as_nanos() << 32) / 1_000_000_000;
    let length = record.frame.len();
    let lengths = [ERF_HEADER + length, 0, length];
    let mut header = Vec::from((fixed_point as u64).to_le_bytes());
    header.extend(TYPE_AND_FLAGS);
    header.extend(lengths.map(|it| (it as u16).to_be_bytes()).concat());
    header
}

fn records(file: &Path) -> Result<Vec<Record>> {
    let bytes = fs::read(file)?;
    let mut rest = bytes.get(FILE_HEADER..).unwrap_or_default();
    let records = std::iter::from_fn(|| {
        // QEMU may be writing the last record just now.
        let (header, body) = rest.split_at_checked(RECORD_HEADER)?;
        let word = |at| field(header, at).map(u32::from_ne_bytes);
        let frame;
        (frame, rest) = body.split_at_checked(word(8)? as usize)?;
        Some(Record {
            time: Duration::new(word(0)?.into(), word(4)? * 1000),
            frame: frame.get(VIRTIO_HEADER..)?.into(),
        })
    });
    Ok(records.collect())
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

/// From the local route header to the invariant checksum.
fn infiniband_length(packet: &[u8]) -> Option<usize> {
    Some(4 * usize::from(u16::from_be_bytes(field(packet, 4)?) & 0x7FF))
}

fn from_infiniband(packet: &[u8]) -> Option<Datagram> {
    let (service_level, is_global) = packet.get(1).map(|byte| (byte >> 4, byte & 3 == 3))?;
    let body = packet.get(8..infiniband_length(packet)?)?;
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
