//! `cargo xtask compat`: an older corosync on our library, beside upstream's C transport.

use std::path::{PathBuf, absolute};

use anyhow::Result;
use totemiba_lab::{Install, LinkLayer};

use crate::scenarios::{self, LinkLayers};
use crate::{packages, progress, run};

#[derive(clap::Args)]
pub struct Options {
    /// A corosync 1.4 or 2.x that is linked with our library
    #[arg(long, value_name = "PREFIX")]
    ours: PathBuf,
    /// The same version with its own C transport
    #[arg(long, value_name = "PREFIX")]
    upstream: PathBuf,
    #[command(flatten)]
    layers: LinkLayers,
    /// Run only the scenarios whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    packages::install(packages::LAB)?;
    let ours = Install::at(&options.ours)?;
    options.layers.chosen().iter().try_for_each(|layer| {
        progress::step(format!("Trying corosync {} on {layer}", ours.version()));
        run::visibly(
            scenarios::command(&["--test", "compat"])
                .args(&options.filter)
                .env(LinkLayer::VARIABLE, layer.name())
                .env("TOTEMIBA_COMPAT_OURS", ours.prefix())
                .env("TOTEMIBA_COMPAT_UPSTREAM", absolute(&options.upstream)?),
        )
    })
}
