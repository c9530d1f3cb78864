//! Derives a ring's configuration from the host's and from our settings. Each refusal names the key
//! and the fix.

use std::net::IpAddr;
use std::sync::Arc;

use super::options::{Multicast, Options};
use super::ring::{Alternate, Config, FailoverConfig, Keys, LinkMode};
use super::settings::{self, Settings};
use crate::wire::seal::{self, Protection, SessionId};
use crate::wire::totem::{Dialect, Limits};

/// Corosync lets a key of any length stand in its configuration. A shorter one could be guessed.
const MIN_KEY_BYTES: usize = 16;

/// The host's configuration. The type has no `Debug`, as it holds the authkey.
#[derive(Clone)]
pub struct HostConfig {
    pub dialect: Dialect,
    pub limits: Limits,
    pub ring_number: u8,
    pub link: HostLink,
    /// Corosync 3's link 1, and its `link_mode`.
    pub second_link: Option<HostLink>,
    pub link_mode: String,
    pub net_mtu: u32,
    pub window_size: u32,
    pub max_messages: u32,
    pub protection_requested: bool,
    pub authkey: Arc<[u8]>,
    pub block_unlisted: bool,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostLink {
    pub address: Option<IpAddr>,
    pub group: Option<IpAddr>,
    pub port: u16,
}

#[derive(Debug)]
pub struct Setup {
    pub config: Config,
    pub alternate: Option<Alternate>,
    pub block_unlisted: bool,
    /// A warning to log at every start.
    pub warning: Option<String>,
}

impl HostConfig {
    pub fn setup(&self, session: SessionId) -> Result<Setup, String> {
        let (configured_address, group) = self.link.checked()?;
        if self.net_mtu as usize > self.limits.frame_bytes {
            return Err(format!(
                "netmtu is out of range: set it to at most {}, and above the {} bytes of Totem's \
                 headers",
                self.limits.frame_bytes,
                2 * self.dialect.data_header_bytes()
            ));
        }
        let protection = self.protection()?;
        let keys = (protection != Protection::Off).then(|| Keys {
            authkey: self.authkey.clone(),
            session,
        });
        let config = Config {
            limits: self.limits,
            ring_number: self.ring_number,
            net_mtu: self.net_mtu,
            window_size: self.window_size,
            max_messages: self.max_messages,
            pin_broadcast: self.settings.pin_broadcast,
            large_frames: self
                .settings
                .large_frames
                .unwrap_or(self.dialect == Dialect::V3),
            mtu_limit: self.settings.mtu,
            protection,
            keys,
            ..Config::new(self.dialect, configured_address, group, self.link.port)
        };
        let warning = (self.protection_requested && protection != Protection::Require).then(|| {
            format!(
                "the configuration asks for protection, but with iba_protection: {} frames are {} \
                 in plaintext. Move every node to accept, then to send, then to require{}",
                protection.name(),
                if protection == Protection::Send {
                    "still taken"
                } else {
                    "sent and taken"
                },
                self.where_settings_are(),
            )
        });
        let block_unlisted = self.settings.block_unlisted.unwrap_or(self.block_unlisted);
        Ok(Setup {
            config,
            alternate: self.alternate(group)?,
            block_unlisted,
            warning,
        })
    }

    /// Checks `options` for `transport: iba`, where the host lists this many nodes for the ring.
    pub fn check_options(&self, options: Options, listed_nodes: usize) -> Result<(), String> {
        if options.knet_link.is_some() {
            return Err(format!(
                "iba_link is for corosync 3 with transport: knet, not for transport: iba: remove it{}",
                self.where_settings_are()
            ));
        }
        if options.multicast != Multicast::No || listed_nodes > 0 {
            return Ok(());
        }
        let list = match self.dialect {
            Dialect::V1 => "give the interface section a member { memberaddr: ... } for every node",
            Dialect::V2 | Dialect::V3 => "put every node in the nodelist",
        };
        Err(format!(
            "iba_multicast: no needs the other nodes' addresses: {list}, or remove iba_multicast{}",
            self.where_settings_are()
        ))
    }

    fn where_settings_are(&self) -> String {
        if self.dialect == Dialect::V3 {
            String::new()
        } else {
            format!(", in {}", settings::FILE)
        }
    }

