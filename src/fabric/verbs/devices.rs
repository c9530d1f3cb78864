//! Keeps librdmacm's list of devices up to date.

use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::{ptr, slice};

use rdma_sys as sys;

use super::gate::LIBRDMACM;
use crate::fabric::{Call, Result};
use crate::os::thread::lock;

/// The names and kernel indices of the devices that could be opened at the last scan.
static USABLE: Mutex<Vec<(String, c_int)>> = Mutex::new(Vec::new());

/// Calls `rdma_get_devices`, which makes librdmacm close a removed device's context, provided that
/// no id is left on it and that some other device exists.
///
/// That call also opens each new device, and never retries one that fails, as one can while it
/// starts. So the call is skipped until every device opens. Binding works without it.
pub(super) fn rescan() -> Result<()> {
    let mut usable = lock(&USABLE);
    let present = probe(&mut usable);
    if present == 0 {
        return Err(Call::OpenChannel.failed(libc::ENODEV));
    }
    if present == usable.len() {
        // SAFETY: the list is freed once, by its own function, and no element is used.
        LIBRDMACM.close_during(|| unsafe {
            let contexts = sys::rdma_get_devices(ptr::null_mut());
            if !contexts.is_null() {
                sys::rdma_free_devices(contexts);
            }
        });
    }
    Ok(())
}

/// Tries to open each device that is not yet in `usable`. Returns the number of devices present.
fn probe(usable: &mut Vec<(String, c_int)>) -> usize {
    let (before, mut count) = (std::mem::take(usable), 0);
    // SAFETY: `count` outlives the call.
    let list = unsafe { sys::ibv_get_device_list(&mut count) };
    if list.is_null() {
        return 0;
    }
    let count = usize::try_from(count).unwrap_or(0);
    // SAFETY: the list holds `count` devices until it is freed. A context
    // that is opened here is ours alone, and is closed at once.
    unsafe {
        for &device in slice::from_raw_parts(list, count) {
            let identity = identify(device);
            if !before.contains(&identity) {
                let context = sys::ibv_open_device(device);
                if context.is_null() {
                    continue;
                }
                sys::ibv_close_device(context);
            }
            usable.push(identity);
        }
        sys::ibv_free_device_list(list);
    }
    count
}

/// A device's name and kernel index.
///
/// # Safety
/// `device` is alive.
pub(super) unsafe fn identify(device: *mut sys::ibv_device) -> (String, c_int) {
    // SAFETY: the caller's promise. A device's name ends in a zero byte.
    unsafe {
        let name = CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy();
        (name.into_owned(), sys::ibv_get_device_index(device))
    }
}
