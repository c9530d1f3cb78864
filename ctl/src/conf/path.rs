//! A configured path, and the local address that it would use.

use std::net::IpAddr;

use totemiba::ring::{Config, Options};

use super::fallback::Fallback;
use crate::machine::{Address, Machine};
use crate::outcome::Problem;

/// A link of corosync 3, a ring of an older one, or our own alternate path.
#[derive(Clone)]
pub struct Path {
    /// The ring's configuration, with this path's address, group and port.
    pub config: Config,
    pub options: Options,
    pub fallback: Fallback,
    /// The addresses of all listed nodes, including this one.
    pub nodes: Vec<IpAddr>,
    pub(super) matching: Matching,
}

/// Which other local addresses the configured address matches.
#[derive(Clone, Copy)]
pub(super) enum Matching {
    None,
    AnyOnItsNetwork,
    AnyIfItIsANetwork,
}

impl Path {
    pub fn local<'a>(&self, machine: &'a Machine) -> Result<&'a Address, Problem> {
        let configured = self.config.configured_address;
        let stands_for = |address: &&Address| {
            let network = address.network_of(address.ip);
            match self.matching {
                Matching::None => false,
                Matching::AnyOnItsNetwork => network == address.network_of(configured),
                Matching::AnyIfItIsANetwork => network == Some(configured),
            }
        };
        let on_network = || machine.addresses.iter().find(stands_for);
        machine
            .address(configured)
            .or_else(on_network)
            .ok_or_else(|| {
                if configured.is_loopback() {
                    return Problem::new(
                        format!("{configured} is a loopback address, which no other node reaches"),
                        "Use an IPoIB or RoCE address. If a name is configured, correct the hosts \
                         file, /etc/hosts.",
                    );
                }
                Problem::new(
                    format!("no interface has an address that matches {configured}"),
                    "Give the IPoIB or RoCE interface its address, or correct the configuration; \
                 `ip address` lists those that there are.",
                )
            })
    }
}
