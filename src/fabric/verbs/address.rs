//! Socket addresses as rdma_cm takes them.

use std::net::SocketAddr;

use rustix::net::addr::SocketAddrArg;

use super::handle::Zeroed;
use crate::fabric::Gid;

/// The offset of the GID in `struct sockaddr_ib`, which neither libc nor rdma-sys declares.
pub const SOCKADDR_IB_GID_OFFSET: usize = 8;

/// Every unused byte is zero, because librdmacm finds a membership by comparing bytes.
pub(super) struct Address(libc::sockaddr_storage);

impl Address {
    pub fn ip(address: SocketAddr) -> Self {
        let mut storage = libc::sockaddr_storage::zeroed();
        // SAFETY: the storage is large and aligned enough for any family.
        unsafe { address.write_sockaddr((&raw mut storage).cast()) };
        Self(storage)
    }

    pub fn gid(gid: Gid) -> Self {
        let mut storage = libc::sockaddr_storage::zeroed();
        storage.ss_family = libc::AF_IB as libc::sa_family_t;
        let field = (&raw mut storage).wrapping_byte_add(SOCKADDR_IB_GID_OFFSET);
        // SAFETY: the GID's 16 bytes lie within the storage's 128.
        unsafe { field.cast::<Gid>().write(gid) };
        Self(storage)
    }

    /// The pointer is mutable only because librdmacm's prototypes lack `const`.
    pub fn as_ptr(&self) -> *mut libc::sockaddr {
        (&raw const self.0).cast_mut().cast()
    }
}
