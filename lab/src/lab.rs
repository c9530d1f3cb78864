//! A set of guests and the fabrics between them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::fault::{self, Fault};
use crate::guest::{self, Guest, Piece};
use crate::infiniband::{self, Adapter, Fabric, OpenSm, Subnet, Switch};
use crate::lock::MachineLock;
use crate::machine::{Clock, Kernel, Lease, Pool};
use crate::network::{Link, LinkLayer, MAX_FABRICS};
use crate::sandbox::Sandbox;
use crate::wait::{self, Check};
use crate::{network, parallel, paths, tool};

/// Describes a lab. By default it has one guest on one RoCE fabric.
#[derive(Clone)]
#[must_use]
pub struct LabBuilder {
    name: String,
    guests: u8,
    fabrics: u8,
    has_ethernet: bool,
    link_layer: Option<LinkLayer>,
    adapters: BTreeMap<u8, Adapter>,
    opensm: Option<OpenSm>,
    link_mtu: u32,
    kernel: Option<Kernel>,
    clock: Clock,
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

    /// Adds an Ethernet without RDMA, which counts as the last fabric.
    pub fn with_ethernet(self) -> Self {
        Self {
            has_ethernet: true,
            ..self
        }
    }

    /// Overrides [`LinkLayer::VARIABLE`]. On InfiniBand each fabric is a subnet, and each guest
    /// has one adapter with a port on each.
    pub fn link_layer(self, link_layer: LinkLayer) -> Self {
        Self {
            link_layer: Some(link_layer),
            ..self
        }
    }

    pub fn infiniband(self) -> Self {
        self.link_layer(LinkLayer::InfiniBand)
    }

    /// Changes one guest's InfiniBand adapter.
    pub fn adapter(mut self, guest: u8, adapter: Adapter) -> Self {
        self.adapters.insert(guest, adapter);
        self
    }

    /// Changes or leaves out the OpenSM that guest 1 runs on each subnet from the start.
    pub fn subnet_manager(self, opensm: Option<OpenSm>) -> Self {
        Self { opensm, ..self }
    }

    /// The Ethernet MTU. The default, 4500, gives a port MTU of 4096; 1500 gives 1024.
    pub fn link_mtu(self, link_mtu: u32) -> Self {
        Self { link_mtu, ..self }
    }

    /// Overrides `TOTEMIBA_LAB_KERNEL`.
    pub fn kernel(self, kernel: Kernel) -> Self {
        Self {
            kernel: Some(kernel),
            ..self
        }
    }

    /// Has each instruction take one nanosecond of a guest's time, so that CPU time counts them.
    pub fn counting_instructions(self) -> Self {
        let clock = Clock::Instructions;
        Self { clock, ..self }
    }

    /// Boots a guest without a piece, for [`Guest::supply`] to add.
    pub fn without(mut self, guest: u8, piece: Piece) -> Self {
        self.missing.push((guest, piece));
        self
    }

    /// Waits until no other lab runs on this machine, then provides the guests. Those that this
    /// process has booted for an earlier lab are reset and used again.
    pub fn boot(self) -> Result<Lab> {
        self.boot_under(Arc::new(MachineLock::acquire()?))
    }

    /// Provides `count` such labs, each with guests and fabrics of its own. All are halted, so that
    /// they can take turns.
    pub fn boot_several(self, count: usize) -> Result<Vec<Lab>> {
        let lock = Arc::new(MachineLock::acquire()?);
        let boot = |number| {
            let name = format!("{}-{number}", self.name);
            let builder = Self {
                name,
                ..self.clone()
            };
            let lab = builder.boot_under(Arc::clone(&lock))?;
            lab.halt().map(|()| lab)
        };
        (1..=count).map(boot).collect()
    }

