//! The 40 bytes that precede a received datagram.

use totemiba::fabric::{GRH_BYTES, Gid};

use super::topology::{Personality, Traits, address_of};

pub(super) type Header = [u8; GRH_BYTES];

/// What an IPv6 header starts with: version 6, and UDP or the InfiniBand transport inside.
const IPV6_START: [u8; 8] = [0x60, 0, 0, 0, 0, 0, 0x1b, 1];

fn is_ipv4(traits: &Traits, ipv4_address: bool) -> bool {
    match traits.personality {
        Personality::InfiniBand => false,
        Personality::Roce => ipv4_address && !traits.always_grh,
        Personality::SoftRoce => ipv4_address,
    }
}

/// Junk bytes that look like a header from another node.
pub(super) fn junk() -> Header {
    let mut header = [0xa5; GRH_BYTES];
    header[..8].copy_from_slice(&IPV6_START);
    header
}

pub(super) fn build(traits: &Traits, source: &Gid, destination: &Gid, len: usize) -> Header {
    let mut header = junk();
    if !is_ipv4(traits, address_of(*source).is_ipv4()) {
        header[8..24].copy_from_slice(source);
        header[24..].copy_from_slice(destination);
        return header;
    }
    // IP, UDP, base and datagram transport headers, and the checksum that trails.
    let [high, low] = ((len + 20 + 8 + 12 + 8 + 4) as u16).to_be_bytes();
    let ip = &mut header[20..];
    ip[..12].copy_from_slice(&[0x45, 0, high, low, 0, 0, 0x40, 0, 1, 17, 0, 0]);
    ip[12..16].copy_from_slice(&source[12..]);
    ip[16..].copy_from_slice(&destination[12..]);
    let sum: u32 = ip
        .chunks(2)
        .map(|word| u32::from(word[0]) << 8 | u32::from(word[1]))
        .sum();
    let sum = (sum & 0xffff) + (sum >> 16);
    ip[10..12].copy_from_slice(&(!((sum + (sum >> 16)) as u16)).to_be_bytes());
    header
}

pub(super) fn source(traits: &Traits, ipv4_address: bool, header: &Header) -> Gid {
    let mut gid = Gid::default();
    if is_ipv4(traits, ipv4_address) {
        gid[10..12].fill(0xff);
        gid[12..].copy_from_slice(&header[32..36]);
    } else {
        gid.copy_from_slice(&header[8..24]);
    }
    gid
}
