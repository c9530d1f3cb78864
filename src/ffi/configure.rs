//! Copies the glue's configuration into safe types.

use std::ffi::{CStr, c_char};
use std::path::Path;

use super::types::{totem_ip_address, totemiba_config};
use crate::config::settings::{self, AllSettings};
use crate::config::setup::{HostConfig, HostLink};
use crate::wire::totem::{Dialect, Limits};

/// Everything that a ring is configured with.
#[derive(Clone)]
pub(super) struct Configured {
    pub host: HostConfig,
    pub settings: AllSettings,
}

impl Configured {
    /// The keys that differ in `new` and that only a restart applies.
    pub fn needs_restart(&self, new: &Self) -> Vec<&'static str> {
        let mut keys = self.host.needs_restart(&new.host);
        let mut others = self.settings.differences(&new.settings);
        others.retain(|key| !keys.contains(key));
        keys.append(&mut others);
        keys
    }
}

/// # Safety
/// Each pointer in `host` is NULL or valid for its type and length.
pub(super) unsafe fn read(host: &totemiba_config) -> Result<Configured, String> {
    let dialect = match host.host_major {
        1 => Dialect::V1,
        2 => Dialect::V2,
        3 => Dialect::V3,
        major => return Err(format!("corosync {major} is not supported")),
    };
    let redundant = host.ring_count > 1;
    // SAFETY: the caller's promise, for every pointer that is read here.
    unsafe {
        let settings = if dialect == Dialect::V3 {
            let mut settings = AllSettings::default();
            for setting in items(host.settings, host.setting_count) {
                settings.set_from_host(&text(setting.key), &text(setting.value))?;
            }
            settings
        } else {
            AllSettings::load(Path::new(settings::FILE))?
        };
        let ip = |address: *const totem_ip_address| address.as_ref()?.ip();
        let link = |address, group, port| HostLink {
            address: ip(address),
            group: ip(group),
            port,
        };
        let host = HostConfig {
            dialect,
            limits: Limits {
                frame_bytes: host.frame_size_max as usize,
                nodes: host.processor_count_max as usize,
                redundant,
            },
            ring_number: u8::from(host.ring_number != 0),
            link: link(host.bindnet, host.group, host.port),
            second_link: (!host.link1_address.is_null())
                .then(|| link(host.link1_address, host.link1_group, host.link1_port)),
            link_mode: text(host.link_mode),
            net_mtu: host.net_mtu,
            window_size: host.window_size,
            max_messages: host.max_messages,
            protection_requested: host.protection_requested,
            authkey: items(host.authkey, host.authkey_length).into(),
            block_unlisted: host.block_unlisted,
            settings: settings.settings.clone(),
        };
        Ok(Configured { host, settings })
    }
}

/// # Safety
/// `first` is NULL, or the first of `count` items that outlive the borrow.
unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if first.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count) }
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
