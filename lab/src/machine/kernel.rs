//! Debian's stock kernels, downloaded and unpacked but never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::{paths, tool};

const VARIABLE: &str = "TOTEMIBA_LAB_KERNEL";

/// The kernel that guests boot. Soft-RoCE behaves differently in the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    V6_1,
    V6_12,
}

impl Kernel {
    /// The one that `TOTEMIBA_LAB_KERNEL` names, or 6.1.
    pub fn from_env() -> Result<Self> {
        match std::env::var(VARIABLE).ok().as_deref() {
            None | Some("6.1") => Ok(Self::V6_1),
            Some("6.12") => Ok(Self::V6_12),
            Some(other) => bail!("{VARIABLE} is {other:?}; it must be 6.1 or 6.12"),
        }
    }

    pub fn series(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-amd64",
            Self::V6_12 => "linux-image-6.12-amd64",
        }
    }
}

/// An unpacked kernel package.
pub struct KernelFiles {
    root: PathBuf,
    release: String,
}

impl KernelFiles {
    /// From the cache, which is filled on first use.
    pub fn get(kernel: Kernel) -> Result<Self> {
        let root = paths::cache().join(format!("linux-{}", kernel.series()));
        if !root.exists() {
            download(kernel, &root).with_context(|| {
                format!("cannot get Linux {}; try `apt-get update`", kernel.series())
            })?;
        }
        Self::at(root)
    }

    fn at(root: PathBuf) -> Result<Self> {
        let release = only_entry(&root.join("lib/modules"))?;
        Ok(Self { root, release })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    pub fn modules_dir(&self) -> PathBuf {
        self.root.join("lib/modules").join(&self.release)
    }

    pub fn release(&self) -> &str {
        &self.release
    }

    /// The files of these modules and of those they need, in loading order.
    pub fn module_files(&self, modules: &[&str]) -> Result<Vec<PathBuf>> {
        let listing = tool::run(
            tool::command("modprobe")
                .args(["--config", "/dev/null", "--show-depends", "--all"])
                .args(["--set-version", &self.release, "--dirname"])
                .arg(&self.root)
                .args(modules),
        )?;
        let mut files = Vec::new();
        for file in listing.lines().filter_map(|l| l.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}

fn download(kernel: Kernel, root: &Path) -> Result<()> {
    let dependencies = tool::run(
        tool::command("apt-cache")
            .env("LC_ALL", "C")
            .args(["depends", kernel.metapackage()]),
    )?;
    let package = dependencies
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .find(|package| package.starts_with("linux-image-"))
        .with_context(|| format!("{} names no kernel", kernel.metapackage()))?;
    eprintln!("lab: downloading {package} for the guests");

    // Only a finished tree gets the cache's name, so an interrupted download is repeated.
    let staging = paths::cache().join("download");
    tool::fresh_dir(&staging)?;
    let in_staging = |program, arguments: &[&str]| {
        tool::run(tool::command(program).current_dir(&staging).args(arguments))
    };
    in_staging("apt-get", &["download", package])?;
    in_staging("dpkg-deb", &["--extract", &only_entry(&staging)?, "tree"])?;
    let files = KernelFiles::at(staging.join("tree"))?;
    tool::run(
        tool::command("depmod")
            .arg("--basedir")
            .arg(&files.root)
            .arg(&files.release),
    )?;
    fs::rename(&files.root, root)?;
    Ok(fs::remove_dir_all(&staging)?)
}

fn only_entry(dir: &Path) -> Result<String> {
    let entry = fs::read_dir(dir)
        .ok()
        .and_then(|mut entries| entries.next())
        .with_context(|| format!("found nothing in {}", dir.display()))??;
    Ok(entry.file_name().to_string_lossy().into_owned())
}
