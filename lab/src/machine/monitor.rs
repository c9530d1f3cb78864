//! QEMU's control socket (QMP).

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::wait::patience;

/// The socket's name in the guest's directory.
pub const SOCKET: &str = "monitor.sock";

/// Runs one command on the guest whose directory is `dir`.
pub fn execute(dir: &Path, command: &str, arguments: Value) -> Result<()> {
    // A socket's path is limited to 107 bytes, and the checkout's is not.
    let dir = File::open(dir)?;
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
        .context("cannot reach QEMU's monitor")?;
    socket.set_read_timeout(Some(patience()))?;
    let mut socket = BufReader::new(socket);
    exchange(&mut socket, "qmp_capabilities", json!({}))?;
    exchange(&mut socket, command, arguments)
}

fn exchange(socket: &mut BufReader<UnixStream>, command: &str, arguments: Value) -> Result<()> {
    let request = json!({ "execute": command, "arguments": arguments });
    socket.get_mut().write_all(request.to_string().as_bytes())?;
    // The greeting and events come on the same socket.
    for line in socket.lines() {
        let reply: Value = serde_json::from_str(&line?)?;
        if let Some(error) = reply.get("error") {
            bail!("QEMU refused {request}: {}", error["desc"]);
        }
        if reply.get("return").is_some() {
            return Ok(());
        }
    }
    bail!("QEMU ended without answering {request}")
}
