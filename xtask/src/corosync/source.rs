//! corosync's source: the release tarball from Debian's source package, with our patches.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{archive, paths, progress, run};

pub const VERSION: &str = "3.1.7";
const SHA256: &str = "e6556b3a385965f21330b9383dcd1790f28a4f79e093982b40ea2ec23e0a29fa";

/// The Debian release that has this version.
const SUITE: &str = "bookworm";
/// A fix appears here first.
const SECURITY_SUITE: &str = "bookworm-security";

/// Where the tarball is kept.
pub fn directory() -> PathBuf {
    paths::target().join("corosync-build")
}

/// The patches that are installed under `prefix`, in the order in which they apply.
pub fn patches(prefix: &Path) -> Result<Vec<PathBuf>> {
    let directory = prefix.join(archive::PATCHES);
    let patches = paths::list(&directory, |name| name.ends_with(".patch"))?;
    ensure!(!patches.is_empty(), "{} is empty", directory.display());
    Ok(patches)
}

/// Replaces `tree` with patched source that is ready to be configured.
pub fn unpack(tree: &Path, patches: &[PathBuf]) -> Result<()> {
    extract(tree)?;
    progress::step(format!("Patching corosync {VERSION}"));
    let command = |program: &str, arguments: &str| {
        let mut command = Command::new(program);
        command.current_dir(tree).args(arguments.split(' '));
        command
    };
    for patch in patches {
        run::logged(
            command("patch", "--strip=1 --fuzz=0 --input").arg(patch),
            "corosync-patch",
        )?;
    }
    run::logged(
        &mut command("autoreconf", "--install --force"),
        "corosync-autoreconf",
    )
}

/// Replaces `tree` with Debian's newest source package, whose patches are not yet applied.
pub fn unpack_debian(tree: &Path) -> Result<()> {
    extract(tree)?;
    progress::step("Fetching Debian's packaging of corosync");
    let fetched = tempfile::tempdir()?;
    download(fetched.path(), "--diff-only", &[SUITE, SECURITY_SUITE])?;
    untar(
        &paths::only(fetched.path(), ".debian.tar.xz")?,
        &tree.join("debian"),
    )
}

fn extract(tree: &Path) -> Result<()> {
    untar(&tarball(&directory())?, tree)
}

/// Replaces `directory` with the one directory that `tarball` holds.
fn untar(tarball: &Path, directory: &Path) -> Result<()> {
    paths::make_empty(directory)?;
    run::output(
        Command::new("tar")
            .args([
                "--extract",
                "--no-same-owner",
                "--strip-components=1",
                "--file",
            ])
            .arg(tarball)
            .current_dir(directory),
    )
    .map(drop)
}

/// Returns the verified tarball, which is kept in `directory`.
fn tarball(directory: &Path) -> Result<PathBuf> {
    let tarball = directory.join(format!("corosync_{VERSION}.orig.tar.gz"));
    if is_genuine(&tarball)? {
        return Ok(tarball);
    }
    progress::step(format!("Fetching Debian's source of corosync {VERSION}"));
    download(directory, "--tar-only", &[SUITE])?;
    ensure!(
        is_genuine(&tarball)?,
        "{} is missing, or its SHA-256 is not {SHA256}",
        tarball.display()
    );
    Ok(tarball)
}

fn is_genuine(tarball: &Path) -> Result<bool> {
    Ok(tarball.is_file() && run::output(Command::new("sha256sum").arg(tarball))?.contains(SHA256))
}

/// Uses the machine's mirrors and keys, but lists and caches of its own, so it needs no root.
fn download(directory: &Path, only: &str, suites: &[&str]) -> Result<()> {
    let state = directory.join("apt");
    fs::create_dir_all(state.join("lists/partial"))?;
    let entries = suites.iter().copied().map(source_entries);
    let entries = entries.collect::<Result<String>>()?;
    ensure!(!entries.is_empty(), "apt has no source for `{SUITE} main`");
    fs::write(state.join("sources.list"), entries)?;
    let config = state.join("apt.conf");
    fs::write(&config, private_config(&state))?;

    let apt_get = || {
        let mut apt_get = Command::new("apt-get");
        apt_get.current_dir(directory).arg("-c").arg(&config);
        apt_get
    };
    run::logged(apt_get().arg("update"), "corosync-apt-update")?;
    // One part at a time, since mirrors may lack the tarball's signature. apt checks each part.
    run::logged(
        apt_get().args(["source", "--download-only", only, "corosync"]),
        "corosync-apt-source",
    )
}

fn private_config(state: &Path) -> String {
    let state = state.display();
    // The hooks would tidy and refresh the machine's own caches.
    format!(
        r#"Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "{state}/lists";
Dir::Cache "{state}";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#
    )
}

/// A `deb-src` line for each mirror that the machine takes `suite` from.
fn source_entries(suite: &str) -> Result<String> {
    let listing = run::output(
        Command::new("apt-get")
            .args(["indextargets", "--no-release-info", "--format"])
            .arg("deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)")
            .arg("Created-By: Packages"),
    )?;
    let wanted = format!(" {suite} main");
    let entries: BTreeSet<_> = listing
        .lines()
        .filter(|line| line.ends_with(&wanted))
        .collect();
    Ok(entries.iter().map(|entry| format!("{entry}\n")).collect())
}
