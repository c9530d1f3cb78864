//! The functions with which host/totemiba_knet.c puts RDMA beside corosync 3's knet.
//!
//! Every `context` must be NULL or come from `totemiba_beside_open_v1`, and every other pointer must
//! be NULL or valid for its type and length. Only the loop's thread may call them.

use std::ffi::{c_uint, c_void};
use std::ptr;

use super::instance::{Instance, with_instance};
use super::types::{totemiba_config, totemiba_host, totemiba_knet_config, totemiba_knet_host};
use crate::ring::Outgoing;

/// Starts to follow the ring that knet is about to form, with RDMA closed. Returns the context, or
/// NULL if an argument or a service is NULL. `glue` must stay valid for the life of the process.
///
/// The context also serves `totemiba_ring_readable`, `totemiba_ring_timer`, `totemiba_ring_stat`,
/// `totemiba_ring_stats_clear`, `totemiba_recv_flush`, `totemiba_send_flush` and `totemiba_finalize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_open_v1(
    config: *const totemiba_config,
    host: *const totemiba_host,
    knet: *const totemiba_knet_host,
    glue: *mut c_void,
) -> *mut c_void {
    // SAFETY: the caller's promise, which covers the pointers inside the structures.
    let ring = unsafe {
        match (config.as_ref(), host.as_ref(), knet.as_ref()) {
            (Some(config), Some(host), Some(knet)) => Instance::beside(config, host, knet, glue),
            _ => None,
        }
    };
    ring.map_or(ptr::null_mut(), |ring| {
        ptr::from_ref(ring).cast_mut().cast()
    })
}

/// Takes the configuration, at the start and after each reload. It never fails: what is wrong is
/// logged, and knet carries the ring. Returns whether RDMA is asked for, and so whether
/// `totemiba_buffer_alloc` may be used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_configure(
    context: *mut c_void,
    config: *const totemiba_knet_config,
) -> bool {
    // SAFETY: the caller's promise, which covers the pointers inside the structure.
    unsafe {
        with_instance(context, false, |ring| {
            config.as_ref().is_some_and(|it| ring.configure_beside(it))
        })
    }
}

/// Runs `action` on the ring and the message, or returns `if_null`.
///
/// # Safety
/// As for the module.
unsafe fn with_message(
    (context, msg, len): (*mut c_void, *const c_void, c_uint),
    if_null: bool,
    action: impl FnOnce(&Instance, &[u8]) -> bool,
) -> bool {
    if msg.is_null() {
        return if_null;
    }
    // SAFETY: the caller's promise. The host does not write to the message during the call.
    unsafe {
        let message = std::slice::from_raw_parts(msg.cast(), len as usize);
        with_instance(context, if_null, |ring| action(ring, message))
    }
}

/// # Safety
/// As for the module.
unsafe fn offer(kind: Outgoing, call: (*mut c_void, *const c_void, c_uint)) -> bool {
    // SAFETY: the caller's promise.
    unsafe { with_message(call, false, |ring, it| ring.driver.offer(kind, it)) }
}

/// Takes each message that the host passes to `token_send`. Returns false if knet must send it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_token_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe { offer(Outgoing::Token, (context, msg, msg_len)) }
}

/// As `totemiba_beside_token_send`, for `mcast_flush_send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_mcast_flush_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe { offer(Outgoing::Multicast, (context, msg, msg_len)) }
}

/// As `totemiba_beside_token_send`, for `mcast_noflush_send`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_mcast_noflush_send(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> bool {
    // SAFETY: the caller's promise.
    unsafe { offer(Outgoing::BatchedMulticast, (context, msg, msg_len)) }
}

/// Takes each message that knet has received, and may deliver earlier data from RDMA. Returns false
/// if the host must not be given the message, as when RDMA has brought it first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn totemiba_beside_admit(
    context: *mut c_void,
    msg: *const c_void,
    msg_len: c_uint,
) -> bool {
    let admit = |ring: &Instance, message: &[u8]| ring.driver.admit_from_knet(message);
    // SAFETY: the caller's promise.
    unsafe { with_message((context, msg, msg_len), true, admit) }
}
