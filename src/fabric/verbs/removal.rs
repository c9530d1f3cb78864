//! Lets libibverbs free the objects of an adapter that has been removed.
//!
//! The kernel destroys them itself, and later commands can fail with `EIO`. libibverbs then keeps
//! their queues and descriptors for good, unless a variable tells it to take that for success.

/// `setenv` is unsafe once a thread runs, and corosync starts its logger before any transport.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = set_variable;

extern "C" fn set_variable() {
    // SAFETY: both strings are terminated, and a program has one thread until `main`. Corosync
    // links us in, and never loads us later. A value that the operator has set is kept.
    unsafe { libc::setenv(c"RDMAV_ALLOW_DISASSOC_DESTROY".as_ptr(), c"1".as_ptr(), 0) };
}

/// A linker takes from an archive only the objects that something refers to.
pub(super) fn link() {
    std::hint::black_box(&BEFORE_MAIN);
}
