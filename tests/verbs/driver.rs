//! Stands between libibverbs and the kernel, to stall or fail the commands of one thread.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{c_int, c_ulong, c_void};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use crate::guest::PATIENCE;

/// `RDMA_IOCTL_MAGIC`, the type in the number of every verbs request.
const VERBS_REQUEST_TYPE: u8 = 0x1b;

/// Runs before each command, and may give the errno that it fails with.
type Hook = Box<dyn FnMut() -> Option<c_int>>;

thread_local! {
    static HOOK: RefCell<Option<Hook>> = const { RefCell::new(None) };
}

/// Takes the place of libc's, for every library in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    let is_command = (request >> 8) as u8 == VERBS_REQUEST_TYPE;
    let errno = is_command.then(|| HOOK.with_borrow_mut(|hook| hook.as_mut()?()));
    // SAFETY: errno is this thread's, and the caller's arguments are passed on as they came.
    unsafe {
        if let Some(errno) = errno.flatten() {
            *libc::__errno_location() = errno;
            return -1;
        }
        libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int
    }
}

/// Every command fails as it does once the kernel has taken a removed adapter from its users.
pub fn as_if_removed(action: impl FnOnce()) {
    HOOK.set(Some(Box::new(|| Some(libc::EIO))));
    action();
    HOOK.set(None);
}

/// A thread that is held up in a command, as by an adapter's firmware.
pub struct Stalled {
    release: Sender<()>,
    thread: JoinHandle<()>,
}

impl Stalled {
    /// Runs `work` up to its command number `index`. `None` if it has ended before that.
    pub fn at(index: usize, work: impl FnOnce() + Send + 'static) -> Option<Self> {
        let ((release, released), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
        let (mut numbers, mut released) = (0.., Some(released));
        let stall = move || {
            if numbers.next() == Some(index) {
                arrive.send(()).unwrap();
                // Giving up drops the receiver, which `finish` notices.
                _ = released.take()?.recv_timeout(PATIENCE);
            }
            None
        };
        let thread = thread::spawn(|| {
            HOOK.set(Some(Box::new(stall)));
            work();
            HOOK.set(None);
        });
        if arrived.recv().is_err() {
            thread.join().unwrap();
            return None;
        }
        Some(Self { release, thread })
    }

    pub fn finish(self) {
        let released = self.release.send(());
        released.expect("the loop has waited for the stalled thread");
        self.thread.join().unwrap();
    }
}
