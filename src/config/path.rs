//! The part of the configuration that one path needs.

use std::net::IpAddr;

use super::options::Options;
use super::ring::{Alternate, Config};
use super::sizes::{Sizes, Slabs};
use crate::fabric::Port;
use crate::wire::greeting::Greeting;
use crate::wire::seal::Protection;

pub(crate) struct PathConfig {
    /// The address or network that the configuration names.
    pub configured_address: IpAddr,
    pub group: IpAddr,
    /// `mcastport`, on which the path listens for SIDR requests.
    pub port: u16,
    pub pin_broadcast: bool,
    pub slabs: Slabs,
    /// The port MTU below which frames have to be split although that was not asked for.
    pub needed_mtu: usize,
    pub options: Options,
    mtu_limit: u16,
    protection: Protection,
}

impl PathConfig {
    /// The configuration of path 0, or of path 1 if `alternate` is given.
    pub fn new(
        config: &Config,
        options: Options,
        sizes: &Sizes,
        alternate: Option<&Alternate>,
    ) -> Self {
        Self {
            configured_address: alternate
                .map_or(config.configured_address, |it| it.configured_address),
            group: alternate.map_or(config.group, |it| it.group),
            port: alternate.map_or(config.port, |it| it.port),
            pin_broadcast: config.pin_broadcast,
            slabs: sizes.slabs,
            needed_mtu: if config.large_frames {
                0
            } else {
                sizes.frame_bytes
            },
            options,
            mtu_limit: config.mtu_limit,
            protection: config.protection,
        }
    }

    /// The largest datagram that this node sends on the port.
    pub fn mtu(&self, port: &Port) -> u16 {
        port.mtu.min(self.mtu_limit)
    }

    pub fn greeting(&self, port: &Port) -> Greeting {
        let (protection, mtu) = (self.protection, self.mtu(port));
        Greeting { protection, mtu }
    }
}
