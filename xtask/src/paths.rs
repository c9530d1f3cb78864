//! Where things are in the checkout, and chores on directories.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The top of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lives inside the workspace")
}

/// Where the tasks put what they make. The path is fixed, whatever `CARGO_TARGET_DIR` says,
/// because the lab and the manual name it.
pub fn target() -> PathBuf {
    root().join("target")
}

/// The file that holds the output of the command called `name`.
pub fn log(name: &str) -> PathBuf {
    target().join("logs").join(format!("{name}.log"))
}

/// Makes `directory` exist and be empty.
pub fn make_empty(directory: &Path) -> Result<()> {
    if directory.exists() {
        fs::remove_dir_all(directory)
            .with_context(|| format!("cannot remove {}", directory.display()))?;
    }
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))
}

/// The entries of `directory` whose names are `wanted`, sorted.
pub fn list(directory: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    let entries =
        fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    for entry in entries {
        let entry = entry?;
        if wanted(&entry.file_name().to_string_lossy()) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// The one file in `directory` whose name ends with `suffix`.
pub fn only(directory: &Path, suffix: &str) -> Result<PathBuf> {
    match list(directory, |name| name.ends_with(suffix))?.as_slice() {
        [path] => Ok(path.clone()),
        found => bail!(
            "{} should hold one *{suffix}: {found:?}",
            directory.display()
        ),
    }
}
