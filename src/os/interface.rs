//! Network interfaces and their addresses.

use std::ffi::{CStr, c_int};
use std::net::IpAddr;
use std::{fs, io, iter, ptr};

use libc::{sockaddr_in, sockaddr_in6};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};

/// One IP address of an interface.
pub struct Interface {
    name: String,
    flags: c_int,
    address: IpAddr,
    network: Option<IpAddr>,
}

/// The local address that equals `configured`, or else the first on that network.
pub fn local_address(configured: IpAddr) -> Option<IpAddr> {
    pick(configured, &Interface::all().ok()?)
}

fn pick(configured: IpAddr, all: &[Interface]) -> Option<IpAddr> {
    let exact = all.iter().find(|each| each.address == configured);
    let on_network = || all.iter().find(|each| each.network == Some(configured));
    Some(exact.or_else(on_network)?.address)
}

impl Interface {
    pub fn with_address(address: IpAddr) -> io::Result<Option<Self>> {
        Ok(Self::all()?.into_iter().find(|it| it.address == address))
    }

    fn all() -> io::Result<Vec<Self>> {
        let mut list = ptr::null_mut();
        // SAFETY: the entries, their names and their addresses live until the list is freed, and
        // the result borrows none of them.
        unsafe {
            if libc::getifaddrs(&mut list) != 0 {
                return Err(io::Error::last_os_error());
            }
            let all = iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
                .filter_map(|entry| {
                    let (address, mask) = (read_ip(entry.ifa_addr)?, read_ip(entry.ifa_netmask));
                    let label = CStr::from_ptr(entry.ifa_name);
                    Some(Self::new(label, entry.ifa_flags as c_int, address, mask))
                })
                .collect();
            libc::freeifaddrs(list);
            Ok(all)
        }
    }

    fn new(label: &CStr, flags: c_int, address: IpAddr, mask: Option<IpAddr>) -> Self {
        let mut name = label.to_string_lossy().into_owned();
        // An alias such as "ib0:1" belongs to the interface "ib0".
        name.truncate(name.find(':').unwrap_or(name.len()));
        let network = match (address, mask) {
            (IpAddr::V4(address), Some(IpAddr::V4(mask))) => Some((address & mask).into()),
            (IpAddr::V6(address), Some(IpAddr::V6(mask))) => Some((address & mask).into()),
            _ => None,
        };
        Self {
            name,
            flags,
            address,
            network,
        }
    }

    /// The interface's index, or zero if it has gone.
    pub fn index(&self) -> u32 {
        socket_with(
            AddressFamily::UNIX,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .and_then(|socket| netdevice::name_to_index(socket, &self.name))
        .unwrap_or(0)
    }

    pub fn is_up(&self) -> bool {
        self.flags & libc::IFF_UP != 0
    }

    pub fn has_carrier(&self) -> bool {
        self.flags & libc::IFF_LOWER_UP != 0
    }

    /// The GID of the broadcast group, if this is an IPoIB interface.
    pub fn broadcast_gid(&self) -> io::Result<Option<[u8; 16]>> {
        let address = fs::read_to_string(format!("/sys/class/net/{}/broadcast", self.name))?;
        Ok(ipoib_gid(&address))
    }
}

/// # Safety
/// `address` is null, or points at a whole address of the family that it names.
unsafe fn read_ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    let (v4, v6) = (
        address.cast::<sockaddr_in>(),
        address.cast::<sockaddr_in6>(),
    );
    // SAFETY: the caller's promise.
    unsafe {
        match c_int::from(address.as_ref()?.sa_family) {
            libc::AF_INET => Some(v4.read_unaligned().sin_addr.s_addr.to_ne_bytes().into()),
            libc::AF_INET6 => Some(v6.read_unaligned().sin6_addr.s6_addr.into()),
            _ => None,
        }
    }
}

/// An IPoIB hardware address is four bytes of flags and QPN, then a GID.
fn ipoib_gid(hardware_address: &str) -> Option<[u8; 16]> {
    let bytes = hardware_address
        .trim()
        .split(':')
        .map(|byte| u8::from_str_radix(byte, 16).ok());
    bytes.collect::<Option<Vec<_>>>()?.get(4..)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn only_an_ipoib_address_holds_a_gid() {
        let ipoib = "00:ff:ff:ff:ff:12:40:1b:80:01:00:00:00:00:00:00:ff:ff:ff:ff\n";
        let gid: Ipv6Addr = "ff12:401b:8001::ffff:ffff".parse().unwrap();
        assert_eq!(ipoib_gid(ipoib), Some(gid.octets()));
        assert_eq!(ipoib_gid("ff:ff:ff:ff:ff:ff\n"), None);
        assert_eq!(ipoib_gid("\n"), None);
    }

    #[test]
    fn an_alias_names_its_interface() {
        let alias = Interface::new(c"ib0.8001:1", 0, [10, 0, 0, 1].into(), None);
        assert_eq!(alias.name, "ib0.8001");
    }

    #[test]
    fn a_network_finds_its_address_but_a_missing_address_finds_no_stand_in() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let addresses = [
            ("10.0.1.7", "255.255.255.0"),
            ("10.0.1.8", "255.255.255.0"),
            ("fd00::7", "ffff::"),
        ];
        let addresses =
            addresses.map(|(address, mask)| Interface::new(c"", 0, ip(address), Some(ip(mask))));
        for (configured, found) in [
            ("10.0.1.8", Some("10.0.1.8")),
            ("10.0.1.0", Some("10.0.1.7")),
            ("fd00::", Some("fd00::7")),
            ("10.0.1.9", None),
        ] {
            assert_eq!(pick(ip(configured), &addresses), found.map(ip));
        }
        assert_eq!(local_address(ip("127.0.0.0")), Some(ip("127.0.0.1")));
        let loopback = Interface::with_address(ip("127.0.0.1")).unwrap();
        assert_eq!(loopback.unwrap().index(), 1);
    }
}
