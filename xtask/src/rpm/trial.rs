//! The way from our RPMs to a ring, taken in a scratch root with none of the checkout's files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use totemiba_lab::{Cluster, Config, Install, Lab, Launch, Load, Transport};

use super::{Builder, only};
use crate::corosync::source;
use crate::{packages, paths, progress, run};

/// Installs the RPMs in the directory `our_rpms`, then builds and installs corosync's on them.
pub fn install(our_rpms: &Path) -> Result<()> {
    packages::install(&[packages::COROSYNC, packages::LAB].concat())?;
    let work = work_directory();
    paths::make_empty(&work)?;
    let root = Root::scratch();

    progress::step(format!("Installing our RPMs into {}", root.0.display()));
    root.install(our_rpms)?;
    root.install(&build_corosync(&root, &work)?)?;
    check_exports(&root)
}

fn work_directory() -> PathBuf {
    paths::target().join("rpm-trial")
}

struct Root(PathBuf);

impl Root {
    fn scratch() -> Self {
        Self(work_directory().join("root"))
    }

    fn prefix(&self) -> PathBuf {
        self.0.join("usr")
    }

    /// Debian's rpm gives 64-bit packages this directory, as Fedora's does.
    fn libraries(&self) -> PathBuf {
        self.prefix().join("lib64")
    }

    fn rpm(&self) -> Command {
        // rpm changes its root directory, which an ordinary user may do in a user namespace.
        let mut rpm = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            rpm.arg("--map-root-user");
        }
        rpm.args(["rpm", "--dbpath=/var/lib/rpm", "--root"])
            .arg(&self.0);
        rpm
    }

    /// The root holds no distribution, so it has no dependencies to find and no shell for scripts.
    fn install(&self, directory: &Path) -> Result<()> {
        let rpms = paths::list(directory, |name| {
            name.ends_with(".rpm") && !name.ends_with(".src.rpm") && !name.contains("-debug")
        })?;
        run::logged(
            self.rpm()
                .args(["--install", "--nodeps", "--noscripts"])
                .args(rpms),
            "rpm-install",
        )
    }

    /// Lets `command` find our files here, and the machine's own libraries where they are.
    fn expose_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("PKG_CONFIG_PATH", self.libraries().join("pkgconfig"))
            .env("PKG_CONFIG_SYSROOT_DIR", &self.0)
    }
}

/// Builds corosync with its own spec file. Returns the directory that holds its RPMs.
fn build_corosync(root: &Root, work: &Path) -> Result<PathBuf> {
    let tree = work.join("corosync");
    source::unpack(&tree, &source::patches(&root.prefix())?)?;
    progress::step("Building corosync's RPMs with `--with rdma`");
    run::logged(
        root.expose_to(&mut Command::new(tree.join("configure")))
            .arg("--enable-rdma")
            .current_dir(&tree),
        "rpm-corosync-configure",
    )?;
    run::logged(
        Command::new("make").arg("srpm").current_dir(&tree),
        "rpm-corosync-source",
    )?;
    let source_rpm = only(&tree, ".src.rpm")?;
    check_build_requirements(root, &source_rpm)?;

    let output = work.join("corosync-rpms");
    let builder = Builder {
        work,
        output: &output,
    };
    run::logged(
        root.expose_to(&mut builder.rebuild(&source_rpm))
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
        root.rpm().args(["--query", "--whatprovides"]).args(ours),
        "rpm-corosync-requirements",
    )
}

fn check_exports(root: &Root) -> Result<()> {
    let daemon = root.prefix().join("sbin/corosync");
    let exported = defined_symbols("--dynamic", &daemon)?;
    let ours = defined_symbols("--extern-only", &root.libraries().join("libtotemiba.a"))?;
    let leaked = &exported & &ours;
    ensure!(leaked.is_empty(), "corosync exports {leaked:?}");
    Ok(())
}

fn defined_symbols(selection: &str, file: &Path) -> Result<BTreeSet<String>> {
    let listing = run::output(
        Command::new("nm")
            .args([selection, "--defined-only", "--format=just-symbols"])
            .arg(file),
    )?;
    ensure!(!listing.is_empty(), "{} has no symbols", file.display());
    Ok(listing.lines().map(Into::into).collect())
}

/// Runs the corosync that [`install`] has installed.
pub fn form_a_ring() -> Result<()> {
    progress::step("Forming a ring with the installed corosync");
    let launch = Launch::new(
        Install::at(Root::scratch().prefix())?,
        Config::new(Transport::Iba),
    );
    let lab = Lab::named("rpm").guests(2).boot()?;
    let cluster = Cluster::of(&lab, &launch);
    let ring = cluster.start_all()?;
    cluster.exchange(&[1, 2], Load::messages(100).sizes(1..=100_000))?;
    progress::note(format!(
        "both nodes are in {ring}, and verified each other's messages"
    ));
    // The node's PATH starts with the root's programs.
    cluster.node(1).run("totemiba-ctl status")?;
    Ok(())
}
