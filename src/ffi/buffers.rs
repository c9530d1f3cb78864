//! The host's message buffers. The host asks for one with no size and no context, and can hold
//! thousands, so they are plain heap memory. Sends copy them into the registered slab.
//!
//! Corosync locks its memory, so every page is faulted in again when the heap shrinks and regrows.
//! A bounded free list avoids that in the steady state.

use std::ffi::c_void;
use std::ptr;
use std::sync::Mutex;

use crate::os::thread::lock;

/// The largest frame of corosync 1.4 and 2.x.
const OLD_FRAME_SIZE_MAX: usize = 10_000;
/// Recovery wraps a stored message in a header of up to 99 bytes.
const RECOVERY_ROOM: usize = 128;
const FREE_LIST_BYTES: usize = 16 << 20;

struct Buffers {
    bytes: usize,
    open_rings: usize,
    /// The free buffers' addresses, since raw pointers are not `Send`.
    free: Vec<usize>,
}

static BUFFERS: Mutex<Buffers> = Mutex::new(Buffers {
    bytes: OLD_FRAME_SIZE_MAX + RECOVERY_ROOM,
    open_rings: 0,
    free: Vec::new(),
});

/// Sets the buffer size. Call it before the ring can deliver anything.
pub(super) fn ring_opened(frame_size_max: usize) {
    let mut buffers = lock(&BUFFERS);
    buffers.drain();
    buffers.bytes = buffers.bytes.max(frame_size_max + RECOVERY_ROOM);
    buffers.open_rings += 1;
}

pub(super) fn ring_closed() {
    let mut buffers = lock(&BUFFERS);
    buffers.open_rings -= 1;
    buffers.drain();
}

pub(super) fn allocate() -> *mut c_void {
    let mut buffers = lock(&BUFFERS);
    // SAFETY: malloc has no precondition.
    buffers.free.pop().map_or_else(
        || unsafe { libc::malloc(buffers.bytes) },
        ptr::with_exposed_provenance_mut,
    )
}

/// # Safety
/// `buffer` is NULL, or came from [`allocate`] and is not used again.
pub(super) unsafe fn release(buffer: *mut c_void) {
    let mut buffers = lock(&BUFFERS);
    let has_room = buffers.open_rings > 0 && buffers.free.len() * buffers.bytes < FREE_LIST_BYTES;
    // SAFETY: the caller's promise. A buffer that is older than the ring may be too small to keep.
    unsafe {
        if has_room && libc::malloc_usable_size(buffer) >= buffers.bytes {
            buffers.free.push(buffer.expose_provenance());
        } else {
            libc::free(buffer);
        }
    }
}

impl Buffers {
    fn drain(&mut self) {
        for address in std::mem::take(&mut self.free) {
            // SAFETY: the buffer came from malloc, and the free list was its only owner.
            unsafe { libc::free(ptr::with_exposed_provenance_mut(address)) };
        }
    }
}
