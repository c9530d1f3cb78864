//! The software adapter, a kernel module that only guests load.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::machine::KernelFiles;
use crate::shell::quote;
use crate::{paths, tool};

/// The speed of a 4X link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Speed {
    Sdr = 1,
    Ddr = 2,
    #[default]
    Qdr = 4,
}

/// How one guest's InfiniBand adapter differs from the others'.
#[derive(Clone, Copy, Debug, Default)]
pub struct Adapter {
    pub speed: Speed,
    /// The largest MTU that its ports offer, if that is less than the switch's.
    pub mtu: Option<u32>,
    /// The first queue pair number. By default, guests that do the same things get equal numbers.
    pub first_queue_pair: Option<u32>,
}

impl Adapter {
    /// The command that loads the adapter, with a port on each of `cables`.
    pub(crate) fn load_command(self, module: &Path, cables: &[String], mtu: u32) -> String {
        let (module, cables, speed) = (quote(module), cables.join(","), self.speed as u8);
        let mtu = self.mtu.unwrap_or(mtu);
        let first_qp = self.first_queue_pair.map(|qp| format!(" first_qp={qp}"));
        let first_qp = first_qp.unwrap_or_default();
        format!("insmod {module} cables={cables} mtu={mtu} speed={speed}{first_qp}")
    }
}

/// Brings the module for `kernel` up to date, and returns its file.
pub fn build_module(kernel: &KernelFiles) -> Result<PathBuf> {
    let dir = paths::cache().join(format!("softib-{}", kernel.release()));
    fs::create_dir_all(&dir)?;
    // Kbuild writes beside its sources, so it gets copies.
    tool::run(
        tool::command("cp")
            .args(["--recursive", "--update", "--no-target-directory"])
            .args([&paths::softib(), &dir]),
    )?;
    tool::run(
        tool::command("make")
            .arg("--directory")
            .arg(kernel.headers()?)
            .arg(format!("M={}", dir.display()))
            // BTF would need pahole.
            .arg("CONFIG_DEBUG_INFO_BTF_MODULES=")
            .args(["--jobs=2", "modules"]),
    )
    .with_context(|| format!("softib does not build for Linux {}", kernel.release()))?;
    Ok(dir.join("softib.ko"))
}
