//! The private namespaces that hold a lab's network and processes.
//!
//! Process 1 of the PID namespace only reads a pipe from us. However our process ends, the pipe
//! closes, process 1 exits, and the kernel kills every guest and removes the network.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::tool;

pub struct Sandbox {
    holder: Child,
}

impl Sandbox {
    pub fn create() -> Result<Self> {
        let mut unshare = tool::command("unshare");
        if needs_user_namespace() {
            unshare.args(["--user", "--map-root-user"]);
        }
        let mut holder = unshare
            .args([
                "--net",
                "--pid",
                "--fork",
                "sh",
                "-c",
                "echo ready; exec cat",
            ])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start unshare; {}", tool::SETUP_HINT))?;
        let mut greeting = String::new();
        BufReader::new(holder.stdout.as_mut().context("no pipe from unshare")?)
            .read_line(&mut greeting)?;
        if greeting.is_empty() {
            bail!(
                "the lab needs root or unprivileged user namespaces: {}",
                String::from_utf8_lossy(&holder.wait_with_output()?.stderr).trim_end()
            );
        }
        Ok(Self { holder })
    }

    /// A command that runs inside, and cannot outlive the sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let namespaces = format!("/proc/{}/ns", self.holder.id());
        let mut nsenter = tool::command("nsenter");
        if needs_user_namespace() {
            nsenter.arg(format!("--user={namespaces}/user"));
            nsenter.arg("--preserve-credentials");
        }
        nsenter.arg(format!("--net={namespaces}/net"));
        nsenter.arg(format!("--pid={namespaces}/pid_for_children"));
        nsenter.arg(program);
        nsenter
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` closes the pipe first, and returns only when everything inside has gone.
        let _ = self.holder.wait();
    }
}

fn needs_user_namespace() -> bool {
    !rustix::process::geteuid().is_root()
}
