//! What the kernel says of the network interface that has an address.

use std::ffi::{CStr, CString, c_int};
use std::net::IpAddr;
use std::{fs, io, ptr};

use super::address::read_ip;
use crate::fabric::Gid;

pub(super) struct Interface {
    name: String,
    flags: c_int,
}

impl Interface {
    pub fn with_address(address: IpAddr) -> io::Result<Option<Self>> {
        let mut list = ptr::null_mut();
        // SAFETY: `list` outlives the call.
        if unsafe { libc::getifaddrs(&mut list) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the entries, their names and their addresses live until the list is freed, and
        // the result borrows none of them.
        unsafe {
            let found = std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref())
                .find(|entry| read_ip(entry.ifa_addr) == Some(address))
                .map(|entry| Self::new(CStr::from_ptr(entry.ifa_name), entry.ifa_flags as c_int));
            libc::freeifaddrs(list);
            Ok(found)
        }
    }

    fn new(label: &CStr, flags: c_int) -> Self {
        let mut name = label.to_string_lossy().into_owned();
        // An alias such as "ib0:1" is no interface of its own.
        name.truncate(name.find(':').unwrap_or(name.len()));
        Self { name, flags }
    }

    /// Zero if the interface has gone.
    pub fn index(&self) -> u32 {
        // SAFETY: the name is terminated and outlives the call.
        CString::new(&*self.name).map_or(0, |name| unsafe { libc::if_nametoindex(name.as_ptr()) })
    }

    pub fn is_up(&self) -> bool {
        self.flags & libc::IFF_UP != 0
    }

    pub fn has_carrier(&self) -> bool {
        self.flags & libc::IFF_LOWER_UP != 0
    }

    /// The GID of the broadcast group, if this is an IPoIB interface.
    pub fn broadcast_gid(&self) -> io::Result<Option<Gid>> {
        let address = fs::read_to_string(format!("/sys/class/net/{}/broadcast", self.name))?;
        Ok(ipoib_gid(&address))
    }
}

/// An IPoIB hardware address is four bytes of flags and QPN, then a GID.
fn ipoib_gid(hardware_address: &str) -> Option<Gid> {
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
        assert_eq!(Interface::new(c"ib0.8001:1", 0).name, "ib0.8001");
    }
}
