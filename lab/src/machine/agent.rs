//! Our end of the channel to `guest/agent.c`, which runs commands in a guest.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, Result, bail};

use super::qemu::{CONSOLE_LOG, QEMU_LOG};
use crate::mutex::lock;
use crate::process::tail;
use crate::wait::{self, Check};

const RUN: u32 = 1;
const INPUT: u32 = 2;
const SIGNAL: u32 = 3;
const READY: u32 = 4;
const STARTED: u32 = 5;
const OUTPUT: u32 = 6;
const EXITED: u32 = 7;
const RESET: u32 = 8;

const STDOUT: u32 = 1;

/// What the agent has reported of one command.
pub struct Job {
    pub pid: Option<u32>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub status: Option<ExitStatus>,
    log: File,
}

#[derive(Default)]
struct State {
    ready: bool,
    ended: Option<io::Error>,
    jobs: HashMap<u32, Job>,
    last_job: u32,
}

pub struct Agent {
    requests: Mutex<ChildStdin>,
    state: Arc<Mutex<State>>,
    qemu_log: PathBuf,
    console_log: Mutex<PathBuf>,
}

impl Agent {
    /// Takes over a QEMU whose logs are in `dir`, and reaps it when it ends.
    pub fn attach(mut qemu: Child, dir: &Path) -> Result<Self> {
        let requests = qemu.stdin.take().context("no pipe to QEMU")?;
        let mut replies = BufReader::new(qemu.stdout.take().context("no pipe from QEMU")?);
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            let error = loop {
                if let Err(error) = receive(&mut replies, &shared) {
                    break error;
                }
            };
            lock(&shared).ended = Some(error);
            qemu.wait()
        });
        Ok(Self {
            requests: Mutex::new(requests),
            state,
            qemu_log: dir.join(QEMU_LOG),
            console_log: Mutex::new(dir.join(CONSOLE_LOG)),
        })
    }

    pub fn wait_until_ready(&self) -> Result<()> {
        wait::until("a guest to be ready", || {
            let ready = self.state()?.ready;
            Ok(Check::that(ready, || self.log_tails()))
        })
    }

    /// Ends every process in the guest, and waits for the agent of its next session. The guest's
    /// kernel now logs to `console_log`.
    pub fn restart(&self, console_log: PathBuf) -> Result<()> {
        *lock(&self.console_log) = console_log;
        self.state()?.ready = false;
        self.request(RESET, 0, 0, &[])?;
        self.wait_until_ready()
    }

    /// Starts `script`, copying its output to `log`, and returns its job number.
    pub fn start(&self, script: &str, log: File) -> Result<u32> {
        let mut state = self.state()?;
        state.last_job += 1;
        let id = state.last_job;
        let job = Job {
            pid: None,
            stdout: Vec::new(),
            stderr: Vec::new(),
            status: None,
            log,
        };
        state.jobs.insert(id, job);
        drop(state);
        self.request(RUN, id, 0, script.as_bytes())?;
        Ok(id)
    }

    pub fn write_input(&self, job: u32, input: &[u8]) -> Result<()> {
        self.request(INPUT, job, 0, input)
    }

    pub fn signal(&self, job: u32, signal: u32) -> Result<()> {
        self.request(SIGNAL, job, signal, &[])
    }

    /// Looks at a job. It is an error if the guest has gone.
    pub fn inspect<T>(&self, job: u32, look: impl FnOnce(&Job) -> T) -> Result<T> {
        Ok(look(self.state()?.jobs.get(&job).context("no such job")?))
    }

    /// Stops recording a job.
    pub fn forget(&self, job: u32) {
        lock(&self.state).jobs.remove(&job);
    }

    fn request(&self, kind: u32, job: u32, value: u32, data: &[u8]) -> Result<()> {
        let header = [kind, job, value, data.len().try_into()?].map(u32::to_le_bytes);
        lock(&self.requests)
            .write_all(&[header.as_flattened(), data].concat())
            .with_context(|| format!("the guest has stopped\n{}", self.log_tails()))
    }

    fn state(&self) -> Result<MutexGuard<'_, State>> {
        let state = lock(&self.state);
        if let Some(error) = &state.ended {
            bail!("lost the guest ({error})\n{}", self.log_tails());
        }
        Ok(state)
    }

    fn log_tails(&self) -> String {
        [self.qemu_log.clone(), lock(&self.console_log).clone()]
            .map(|path| {
                let log = fs::read(&path).unwrap_or_default();
                format!(
                    "{}:\n{}",
                    path.display(),
                    tail(&String::from_utf8_lossy(&log))
                )
            })
            .join("\n")
    }
}

fn receive(replies: &mut impl Read, state: &Mutex<State>) -> io::Result<()> {
    let mut header = [[0; 4]; 4];
    replies.read_exact(header.as_flattened_mut())?;
    let [kind, job, value, length] = header.map(u32::from_le_bytes);
    let mut data = vec![0; length as usize];
    replies.read_exact(&mut data)?;

    let mut state = lock(state);
    match (kind, state.jobs.get_mut(&job)) {
        (READY, _) => state.ready = true,
        (STARTED, Some(job)) => job.pid = Some(value),
        (EXITED, Some(job)) => job.status = Some(ExitStatus::from_raw(value.cast_signed())),
        (OUTPUT, Some(job)) => {
            job.log.write_all(&data)?;
            match value {
                STDOUT => job.stdout.extend(data),
                _ => job.stderr.extend(data),
            }
        }
        (STARTED | EXITED | OUTPUT, None) => {}
        _ => return Err(io::Error::other(format!("unknown message kind {kind}"))),
    }
    Ok(())
}
