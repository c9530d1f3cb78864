//! `cargo xtask`: everything a developer runs that plain cargo cannot do.

// Parts of the shared helpers serve tasks that are not in place yet.
#![allow(dead_code)]

mod packages;
mod paths;
mod progress;
mod run;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and demonstrates totemiba.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the Debian packages that the other tasks need
    Setup,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Setup => packages::install_all(),
    }
}
