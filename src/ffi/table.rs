//! The entries of corosync's transport table whose prototypes are the same in every 1.4 and 2.x
//! host. Those that return `int` give -1 for a NULL argument or a finalized context.
//!
//! Every `context` must be NULL or come from `totemiba_ring_open_v1`, and every other pointer
//! must be NULL or valid for its type and length.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;

use super::buffers;
use super::instance::{Instance, status, with_instance};
use super::types::totem_ip_address;
use crate::ring::Outgoing;

/// # Safety
/// As for the module.
unsafe fn send(context: *mut c_void, kind: Outgoing, msg: *const c_void, len: c_uint) -> c_int {
    let len = len as usize;
    // SAFETY: the caller's promise.
    let ring = unsafe { with_instance(context, None, Some) };
    let Some(ring) = ring.filter(|ring| !msg.is_null() && ring.accepts_length(len)) else {
        return -1;
    };
    // SAFETY: the host passes `len` readable bytes, and we copy them before returning.
    let frame = unsafe { std::slice::from_raw_parts(msg.cast::<u8>(), len) };
    if ring.send(kind, frame) { 0 } else { -1 }
}

/// Sends a token to the current target, behind all batched multicasts. While the target is being
/// resolved the latest token waits for it. Returns -1 if the token is dropped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_token_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { send(context, Outgoing::Token, msg, msg_len) }
}

/// Multicasts a message at once. The local node receives it too, later and exactly once, even if
/// the send fails and -1 is returned. Any thread may call this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_mcast_flush_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { send(context, Outgoing::Multicast, msg, msg_len) }
}

/// As `totemiba_mcast_flush_send`, but batches the message until the next flush or token.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_mcast_noflush_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { send(context, Outgoing::BatchedMulticast, msg, msg_len) }
}

/// Delivers the pending multicasts, but no token. Joins wait for the loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_recv_flush(context: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.driver.receive_flush()) }
}

/// Posts the batched multicasts. Inside `deliver_fn` the post can wait until that returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_send_flush(context: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.driver.send_flush()) }
}

/// Discards the pending multicasts. Returns 1 if there were any, and otherwise 0. It never returns
/// -1, on which the host would retry for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_recv_mcast_empty(context: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, 0, |ring| ring.driver.discard_multicasts().into()) }
}

/// Reports a lost token: stops resolving its target, and checks the port and the queue pairs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_iface_check(context: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.driver.token_lost()) }
}

/// Sets the number of nodes in the ring. A node that is alone checks its port every second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_processor_count_set(
    context: *mut c_void,
    processor_count: c_int,
) -> c_int {
    let Ok(count) = u32::try_from(processor_count) else {
        return -1;
    };
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.driver.set_ring_size(count)) }
}

/// Chooses where tokens go, and calls `target_set_completed` before it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_token_target_set(
    context: *mut c_void,
    token_target: *const totem_ip_address,
) -> c_int {
    // SAFETY: the caller's promise; the type is packed.
    let Some(ip) = unsafe { token_target.as_ref() }.and_then(totem_ip_address::ip) else {
        return -1;
    };
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.driver.set_target(Some(ip))) }
}

/// This node's address as text, or the configured one until it is known. Never NULL, never freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_iface_print(context: *mut c_void) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { with_instance(context, c"".as_ptr(), |ring| ring.address_text().as_ptr()) }
}

/// Copies this node's address. Returns -1 until it is known.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_iface_get(
    context: *mut c_void,
    addr: *mut totem_ip_address,
) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { with_instance(context, None, Instance::address) } {
        Some(address) if !addr.is_null() => {
            // SAFETY: the caller's promise; the type is packed.
            unsafe { ptr::write(addr, address) };
            0
        }
        _ => -1,
    }
}

/// Waits briefly for the last sends to leave, then releases the timer, the descriptors, the
/// thread and all fabric resources. The context stays safe to pass, since corosync 1.4's other
/// threads may still do so. Call it on the loop's thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_finalize(context: *mut c_void) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { status(context, |ring| ring.finalize()) }
}

/// Allocates a buffer for the largest frame that can be delivered, plus the header that recovery
/// wraps it in. Returns NULL if memory is short.
#[unsafe(no_mangle)]
pub extern "C" fn totemiba_buffer_alloc() -> *mut c_void {
    buffers::allocate()
}

/// Frees a buffer from `totemiba_buffer_alloc`. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_buffer_release(ptr: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { buffers::release(ptr) }
}
