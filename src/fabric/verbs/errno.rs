//! rdma-core's several error conventions, each turned into a positive errno.

use std::ffi::c_int;
use std::io;

use super::handle::Handle;
use crate::fabric::{Call, Error, Result};

impl Call {
    pub(super) fn failed_with(self, error: &io::Error) -> Error {
        // Some failures leave errno at zero, which would read as "Success" in the log.
        let errno = error.raw_os_error().filter(|&errno| errno > 0);
        self.failed(errno.unwrap_or(libc::EIO))
    }

    fn last_error(self) -> Error {
        self.failed_with(&io::Error::last_os_error())
    }

    /// For calls that return zero, or else -1 with errno set, or an errno of either sign.
    pub(super) fn check(self, code: c_int) -> Result<()> {
        match code {
            0 => Ok(()),
            -1 => Err(self.last_error()),
            errno => Err(self.failed(errno.saturating_abs())),
        }
    }

    /// For non-blocking reads of an event. Returns whether there was one.
    pub(super) fn fetched(self, code: c_int) -> Result<bool> {
        match self.check(code) {
            Err(error) if error.errno == libc::EAGAIN => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// For constructors, which return null with errno set.
    pub(super) fn created<T>(self, object: *mut T) -> Result<Handle<T>> {
        Handle::new(object).ok_or_else(|| self.last_error())
    }
}
