//! This machine's name and addresses.

use std::net::IpAddr;

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use nix::unistd::gethostname;

use crate::outcome::{Exit, Problem, Stop};

pub struct Machine {
    pub name: String,
    pub addresses: Vec<Address>,
}

pub struct Address {
    pub interface: String,
    pub ip: IpAddr,
    pub mask: IpAddr,
    /// Whether the interface is administratively up, whatever its carrier.
    pub up: bool,
}

impl Machine {
    pub fn this() -> Result<Self, Stop> {
        let failed = |error| {
            let detail = format!("cannot get this machine's name and addresses: {error}");
            Problem::new(detail, "Run this outside any sandbox.").stop(Exit::NothingToExamine)
        };
        let addresses = getifaddrs().map_err(failed)?.filter_map(|entry| {
            Some(Address {
                ip: ip(&entry.address?)?,
                mask: ip(&entry.netmask?)?,
                up: entry.flags.contains(InterfaceFlags::IFF_UP),
                interface: entry.interface_name,
            })
        });
        Ok(Self {
            name: gethostname().map_err(failed)?.to_string_lossy().into(),
            addresses: addresses.collect(),
        })
    }

    pub fn address(&self, ip: IpAddr) -> Option<&Address> {
        self.addresses.iter().find(|address| address.ip == ip)
    }
}

impl Address {
    /// The interface without the label of an alias, such as "ib0:1".
    pub fn device(&self) -> &str {
        self.interface.split(':').next().unwrap_or_default()
    }

    /// The network that `ip` would be in, with this address's mask.
    pub fn network_of(&self, ip: IpAddr) -> Option<IpAddr> {
        match (ip, self.mask) {
            (IpAddr::V4(ip), IpAddr::V4(mask)) => Some((ip & mask).into()),
            (IpAddr::V6(ip), IpAddr::V6(mask)) => Some((ip & mask).into()),
            _ => None,
        }
    }
}

fn ip(address: &SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}
