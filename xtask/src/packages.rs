//! The Debian packages that the tasks need, and installing those that are missing.

use std::process::Command;

use anyhow::{Context, Result};

use crate::{progress, run};

/// To build the archive.
pub const LIBRARY: &[&str] = &[
    "build-essential",
    "libclang-14-dev",
    "libibverbs-dev",
    "librdmacm-dev",
    "libssl-dev",
    "pkg-config",
];

/// To build corosync.
pub const COROSYNC: &[&str] = &[
    "autoconf",
    "automake",
    "groff-base",
    "libknet-dev",
    "libnss3-dev",
    "libqb-dev",
    "libtool",
    "patch",
    "xz-utils",
    "zlib1g-dev",
];

/// To boot guests. They run this machine's programs, so their tools are listed here too.
pub const LAB: &[&str] = &[
    "build-essential",
    "busybox-static",
    "cpio",
    "ibverbs-providers",
    "ibverbs-utils",
    "iproute2",
    "kmod",
    "libelf1",
    "libqb-dev",
    "nftables",
    "python3",
    "qemu-system-x86",
    "rdmacm-utils",
    "tshark",
    "util-linux",
    "valgrind",
    "xz-utils",
];

/// To export earlier commits.
pub const HISTORY: &[&str] = &["git"];

/// To build the C tests.
pub const C_TESTS: &[&str] = &["libcmocka-dev"];

/// To build and check the RPMs.
pub const RPM: &[&str] = &[
    "cpio",
    "debugedit",
    "elfutils",
    "rpm",
    "rpmlint",
    "xz-utils",
];

/// To build and check our Debian packages.
pub const DEB: &[&str] = &["debhelper", "lintian"];

/// To rebuild Debian's corosync package, beyond [`COROSYNC`].
pub const DEB_COROSYNC: &[&str] = &[
    "dctrl-tools",
    "groff",
    "libdbus-1-dev",
    "libnozzle-dev",
    "libreadline-dev",
    "libsnmp-dev",
    "libstatgrab-dev",
    "libsystemd-dev",
];

/// To boot a guest's services.
pub const SYSTEMD: &[&str] = &["systemd"];

/// For the checks that only `cargo xtask test` makes.
pub const TESTS: &[&str] = &["libclang-19-dev"];

/// Installs what any task needs.
pub fn install_all() -> Result<()> {
    let packaging = [RPM, DEB, DEB_COROSYNC, SYSTEMD].concat();
    install(&[LIBRARY, COROSYNC, HISTORY, LAB, C_TESTS, &packaging, TESTS].concat())
}

/// Installs those of `wanted` that are missing, and says so.
pub fn install(wanted: &[&str]) -> Result<()> {
    let missing = missing(wanted)?;
    if missing.is_empty() {
        return Ok(());
    }
    progress::step(format!("Installing Debian packages: {}", missing.join(" ")));
    run::logged(apt_get().arg("update"), "apt-update")?;
    run::logged(
        apt_get()
            .args(["install", "--yes", "--no-install-recommends"])
            .args(missing),
        "apt-install",
    )
}

/// `apt-get` as root, asking no questions.
pub fn apt_get() -> Command {
    let mut command = if rustix::process::geteuid().is_root() {
        Command::new("env")
    } else {
        let mut sudo = Command::new("sudo");
        sudo.arg("env");
        sudo
    };
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
    command
}

fn missing<'a>(wanted: &[&'a str]) -> Result<Vec<&'a str>> {
    let listing = run::output(
        Command::new("dpkg-query")
            .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]),
    )
    .context("these tasks install their tools as Debian packages, so they need Debian 12")?;
    let installed: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_prefix("installed "))
        .collect();
    let mut missing = wanted.to_vec();
    missing.retain(|package| !installed.contains(package));
    missing.sort_unstable();
    missing.dedup();
    Ok(missing)
}
