//! A scratch root for packages, in which corosync is built and run with none of the checkout's files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use totemiba_lab::{Cluster, Config, Install, Lab, Launch, Load, Transport};

use crate::{paths, progress, run};

pub struct Root {
    /// Holds the root, and the builds against it.
    pub work: PathBuf,
    libraries: PathBuf,
}

impl Root {
    /// The root under target/`name`, whose packages put their libraries into /usr/`libraries`.
    pub fn new(name: &str, libraries: &str) -> Self {
        Self {
            work: paths::target().join(name),
            libraries: libraries.into(),
        }
    }

    pub fn path(&self) -> PathBuf {
        self.work.join("root")
    }

    pub fn prefix(&self) -> PathBuf {
        self.path().join("usr")
    }

    fn library(&self, file: &str) -> PathBuf {
        self.prefix().join(&self.libraries).join(file)
    }

    /// Lets `command` find our files here, and the machine's own libraries where they are.
    pub fn expose_to<'a>(&self, command: &'a mut Command) -> Result<&'a mut Command> {
        // pkg-config's own sysroot would move every other library's headers too.
        let installed = fs::read_to_string(self.library("pkgconfig/totemiba.pc"))?;
        let moved = format!("prefix={}\n", self.prefix().display());
        let directory = self.work.join("pkgconfig");
        paths::make_empty(&directory)?;
        fs::write(
            directory.join("totemiba.pc"),
            installed.replacen("prefix=/usr\n", &moved, 1),
        )?;
        Ok(command.env("PKG_CONFIG_PATH", directory))
    }

    /// Checks that the installed corosync exports none of the archive's symbols.
    pub fn check_exports(&self) -> Result<()> {
        let exported = defined_symbols("--dynamic", &self.prefix().join("sbin/corosync"))?;
        let ours = defined_symbols("--extern-only", &self.library("libtotemiba.a"))?;
        let leaked = &exported & &ours;
        ensure!(leaked.is_empty(), "corosync exports {leaked:?}");
        Ok(())
    }

    /// Runs the installed corosync on the two guests of `lab`.
    pub fn form_a_ring<'lab>(&self, lab: &'lab Lab) -> Result<Cluster<'lab>> {
        progress::step("Forming a ring with the installed corosync");
        let launch = Launch::new(Install::at(self.prefix())?, Config::new(Transport::Iba));
        let cluster = Cluster::of(lab, &launch);
        let ring = cluster.start_all()?;
        cluster.exchange(&[1, 2], Load::messages(100).sizes(1..=100_000))?;
        progress::note(format!(
            "both nodes are in {ring}, and verified each other's messages"
        ));
        // The node's PATH starts with the root's programs.
        cluster.node(1).run("totemiba-ctl status")?;
        Ok(cluster)
    }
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
