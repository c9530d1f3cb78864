//! What host/totemiba.c calls to build the table entries that differ between hosts.
//!
//! Every `context` must be NULL or come from `totemiba_ring_open_v1`, and every other pointer
//! must be NULL or valid for its type.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use super::instance::Instance;
use super::types::{totem_ip_address, totemiba_config, totemiba_host};
use super::{status, with_instance};

/// Opens a ring, on the loop's thread. It starts work from the loop, and waits there for a device
/// or an address that is missing. Returns its context, or NULL after logging why the
/// configuration cannot work. `glue` must stay valid for the life of the process.
///
/// The name changes with the structures, so glue and archive that do not match fail to link.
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
    let instance = unsafe { Instance::open(config, host, glue) };
    instance.map_or(ptr::null_mut(), |instance| {
        ptr::from_ref(instance).cast_mut().cast()
    })
}

/// The `glue` pointer that the ring was opened with; NULL for a NULL context.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_glue(context: *mut c_void) -> *mut c_void {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, ptr::null_mut(), Instance::glue) }
}

/// The watched descriptor is readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_readable(context: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, (), Instance::on_readable) }
}

/// The timer has fired.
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
    unsafe { with_instance(context, c_uint::MAX, |instance| instance.driver.net_mtu()) }
}

/// The port's MTU, or 0 while the ring cannot use the fabric.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_port_mtu(context: *mut c_void) -> c_uint {
    // SAFETY: the caller's promise.
    let status = unsafe { with_instance(context, None, |instance| instance.driver.status()) };
    status
        .and_then(|status| status.port_mtu)
        .map_or(0, Into::into)
}

/// Returns 0 if frames are protected as asked, and otherwise logs why not and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_crypto_set(context: *mut c_void, protect: bool) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        with_instance(context, -1, |instance| {
            status(instance.set_protection(protect))
        })
    }
}

/// Records a node's address under its `nodeid`, for corosync 3, which names targets by id.
/// Repeating it replaces the address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_member_add(
    context: *mut c_void,
    member: *const totem_ip_address,
) -> c_int {
    // SAFETY: the caller's promise; the type has no alignment.
    let Some(member) = (unsafe { member.as_ref() }) else {
        return -1;
    };
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, -1, |instance| status(instance.members.add(member))) }
}

/// Forgets the node that has this address. Returns -1 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_member_remove(
    context: *mut c_void,
    member: *const totem_ip_address,
) -> c_int {
    // SAFETY: the caller's promise; the type has no alignment.
    let Some(member) = (unsafe { member.as_ref() }) else {
        return -1;
    };
    // SAFETY: the caller's promise.
    unsafe {
        with_instance(context, -1, |instance| {
            status(instance.members.remove(member))
        })
    }
}

/// Copies a node's address. Returns -1 if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_member_get(
    context: *mut c_void,
    nodeid: c_uint,
    address: *mut totem_ip_address,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { with_instance(context, None, |instance| instance.members.get(nodeid)) } {
        Some(ip) if !address.is_null() => {
            // SAFETY: the caller's promise; the type has no alignment.
            unsafe { ptr::write(address, totem_ip_address::new(nodeid, ip)) };
            0
        }
        _ => -1,
    }
}

/// As `totemiba_token_target_set`, by node id. For a node that has no address it logs that, drops
/// the tokens, and returns -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_ring_target_node(context: *mut c_void, nodeid: c_uint) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        with_instance(context, -1, |instance| {
            status(instance.set_target_node(nodeid))
        })
    }
}
