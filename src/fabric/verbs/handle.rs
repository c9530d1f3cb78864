//! The pointer inside every owning type, and zeroed C structures.

use std::ptr::NonNull;

use rdma_sys as sys;

/// An object of libibverbs or librdmacm. Its owner destroys it, once, when dropped.
pub(super) struct Handle<T>(NonNull<T>);

// SAFETY: both libraries lock their own objects and tie none to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`. The one exception, leaving a group, is serialised by its channel.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    pub fn new(object: *mut T) -> Option<Self> {
        NonNull::new(object).map(Self)
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

/// A C structure that starts as zero bytes.
///
/// # Safety
/// The type holds only integers and raw pointers.
pub(super) unsafe trait Zeroed: Sized {
    fn zeroed() -> Self {
        // SAFETY: the implementer's promise.
        unsafe { std::mem::zeroed() }
    }
}

macro_rules! zeroed {
    ($($structure:ty),* $(,)?) => {$(
        // SAFETY: the structure holds only integers and raw pointers.
        unsafe impl Zeroed for $structure {}
    )*};
}

zeroed!(
    libc::sockaddr_storage,
    sys::ibv_ah_attr,
    sys::ibv_port_attr,
    sys::ibv_qp_attr,
    sys::ibv_qp_init_attr,
    sys::ibv_recv_wr,
    sys::ibv_send_wr,
    sys::ibv_sge,
    sys::ibv_wc,
    sys::rdma_conn_param,
);
