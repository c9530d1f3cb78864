//! The functions with which host/totemiba_config.c checks corosync 3's configuration. They need no
//! ring, and touch no device.
//!
//! Every pointer must be NULL or valid for its type and length. A check that is given a NULL in
//! place of what it is to check fails.

use std::ffi::{CString, c_char, c_int, c_uint};

use super::configure::{self, bytes, items, text};
use super::types::{
    totem_ip_address, totemiba_config, totemiba_file, totemiba_knet_config, totemiba_log_fn,
};
use crate::config::file_keys::Transport;
use crate::config::{FileKeys, derived_group};
use crate::report::Notice;
use crate::ring::Listed;

/// With `transport: iba`, checks a file's keys before the host has read them. `running` is the last
/// file that was taken, or NULL at start. Returns 0, or logs what is refused and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_file_check(
    file: *const totemiba_file,
    running: *const totemiba_file,
    log: totemiba_log_fn,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { keys(file).map_or(-1, |file| status(file.check(keys(running).as_ref()), log)) }
}

/// Logs a warning for each key that has no effect, unless `running` drew it too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_file_warn(
    file: *const totemiba_file,
    running: *const totemiba_file,
    is_knet: bool,
    log: totemiba_log_fn,
) {
    let transport = match is_knet {
        true => Transport::Knet,
        false => Transport::Iba,
    };
    // SAFETY: the caller's promise.
    unsafe {
        let warnings = keys(file).map(|file| file.warnings(transport, keys(running).as_ref()));
        for warning in warnings.unwrap_or_default() {
            write(log, libc::LOG_WARNING, warning);
        }
    }
}

/// Returns 0 if `totemiba_ring_open_v1` takes this configuration of a node that is in a nodelist.
/// Otherwise it logs why not, and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_test(
    config: *const totemiba_config,
    log: totemiba_log_fn,
) -> c_int {
    // SAFETY: the caller's promise, which covers the pointers inside the structure.
    unsafe {
        let check = |config| {
            let configured = configure::read(config)?;
            let setup = configured.host.setup(configure::new_session()?)?;
            let options = configured.settings.options();
            configured.host.check_options(options, 1)?;
            if let Some(warning) = setup.warning {
                write(log, libc::LOG_WARNING, warning);
            }
            let second = setup.alternate.map(|it| it.configured_address);
            let addresses = [setup.config.configured_address].into_iter().chain(second);
            for address in addresses.filter(|it| it.is_loopback()) {
                let warning = Notice::Loopback { address }.to_string();
                write(log, libc::LOG_WARNING, warning);
            }
            Ok(())
        };
        config.as_ref().map_or(-1, |it| status(check(it), log))
    }
}

/// Logs what `totemiba_beside_configure` would find wrong. `own` has this node's address and id on
/// each of the `link_count` links, with the family 0 where it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_test(
    config: *const totemiba_knet_config,
    own: *const totem_ip_address,
    log: totemiba_log_fn,
) {
    // SAFETY: the caller's promise, which covers the pointers inside the structure.
    unsafe {
        let Some(config) = config.as_ref() else {
            return;
        };
        let listed = |link: usize| {
            let own = items(own, config.link_count).get(link)?;
            Some(Listed {
                node_id: own.nodeid,
                address: own.ip()?,
            })
        };
        if let Err(reason) = configure::read_beside(config, |link| Vec::from_iter(listed(link))) {
            let text = format!("{reason}. Until then knet carries the ring");
            write(log, libc::LOG_ERR, text);
        }
    }
}

/// Writes corosync's default `mcastaddr` for a link to `group`, unless a pointer is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_derive_group(
    cluster_name: *const c_char,
    link: c_uint,
    ipv6: bool,
    group: *mut totem_ip_address,
) {
    // SAFETY: the caller's promise; the address's type is packed.
    unsafe {
        if let Some(group) = group.as_mut().filter(|_| !cluster_name.is_null()) {
            let derived = derived_group(bytes(cluster_name), link as u16, ipv6);
            *group = totem_ip_address::new(0, derived);
        }
    }
}

/// # Safety
/// As for the module.
unsafe fn keys(file: *const totemiba_file) -> Option<FileKeys> {
    // SAFETY: the caller's promise.
    unsafe {
        let file = file.as_ref()?;
        let keys = items(file.keys, file.key_count).iter();
        let keys = keys.map(|it| (text(it.key), text(it.value)));
        Some(FileKeys(keys.collect()))
    }
}

/// # Safety
/// As for the module.
unsafe fn status(result: Result<(), String>, log: totemiba_log_fn) -> c_int {
    let Err(reason) = result else { return 0 };
    // SAFETY: the caller's promise.
    unsafe { write(log, libc::LOG_ERR, reason) };
    -1
}

/// # Safety
/// As for the module.
unsafe fn write(log: totemiba_log_fn, level: c_int, text: String) {
    if let (Some(log), Ok(text)) = (log, CString::new(text)) {
        // SAFETY: the caller's promise; the text outlives the call.
        unsafe { log(level, text.as_ptr()) }
    }
}
