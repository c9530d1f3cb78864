//! Debian packages that are downloaded and unpacked, but never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{paths, tool};

/// The cache's directory `name`. On first use it is filled with the files of `packages`, which
/// `finish` may then change.
pub fn unpacked(
    name: &str,
    packages: impl FnOnce() -> Result<Vec<String>>,
    finish: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let root = paths::cache().join(name);
    if root.exists() {
        return Ok(root);
    }
    let packages = packages()?;
    eprintln!("lab: downloading {} for the guests", packages.join(" "));

    // Only a finished tree gets the cache's name, so an interrupted download is repeated.
    let staging = paths::cache().join(format!("{name}.download"));
    tool::fresh_dir(&staging)?;
    tool::run(
        tool::command("apt-get")
            .current_dir(&staging)
            .arg("download")
            .args(packages),
    )?;
    let tree = staging.join("tree");
    for package in tool::files(&staging, "deb")? {
        tool::run(
            tool::command("dpkg-deb")
                .arg("--extract")
                .args([&package, &tree]),
        )?;
    }
    finish(&tree)?;
    fs::rename(tree, &root)?;
    fs::remove_dir_all(&staging)?;
    Ok(root)
}

/// The packages that `package` depends on, of those whose names start with one of `prefixes`.
pub fn dependencies(package: &str, prefixes: &[&str]) -> Result<Vec<String>> {
    let listing = tool::run(
        tool::command("apt-cache")
            .env("LC_ALL", "C")
            .args(["depends", package]),
    )?;
    let found: Vec<_> = listing
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
        .map(str::to_owned)
        .collect();
    ensure!(!found.is_empty(), "{package} depends on no {prefixes:?}");
    Ok(found)
}
