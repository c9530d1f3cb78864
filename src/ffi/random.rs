//! Random bytes from the kernel, so that a ring without protection never starts OpenSSL.

use std::fs::File;
use std::io::{self, Read};

/// Waits until the kernel's generator is seeded: a repeated session would repeat its nonces.
pub(super) fn fill(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: there is room for as many as are asked for. Old glibc has no wrapper.
        let count =
            unsafe { libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), 0) };
        match usize::try_from(count).map_err(|_| io::Error::last_os_error()) {
            Ok(count) => bytes = &mut bytes[count..],
            Err(error) => match error.raw_os_error() {
                Some(libc::EINTR) => {}
                Some(libc::ENOSYS) => return File::open("/dev/urandom")?.read_exact(bytes),
                _ => return Err(error),
            },
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_ends_of_a_session_differ_from_the_last() {
        let [one, other] = [(); 2].map(|()| {
            let mut bytes = [0; 16];
            super::fill(&mut bytes).unwrap();
            bytes
        });
        assert!(one[..8] != other[..8] && one[8..] != other[8..]);
    }
}
