//! The socket through which `totemiba-ctl status` reads a ring.
//!
//! The host's loop serves the socket, since a thread of lower priority could be preempted while it
//! holds the ring's lock. No call blocks: each client gets one write and is disconnected.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process;

use rustix::net::sockopt::{set_socket_send_buffer_size, set_socket_send_buffer_size_force};
use rustix::net::{SendFlags, send};

use crate::fabric::verbs::Poller;
use crate::os::socket::peer_is_root;
use crate::report::SOCKET_EXTENSION;

const CLIENTS_PER_TURN: usize = 4;
const REFUSAL: &str = "{\"error\":\"only root may read the status\"}\n";

pub(super) struct StatusSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl StatusSocket {
    pub fn open(directory: &Path, poller: &Poller) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(directory)?;
        remove_stale_sockets(directory)?;
        let socket = Self::bind(directory)?;
        fs::set_permissions(&socket.path, Permissions::from_mode(0o600))?;
        socket.listener.set_nonblocking(true)?;
        poller.watch_listener(socket.listener.as_fd())?;
        Ok(socket)
    }

    /// Takes the first free name. A process can have two rings, and PIDs repeat across namespaces.
    fn bind(directory: &Path) -> io::Result<Self> {
        let mut serial = 0;
        loop {
            let path = directory.join(format!("{}-{serial}.{SOCKET_EXTENSION}", process::id()));
            match UnixListener::bind(&path) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => serial += 1,
                bound => return bound.map(|listener| Self { listener, path }),
            }
        }
    }

    /// Sends `report` to a few clients, and leaves the rest for the loop's next turn.
    pub fn serve(&self, poller: &Poller, report: &str) {
        for _ in 0..CLIENTS_PER_TURN {
            // If accept fails with clients still queued, the next connection triggers a retry.
            let Ok((client, _)) = self.listener.accept() else {
                return;
            };
            let answer = if peer_is_root(&client) {
                report
            } else {
                REFUSAL
            };
            write_at_once(&client, answer);
        }
        poller.announce_clients();
    }
}

impl Drop for StatusSocket {
    fn drop(&mut self) {
        // If removal fails, the next start removes the stale socket.
        let _ = fs::remove_file(&self.path);
    }
}

/// Writes without waiting. The usual buffer is too small for the largest ring's report. The kernel
/// doubles the size that it is given, and forcing one above `wmem_max` needs `CAP_NET_ADMIN`.
fn write_at_once(client: &UnixStream, answer: &str) {
    // A failure harms only that client.
    _ = set_socket_send_buffer_size_force(client, answer.len())
        .or_else(|_| set_socket_send_buffer_size(client, answer.len()));
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    _ = send(client, answer.as_bytes(), flags);
}

/// Removes the sockets of daemons that were killed. A datagram connect to a live stream socket
/// fails at once with another error, and does not wake its owner.
fn remove_stale_sockets(directory: &Path) -> io::Result<()> {
    let probe = UnixDatagram::unbound()?;
    for entry in fs::read_dir(directory)?.flatten() {
        let path = entry.path();
        let is_ours = path.extension().is_some_and(|end| end == SOCKET_EXTENSION)
            && entry.file_type().is_ok_and(|kind| kind.is_socket());
        let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
        if is_ours && probe.connect(&path).is_err_and(refused) {
            // Another daemon that is starting may have removed the file already.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::report::{PeerStatus, samples};
    use crate::ring::{Reach, RouteStatus};
    use crate::wire::totem::NODES_MAX;

    #[test]
    fn the_longest_report_arrives_whole_though_nobody_reads_yet() {
        let (address, usual) = ([0xfd77_u16; 8].into(), samples::relayed_peer());
        let route = RouteStatus {
            address: Some(address),
            round_trip: Some(Duration::from_secs(10)),
            ..usual.routes[0]
        };
        let peer = PeerStatus {
            address,
            node_id: Some(u32::MAX),
            reach: Reach::Relayed(address),
            routes: vec![route; 2],
            ..usual
        };
        // The padding stands for the paths.
        let report = samples::json(vec![peer; NODES_MAX]) + &" ".repeat(8192);
        let (daemon, tool) = UnixStream::pair().unwrap();
        write_at_once(&daemon, &report);
        drop(daemon);
        assert_eq!(io::read_to_string(tool).unwrap().len(), report.len());
    }
}
