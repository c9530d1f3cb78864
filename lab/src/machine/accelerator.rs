//! KVM if it works, emulation if not.
//!
//! Inside another virtual machine, `/dev/kvm` can open and still not run a stock kernel, so the
//! only test is to boot one.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, bail};

use super::qemu;
use crate::sandbox::Sandbox;
use crate::{paths, tool};

const VARIABLE: &str = "TOTEMIBA_LAB_ACCELERATOR";

/// A KVM that takes longer than this to boot a kernel is no better than emulation.
const TRIAL_SECONDS: &str = "8";

/// What a guest's clock follows while the guest is busy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Clock {
    Real,
    Instructions,
}

#[derive(Clone, Copy)]
pub enum Accelerator {
    Kvm,
    Emulation,
    Counting,
}

impl Accelerator {
    pub fn choose(sandbox: &Sandbox, kernel: &Path, initramfs: &Path) -> Result<Self> {
        match std::env::var(VARIABLE).ok().as_deref() {
            Some("kvm") => Ok(Self::Kvm),
            Some("tcg") => Ok(Self::Emulation),
            Some(other) => bail!("{VARIABLE} is {other:?}; it must be kvm or tcg"),
            None if kvm_works(sandbox, kernel, initramfs)? => Ok(Self::Kvm),
            None => Ok(Self::Emulation),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kvm => "KVM",
            Self::Emulation => "emulation",
            Self::Counting => "emulation that counts instructions",
        }
    }

    pub fn arguments(self) -> &'static [&'static str] {
        match self {
            Self::Kvm => &["-accel", "kvm", "-cpu", "host"],
            Self::Emulation => &["-accel", "tcg", "-cpu", "qemu64"],
            Self::Counting => &["-accel", "tcg", "-cpu", "qemu64", "-icount", "shift=0"],
        }
    }
}

fn kvm_works(sandbox: &Sandbox, kernel: &Path, initramfs: &Path) -> Result<bool> {
    if File::options().write(true).open("/dev/kvm").is_err() {
        return Ok(false);
    }
    // The verdict holds until the machine restarts.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let record = paths::cache().join("kvm-trial");
    let recorded = fs::read_to_string(&record).unwrap_or_default();
    if let Some(Ok(works)) = recorded.strip_prefix(&boot).map(str::parse) {
        return Ok(works);
    }

    const PROOF: &str = "user-space-runs";
    let mut trial = sandbox.command("timeout");
    trial.args(["--signal=KILL", TRIAL_SECONDS, qemu::PROGRAM]);
    let init = format!("rdinit=/bin/busybox -- echo {PROOF}");
    qemu::add_boot_arguments(&mut trial, Accelerator::Kvm, kernel, initramfs, &init);
    let works = tool::run(trial.args(["-serial", "stdio"]))
        .is_ok_and(|console| console.lines().any(|line| line.trim_end().ends_with(PROOF)));
    fs::write(record, format!("{boot}{works}"))?;
    Ok(works)
}
