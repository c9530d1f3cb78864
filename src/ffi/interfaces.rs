//! Finds this node's address on its alternate path, which is no ring of the host's.

use std::net::IpAddr;
use std::ptr;

use crate::fabric::verbs::read_ip;

/// The local address that is `configured`, or else the first whose network that is.
pub(super) fn find(configured: IpAddr) -> Option<IpAddr> {
    pick(configured, &addresses())
}

fn pick(configured: IpAddr, addresses: &[(IpAddr, IpAddr)]) -> Option<IpAddr> {
    let network = |address, mask| match (address, mask) {
        (IpAddr::V4(address), IpAddr::V4(mask)) => Some(IpAddr::V4(address & mask)),
        (IpAddr::V6(address), IpAddr::V6(mask)) => Some(IpAddr::V6(address & mask)),
        _ => None,
    };
    let exact = addresses.iter().find(|(address, _)| *address == configured);
    let on_network = || {
        addresses
            .iter()
            .find(|&&(address, mask)| network(address, mask) == Some(configured))
    };
    exact.or_else(on_network).map(|(address, _)| *address)
}

/// Each with its netmask; none if the kernel cannot be asked.
fn addresses() -> Vec<(IpAddr, IpAddr)> {
    let mut list = ptr::null_mut();
    // SAFETY: `list` is written only on success.
    if unsafe { libc::getifaddrs(&mut list) } != 0 {
        return Vec::new();
    }
    let mut found = Vec::new();
    let mut next = list;
    // SAFETY: the entries and their addresses are valid until the list is freed, once, below.
    unsafe {
        while let Some(entry) = next.as_ref() {
            found.extend(read_ip(entry.ifa_addr).zip(read_ip(entry.ifa_netmask)));
            next = entry.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_finds_its_address_but_a_missing_address_finds_no_stand_in() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let addresses = [
            ("10.0.1.7", "255.255.255.0"),
            ("10.0.1.8", "255.255.255.0"),
            ("fd00::7", "ffff::"),
        ];
        let addresses = addresses.map(|(address, mask)| (ip(address), ip(mask)));
        for (configured, found) in [
            ("10.0.1.8", Some("10.0.1.8")),
            ("10.0.1.0", Some("10.0.1.7")),
            ("fd00::", Some("fd00::7")),
            ("10.0.1.9", None),
        ] {
            assert_eq!(pick(ip(configured), &addresses), found.map(ip));
        }
        assert_eq!(find(ip("127.0.0.0")), Some(ip("127.0.0.1")));
    }
}
