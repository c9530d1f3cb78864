//! The global route header (GRH): the 40 bytes before a received datagram, which name its sender.

use super::{bits_of, field};

const IPV4_HEADER_OFFSET: usize = 20;

/// The sender's GID. On RoCEv2 over IPv4 that is its IPv4-mapped address.
pub fn source_gid(grh: &[u8; 40], ethernet: bool) -> [u8; 16] {
    source_bits(grh, ethernet).to_be_bytes()
}

/// As [`source_gid`], as a number.
#[inline]
pub(crate) fn source_bits(grh: &[u8; 40], ethernet: bool) -> u128 {
    let ipv4 = &grh[IPV4_HEADER_OFFSET..];
    // The 20 bytes before an IPv4 header are undefined and can look like IPv6, so test the
    // checksum.
    if ethernet && ipv4[0] == 0x45 && checksum_holds(ipv4) {
        return bits_of([ipv4[12], ipv4[13], ipv4[14], ipv4[15]].into());
    }
    field(grh, 8).map_or(0, u128::from_be_bytes)
}

/// The sum modulo 0xFFFF is zero in either byte order, and in words of any even size.
fn checksum_holds(header: &[u8]) -> bool {
    let words = header.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
    words.map(u64::from).sum::<u64>() % 0xFFFF == 0
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    /// From 192.168.0.1, behind junk that starts as IPv6 does.
    fn ipv4_grh() -> [u8; 40] {
        let mut grh = [0x60; 40];
        grh[20..].copy_from_slice(&[
            0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xB8, 0x61, 192, 168, 0, 1, 192, 168, 0,
            199,
        ]);
        grh
    }

    #[test]
    fn an_ipv4_header_gives_the_mapped_address() {
        let mapped = Ipv4Addr::new(192, 168, 0, 1).to_ipv6_mapped().octets();
        assert_eq!(source_gid(&ipv4_grh(), true), mapped);
    }

    #[test]
    fn anything_else_is_a_global_route_header() {
        let mut grh = ipv4_grh();
        assert_eq!(source_gid(&grh, false), grh[8..24]);
        grh[31] ^= 1;
        assert_eq!(source_gid(&grh, true), grh[8..24]);
    }
}
