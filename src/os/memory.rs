//! Memory pages that a device can use.

use std::{io, ptr};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// Zeroed anonymous pages, which a forked child does not inherit.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping is tied to no thread, and hands out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no existing memory is replaced.
        let raw = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, access, MapFlags::PRIVATE) }?;
        let start = raw.cast();
        let mapping = Self { start, len };
        // After a fork, copy-on-write could leave us one page and the device another.
        // SAFETY: the range is exactly the new mapping.
        unsafe { mm::madvise(raw, len, Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and whoever uses its pointer keeps it alive.
        _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
