//! QEMU's control socket (QMP).

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};

use crate::mutex::lock;
use crate::wait::patience;

/// The socket's name in the directory in which QEMU was started.
pub const SOCKET: &str = "monitor.sock";

pub struct Monitor {
    socket: Mutex<BufReader<UnixStream>>,
}

impl Monitor {
    /// Connects to the QEMU that was started in `dir`.
    pub fn connect(dir: &Path) -> Result<Self> {
        // A socket's path is limited to 107 bytes, and the checkout's is not.
        let dir = File::open(dir)?;
        let socket = UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
            .context("cannot reach QEMU's monitor")?;
        socket.set_read_timeout(Some(patience()))?;
        let socket = Mutex::new(BufReader::new(socket));
        let monitor = Self { socket };
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    pub fn execute(&self, command: &str, arguments: Value) -> Result<()> {
        let mut socket = lock(&self.socket);
        let request = json!({ "execute": command, "arguments": arguments });
        socket.get_mut().write_all(request.to_string().as_bytes())?;
        // The greeting and events come on the same socket.
        for line in (&mut *socket).lines() {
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
}
