//! `cargo xtask compat`: an older corosync on our library, beside upstream's C transport.

use std::path::{PathBuf, absolute};

use anyhow::Result;
use totemiba_lab::Install;

use crate::{packages, progress, run};

#[derive(clap::Args)]
pub struct Options {
    /// A corosync 1.4 or 2.x that is linked with our library
    #[arg(long, value_name = "PREFIX")]
    ours: PathBuf,
    /// The same version with its own C transport
    #[arg(long, value_name = "PREFIX")]
    upstream: PathBuf,
    /// Run only the scenarios whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::LAB)?;
    let ours = Install::at(&options.ours)?;
    progress::step(format!("Trying corosync {}", ours.version()));
    run::visibly(
        run::cargo()
            .args(["test", "--package", "totemiba-lab", "--test", "compat"])
            .args(&options.filter)
            .env("TOTEMIBA_COMPAT_OURS", ours.prefix())
            .env("TOTEMIBA_COMPAT_UPSTREAM", absolute(&options.upstream)?),
    )
}