    fn boot_under(self, lock: Arc<MachineLock>) -> Result<Lab> {
        ensure!((1..254).contains(&self.guests), "a lab has 1 to 253 guests");
        ensure!(
            self.fabrics + u8::from(self.has_ethernet) <= MAX_FABRICS,
            "a lab has at most {MAX_FABRICS} fabrics"
        );
        let kernel = self.kernel.map_or_else(Kernel::from_env, Ok)?;
        let layer = self.link_layer.map_or_else(LinkLayer::from_env, Ok)?;
        let dir = paths::runs().join(format!("{}-linux-{}", self.name, kernel.series()));
        tool::fresh_dir(&dir)?;
        let guest_dirs = Vec::from_iter((1..=self.guests).map(|n| dir.join(format!("node{n}"))));
        guest_dirs.iter().try_for_each(fs::create_dir)?;

        let lease = Lease::take(kernel, self.clock, &guest_dirs)?;
        let pool = lease.pool();
        let description = pool.template.describe();
        eprintln!("lab: {description}; logs are in {}", dir.display());
        let mut fabrics = vec![layer; self.fabrics.into()];
        fabrics.extend(self.has_ethernet.then_some(LinkLayer::Roce));
        network::connect(&pool.sandbox, &fabrics, self.guests, self.link_mtu)?;
        fault::clear(&pool.sandbox)?;
        let subnets = match layer {
            LinkLayer::Roce => Vec::new(),
            LinkLayer::InfiniBand => self.start_switches(&pool.sandbox, &dir)?,
        };
        let guests = (1..).zip(guest_dirs);
        let guests = guests.map(|(number, dir)| self.guest(pool, &subnets, number, dir));
        let guests = guests.collect::<Result<Vec<_>>>()?;
        parallel::map(&guests, |guest| self.set_up(guest, pool))?;
        let lab = Lab {
            guests,
            subnets,
            dir,
            lease,
            _lock: lock,
        };
        if let (LinkLayer::InfiniBand, Some(opensm)) = (layer, &self.opensm) {
            self.bring_subnets_up(&lab, opensm)?;
        }
        Ok(lab)
    }

    fn start_switches(&self, sandbox: &Sandbox, dir: &Path) -> Result<Vec<Fabric>> {
        let mtu = infiniband::port_mtu(self.link_mtu);
        let start = |fabric| Fabric::new(Switch::start(sandbox, dir, fabric, self.guests, mtu)?);
        (0..self.fabrics).map(start).collect()
    }

    fn guest(&self, pool: &Pool, subnets: &[Fabric], number: u8, dir: PathBuf) -> Result<Guest> {
        let infiniband = match subnets {
            [] => None,
            _ => Some(guest::InfiniBand {
                load_adapter: self.load_adapter(number, pool.adapter_module()?),
                switches: subnets.iter().map(|s| Arc::clone(&s.switch)).collect(),
            }),
        };
        let vm = pool.machine(number);
        Ok(Guest::new(
            vm,
            number,
            dir,
            self.fabrics,
            self.has_ethernet,
            infiniband,
        ))
    }

    fn load_adapter(&self, guest: u8, module: &Path) -> String {
        let cable = |fabric| Link { guest, fabric }.ethernet();
        let cables: Vec<_> = (0..self.fabrics).map(cable).collect();
        let adapter = self.adapters.get(&guest).copied().unwrap_or_default();
        adapter.load_command(module, &cables, infiniband::port_mtu(self.link_mtu))
    }

    fn bring_subnets_up(&self, lab: &Lab, opensm: &OpenSm) -> Result<()> {
        let is_whole = |number: &u8| self.missing.iter().all(|(guest, _)| guest != number);
        let whole: Vec<_> = (1..=self.guests).filter(is_whole).collect();
        let subnets = || (0..self.fabrics).map(|fabric| lab.subnet(fabric));
        subnets().try_for_each(|subnet| subnet.start_master(1, opensm.clone()))?;
        subnets().try_for_each(|subnet| subnet.expect_ipoib(&whole))
    }

