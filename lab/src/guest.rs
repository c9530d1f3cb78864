//! One virtual machine of a lab.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::json;

use crate::machine::agent::Agent;
use crate::machine::monitor;
use crate::machine::qemu::{SHARE_TAG, Template};
use crate::network::Link;
use crate::port::Port;
use crate::process::{Output, Process};
use crate::sandbox::Sandbox;
use crate::shell::quote;

/// Something that RDMA needs, and that a guest can boot without and be given later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece {
    /// The RDMA kernel modules. Without them there are no devices either.
    Module,
    /// A Soft-RoCE device on each port.
    Device,
    /// An IP address on each port.
    Address,
    /// A cable in each port.
    Carrier,
}

/// It sees the machine's files at their own paths. What it writes stays in its memory, except
/// under [`Lab::dir`](crate::Lab::dir).
pub struct Guest {
    number: u8,
    dir: PathBuf,
    links: Vec<Link>,
    agent: Arc<Agent>,
}

impl Guest {
    /// Powers it on, without waiting for it to boot.
    pub(crate) fn launch(
        sandbox: &Sandbox,
        template: &Template,
        number: u8,
        fabrics: u8,
    ) -> Result<Self> {
        let dir = template.share.join(format!("node{number}"));
        fs::create_dir(&dir)?;
        let link = |fabric| Link {
            guest: number,
            fabric,
        };
        let links: Vec<_> = (0..fabrics).map(link).collect();
        let agent = Arc::new(Agent::attach(
            template.launch(sandbox, &dir, &links)?,
            &dir,
        )?);
        Ok(Self {
            number,
            dir,
            links,
            agent,
        })
    }

    /// Waits for the boot, then sets up everything but the `missing` pieces.
    pub(crate) fn set_up(&self, template: &Template, mtu: u32, missing: &[Piece]) -> Result<()> {
        self.agent.wait_until_ready()?;
        if missing.contains(&Piece::Carrier) {
            self.ports().try_for_each(Port::pull_cable)?;
        }
        let share = quote(&template.share);
        let mut script = vec![
            format!("echo {} > /proc/sys/kernel/hostname", self.name()),
            // The usual mount is set-uid, and seen from a user namespace its owner is not root.
            format!("busybox mount -t 9p -o trans=virtio,version=9p2000.L {SHARE_TAG} {share}"),
            "mkdir -p /lib/modules".to_owned(),
            format!("rm -rf /lib/modules/{}", template.kernel.release()),
            format!(
                "ln -s {} /lib/modules",
                quote(template.kernel.modules_dir())
            ),
            // Each provider takes an emulated guest a tenth of a second to load.
            "rm /etc/libibverbs.d/[!r]*".to_owned(),
            "ip link set lo up".to_owned(),
        ];
        script.extend(
            self.ports()
                .map(|p| format!("ip link set {} mtu {mtu} up", p.interface())),
        );
        let pieces = [Piece::Address, Piece::Module, Piece::Device];
        let lacks = |piece| {
            missing.contains(&piece) || (piece == Piece::Device && missing.contains(&Piece::Module))
        };
        for piece in pieces.into_iter().filter(|&piece| !lacks(piece)) {
            script.extend(self.commands_for(piece));
        }
        self.run(&script.join("\n")).map(drop)
    }

    /// Its number, from 1.
    pub fn number(&self) -> u8 {
        self.number
    }

    /// Its host name.
    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    /// Its logs. The guest can write here too, by the same path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Its port on a fabric, counted from 0.
    pub fn port(&self, fabric: u8) -> Port<'_> {
        self.ports()
            .nth(fabric.into())
            .expect("the lab has no such fabric")
    }

    pub fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        self.links.iter().map(|&link| Port {
            link,
            guest_dir: &self.dir,
        })
    }

    /// Adds a piece that it booted without.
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
        Process::start(&self.agent, script, log)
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

    /// Stops it dead for good. To the others it is a node that has crashed or been fenced.
    pub fn halt(&self) -> Result<()> {
        monitor::execute(&self.dir, "stop", json!({}))
    }

    fn commands_for(&self, piece: Piece) -> Vec<String> {
        let on_each_port = |command: fn(Port) -> String| self.ports().map(command).collect();
        match piece {
            Piece::Module => vec!["modprobe --all crc32_generic rdma_rxe rdma_ucm".to_owned()],
            Piece::Device => on_each_port(|port| {
                format!(
                    "rdma link add {} type rxe netdev {}",
                    port.device(),
                    port.interface()
                )
            }),
            Piece::Address => on_each_port(|port| {
                format!(
                    "ip address add {} dev {}",
                    port.address_with_prefix(),
                    port.interface()
                )
            }),
            Piece::Carrier => Vec::new(),
        }
    }
}
