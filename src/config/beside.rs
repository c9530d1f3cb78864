//! Derives the configuration of a ring beside knet. Each refusal names the key and the fix.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::setup::{HostConfig, HostLink, Setup};
use crate::wire::seal::{Protection, SessionId};

/// Corosync's default `mcastaddr`. The last byte really is taken modulo 255.
pub fn derived_group(cluster_name: &[u8], link: u16, ipv6: bool) -> IpAddr {
    let hash = cluster_name.iter().fold(0_u16, |hash, &byte| {
        (hash << 1).wrapping_add(byte as std::ffi::c_char as u16)
    });
    let id = hash.wrapping_add(link);
    if ipv6 {
        Ipv6Addr::new(0xFF15, 0, 0, 0, 0, 0, 0, id).into()
    } else {
        Ipv4Addr::new(239, 192, (id >> 8) as u8, (id % 255) as u8).into()
    }
}

impl HostConfig {
    /// As [`Self::setup`], where `self.link` is the knet link with this `number`. The host's other
    /// links and its frame size are knet's business.
    pub fn setup_beside_knet(
        &self,
        number: u8,
        cluster_name: &[u8],
        session: SessionId,
    ) -> Result<Setup, String> {
        let address = self.link.address.ok_or_else(|| {
            format!(
                "iba_link is {number}, but this node has no ring{number}_addr: name the link whose \
                 addresses are on RDMA ports"
            )
        })?;
        // Anything less than knet's protection would be a way round it.
        let wanted = match self.protection_requested {
            true => Protection::Require,
            false => Protection::Off,
        };
        if let Some(other) = self.settings.protection.filter(|&it| it != wanted) {
            return Err(format!(
                "iba_protection is {}, but beside knet it follows crypto_cipher and crypto_hash: \
                 remove it",
                other.name()
            ));
        }
        if self.settings.large_frames == Some(false) {
            return Err("iba_large_frames is no, but knet's frames are large: remove it".into());
        }
        let derived = || derived_group(cluster_name, number.into(), address.is_ipv6());
        let host = Self {
            link: HostLink {
                group: Some(self.link.group.unwrap_or_else(derived)),
                ..self.link
            },
            second_link: None,
            net_mtu: self.limits.frame_bytes as u32,
            ..self.clone()
        };
        host.setup(session)
    }
}
