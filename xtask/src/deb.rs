//! `cargo xtask deb`: our Debian packages, and on request Debian's corosync with our transport.

mod boot;
mod corosync;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use totemiba_lab::Lab;

use crate::trial::Root;
use crate::{archive, bundled, packages, paths, progress, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Options {
    /// Also rebuild Debian's corosync package with our transport, or else the source package that
    /// is unpacked in TREE
    #[arg(long, value_name = "TREE")]
    pub corosync: Option<Option<PathBuf>>,
    /// Then form a ring with the packages, and boot a node whose fabric is dead
    #[arg(long, requires = "corosync")]
    pub check: bool,
}

pub fn run(options: &Options) -> Result<()> {
    build(options)?;
    if options.check {
        try_in_guests()?;
    }
    Ok(())
}

/// Does all that `options` ask for except [`try_in_guests`].
pub fn build(options: &Options) -> Result<()> {
    let tree = options.corosync.as_ref().and_then(Option::as_deref);
    tree.map_or(Ok(()), corosync::check_tree)?;
    packages::install(packages::DEB)?;
    let (root, output) = (root()?, paths::target().join("deb"));
    paths::make_empty(&root.work)?;
    paths::make_empty(&output)?;

    let ours = build_ours(&root.work.join("totemiba"), &output)?;
    lint(&ours)?;
    if options.corosync.is_some() {
        install(&root, &ours)?;
        install(&root, &corosync::build(&root, tree, &output)?)?;
        root.check_exports()?;
    }
    for package in paths::list(&output, |_| true)? {
        println!("{}", package.display());
    }
    Ok(())
}

/// Runs the corosync that [`build`] has installed into the scratch root.
pub fn try_in_guests() -> Result<()> {
    packages::install(&[packages::LAB, packages::SYSTEMD].concat())?;
    let (root, lab) = (root()?, Lab::named("deb").guests(2).boot()?);
    boot::on_a_dead_fabric(&root.form_a_ring(&lab)?, &root)
}

fn root() -> Result<Root> {
    let triplet = run::output(Command::new("dpkg-architecture").arg("-qDEB_HOST_MULTIARCH"))?;
    Ok(Root::new("deb-trial", &format!("lib/{}", triplet.trim())))
}

fn build_ours(work: &Path, output: &Path) -> Result<Vec<PathBuf>> {
    archive::build()?;
    progress::step("Building totemiba-ctl");
    run::visibly(
        run::cargo()
            .args(["build", "--release", "--locked", "--package=totemiba-ctl"])
            .arg("--target-dir")
            .arg(paths::target())
            .env_remove("COROSYNC_SRC"),
    )?;

    progress::step("Building our Debian packages");
    let tree = work.join("tree");
    let debian = tree.join("debian");
    copy_tree(&paths::root().join("packaging/debian"), &debian)?;
    bundled::write(&tree)?;
    let license = fs::read_to_string(paths::root().join("LICENSE"))?;
    fs::write(
        debian.join("copyright"),
        license
            + "\nLICENSE.dependencies has the licences of the Rust crates that are linked in.\n",
    )?;
    let entry = changelog_entry("totemiba", VERSION, &format!("Package version {VERSION}."))?;
    fs::write(debian.join("changelog"), entry)?;
    run::logged(
        buildpackage(&tree).env("CHECKOUT", paths::root()),
        "deb-totemiba",
    )?;
    collect(work, output)
}

fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    paths::make_empty(to)?;
    run::output(
        Command::new("cp")
            .args(["--archive", "--no-target-directory"])
            .args([from, to]),
    )
    .map(drop)
}

/// An entry of today, by the maintainer of our packages.
fn changelog_entry(source: &str, version: &str, change: &str) -> Result<String> {
    let maintainer = include_str!("../../packaging/debian/control")
        .lines()
        .find_map(|line| line.strip_prefix("Maintainer: "))
        .expect("the control file names a maintainer");
    let date = run::output(Command::new("date").args(["--utc", "--rfc-email"]))?;
    Ok(format!(
        "{source} ({version}) unstable; urgency=medium\n\n  * {change}\n\n -- {maintainer}  {date}"
    ))
}

/// Writes the binary packages of this architecture into the directory above `tree`.
fn buildpackage(tree: &Path) -> Command {
    let mut build = Command::new("dpkg-buildpackage");
    build.args(["--build=any", "--no-sign"]).current_dir(tree);
    build
}

/// Moves the packages in `work` to `output`, and returns their new paths.
fn collect(work: &Path, output: &Path) -> Result<Vec<PathBuf>> {
    let mut moved = Vec::new();
    for package in paths::list(work, |name| name.ends_with(".deb"))? {
        let path = output.join(package.strip_prefix(work)?);
        fs::rename(package, &path)?;
        moved.push(path);
    }
    Ok(moved)
}

fn lint(debs: &[PathBuf]) -> Result<()> {
    progress::step("Running lintian");
    run::logged(
        Command::new("lintian")
            .args(["--no-cfg", "--fail-on=error,warning"])
            .args(debs),
        "lintian",
    )
}

/// The root holds no distribution, so it has no dependencies to find and no shell for scripts.
fn install(root: &Root, debs: &[PathBuf]) -> Result<()> {
    progress::step(format!(
        "Installing the packages into {}",
        root.path().display()
    ));
    debs.iter().try_for_each(|deb| {
        run::output(
            Command::new("dpkg-deb")
                .arg("--extract")
                .arg(deb)
                .arg(root.path()),
        )
        .map(drop)
    })
}
