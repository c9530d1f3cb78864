//! Lets libibverbs free the objects of an adapter that has been removed.
//!
//! The kernel destroys those objects itself, and later commands can fail with `EIO`. libibverbs
//! then leaks their queues and descriptors, unless an environment variable makes it ignore that.

/// Runs before `main`: `setenv` is unsafe once a thread exists, and corosync's logger starts early.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = set_variable;

extern "C" fn set_variable() {
    // SAFETY: both strings are terminated, and a program has one thread until `main`. Corosync
    // links us in, and never loads us later. A value that the operator has set is kept.
    unsafe { libc::setenv(c"RDMAV_ALLOW_DISASSOC_DESTROY".as_ptr(), c"1".as_ptr(), 0) };
}

/// Refers to [`BEFORE_MAIN`], since a linker drops the archive members that nothing refers to.
pub(super) fn link() {
    std::hint::black_box(&BEFORE_MAIN);
}
