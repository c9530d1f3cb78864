//! `cargo xtask`: everything a developer runs that plain cargo cannot do.

// Parts of the shared helpers serve tasks that are not in place yet.
#![allow(dead_code)]

mod guest;
mod packages;
mod paths;
mod progress;
mod run;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and demonstrates totemiba.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Install the Debian packages that the other tasks need
    Setup,
    /// Run a command in a guest that has a Soft-RoCE device
    Guest {
        /// Give up after this many seconds
        #[arg(long, default_value_t = 600)]
        timeout: u64,
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Guest { timeout, command } => guest::run(&command, Duration::from_secs(timeout)),
        Task::Setup => packages::install_all(),
    }
}
