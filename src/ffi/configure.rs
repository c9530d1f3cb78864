//! Turns what the glue passes into a ring's configuration, or says why it cannot work.

use std::ffi::{CStr, c_char};
use std::path::Path;

use super::types::{totem_ip_address, totemiba_config};
use crate::ring::Config;
use crate::settings::{self, Settings};
use crate::wire::totem::Dialect;

/// # Safety
/// Each pointer in `host` is NULL or valid for its type and length.
pub(super) unsafe fn read(host: &totemiba_config) -> Result<Config, String> {
    let dialect = match host.host_major {
        1 => Dialect::V1,
        2 => Dialect::V2,
        3 => Dialect::V3,
        major => return Err(format!("corosync {major} is not supported")),
    };
    // SAFETY: the caller's promise; the type has no alignment.
    let (bindnet, group) = unsafe { (host.bindnet.as_ref(), host.group.as_ref()) };
    let configured_address = bindnet
        .and_then(totem_ip_address::ip)
        .ok_or("this node has no address: set bindnetaddr, or list the node in the nodelist")?;
    let group = group
        .and_then(totem_ip_address::ip)
        .ok_or("there is no multicast group: set mcastaddr, for example to 239.192.0.1")?;
    if !group.is_multicast() {
        return Err(format!(
            "mcastaddr {group} is not a multicast address: use one such as 239.192.0.1, and do \
             not set broadcast"
        ));
    }
    if group.is_ipv4() != configured_address.is_ipv4() {
        return Err(format!(
            "mcastaddr {group} and this node's address {configured_address} must both be IPv4 or \
             both IPv6"
        ));
    }
    if host.port == 0 {
        return Err("mcastport is 0: set it, for example to 5405".into());
    }
    let settings = match dialect {
        // SAFETY: the caller's promise.
        Dialect::V3 => unsafe { passed_settings(host) }?,
        Dialect::V1 | Dialect::V2 => Settings::load(Path::new(settings::FILE))?,
    };
    Ok(Config {
        dialect,
        configured_address,
        group,
        port: host.port,
        net_mtu: host.net_mtu,
        window_size: host.window_size,
        max_messages: host.max_messages,
        redundant: host.ring_count > 1,
        pin_broadcast: settings.pin_broadcast,
    })
}

/// # Safety
/// As for [`read`].
unsafe fn passed_settings(host: &totemiba_config) -> Result<Settings, String> {
    let mut settings = Settings::default();
    if !host.settings.is_null() {
        // SAFETY: the caller's promise.
        for setting in unsafe { std::slice::from_raw_parts(host.settings, host.setting_count) } {
            // SAFETY: the caller's promise.
            let (key, value) = unsafe { (text(setting.key), text(setting.value)) };
            settings.set(&key, &value)?;
        }
    }
    Ok(settings)
}

/// # Safety
/// `string` is NULL or ends in a zero byte.
unsafe fn text(string: *const c_char) -> String {
    if string.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }
        .to_string_lossy()
        .into_owned()
}
