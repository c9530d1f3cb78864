//! The functions from which host/totemiba.c builds the table entries that differ between hosts.
//!
//! Every `context` must be NULL or come from `totemiba_ring_open_v1`, and every other pointer
//! must be NULL or valid for its type.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use super::instance::{Instance, status, with_instance};
use super::types::{totemiba_config, totemiba_host};
use crate::wire::path_set::PATHS;

/// Opens a ring. Call it on the loop's thread. The ring starts from the loop, and retries there
/// while a device or address is missing. Returns the context, or NULL after logging why the
/// configuration cannot work. `glue` must stay valid for the life of the process.
///
/// The name's version changes with the structures, so a mismatched glue and archive fail to link.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_open_v1(
    config: *const totemiba_config,
    host: *const totemiba_host,
    glue: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller's promise.
    let (Some(config), Some(host)) = (unsafe { (config.as_ref(), host.as_ref()) }) else {
        return ptr::null_mut();
    };
    // SAFETY: the caller's promise covers the pointers inside both structures.
    let ring = unsafe { Instance::open(config, host, glue) };
    ring.map_or(ptr::null_mut(), |ring| {
        ptr::from_ref(ring).cast_mut().cast()
    })
}

/// The `glue` pointer that the ring was opened with; NULL for a NULL context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_glue(context: *mut c_void) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, ptr::null_mut(), |ring| ring.services().glue) }
}

/// Handles the watched descriptor's becoming readable. Only the loop may call it, never a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_readable(context: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, (), Instance::on_readable) }
}

/// Handles the expiry of the host's timer. Only the loop may call it, never a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_timer(context: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, (), Instance::on_timer) }
}

/// The largest `net_mtu`, no more than the configured one, whose recovery frames fit the port.
/// It is settled when the ring is opened. `UINT_MAX` for a NULL context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_net_mtu(context: *mut c_void) -> c_uint {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, c_uint::MAX, |ring| ring.driver.net_mtu()) }
}

/// The MTU of a path's port, or 0 while the path has no active port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_port_mtu(context: *mut c_void, path: c_uint) -> c_uint {
    // SAFETY: the caller's promise.
    let status = unsafe { with_instance(context, None, |ring| ring.driver.status(path as usize)) };
    status
        .and_then(|status| status.port_mtu())
        .map_or(0, Into::into)
}

/// Whether a path works between this node and a listed one. For this node's own id, only the local
/// port's state counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_reaches(
    context: *mut c_void,
    nodeid: c_uint,
    path: c_uint,
) -> bool {
    let path = path as usize;
    let reaches = |ring: &Instance| match ring.route(nodeid, path) {
        Some(route) => route.carrier.is_some(),
        None => ring
            .node_address(nodeid)
            .is_some_and(|node| path < PATHS && ring.driver.paths_to(node).contains(path)),
    };
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, false, reaches) }
}

/// The largest datagram that gets to a node on a path, or 0 if that is not known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_datagram_limit(
    context: *mut c_void,
    nodeid: c_uint,
    path: c_uint,
) -> c_uint {
    let limit = |ring: &Instance| ring.route(nodeid, path as usize)?.datagram_limit;
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, None, limit) }.map_or(0, Into::into)
}

/// Returns 0 if frames are protected as asked, and otherwise logs why not and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_crypto_set(context: *mut c_void, protect: bool) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.set_protection(protect)) }
}

/// Compares a configuration that is about to be reloaded with the running one. Returns 0 if it
/// can be applied, and otherwise logs the keys that cannot and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_check_reload(
    context: *mut c_void,
    config: *const totemiba_config,
) -> c_int {
    // SAFETY: the caller's promise, which covers the pointers inside the structure.
    unsafe {
        status(context, |ring| {
            config.as_ref().is_some_and(|new| ring.check_reload(new))
        })
    }
}

/// Applies a configuration that `totemiba_ring_check_reload` has passed and the host has made its
/// own. Returns 0, or logs why it cannot and returns -1. Call it on the loop's thread.
///
/// Call it once after opening the ring too. Until then, that check refuses every change that only
/// this function applies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_reconfigure(
    context: *mut c_void,
    config: *const totemiba_config,
) -> c_int {
    // SAFETY: the caller's promise, which covers the pointers inside the structure.
    unsafe {
        status(context, |ring| {
            config.as_ref().is_some_and(|new| ring.reconfigure(new))
        })
    }
}

/// Sizes the queues for these values of Totem's, on a host that can change them at any time. Returns
/// 0, or -1 if the ring is not open. Call it on the loop's thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_resize(
    context: *mut c_void,
    window_size: c_uint,
    max_messages: c_uint,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.resize(window_size, max_messages)) }
}

/// As `totemiba_token_target_set`, by node id. For a node that has no address it logs that, drops
/// the tokens, and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_target_node(context: *mut c_void, nodeid: c_uint) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.set_target_node(nodeid)) }
}

/// The name of a statistic, such as `link0.frames_sent`, or NULL beyond the last. It is never
/// freed. The list is that of the ring's first paths.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_stat_name(
    context: *mut c_void,
    index: c_uint,
) -> *const c_char {
    let name = |ring: &Instance| ring.statistic_name(index as usize);
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, None, name) }.unwrap_or(ptr::null())
}

/// Calls `add` with the name of each statistic, such as `node2.link0.reachable`, of each peer that
/// the nodelist has gained since the last call, and `remove` for each that it has lost. It does the
/// same for a link that a reload has added or removed. A name lasts only for its callback, which may
/// read the statistic. Does nothing if either callback is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_peer_stats_update(
    context: *mut c_void,
    add: Option<unsafe extern "C" fn(name: *const c_char)>,
    remove: Option<unsafe extern "C" fn(name: *const c_char)>,
) {
    let (Some(add), Some(remove)) = (add, remove) else {
        return;
    };
    let tell = |name: &CStr, exists| {
        let callback = if exists { add } else { remove };
        // SAFETY: the caller's promise; the name outlives the call.
        unsafe { callback(name.as_ptr()) }
    };
    let announce = |ring: &Instance| {
        _ = ring
            .reporter()
            .map(|it| it.announce_changes(&ring.driver, tell))
    };
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, (), announce) }
}

/// Reads a statistic. Returns -1, and leaves `value` alone, if there is none of that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_stat(
    context: *mut c_void,
    name: *const c_char,
    value: *mut u64,
) -> c_int {
    if name.is_null() || value.is_null() {
        return -1;
    }
    // SAFETY: the caller's promise, for all three pointers.
    unsafe {
        status(context, |ring| {
            let name = CStr::from_ptr(name);
            let found = ring
                .reporter()
                .and_then(|it| it.statistic(&ring.driver, name));
            found.map(|found| value.write(found)).is_some()
        })
    }
}

/// Resets the host's counters to zero. Those of `totemiba-ctl status` are not reset.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_stats_clear(context: *mut c_void) {
    let clear = |ring: &Instance| _ = ring.reporter().map(|it| it.clear_statistics(&ring.driver));
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, (), clear) }
}
