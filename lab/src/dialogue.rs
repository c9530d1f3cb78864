//! Programs that answer each line with a line, in a guest or on a real host.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Write};
use std::net::Ipv4Addr;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use crate::process::tail;
use crate::wait::{self, Check};
use crate::{Guest, Process};

/// A machine that runs shell scripts, and sees this machine's files at their own paths.
pub trait Machine {
    /// On the RDMA fabric.
    fn address(&self) -> Ipv4Addr;
    fn start(&self, log_name: &str, script: &str) -> Result<Box<dyn Dialogue>>;
}

/// Dropping it ends the program.
pub trait Dialogue {
    fn say(&self, line: &str) -> Result<()>;
    /// Waits for the next line.
    fn hear(&self) -> Result<String>;
}

impl dyn Dialogue {
    pub fn hear_json<T: DeserializeOwned>(&self) -> Result<T> {
        let line = self.hear()?;
        serde_json::from_str(&line).with_context(|| format!("the program printed {line:?}"))
    }
}

struct InGuest {
    process: Process,
    lines_heard: Cell<usize>,
}

impl Machine for Guest {
    fn address(&self) -> Ipv4Addr {
        self.port(0).address()
    }

    fn start(&self, log_name: &str, script: &str) -> Result<Box<dyn Dialogue>> {
        Ok(Box::new(InGuest {
            process: self.spawn(log_name, script)?,
            lines_heard: Cell::new(0),
        }))
    }
}

impl Dialogue for InGuest {
    fn say(&self, line: &str) -> Result<()> {
        self.process.write_line(line)
    }

    fn hear(&self) -> Result<String> {
        let index = self.lines_heard.replace(self.lines_heard.get() + 1);
        wait::until("a program's answer", || {
            let ended = self.process.status()?;
            let complaints = tail(&self.process.stderr()?);
            match (self.process.new_lines(&mut 0)?.lines().nth(index), ended) {
                (Some(line), _) => Ok(Check::Done(line.to_owned())),
                (None, Some(status)) => bail!("it ended with {status}\n{complaints}"),
                (None, None) => Ok(Check::Pending(complaints)),
            }
        })
    }
}

/// A real host, which `ssh` reaches at its RDMA address without asking for a password.
pub struct SshHost(pub Ipv4Addr);

struct OverSsh {
    ssh: Child,
    output: RefCell<BufReader<ChildStdout>>,
}

impl Machine for SshHost {
    fn address(&self) -> Ipv4Addr {
        self.0
    }

    fn start(&self, _log_name: &str, script: &str) -> Result<Box<dyn Dialogue>> {
        let mut ssh = Command::new("ssh");
        ssh.args(["-o", "BatchMode=yes", &self.0.to_string(), script]);
        let mut ssh = ssh
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start ssh")?;
        let output = BufReader::new(ssh.stdout.take().context("no pipe from ssh")?).into();
        Ok(Box::new(OverSsh { ssh, output }))
    }
}

impl Dialogue for OverSsh {
    fn say(&self, line: &str) -> Result<()> {
        let mut input = self.ssh.stdin.as_ref().context("no pipe to ssh")?;
        Ok(input.write_all(format!("{line}\n").as_bytes())?)
    }

    fn hear(&self) -> Result<String> {
        let mut line = String::new();
        ensure!(
            self.output.borrow_mut().read_line(&mut line)? > 0,
            "the remote program has ended"
        );
        Ok(line.trim_end().to_owned())
    }
}

impl Drop for OverSsh {
    fn drop(&mut self) {
        // Waiting closes the program's input, at which it exits.
        let _ = self.ssh.wait();
    }
}
