//! The way from our RPMs to a ring, taken in a scratch root with none of the checkout's files.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use totemiba_lab::Lab;

use super::Builder;
use crate::corosync::source;
use crate::trial::Root;
use crate::{packages, paths, progress, run};

/// Installs the RPMs in the directory `our_rpms`, then builds and installs corosync's on them.
pub fn install(our_rpms: &Path) -> Result<()> {
    packages::install(&[packages::COROSYNC, packages::LAB].concat())?;
    let root = root();
    paths::make_empty(&root.work)?;

    progress::step(format!(
        "Installing our RPMs into {}",
        root.path().display()
    ));
    install_into(&root, our_rpms)?;
    install_into(&root, &build_corosync(&root)?)?;
    root.check_exports()
}

fn root() -> Root {
    // Debian's rpm gives 64-bit packages this directory, as Fedora's does.
    Root::new("rpm-trial", "lib64")
}

fn rpm(root: &Root) -> Command {
    // rpm changes its root directory, which an ordinary user may do in a user namespace.
    let mut rpm = Command::new("unshare");
    if !rustix::process::geteuid().is_root() {
        rpm.arg("--map-root-user");
    }
    rpm.args(["rpm", "--dbpath=/var/lib/rpm", "--root"])
        .arg(root.path());
    rpm
}

/// The root holds no distribution, so it has no dependencies to find and no shell for scripts.
fn install_into(root: &Root, directory: &Path) -> Result<()> {
    let rpms = paths::list(directory, |name| {
        name.ends_with(".rpm") && !name.ends_with(".src.rpm") && !name.contains("-debug")
    })?;
    run::logged(
        rpm(root)
            .args(["--install", "--nodeps", "--noscripts"])
            .args(rpms),
        "rpm-install",
    )
}

/// Builds corosync with its own spec file. Returns the directory that holds its RPMs.
fn build_corosync(root: &Root) -> Result<PathBuf> {
    let work = &root.work;
    let tree = work.join("corosync");
    source::unpack(&tree, &source::patches(&root.prefix())?)?;
    progress::step("Building corosync's RPMs with `--with rdma`");
    run::logged(
        root.expose_to(&mut Command::new(tree.join("configure")))?
            .arg("--enable-rdma")
            .current_dir(&tree),
        "rpm-corosync-configure",
    )?;
    run::logged(
        Command::new("make").arg("srpm").current_dir(&tree),
        "rpm-corosync-source",
    )?;
    let source_rpm = paths::only(&tree, ".src.rpm")?;
    check_build_requirements(root, &source_rpm)?;

    let output = work.join("corosync-rpms");
    let builder = Builder {
        work,
        output: &output,
    };
    run::logged(
        root.expose_to(&mut builder.rebuild(&source_rpm))?
            .args(["--with", "rdma"])
            // Spares the HTML manual, which needs all of groff and which the spec throws away.
            .env("ac_cv_prog_GROFF", ""),
        "rpm-corosync-binary",
    )?;
    Ok(output)
}

/// Checks that our RPMs provide what corosync's spec requires of them, which `--nodeps` skips.
fn check_build_requirements(root: &Root, source_rpm: &Path) -> Result<()> {
    let required = run::output(
        Command::new("rpm")
            .args(["--query", "--requires", "--package"])
            .arg(source_rpm),
    )?;
    let ours = Vec::from_iter(required.lines().filter(|line| line.contains("totemiba")));
    ensure!(
        !ours.is_empty(),
        "corosync's spec does not require totemiba"
    );
    run::logged(
        rpm(root).args(["--query", "--whatprovides"]).args(ours),
        "rpm-corosync-requirements",
    )
}

/// Runs the corosync that [`install`] has installed.
pub fn form_a_ring() -> Result<()> {
    root()
        .form_a_ring(&Lab::named("rpm").guests(2).boot()?)
        .map(drop)
}