    fn set_up(&self, guest: &Guest, pool: &Pool) -> Result<()> {
        let of_guest = self.missing.iter().filter(|(n, _)| *n == guest.number());
        let missing: Vec<_> = of_guest.map(|&(_, piece)| piece).collect();
        guest.set_up(&pool.template, self.link_mtu, &missing)
    }
}

/// Running guests. Dropping it stops them all, and leaves the logs.
pub struct Lab {
    guests: Vec<Guest>,
    /// The InfiniBand fabrics. A RoCE lab has none.
    subnets: Vec<Fabric>,
    dir: PathBuf,
    // Dropped in this order, so that the next lab starts only when these guests have stopped.
    lease: Lease,
    _lock: Arc<MachineLock>,
}

impl Lab {
    /// `name` names the log directory, which replaces that of the last run of the same name.
    pub fn named(name: &str) -> LabBuilder {
        LabBuilder {
            name: name.to_owned(),
            guests: 1,
            fabrics: 1,
            has_ethernet: false,
            link_layer: None,
            adapters: BTreeMap::new(),
            opensm: Some(OpenSm::default()),
            link_mtu: 4500,
            kernel: None,
            clock: Clock::Real,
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

    /// Stops all guests and their clocks.
    fn halt(&self) -> Result<()> {
        parallel::map(&self.guests, Guest::halt).map(drop)
    }

    /// Lets a halted lab run for as long as `work` takes.
    pub fn running<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        parallel::map(&self.guests, Guest::resume)?;
        let result = work()?;
        self.halt().map(|()| result)
    }

    /// An InfiniBand fabric, counted from 0.
    pub fn subnet(&self, number: u8) -> Subnet<'_> {
        let fabric = self.subnets.get(usize::from(number));
        Subnet {
            lab: self,
            number,
            fabric: fabric.expect("the lab has no such InfiniBand fabric"),
        }
    }

    /// The log directory. Guests share it, writable, by the same path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Joins the RoCE fabrics by a router that forwards no multicast. A guest uses it after
    /// [`Port::route_everything`](crate::Port::route_everything).
    pub fn add_router(&self) -> Result<()> {
        ensure!(self.subnets.is_empty(), "only RoCE fabrics can be routed");
        network::add_router(self.sandbox(), self.guest(1).ports().count().try_into()?)
    }

    /// Plugs every RoCE port into one switch, so that the fabrics share their broadcasts.
    pub fn merge_fabrics(&self) -> Result<()> {
        ensure!(self.subnets.is_empty(), "only RoCE fabrics can be merged");
        let ports = self.guests.iter().flat_map(Guest::ports);
        network::merge_fabrics(self.sandbox(), ports.map(|port| port.link))
    }

    /// Starts dropping frames, on top of any faults already there.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        match self.subnets.get(usize::from(fault.fabric)) {
            Some(subnet) => subnet.switch.command(&fault.switch_command()).map(drop),
            None => fault::inject(self.sandbox(), fault),
        }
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
        fault::clear(self.sandbox())?;
        let heal = |subnet: &Fabric| subnet.switch.command("heal").map(drop);
        self.subnets.iter().try_for_each(heal)
    }

    /// How many frames the present faults have dropped, which shows that they have struck.
    pub fn dropped_frames(&self) -> Result<u64> {
        if self.subnets.is_empty() {
            return fault::dropped_frames(self.sandbox());
        }
        let dropped = |subnet: &Fabric| {
            let state = subnet.switch.command("show")?;
            state["faulted"]
                .as_u64()
                .context("the switch gave no count")
        };
        self.subnets.iter().map(dropped).sum()
    }

    /// Waits until the present faults have dropped more than so many frames.
    pub fn expect_drops(&self, more_than: u64) -> Result<()> {
        wait::until("the fault to drop frames", || {
            let dropped = self.dropped_frames()?;
            Ok(Check::that(dropped > more_than, || {
                format!("{dropped} so far")
            }))
        })
    }

    fn sandbox(&self) -> &Sandbox {
        &self.lease.pool().sandbox
    }
}
