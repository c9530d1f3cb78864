//! One InfiniBand fabric of a lab: its switch and its subnet managers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, bail, ensure};

use super::{OpenSm, Switch, opensm};
use crate::mutex::lock;
use crate::process::tail;
use crate::wait::{self, Check};
use crate::{Guest, Lab, Port, Process, Signal};

/// What a lab keeps of a subnet.
pub struct Fabric {
    pub switch: Arc<Switch>,
    environment: String,
    /// The running ones, by guest.
    managers: Mutex<BTreeMap<u8, (OpenSm, Process)>>,
}

impl Fabric {
    pub fn new(switch: Switch) -> Result<Self> {
        Ok(Self {
            switch: Arc::new(switch),
            environment: opensm::environment()?,
            managers: Mutex::default(),
        })
    }
}

/// Guests are named by their numbers, and each can run one subnet manager here.
#[derive(Clone, Copy)]
pub struct Subnet<'lab> {
    pub(crate) lab: &'lab Lab,
    pub(crate) number: u8,
    pub(crate) fabric: &'lab Fabric,
}

impl<'lab> Subnet<'lab> {
    /// Starts OpenSM, without waiting for it to do anything.
    pub fn start_manager(self, guest: u8, opensm: OpenSm) -> Result<()> {
        ensure!(
            !self.managers().contains_key(&guest),
            "OpenSM already runs on guest {guest}"
        );
        let script = opensm.script(self.port(guest));
        let script = format!("{}\n{script}", self.fabric.environment);
        let log_name = format!("opensm{}", self.number);
        let process = self.lab.guest(guest).spawn(&log_name, &script)?;
        self.managers().insert(guest, (opensm, process));
        Ok(())
    }

    /// Sends SIGKILL, and returns how that OpenSM had been started.
    pub fn kill_manager(self, guest: u8) -> Result<OpenSm> {
        let running = self.managers().remove(&guest);
        let (opensm, process) = running.with_context(|| format!("no OpenSM on guest {guest}"))?;
        process.signal(Signal::KILL)?;
        process.wait()?;
        Ok(opensm)
    }

    /// Starts OpenSM, and waits until it is the master.
    pub fn start_master(self, guest: u8, opensm: OpenSm) -> Result<()> {
        self.start_manager(guest, opensm)?;
        self.expect_master(guest)
    }

    /// Kills OpenSM, starts it as before, and waits until it has voided every membership.
    pub fn restart_master(self, guest: u8) -> Result<()> {
        self.expect_reregistration(|| self.start_master(guest, self.kill_manager(guest)?))
    }

    /// Kills one guest's OpenSM, and waits until a new one has voided every membership.
    pub fn replace_master(self, old: u8, new: u8, opensm: OpenSm) -> Result<()> {
        self.kill_manager(old).map(drop)?;
        self.expect_reregistration(|| self.start_master(new, opensm))
    }

    /// Waits until this guest's OpenSM is the master, and has brought the subnet up as such.
    pub fn expect_master(self, guest: u8) -> Result<()> {
        self.wait_for_manager(guest, "be the master", |log| {
            log.rfind("SUBNET UP") > log.rfind("Entering ")
        })
    }

    pub fn expect_standby(self, guest: u8) -> Result<()> {
        self.wait_for_manager(guest, "stand by", |log| {
            log.rfind("Entering STANDBY") > log.rfind("Entering MASTER")
        })
    }

    /// Waits until this guest's OpenSM has logged `text` since it was started.
    pub fn expect_manager_log(self, guest: u8, text: &str) -> Result<()> {
        self.wait_for_manager(guest, &format!("log {text:?}"), |log| log.contains(text))
    }

    /// Waits until IPoIB has carrier on these guests.
    pub fn expect_ipoib(self, guests: &[u8]) -> Result<()> {
        guests.iter().try_for_each(|&guest| {
            let file = format!("/sys/class/net/{}/carrier", self.port(guest).interface());
            let script = format!("until read up < {file} && [ $up = 1 ]; do sleep 0.2; done");
            self.lab.guest(guest).run(&script).map(drop)
        })
    }

    /// Each guest's LID, in order.
    pub fn lids(self) -> Result<Vec<u16>> {
        self.read_lids("lid")
    }

    /// The LID at which each guest looks for the subnet manager, in order.
    pub fn manager_lids(self) -> Result<Vec<u16>> {
        self.read_lids("sm_lid")
    }

    /// Does `action`, then waits until a subnet manager has told each port anew to register again.
    pub fn expect_reregistration(self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.reregistrations()?;
        action()?;
        wait::until("every port to be told to register again", || {
            let now = self.reregistrations()?;
            let all_told = now.iter().zip(&before).all(|(now, before)| now > before);
            Ok(Check::that(all_told, || {
                format!("{now:?} after {before:?}")
            }))
        })
    }

    /// Runs one of `infiniband-diags`, such as `saquery`, on a guest's port.
    pub fn diagnose(self, guest: u8, tool: &str, arguments: &str) -> Result<String> {
        let (environment, port) = (&self.fabric.environment, self.port(guest));
        let (device, number) = (port.device(), port.number());
        let script = format!("{environment}\n{tool} -C {device} -P {number} {arguments}");
        self.lab.guest(guest).run(&script)
    }

    /// The switch drops every link and forgets every table.
    pub fn reboot_switch(self) -> Result<()> {
        self.fabric.switch.command("reboot").map(drop)
    }

    fn reregistrations(self) -> Result<Vec<u16>> {
        self.ask_each_port(|port| {
            let event = format!("port {}, LID .*: client reregister", port.number());
            format!("dmesg | grep -c '{event}' || true")
        })
    }

    fn read_lids(self, attribute: &str) -> Result<Vec<u16>> {
        self.ask_each_port(|port| {
            let (device, number) = (port.device(), port.number());
            let file = format!("/sys/class/infiniband/{device}/ports/{number}/{attribute}");
            format!("read lid < {file}; echo $((lid))")
        })
    }

    /// The number that each port's script prints in its guest.
    fn ask_each_port(self, script: impl Fn(Port) -> String) -> Result<Vec<u16>> {
        let ask = |guest: &Guest| {
            Ok(guest
                .run(&script(guest.port(self.number)))?
                .trim()
                .parse()?)
        };
        self.lab.guests().iter().map(ask).collect()
    }

    fn wait_for_manager(self, guest: u8, what: &str, holds: impl Fn(&str) -> bool) -> Result<()> {
        wait::until(&format!("OpenSM on guest {guest} to {what}"), || {
            let managers = self.managers();
            let (_, process) = managers.get(&guest).context("it was not started")?;
            let (status, log) = (process.status()?, process.stdout()?);
            if let Some(status) = status {
                bail!("it ended with {status}\n{}", tail(&log));
            }
            Ok(Check::that(holds(&log), || format!("\n{}", tail(&log))))
        })
    }

    fn port(self, guest: u8) -> Port<'lab> {
        self.lab.guest(guest).port(self.number)
    }

    fn managers(self) -> MutexGuard<'lab, BTreeMap<u8, (OpenSm, Process)>> {
        lock(&self.fabric.managers)
    }
}
