//! A command running in a guest.

use std::fs::File;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
pub use rustix::process::Signal;

use crate::machine::agent::Agent;
use crate::wait::{self, Check};

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output, or an error with both streams if the command failed.
    pub fn success(self) -> Result<String> {
        ensure!(
            self.status.success(),
            "{}\n{}\n{}",
            self.status,
            tail(&self.stdout),
            tail(&self.stderr)
        );
        Ok(self.stdout)
    }
}

/// A shell in a guest. Start the script's last command with `exec` to make it the process that
/// has the pid and gets the signals. Dropping this kills it.
pub struct Process {
    agent: Arc<Agent>,
    job: u32,
}

impl Process {
    pub(crate) fn start(agent: &Arc<Agent>, script: &str, log: File) -> Result<Self> {
        Ok(Self {
            job: agent.start(script, log)?,
            agent: Arc::clone(agent),
        })
    }

    /// Its pid in the guest.
    pub fn pid(&self) -> Result<u32> {
        wait::until("a command to start", || {
            Ok(match self.agent.inspect(self.job, |job| job.pid)? {
                Some(pid) => Check::Done(pid),
                None => Check::Pending("the guest does not answer".into()),
            })
        })
    }

    pub fn write_line(&self, line: &str) -> Result<()> {
        self.agent
            .write_input(self.job, format!("{line}\n").as_bytes())
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.agent.signal(self.job, signal.as_raw().cast_unsigned())
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> Result<String> {
        self.agent.inspect(self.job, |job| text(&job.stdout))
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> Result<String> {
        self.agent.inspect(self.job, |job| text(&job.stderr))
    }

    /// The whole lines of standard output after byte `offset`, which is moved past them.
    pub fn new_lines(&self, offset: &mut usize) -> Result<String> {
        self.agent.inspect(self.job, |job| {
            let unread = &job.stdout[*offset..];
            let whole = unread
                .iter()
                .rposition(|&b| b == b'\n')
                .map_or(0, |at| at + 1);
            *offset += whole;
            text(&unread[..whole])
        })
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        self.agent.inspect(self.job, |job| job.status)
    }

    pub fn wait(&self) -> Result<Output> {
        self.wait_within(wait::patience())
    }

    pub fn wait_within(&self, limit: Duration) -> Result<Output> {
        let status = wait::within(limit, "a command to finish", || {
            self.agent.inspect(self.job, |job| match job.status {
                Some(status) => Check::Done(status),
                None => Check::Pending(format!(
                    "it is still running\n{}\n{}",
                    tail(&text(&job.stdout)),
                    tail(&text(&job.stderr))
                )),
            })
        })?;
        Ok(Output {
            status,
            stdout: self.stdout()?,
            stderr: self.stderr()?,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.status() {
            // This fails only if the guest has just gone, and the process with it.
            let _ = self.signal(Signal::KILL);
        }
        self.agent.forget(self.job);
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// As much of the end of a log as belongs in an error.
pub(crate) fn tail(log: &str) -> String {
    let mut lines: Vec<_> = log.lines().rev().take(25).collect();
    lines.reverse();
    lines.join("\n")
}
