//! `cargo xtask archive`: the release archive, alone or with the glue for one host inside.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{packages, paths, progress, run};

/// The archive's place in a prefix.
pub const INSTALLED: &str = "lib/libtotemiba.a";
/// The directory of patches in a prefix.
pub const PATCHES: &str = "share/totemiba/patches";

#[derive(clap::Args)]
pub struct Options {
    /// Include the glue, compiled for this configured corosync 1.4 or 2.x tree
    #[arg(long, value_name = "TREE", requires = "prefix")]
    corosync_src: Option<PathBuf>,
    /// Where to put the files [default: target/stage]
    #[arg(long)]
    prefix: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let prefix = options
        .prefix
        .as_ref()
        .map_or(Ok(default_prefix()), absolute)?;
    let archive = match &options.corosync_src {
        Some(tree) => build_with_glue(tree, &paths::target().join("with-glue"))?,
        None => build()?,
    };
    install(&archive, &prefix)?;
    println!("{}", prefix.display());
    Ok(())
}

/// Builds the archive that suits every host, and returns its path.
pub fn build() -> Result<PathBuf> {
    progress::step("Building libtotemiba.a");
    run::visibly(cargo("build")?.env_remove("COROSYNC_SRC"))?;
    Ok(paths::target().join("release/libtotemiba.a"))
}

/// Builds the archive with the glue for the host in `tree`, as `directory`/libtotemiba.a.
pub fn build_with_glue(tree: &Path, directory: &Path) -> Result<PathBuf> {
    progress::step(format!("Building libtotemiba.a for {}", tree.display()));
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    let archive = absolute(directory)?.join("libtotemiba.a");
    // Redirecting rustc's output shares the built dependencies, yet spares the plain archive.
    run::visibly(
        cargo("rustc")?
            .args(["--crate-type", "staticlib", "--"])
            .arg(format!("--emit=link={}", archive.display()))
            .env("COROSYNC_SRC", absolute(tree)?),
    )?;
    Ok(archive)
}

/// Installs the plain archive and its companions under target/, and returns the prefix.
pub fn stage() -> Result<PathBuf> {
    let prefix = default_prefix();
    // A patch that has been renamed would otherwise be applied twice.
    paths::make_empty(&prefix.join(PATCHES))?;
    install(&build()?, &prefix)?;
    Ok(prefix)
}

fn default_prefix() -> PathBuf {
    paths::target().join("stage")
}

fn cargo(subcommand: &str) -> Result<Command> {
    packages::install(packages::LIBRARY)?;
    let mut cargo = run::cargo();
    cargo
        .args([subcommand, "--release", "--package", "totemiba", "--lib"])
        .arg("--target-dir")
        .arg(paths::target());
    Ok(cargo)
}

fn install(archive: &Path, prefix: &Path) -> Result<()> {
    run::logged(
        run::make("install-devel")
            // An unchanged file keeps its time, so that corosync's make rebuilds nothing for it.
            .arg("INSTALL=install --compare")
            .arg(format!("archive={}", archive.display()))
            .arg(format!("prefix={}", prefix.display())),
        "install-devel",
    )
}
