//! One corosync daemon, with the CPG client that watches it.

use std::cell::{RefCell, RefMut};
use std::fmt::Display;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::client::Client;
use super::{Config, Family, Gap, Launch, Load, Report, Ring};
use crate::dialogue::Dialogue;
use crate::process::tail;
use crate::{Guest, Lab, Output, Process, Signal};

pub struct Node<'lab> {
    pub(super) lab: &'lab Lab,
    guest: &'lab Guest,
    launch: RefCell<Launch>,
    /// The daemon is kept after it has ended, for its log.
    daemon: RefCell<Option<Process>>,
    /// The client is present while the daemon is meant to be running.
    client: RefCell<Option<Client>>,
    /// `guest/stats_reader.c`, once the running daemon's counters have been read.
    pub(super) stats_reader: RefCell<Option<Box<dyn Dialogue>>>,
}

impl<'lab> Node<'lab> {
    pub(super) fn new(lab: &'lab Lab, guest: &'lab Guest, launch: Launch) -> Self {
        Self {
            lab,
            guest,
            launch: RefCell::new(launch),
            daemon: RefCell::default(),
            client: RefCell::default(),
            stats_reader: RefCell::default(),
        }
    }

    pub fn number(&self) -> u8 {
        self.guest.number()
    }

    pub fn guest(&self) -> &'lab Guest {
        self.guest
    }

    /// The node's present launch, to change and give to [`Self::start_with`].
    pub fn launch(&self) -> Launch {
        self.launch.borrow().clone()
    }

    /// Starts the daemon as it was last started, without waiting for a ring.
    pub fn start(&self) -> Result<()> {
        self.start_with(self.launch())
    }

    pub fn start_with(&self, launch: Launch) -> Result<()> {
        ensure!(
            self.client.borrow().is_none(),
            "{} is already running",
            self.guest.name()
        );
        self.stats_reader.take();
        self.launch.borrow_mut().clone_from(&launch);
        self.write_config(&launch.config)?;
        let script = launch.script(&self.config_file(), self.guest.link_layer());
        let daemon = self.guest.spawn("corosync", &script)?;
        self.daemon.replace(Some(daemon));
        self.client
            .replace(Some(Client::start(self.lab, self.guest, &launch.install)?));
        Ok(())
    }

    /// Sends SIGTERM, and expects the daemon to exit with success.
    pub fn stop(&self) -> Result<()> {
        let stopped = self.end_with(Signal::TERM)?.success();
        stopped
            .map(drop)
            .with_context(|| format!("{} did not stop cleanly", self.guest.name()))
    }

    /// Sends SIGKILL, so the daemon says no goodbye.
    pub fn kill(&self) -> Result<()> {
        self.end_with(Signal::KILL)?;
        // A guest's memory would otherwise fill with the buffers of killed daemons.
        self.guest.run("rm -rf /dev/shm/qb-*").map(drop)
    }

    pub fn restart(&self) -> Result<()> {
        self.stop()?;
        self.start()
    }

    /// Waits for the daemon to exit by itself, as it does when it refuses its configuration.
    /// The daemon's log is the standard output.
    pub fn expect_exit(&self) -> Result<Output> {
        self.client.take();
        self.with_daemon(Process::wait)
    }

    /// The corosync.conf that the daemon reads.
    pub fn config_file(&self) -> PathBuf {
        self.guest.dir().join("corosync.conf")
    }

    /// Replaces corosync.conf, for the next start or reload.
    pub fn write_config(&self, config: &Config) -> Result<()> {
        let mut launch = self.launch.borrow_mut();
        launch.config = config.clone();
        let text = config.render(launch.install.family(), self.lab, self.guest);
        Ok(fs::write(self.config_file(), text)?)
    }

    /// Sets one of our own settings for the next start, where this release reads it. On 1.4 and
    /// 2.x it replaces any other.
    pub fn set_ours(&self, key: &str, value: impl Display) -> Result<()> {
        let Launch {
            install, config, ..
        } = self.launch();
        match install.family() {
            Family::V3 => self.write_config(&config.set(&format!("totem.{key}"), value)),
            _ => self
                .guest
                .write_file("/etc/corosync/totemiba.conf", format!("{key}: {value}\n")),
        }
    }

    /// Gives the node an authkey. Keys with different numbers differ.
    pub fn install_key(&self, number: u8) -> Result<()> {
        let key: Vec<u8> = (0..128).map(|index| index ^ number).collect();
        self.guest.write_file("/etc/corosync/authkey", key)
    }

    /// Like [`Guest::run`], with this node's corosync tools first on the path.
    pub fn run(&self, script: &str) -> Result<String> {
        let environment = self.launch.borrow().install.environment();
        self.guest.run(&format!("{environment}\n{script}"))
    }

    /// The daemon's pid in its guest, for reading `/proc`.
    pub fn pid(&self) -> Result<u32> {
        self.with_daemon(Process::pid)
    }

    /// Every ring that the node has been in since its client connected, oldest first.
    pub fn rings(&self) -> Result<Vec<Ring>> {
        Ok(self.client()?.rings.clone())
    }

    /// How many rings have followed the first that its client saw.
    pub fn membership_changes(&self) -> Result<usize> {
        Ok(self.client()?.rings.len().saturating_sub(1))
    }

    /// The nodes whose clients are in the CPG group.
    pub fn group(&self) -> Result<Vec<u32>> {
        Ok(self.client()?.group.clone())
    }

    /// Starts sending, in place of any earlier load.
    pub fn send(&self, load: Load) -> Result<Report> {
        self.ask(&load.command())
    }

    pub fn stop_sending(&self) -> Result<Report> {
        self.send(Load::messages(0))
    }

    /// Starts [`Report::longest_gap`] again from now.
    pub fn mark(&self) -> Result<Report> {
        self.ask("mark")
    }

    pub fn report(&self) -> Result<Report> {
        self.ask("report")
    }

    /// The delivery gaps that have ended, oldest first.
    pub fn gaps(&self) -> Result<Vec<Gap>> {
        Ok(self.client()?.gaps.clone())
    }

    /// Fails if the node was started and its daemon or client has ended unasked.
    pub fn ensure_alive(&self) -> Result<()> {
        if self.client.borrow().is_some() {
            self.client()?;
        }
        Ok(())
    }

    fn ask(&self, command: &str) -> Result<Report> {
        let answer = self.client()?.ask(command);
        answer.with_context(|| self.log_tail())
    }

    fn end_with(&self, signal: Signal) -> Result<Output> {
        // The client outlives the daemon, so that the others see a node leave and not a process.
        let _client = self.client.take();
        self.with_daemon(|daemon| {
            daemon.signal(signal)?;
            daemon.wait()
        })
        .with_context(|| format!("corosync did not end on {}", self.guest.name()))
    }

    fn client(&self) -> Result<RefMut<'_, Client>> {
        let Ok(mut client) = RefMut::filter_map(self.client.borrow_mut(), Option::as_mut) else {
            bail!("{} is not running", self.guest.name());
        };
        if let Some(status) = self.with_daemon(Process::status)? {
            bail!("corosync ended with {status} {}", self.log_tail());
        }
        client.catch_up().with_context(|| self.log_tail())?;
        Ok(client)
    }

    pub(super) fn with_daemon<T>(&self, action: impl FnOnce(&Process) -> Result<T>) -> Result<T> {
        let daemon = self.daemon.borrow();
        action(
            daemon
                .as_ref()
                .with_context(|| format!("{} was never started", self.guest.name()))?,
        )
    }

    fn log_tail(&self) -> String {
        let log = self.log().unwrap_or_default();
        format!("on {}, whose log ends:\n{}", self.guest.name(), tail(&log))
    }
}
