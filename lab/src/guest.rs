//! One virtual machine of a lab.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result};

use crate::infiniband::Switch;
use crate::machine::Vm;
use crate::machine::qemu::{SHARE_TAG, Template};
use crate::network::{Link, LinkLayer};
use crate::paths;
use crate::port::Port;
use crate::process::{Output, Process};
use crate::shell::quote;

/// Something that RDMA needs, and that a guest can boot without and be given later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The RDMA kernel modules. Without them there are no devices either.
    Module,
    /// A Soft-RoCE device on each port, or the InfiniBand adapter.
    Device,
    /// An IP address on each port. On InfiniBand there is none without the adapter.
    Address,
    /// A cable in each port.
    Carrier,
}

/// Unloads the RDMA modules that an earlier lab has loaded, users first.
const UNLOAD_RDMA_MODULES: &str = "while [ -d /sys/module/ib_core ]; do
    rmmod $(busybox awk '/^(ib_|iw_|rdma)/ && $3 == 0 { print $1 }' /proc/modules)
done";

/// A guest's part of the InfiniBand fabrics.
pub(crate) struct InfiniBand {
    pub load_adapter: String,
    /// One switch for each fabric.
    pub switches: Vec<Arc<Switch>>,
}

/// A guest sees the machine's files at their own paths. What it writes stays in its memory, except
/// under [`Lab::dir`](crate::Lab::dir).
pub struct Guest {
    number: u8,
    dir: PathBuf,
    links: Vec<Link>,
    /// The link to an Ethernet without RDMA.
    ethernet: Option<Link>,
    infiniband: Option<InfiniBand>,
    pub(crate) vm: Arc<Vm>,
}

impl Guest {
    pub(crate) fn new(
        vm: Arc<Vm>,
        number: u8,
        dir: PathBuf,
        fabrics: u8,
        has_ethernet: bool,
        infiniband: Option<InfiniBand>,
    ) -> Self {
        Self {
            number,
            dir,
            links: Link::all_of(number).take(fabrics.into()).collect(),
            ethernet: Link::all_of(number)
                .nth(fabrics.into())
                .filter(|_| has_ethernet),
            infiniband,
            vm,
        }
    }

    /// Sets up everything but the `missing` pieces.
    pub(crate) fn set_up(&self, template: &Template, mtu: u32, missing: &[Piece]) -> Result<()> {
        if missing.contains(&Piece::Carrier) {
            self.ports().try_for_each(Port::pull_cable)?;
        }
        let share = quote(paths::runs());
        let (provider, pieces) = match self.link_layer() {
            LinkLayer::Roce => ("rxe", [Piece::Address, Piece::Module, Piece::Device]),
            LinkLayer::InfiniBand => ("ipathverbs", [Piece::Module, Piece::Device, Piece::Address]),
        };
        let mut script = vec![
            format!("echo {} > /proc/sys/kernel/hostname", self.name()),
            // The guest's clock stood still while it was paused.
            format!("date --set @{:.3}", UNIX_EPOCH.elapsed()?.as_secs_f64()),
            // The usual mount is set-uid, and seen from a user namespace its owner is not root.
            format!("busybox mount -t 9p -o trans=virtio,version=9p2000.L {SHARE_TAG} {share}"),
            "mkdir -p /lib/modules".to_owned(),
            format!("rm -rf /lib/modules/{}", template.kernel.release()),
            format!(
                "ln -s {} /lib/modules",
                quote(template.kernel.modules_dir())
            ),
            // Each provider takes an emulated guest a tenth of a second to load.
            format!(
                "rm /etc/libibverbs.d/*; echo driver {provider} > /etc/libibverbs.d/lab.driver"
            ),
            "ip link set lo up".to_owned(),
            // An earlier lab's rules hold the module, so the reset cannot unload it.
            "[ ! -d /sys/module/nf_tables ] || nft flush ruleset".to_owned(),
        ];
        script.extend(
            self.ports()
                .map(|p| format!("ip link set {} mtu {mtu} up", p.link.ethernet())),
        );
        script.extend(self.ethernet.map(|link| {
            let (address, interface) = (self.ethernet().address_with_prefix(), link.ethernet());
            format!(
                "ip link set {interface} mtu {mtu} up; ip address add {address} dev {interface}"
            )
        }));
        let lacks = |piece| missing.contains(&piece);
        if lacks(Piece::Module) {
            script.push(UNLOAD_RDMA_MODULES.to_owned());
        }
        let lacks_device = lacks(Piece::Module) || lacks(Piece::Device);
        let is_present = |&piece: &Piece| match piece {
            Piece::Device => !lacks_device,
            Piece::Address if self.infiniband.is_some() => !lacks_device && !lacks(piece),
            _ => !lacks(piece),
        };
        for piece in pieces.into_iter().filter(is_present) {
            script.extend(self.commands_for(piece));
        }
        self.run(&script.join("\n")).map(drop)
    }

