//! `cargo xtask archive`: the release archive, alone or with the glue for one host inside.

use std::fs;
use std::path::{Path, PathBuf, absolute};
use std::process::{self, Command};

use anyhow::{Context, Result};

use crate::{packages, paths, progress, run};

/// The archive's place in a prefix.
pub const INSTALLED: &str = "lib/libtotemiba.a";

/// The other files of a prefix: their places in the checkout, and there.
const COMPANIONS: [(&str, &str); 3] = [
    ("include/totemiba_ffi.h", "include/totemiba_ffi.h"),
    ("include/totemiba_abi.h", "include/totemiba_abi.h"),
    ("host/totemiba.c", "share/totemiba/totemiba.c"),
];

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
        Some(tree) => build_with_glue(tree, &prefix.join("lib"))?,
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

/// Lays out the plain archive, the headers, the glue and `totemiba.pc` as a package would, and
/// returns the prefix.
pub fn stage() -> Result<PathBuf> {
    let prefix = default_prefix();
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
    update(&prefix.join(INSTALLED), &read(archive)?)?;
    for (source, installed) in COMPANIONS {
        update(&prefix.join(installed), &read(&paths::root().join(source))?)?;
    }
    let module = String::from_utf8(read(&paths::root().join("host/totemiba.pc.in"))?)?
        .replace("@prefix@", &prefix.to_string_lossy())
        .replace("@version@", env!("CARGO_PKG_VERSION"));
    update(&prefix.join("lib/pkgconfig/totemiba.pc"), module.as_bytes())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Keeps an unchanged file's time, for make's sake, and never shows a reader half a file.
fn update(path: &Path, contents: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let partial = path.with_extension(format!("{}.partial", process::id()));
    fs::create_dir_all(path.parent().context("the file has no directory")?)
        .and_then(|()| fs::write(&partial, contents))
        .and_then(|()| fs::rename(&partial, path))
        .with_context(|| format!("cannot write {}", path.display()))
}
