//! A set of guests and the fabrics between them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::fault::{self, Fault};
use crate::guest::{Guest, Piece};
use crate::lock::MachineLock;
use crate::machine::Kernel;
use crate::machine::qemu::Template;
use crate::process::Output;
use crate::sandbox::Sandbox;
use crate::{network, paths, tool};

/// Describes a lab. By default it has one guest on one fabric.
#[must_use]
pub struct LabBuilder {
    name: String,
    guests: u8,
    fabrics: u8,
    link_mtu: u32,
    memory_mib: u32,
    kernel: Option<Kernel>,
    missing: Vec<(u8, Piece)>,
}

impl LabBuilder {
    pub fn guests(self, guests: u8) -> Self {
        Self { guests, ..self }
    }

    /// Every guest gets a port on each fabric.
    pub fn fabrics(self, fabrics: u8) -> Self {
        Self { fabrics, ..self }
    }

    /// The Ethernet MTU. The default, 4500, gives a port MTU of 4096; 1500 gives 1024.
    pub fn link_mtu(self, link_mtu: u32) -> Self {
        Self { link_mtu, ..self }
    }

    pub fn memory_mib(self, memory_mib: u32) -> Self {
        Self { memory_mib, ..self }
    }

    /// Overrides `TOTEMIBA_LAB_KERNEL`.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self {
            kernel: Some(kernel),
            ..self
        }
    }

    /// Boots a guest without a piece, for [`Guest::supply`] to add.
    pub fn without(mut self, guest: u8, piece: Piece) -> Self {
        self.missing.push((guest, piece));
        self
    }

    /// Waits until no other lab runs on this machine, then boots the guests.
    pub fn boot(self) -> Result<Lab> {
        ensure!((1..255).contains(&self.guests), "a lab has 1 to 254 guests");
        let kernel = self.kernel.map_or_else(Kernel::from_env, Ok)?;
        let lock = MachineLock::acquire()?;
        let dir = paths::run(&format!("{}-linux-{}", self.name, kernel.series()));
        tool::fresh_dir(&dir)?;
        let sandbox = Sandbox::create()?;
        network::create(&sandbox, self.guests, self.fabrics, self.link_mtu)?;
        let template = Template::prepare(&sandbox, kernel, self.memory_mib, &dir)?;
        eprintln!(
            "lab: {}; logs are in {}",
            template.describe(),
            dir.display()
        );

        let guests = (1..=self.guests)
            .map(|number| Guest::launch(&sandbox, &template, number, self.fabrics))
            .collect::<Result<Vec<_>>>()?;
        self.set_up_together(&guests, &template)?;
        Ok(Lab {
            guests,
            dir,
            sandbox,
            _lock: lock,
        })
    }

    fn set_up_together(&self, guests: &[Guest], template: &Template) -> Result<()> {
        let set_up = |guest: &Guest| {
            let of_guest = self.missing.iter().filter(|(n, _)| *n == guest.number());
            let missing: Vec<_> = of_guest.map(|&(_, piece)| piece).collect();
            guest.set_up(template, self.link_mtu, &missing)
        };
        thread::scope(|scope| {
            let threads: Vec<_> = guests.iter().map(|g| scope.spawn(|| set_up(g))).collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("setting up a guest panicked"))
        })
    }
}

/// Running guests. Dropping it ends them all, and leaves the logs.
pub struct Lab {
    guests: Vec<Guest>,
    dir: PathBuf,
    // Dropped in this order, so that the next lab starts only when these guests have gone.
    sandbox: Sandbox,
    _lock: MachineLock,
}

impl Lab {
    /// `name` names the log directory, which replaces that of the last run of the same name.
    pub fn named(name: &str) -> LabBuilder {
        LabBuilder {
            name: name.to_owned(),
            guests: 1,
            fabrics: 1,
            link_mtu: 4500,
            memory_mib: 768,
            kernel: None,
            missing: Vec::new(),
        }
    }

    /// A guest by its number, from 1.
    pub fn guest(&self, number: u8) -> &Guest {
        let guest = self.guests.iter().find(|guest| guest.number() == number);
        guest.expect("the lab has no such guest")
    }

    pub fn guests(&self) -> &[Guest] {
        &self.guests
    }

    /// The log directory. Guests share it, writable, by the same path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Starts dropping frames, on top of any faults already there.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        fault::inject(&self.sandbox, fault)
    }

    /// Drops everything to and from a guest on one fabric, while it keeps its carrier.
    pub fn isolate(&self, guest: u8, fabric: u8) -> Result<()> {
        self.inject(Fault::on_fabric(fabric).from(guest))?;
        self.inject(Fault::on_fabric(fabric).to(guest))
    }

    /// Leaves a fault in force for a while. Unlike a wait for a condition, this is a scenario's
    /// input.
    pub fn endure(&self, outage: Duration) {
        thread::sleep(outage);
    }

    /// Ends every injected fault. Pulled cables stay out.
    pub fn heal(&self) -> Result<()> {
        fault::clear(&self.sandbox)
    }

    /// How many frames the present faults have dropped: the proof that they bite.
    pub fn dropped_frames(&self) -> Result<u64> {
        fault::dropped_frames(&self.sandbox)
    }

    /// A command that runs on the machine, among the bridges `fabric0`, `fabric1` and so on.
    /// It ends with the lab at the latest.
    pub fn switch_command(&self, program: &str) -> Command {
        self.sandbox.command(program)
    }
}

/// Boots one guest with `rxe0` on `eth0` at 10.77.0.1, and runs a shell script in it.
pub fn run_in_guest(lab_name: &str, script: &str) -> Result<Output> {
    Lab::named(lab_name).boot()?.guest(1).output(script)
}
