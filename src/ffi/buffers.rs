//! The memory in which the host stores messages. It is asked for with no size and no context, and
//! thousands can be live, so it is plain heap: sends copy into the registered slab.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};

/// The largest frame of corosync 1.4 and 2.x.
const OLD_FRAME_SIZE_MAX: usize = 10_000;
/// Recovery wraps a stored message in a header of up to 99 bytes.
const RECOVERY_ROOM: usize = 128;

static LARGEST_FRAME: AtomicUsize = AtomicUsize::new(OLD_FRAME_SIZE_MAX);

/// Called before the ring can deliver anything.
pub(super) fn make_room_for(frame_bytes: usize) {
    LARGEST_FRAME.fetch_max(frame_bytes, Ordering::Relaxed);
}

pub(super) fn allocate() -> *mut c_void {
    // SAFETY: malloc has no precondition.
    unsafe { libc::malloc(LARGEST_FRAME.load(Ordering::Relaxed) + RECOVERY_ROOM) }
}

/// # Safety
/// `buffer` is NULL, or came from [`allocate`] and is not used again.
pub(super) unsafe fn release(buffer: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { libc::free(buffer) }
}
