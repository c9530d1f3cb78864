//! Socket addresses as rdma_cm takes them.

use std::net::{IpAddr, SocketAddr};

use super::handle::Zeroed;
use crate::fabric::Gid;

/// Where the GID lies in `struct sockaddr_ib`, which neither libc nor rdma-sys declares.
pub const SOCKADDR_IB_GID_OFFSET: usize = 8;

/// Every unused byte is zero, because librdmacm finds a membership by comparing bytes.
pub(super) struct Address(libc::sockaddr_storage);

impl Address {
    pub fn ip(address: SocketAddr) -> Self {
        let mut storage = libc::sockaddr_storage::zeroed();
        match address {
            SocketAddr::V4(address) => {
                // SAFETY: the storage is large and aligned enough for any family, and zeroed.
                let v4 = unsafe { &mut *(&raw mut storage).cast::<libc::sockaddr_in>() };
                v4.sin_family = libc::AF_INET as libc::sa_family_t;
                v4.sin_port = address.port().to_be();
                v4.sin_addr.s_addr = address.ip().to_bits().to_be();
            }
            SocketAddr::V6(address) => {
                // SAFETY: as above.
                let v6 = unsafe { &mut *(&raw mut storage).cast::<libc::sockaddr_in6>() };
                v6.sin6_family = libc::AF_INET6 as libc::sa_family_t;
                v6.sin6_port = address.port().to_be();
                v6.sin6_addr.s6_addr = address.ip().octets();
                v6.sin6_scope_id = address.scope_id();
            }
        }
        Self(storage)
    }

    pub fn gid(gid: Gid) -> Self {
        let mut storage = libc::sockaddr_storage::zeroed();
        storage.ss_family = libc::AF_IB as libc::sa_family_t;
        // SAFETY: the 16 bytes lie within the storage's 128.
        unsafe {
            (&raw mut storage)
                .byte_add(SOCKADDR_IB_GID_OFFSET)
                .cast::<Gid>()
                .write(gid)
        };
        Self(storage)
    }

    /// Mutable only because librdmacm's prototypes lack `const`.
    pub fn as_ptr(&self) -> *mut libc::sockaddr {
        (&raw const self.0).cast_mut().cast()
    }
}

/// # Safety
///
/// `address` is null, or points at a whole address of the family that it names.
pub(crate) unsafe fn read_ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the caller's promise.
    unsafe {
        match i32::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let v4 = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(v4.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => Some(
                address
                    .cast::<libc::sockaddr_in6>()
                    .read_unaligned()
                    .sin6_addr
                    .s6_addr
                    .into(),
            ),
            _ => None,
        }
    }
}
