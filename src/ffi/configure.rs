//! Copies the glue's configuration into safe types.

use std::ffi::{CStr, c_char};
use std::path::Path;

use super::types::{totem_ip_address, totemiba_config, totemiba_knet_config};
use crate::config::settings::{self, AllSettings};
use crate::config::setup::{HostConfig, HostLink, Setup};
use crate::os::random;
use crate::ring::Listed;
use crate::wire::seal::SessionId;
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
        let mut keys = self.host.fixed_changes(&new.host);
        let mut others = self.settings.differences(&new.settings);
        others.retain(|key| !keys.contains(key));
        keys.append(&mut others);
        keys
    }
}

/// The configuration of a ring beside knet.
#[derive(Clone)]
pub(super) struct KnetRequest {
    pub configured: Configured,
    pub link: u8,
    cluster_name: Vec<u8>,
}

impl KnetRequest {
    pub fn setup(&self) -> Result<Setup, String> {
        let host = &self.configured.host;
        host.setup_beside_knet(self.link, &self.cluster_name, new_session()?)
    }

    /// Whether RDMA must be opened anew for `new`.
    pub fn differs(&self, new: &Self) -> bool {
        let (old, new) = (&self.configured, &new.configured);
        let flow = |it: &Configured| (it.host.window_size, it.host.max_messages);
        !old.host.needs_restart(&new.host).is_empty()
            || old.settings.options() != new.settings.options()
            || flow(old) != flow(new)
    }
}

pub(super) fn new_session() -> Result<SessionId, String> {
    let mut session = [0; 16];
    random::fill(&mut session)
        .map_err(|error| format!("the kernel gives no random numbers: {error}"))?;
    Ok(session)
}

/// `Ok(None)` if the settings do not ask for RDMA. `nodes` gives the nodelist of a link.
///
/// # Safety
/// Each pointer in `knet`, and in what it points to, is NULL or valid for its type and length.
pub(super) unsafe fn read_beside(
    knet: &totemiba_knet_config,
    nodes: impl FnOnce(usize) -> Vec<Listed>,
) -> Result<Option<KnetRequest>, String> {
    // SAFETY: the caller's promise, for every pointer that is read here.
    unsafe {
        let Some(totem) = knet.totem.as_ref() else {
            return Ok(None);
        };
        let settings = items(totem.settings, totem.setting_count);
        if settings.iter().all(|it| text(it.key) == settings::IP_DSCP) {
            return Ok(None);
        }
        let mut configured = read(totem)?;
        let Some(number) = configured.settings.options().knet_link else {
            return Ok(None);
        };
        let link = items(knet.links, knet.link_count).get(usize::from(number));
        let mcastaddr = link.map(|it| it.mcastaddr).filter(|it| !it.is_null());
        let mut own = nodes(number.into()).into_iter();
        let host = &mut configured.host;
        host.link = HostLink {
            address: own
                .find(|it| it.node_id == knet.node_id)
                .map(|it| it.address),
            group: mcastaddr
                .map(|it| settings::mcastaddr(&text(it)))
                .transpose()?,
            port: link.map_or(0, |it| it.port),
        };
        (host.second_link, host.block_unlisted) = (None, true);
        let request = KnetRequest {
            configured,
            link: number,
            cluster_name: bytes(knet.cluster_name).to_vec(),
        };
        request.setup()?;
        Ok(Some(request))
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
pub(super) unsafe fn items<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if first.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(first, count) }
}

/// # Safety
/// `string` is NULL, or ends in a zero byte and outlives the borrow.
pub(super) unsafe fn bytes<'a>(string: *const c_char) -> &'a [u8] {
    if string.is_null() {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_bytes()
}

/// # Safety
/// As for [`bytes`].
pub(super) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { bytes(string) }).into_owned()
}
