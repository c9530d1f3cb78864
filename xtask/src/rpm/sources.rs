//! What goes into the source RPM: our tarball, the vendored crates and the spec.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{bundled, paths, progress, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Puts the tarballs where rpmbuild looks for them under `work`, and returns the spec.
pub fn prepare(work: &Path) -> Result<PathBuf> {
    progress::step("Packing the sources and vendoring the crates");
    let (sources, vendored) = (work.join("SOURCES"), work.join("vendored"));
    let tarball = sources.join(format!("totemiba-{VERSION}.tar.gz"));
    run::logged(
        run::make("dist").arg(format!("tarball={}", tarball.display())),
        "rpm-dist",
    )?;

    let mut spec = fs::read_to_string(paths::root().join("packaging/totemiba.spec.in"))?
        .replace("@version@", VERSION)
        .replace("@rust_version@", env!("CARGO_PKG_RUST_VERSION"))
        .replace("@date@", today()?.trim());
    for (suffix, crates) in bundled::write(&vendored)? {
        spec = spec
            .replace(&format!("@{suffix}_license@"), &crates.license())
            .replace(&format!("@{suffix}_bundled@"), &crates.provides());
    }

    run::output(
        Command::new("tar")
            .args(["--create", "--owner=0", "--group=0", "--sort=name"])
            .args(["--use-compress-program=xz -1 --threads=0", "--file"])
            .arg(sources.join(format!("totemiba-{VERSION}-vendor.tar.xz")))
            .args(["bundled", "vendor"])
            .current_dir(vendored),
    )?;
    let path = work.join("totemiba.spec");
    fs::write(&path, spec)?;
    Ok(path)
}

/// As a changelog spells it.
fn today() -> Result<String> {
    run::output(
        Command::new("date")
            .args(["--utc", "+%a %b %d %Y"])
            .env("LC_ALL", "C"),
    )
}
