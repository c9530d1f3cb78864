//! The machine's devices: what kind they are, and keeping librdmacm's list of them up to date.

use std::ffi::{CStr, c_int};
use std::sync::Mutex;
use std::{mem, ptr, slice};

use once_cell::sync::Lazy;
use rdma_sys as sys;
use sys::ibv_transport_type::{IBV_TRANSPORT_IB, IBV_TRANSPORT_UNSPECIFIED};

use super::gate::LIBRDMACM;
use crate::fabric::{Call, Result};
use crate::os::thread::lock;

/// The names and kernel indices of the devices that could be opened at the last scan.
static USABLE: Mutex<Vec<(String, c_int)>> = Mutex::new(Vec::new());

type GetIndex = unsafe extern "C" fn(*mut sys::ibv_device) -> c_int;

/// `ibv_get_device_index`, looked up at run time because rdma-core has it only since version 30.
static GET_INDEX: Lazy<Option<GetIndex>> = Lazy::new(|| {
    // SAFETY: the name is terminated. The result is null, or a function of this type.
    unsafe {
        mem::transmute(libc::dlsym(
            libc::RTLD_DEFAULT,
            c"ibv_get_device_index".as_ptr(),
        ))
    }
});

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
    let (before, list) = (mem::take(usable), List::get());
    for &device in list.devices() {
        // SAFETY: the list keeps the device alive. A context that is opened here is ours alone,
        // and is closed at once.
        unsafe {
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
    }
    list.devices().len()
}

/// Whether there are devices, and all are of EFA's kind. The kernel hides those from rdma_cm, so
/// binding fails as if there were none.
pub(super) fn are_all_efa() -> bool {
    let list = List::get();
    // SAFETY: the list keeps the device alive.
    let is_efa = |&device: &*mut sys::ibv_device| unsafe {
        (*device).transport_type == IBV_TRANSPORT_UNSPECIFIED
    };
    !list.devices().is_empty() && list.devices().iter().all(is_efa)
}

/// Whether rdma_cm offers datagrams on the device. InfiniBand's transport includes RoCE.
///
/// # Safety
/// `device` is alive.
pub(super) unsafe fn has_datagrams(device: *mut sys::ibv_device) -> bool {
    // SAFETY: the caller's promise.
    unsafe { (*device).transport_type == IBV_TRANSPORT_IB }
}

/// The devices that are present. It is empty if libibverbs cannot tell.
struct List {
    first: *mut *mut sys::ibv_device,
    count: usize,
}

impl List {
    fn get() -> Self {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        let first = unsafe { sys::ibv_get_device_list(&mut count) };
        let count = usize::try_from(count).unwrap_or(0);
        Self { first, count }
    }

    fn devices(&self) -> &[*mut sys::ibv_device] {
        if self.first.is_null() {
            return &[];
        }
        // SAFETY: the list holds `count` devices until it is freed.
        unsafe { slice::from_raw_parts(self.first, self.count) }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        if !self.first.is_null() {
            // SAFETY: the list is ours, and is not used again.
            unsafe { sys::ibv_free_device_list(self.first) }
        }
    }
}

/// A device's name and kernel index. The index is -1 if the kernel or libibverbs is too old.
///
/// # Safety
/// `device` is alive.
pub(super) unsafe fn identify(device: *mut sys::ibv_device) -> (String, c_int) {
    // SAFETY: the caller's promise. A device's name ends in a zero byte.
    unsafe {
        let name = CStr::from_ptr(sys::ibv_get_device_name(device)).to_string_lossy();
        (name.into_owned(), GET_INDEX.map_or(-1, |get| get(device)))
    }
}
