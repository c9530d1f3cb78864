//! QEMU's command line.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::accelerator::{Accelerator, Clock};
use super::kernel::{Kernel, KernelFiles};
use super::{initramfs, monitor};
use crate::network::Link;
use crate::paths;
use crate::sandbox::Sandbox;

pub const PROGRAM: &str = "qemu-system-x86_64";

/// The 9p tag of the one directory that guests can write to on the machine.
pub const SHARE_TAG: &str = "share";

/// Where a guest's kernel messages go, in its directory.
pub const CONSOLE_LOG: &str = "console.log";

/// QEMU's name for the device that writes [`CONSOLE_LOG`].
pub const CONSOLE_DEVICE: &str = "serial0";

/// Where QEMU's own complaints go, in the guest's directory of the lab that booted it.
pub const QEMU_LOG: &str = "qemu.log";

const MEMORY_MIB: &str = "768";

/// What all the machines of a pool have in common.
pub struct Template {
    pub kernel: KernelFiles,
    initramfs: PathBuf,
    accelerator: Accelerator,
}

impl Template {
    pub fn prepare(sandbox: &Sandbox, kernel: Kernel, clock: Clock) -> Result<Self> {
        let kernel = KernelFiles::get(kernel)?;
        let initramfs = initramfs::build(&kernel)?;
        let accelerator = match clock {
            Clock::Real => Accelerator::choose(sandbox, &kernel.image(), &initramfs)?,
            Clock::Instructions => Accelerator::Counting,
        };
        Ok(Self {
            kernel,
            initramfs,
            accelerator,
        })
    }

    pub fn describe(&self) -> String {
        let (release, accelerator) = (self.kernel.release(), self.accelerator.name());
        format!("Linux {release} under {accelerator}")
    }

    /// Starts a guest whose files go in `dir`. The child's standard streams lead to the agent.
    pub fn launch(&self, sandbox: &Sandbox, dir: &Path, links: &[Link]) -> Result<Child> {
        let mut qemu = sandbox.command(PROGRAM);
        let image = self.kernel.image();
        add_boot_arguments(&mut qemu, self.accelerator, &image, &self.initramfs, "");
        qemu.args(["-m", MEMORY_MIB]);
        qemu.args(["-serial", &format!("file:{CONSOLE_LOG}")]);
        qemu.args([
            "-qmp",
            &format!("unix:{},server=on,wait=off", monitor::SOCKET),
        ]);
        qemu.args(["-chardev", "stdio,id=agent,signal=off"]);
        qemu.args(["-device", "virtio-serial-pci"]);
        qemu.args(["-device", "virtserialport,chardev=agent"]);
        // Without entropy, a fresh guest's first call of getrandom() stands still for seconds.
        qemu.args(["-device", "virtio-rng-pci"]);

        let share = paths::runs().to_string_lossy().replace(',', ",,");
        for export in [
            "path=/,mount_tag=root,readonly=on".to_owned(),
            format!("path={share},mount_tag={SHARE_TAG}"),
        ] {
            qemu.arg("-virtfs");
            qemu.arg(format!(
                "local,{export},security_model=none,multidevs=remap"
            ));
        }
        for link in links {
            let (tap, mac) = (link.tap(), link.mac());
            qemu.arg("-netdev");
            qemu.arg(format!("tap,id={tap},ifname={tap},script=no,downscript=no"));
            qemu.arg("-device");
            qemu.arg(format!("virtio-net-pci,netdev={tap},mac={mac},romfile="));
        }
        qemu.current_dir(dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(dir.join(QEMU_LOG))?)
            .spawn()
            .context("cannot start QEMU")
    }
}

/// Boots `kernel` directly, and makes QEMU exit when it panics.
pub(super) fn add_boot_arguments(
    qemu: &mut Command,
    accelerator: Accelerator,
    kernel: &Path,
    initramfs: &Path,
    more_parameters: &str,
) {
    // A starved emulator fails the timer check, and pays dearly for mitigations and self-tests.
    const PARAMETERS: &str =
        "console=ttyS0 loglevel=5 panic=-1 no_timer_check mitigations=off cryptomgr.notests";
    qemu.args(accelerator.arguments());
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
    qemu.args(["-display", "none"]);
    qemu.arg("-kernel").arg(kernel);
    qemu.arg("-initrd").arg(initramfs);
    qemu.args(["-append", &format!("{PARAMETERS} {more_parameters}")]);
}
