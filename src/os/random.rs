//! Random bytes from the kernel, so that a ring without protection never starts OpenSSL.

use std::fs::File;
use std::io::{self, Read};

use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};

/// Blocks until the kernel's generator is seeded, since a repeated session id would repeat nonces.
pub fn fill(mut bytes: &mut [u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match getrandom(&mut *bytes, GetRandomFlags::empty()) {
            Ok(count) => bytes = &mut bytes[count..],
            Err(Errno::INTR) => {}
            Err(Errno::NOSYS) => return File::open("/dev/urandom")?.read_exact(bytes),
            Err(errno) => return Err(errno.into()),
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
