//! Running the lab's scenarios, which are tests.

use std::process::Command;

use anyhow::{Result, ensure};
use totemiba_lab::{LinkLayer, Transport};

use crate::run;

/// The fabrics that a task runs on: both, unless one is named.
#[derive(clap::Args)]
pub struct LinkLayers {
    /// Only on the InfiniBand stack, with a software adapter
    #[arg(long, conflicts_with = "roce")]
    infiniband: bool,
    /// Only on Soft-RoCE
    #[arg(long)]
    roce: bool,
}

impl LinkLayers {
    pub fn chosen(&self) -> &'static [LinkLayer] {
        match self {
            Self {
                infiniband: true, ..
            } => &[LinkLayer::InfiniBand],
            Self { roce: true, .. } => &[LinkLayer::Roce],
            _ => &[LinkLayer::InfiniBand, LinkLayer::Roce],
        }
    }
}

/// Runs the scenarios of cargo's `targets`. Further arguments go to the test harness.
pub fn command(targets: &[&str]) -> Command {
    let mut cargo = run::cargo();
    cargo
        .args(["test", "--package", "totemiba-lab", "--no-fail-fast"])
        .args(targets)
        // Labs take turns anyway; one thread keeps the harness from calling the waiting ones slow.
        .args(["--", "--test-threads", "1"])
        .env_remove("TOTEMIBA_LAB_COROSYNC")
        .env_remove(LinkLayer::VARIABLE)
        .env_remove(Transport::VARIABLE);
    cargo
}

/// Runs the scenarios whose names contain one of `parts`, each of which must match some.
pub fn named(parts: &[&str]) -> Result<Command> {
    let listing = run::output(command(&["--tests"]).arg("--list"))?;
    for part in parts {
        ensure!(listing.contains(part), "no scenario's name contains {part}");
    }
    let mut command = command(&["--tests"]);
    command.arg("--include-ignored").args(parts);
    Ok(command)
}
