//! Encodes and decodes frames. All input is untrusted.

pub mod bundle;
pub mod fragment;
pub mod greeting;
pub mod grh;
pub mod heartbeat;
pub mod hello;
pub mod own;
pub mod path_set;
pub mod probe;
pub mod relay;
pub mod seal;
pub mod signal;
pub mod totem;
pub mod tunnel;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The smallest MTU of any port.
pub(crate) const MTU_MIN: u16 = 256;

/// The `N` bytes at `offset`, if the input is long enough.
fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// An address in 16 bytes, IPv4 as IPv4-mapped.
pub fn address_bytes(address: IpAddr) -> [u8; 16] {
    bits_of(address).to_be_bytes()
}

#[inline]
pub(crate) fn bits_of(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => 0xFFFF << 32 | u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// Gives the result of `Ipv6Addr::to_canonical`, which is slower as it works byte by byte.
#[inline]
pub(crate) fn address_of(bits: u128) -> IpAddr {
    if bits >> 32 == 0xFFFF {
        Ipv4Addr::from_bits(bits as u32).into()
    } else {
        Ipv6Addr::from_bits(bits).into()
    }
}

fn address_field(bytes: &[u8], offset: usize) -> Option<IpAddr> {
    field(bytes, offset)
        .map(u128::from_be_bytes)
        .map(address_of)
}
