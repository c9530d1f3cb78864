//! The C surface. cbindgen writes include/totemiba_ffi.h from `types`, `table` and `glue`.

#![allow(unsafe_code)]

mod buffers;
mod configure;
mod glue;
mod instance;
mod panic;
mod reporter;
mod services;
mod startup;
mod status_socket;
mod table;
mod types;
mod worker;

use std::ffi::{c_int, c_void};

use instance::Instance;

/// Runs `action` on the ring, or gives `if_null`.
///
/// # Safety
/// `context` is NULL or came from `totemiba_ring_open_v1`.
unsafe fn with_instance<T>(
    context: *mut c_void,
    if_null: T,
    action: impl FnOnce(&'static Instance) -> T,
) -> T {
    // SAFETY: an instance is never freed, and is only ever shared.
    unsafe { context.cast::<Instance>().as_ref() }.map_or(if_null, action)
}

fn status(success: bool) -> c_int {
    if success { 0 } else { -1 }
}
