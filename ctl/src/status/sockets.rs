//! Reads the report of every ring that has a status socket.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use totemiba::report::SOCKET_EXTENSION;

use super::Unanswered;
use super::ring::Ring;
use crate::outcome::{Exit, Problem, Stop};

const REPORT_BYTES_MAX: usize = 4 << 20;

pub fn read_all(directory: &Path, limit: Duration) -> Result<(Vec<Ring>, Vec<Unanswered>), Stop> {
    let denied =
        || Problem::new("only root may read the status", "Run this as root.").stop(Exit::Denied);
    let (mut rings, mut unanswered) = (Vec::new(), Vec::new());
    let entries = match fs::read_dir(directory) {
        Ok(entries) => entries,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok((rings, unanswered)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(denied()),
        Err(error) => {
            return Err(Stop::unreadable(
                directory,
                &error,
                "Check TOTEMIBA_RUN_DIR.",
            ));
        }
    };
    let paths = entries.flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == SOCKET_EXTENSION)) {
        let error = match read(&path, limit) {
            Ok(line) if line.starts_with(b"{\"error\"") => return Err(denied()),
            Ok(line) => match Ring::parse(&line) {
                Ok(ring) => {
                    rings.push(ring);
                    continue;
                }
                Err(error) => Problem::new(
                    format!("its answer cannot be read ({error})"),
                    "Try again, and with a totemiba-ctl as new as the daemon's library.",
                ),
            },
            Err(error) => match error.kind() {
                // The socket's daemon was killed, or has just exited.
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => continue,
                ErrorKind::PermissionDenied => return Err(denied()),
                ErrorKind::WouldBlock => Problem::new(
                    format!("no answer in {} s", limit.as_secs()),
                    "The daemon is stopped or starved. The socket's name starts with its pid.",
                ),
                _ => Problem::new(error.to_string(), "Try again."),
            },
        };
        let socket = path.display().to_string();
        unanswered.push(Unanswered { socket, error });
    }
    rings.sort_by_key(|ring| (ring.pid, ring.ring));
    Ok((rings, unanswered))
}

fn read(path: &Path, limit: Duration) -> io::Result<Vec<u8>> {
    let flags = SockFlag::SOCK_CLOEXEC;
    let stream = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, flags, None)?);
    // The write timeout also bounds `connect`, which blocks on a stopped daemon's full backlog.
    stream.set_write_timeout(Some(limit))?;
    stream.set_read_timeout(Some(limit))?;
    connect(stream.as_raw_fd(), &UnixAddr::new(path)?)?;
    totemiba::file::read_from(stream, REPORT_BYTES_MAX)
}