    pub fn link_layer(&self) -> LinkLayer {
        match self.infiniband {
            Some(_) => LinkLayer::InfiniBand,
            None => LinkLayer::Roce,
        }
    }

    pub(crate) fn switch(&self, fabric: u8) -> Option<&Switch> {
        Some(
            self.infiniband
                .as_ref()?
                .switches
                .get(usize::from(fabric))?,
        )
    }

    /// The guest's number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// The guest's host name.
    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    /// The guest's log directory, to which it can write too, by the same path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The guest's port on a fabric, counted from 0.
    pub fn port(&self, fabric: u8) -> Port<'_> {
        self.ports()
            .nth(fabric.into())
            .expect("the lab has no such fabric")
    }

    /// The guest's port on the lab's Ethernet without RDMA.
    pub fn ethernet(&self) -> Port<'_> {
        let link = self.ethernet.expect("the lab has no such Ethernet");
        Port { link, guest: self }
    }

    /// The guest's RDMA ports.
    pub fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        self.links.iter().map(|&link| Port { link, guest: self })
    }

    /// Adds a piece that the guest started without.
    pub fn supply(&self, piece: Piece) -> Result<()> {
        match piece {
            Piece::Carrier => self.ports().try_for_each(Port::plug_cable),
            _ => self.run(&self.commands_for(piece).join("\n")).map(drop),
        }
    }

    /// Runs a shell script as root and returns its output. Any failing command is an error.
    pub fn run(&self, script: &str) -> Result<String> {
        self.output(&format!("set -e\n{script}"))?
            .success()
            .with_context(|| format!("`{script}` failed on {}", self.name()))
    }

    /// Runs a shell script as root, whatever its status.
    pub fn output(&self, script: &str) -> Result<Output> {
        self.spawn("commands", script)?
            .wait()
            .with_context(|| format!("`{script}` did not finish on {}", self.name()))
    }

    /// Starts a shell script as root, adding its output to `<log_name>.log` in [`Self::dir`].
    pub fn spawn(&self, log_name: &str, script: &str) -> Result<Process> {
        let path = self.dir.join(format!("{log_name}.log"));
        let mut log = File::options().create(true).append(true).open(path)?;
        writeln!(log, "$ {}", script.replace('\n', "\n> "))?;
        Process::start(&self.vm.agent, script, log)
    }

    /// Writes a file, and the directories above it, for this guest alone.
    pub fn write_file(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = path.as_ref();
        let copy = self
            .dir
            .join(path.file_name().context("the path names no file")?);
        fs::write(&copy, contents)?;
        self.run(&format!(
            "install -D -m 600 {} {}",
            quote(copy),
            quote(path)
        ))
        .map(drop)
    }

    /// Stops the guest and its clock. To the others it is a node that has crashed or been fenced.
    pub fn halt(&self) -> Result<()> {
        self.vm.pause()
    }

    /// Lets a halted guest go on.
    pub fn resume(&self) -> Result<()> {
        self.vm.resume()
    }

    fn commands_for(&self, piece: Piece) -> Vec<String> {
        let on_each_port = |command: fn(Port) -> String| self.ports().map(command).collect();
        match (piece, &self.infiniband) {
            (Piece::Module, Some(_)) => vec![
                "modprobe --all rdmavt ib_uverbs ib_umad rdma_ucm ib_ipoib".to_owned(),
                // rdmavt waits for RCU as it frees a region, and corosync's own transport frees many.
                "echo 1 > /sys/kernel/rcu_expedited".to_owned(),
            ],
            (Piece::Device, Some(infiniband)) => vec![infiniband.load_adapter.clone()],
            (Piece::Address, Some(_)) => on_each_port(|port| {
                let (ipv4, ipv6) = (port.address_with_prefix(), port.ipv6_address());
                let interface = port.interface();
                format!(
                    "ip address add {ipv4} dev {interface}
                    ip address add {ipv6}/64 dev {interface} nodad
                    ip link set {interface} up"
                )
            }),
            (Piece::Module, None) => {
                vec!["modprobe --all crc32_generic rdma_rxe rdma_ucm".to_owned()]
            }
            (Piece::Device, None) => on_each_port(|port| {
                format!(
                    "rdma link add {} type rxe netdev {}",
                    port.device(),
                    port.interface()
                )
            }),
            (Piece::Address, None) => on_each_port(|port| {
                format!(
                    "ip address add {} dev {}",
                    port.address_with_prefix(),
                    port.interface()
                )
            }),
            (Piece::Carrier, _) => Vec::new(),
        }
    }
}