    /// Upstream's nodes know only plaintext, so protection is a default only on corosync 3.
    fn protection(&self) -> Result<Protection, String> {
        let by_host = self.protection_requested && self.dialect == Dialect::V3;
        let protection = self.settings.protection.unwrap_or(if by_host {
            Protection::Require
        } else {
            Protection::Off
        });
        if by_host && protection == Protection::Off {
            return Err(
                "iba_protection: off contradicts crypto_cipher, crypto_hash or secauth: remove one"
                    .into(),
            );
        }
        if protection != Protection::Off && !seal::AVAILABLE {
            let key = match by_host {
                true => "crypto_cipher, crypto_hash or secauth",
                false => "iba_protection",
            };
            return Err(format!(
                "{key} asks for protection, but totemiba was built without OpenSSL: turn that \
                 off, or install a build with OpenSSL"
            ));
        }
        // Without secauth, old hosts pass a key of zeros.
        let has_key = self.protection_requested && self.authkey.iter().any(|&byte| byte != 0);
        if protection != Protection::Off && !has_key {
            return Err(format!(
                "iba_protection: {} needs a key, but none is loaded or it is all zeros: set \
                 secauth: on, and make the authkey with corosync-keygen",
                protection.name()
            ));
        }
        if protection != Protection::Off && self.authkey.len() < MIN_KEY_BYTES {
            return Err(format!(
                "the key has {} bytes, and protection needs at least {MIN_KEY_BYTES}: make the \
                 authkey with corosync-keygen",
                self.authkey.len()
            ));
        }
        Ok(protection)
    }

    fn alternate(&self, first_group: IpAddr) -> Result<Option<Alternate>, String> {
        let Settings {
            alternate_addr,
            link_mode,
            failback_delay,
            ..
        } = self.settings;
        let group = Some(alternate_group(first_group));
        let (link, mode) = if self.dialect == Dialect::V3 {
            if alternate_addr.is_some() || link_mode.is_some() {
                let text = "iba_alternate_addr and iba_link_mode are for corosync 1.4 and 2.x: \
                            use ring1_addr in the nodelist, and link_mode";
                return Err(text.into());
            }
            let mode = self
                .second_link
                .filter(|_| !self.link_mode.is_empty())
                .map(|_| settings::link_mode(&self.link_mode));
            let refusal =
                |expected| format!("link_mode is {:?}, but must be {expected}", self.link_mode);
            let with_group = |link: HostLink| HostLink {
                group: link.group.or(group),
                ..link
            };
            (
                self.second_link.map(with_group),
                mode.transpose().map_err(refusal)?,
            )
        } else {
            (
                alternate_addr.map(|address| HostLink {
                    address: Some(address),
                    group,
                    ..self.link
                }),
                link_mode,
            )
        };
        let Some(link) = link else {
            return Ok(None);
        };
        if self.limits.redundant {
            let text = "iba_alternate_addr cannot be combined with the host's redundant ring: \
                        remove it, or set rrp_mode: none and keep one interface";
            return Err(text.into());
        }
        let (configured_address, group) = link
            .checked()
            .map_err(|error| format!("on the alternate path, {error}"))?;
        if link.address == self.link.address {
            return Err(format!(
                "both paths have the address {configured_address}: give the alternate one another \
                 port's"
            ));
        }
        let failover = FailoverConfig {
            mode: mode.unwrap_or(LinkMode::Passive),
            failback_delay,
        };
        Ok(Some(Alternate {
            configured_address,
            group,
            port: link.port,
            failover,
        }))
    }

    /// The keys that differ in `new` and that a ring keeps unless it is reconfigured.
    pub fn needs_restart(&self, new: &Self) -> Vec<&'static str> {
        let host_keys = [
            (
                "link 0's address, mcastaddr or mcastport",
                self.link != new.link,
            ),
            ("link 1", self.second_link != new.second_link),
            (
                "link_mode",
                self.link_mode != new.link_mode && self.second_link.is_some(),
            ),
            (
                "crypto_cipher, crypto_hash or secauth",
                self.protection_requested != new.protection_requested,
            ),
            (
                "the authkey",
                self.protection_requested
                    && new.protection_requested
                    && self.authkey != new.authkey,
            ),
            (
                "block_unlisted_ips",
                self.block_unlisted != new.block_unlisted,
            ),
        ];
        let changed = host_keys
            .into_iter()
            .filter_map(|(key, differs)| differs.then_some(key));
        changed
            .chain(self.settings.differences(&new.settings))
            .collect()
    }
}

impl HostLink {
    /// The link's address and group, if they are valid.
    fn checked(self) -> Result<(IpAddr, IpAddr), String> {
        let address = self
            .address
            .ok_or("this node has no address: set bindnetaddr, or list the node in the nodelist")?;
        let group = self
            .group
            .ok_or("there is no multicast group: set mcastaddr, for example to 239.192.0.1")?;
        if !group.is_multicast() {
            return Err(format!(
                "mcastaddr {group} is not a multicast address: use one such as 239.192.0.1, and do \
                 not set broadcast"
            ));
        }
        if group.is_ipv4() != address.is_ipv4() {
            return Err(format!(
                "mcastaddr {group} and this node's address {address} must both be IPv4 or both IPv6"
            ));
        }
        if self.port == 0 {
            return Err("mcastport is 0: set it, for example to 5405".into());
        }
        Ok((address, group))
    }
}

/// The second path's default group is far from the first, as nearby clusters use nearby groups.
fn alternate_group(first: IpAddr) -> IpAddr {
    match first {
        IpAddr::V4(group) => IpAddr::V4((group.to_bits() ^ 0x8000).into()),
        IpAddr::V6(group) => IpAddr::V6((group.to_bits() ^ 0x8000).into()),
    }
}

#[cfg(test)]
mod tests;
