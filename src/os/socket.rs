//! The credentials of a Unix socket's peer.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

/// rustix's `socket_peercred` cannot hold the PID of 0 that a peer in another PID namespace has.
pub fn peer_is_root(stream: &UnixStream) -> bool {
    let mut peer = libc::ucred {
        pid: 0,
        uid: libc::uid_t::MAX,
        gid: libc::gid_t::MAX,
    };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (fd, out) = (stream.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `out` has room for `len` bytes.
    let code = unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, out, &mut len) };
    code == 0 && peer.uid == 0
}
