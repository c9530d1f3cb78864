//! Debian's stock kernels, downloaded and unpacked but never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{choice, debian, tool};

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
        choice::from_env(VARIABLE, &[Self::V6_1, Self::V6_12], Self::series)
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
        let name = format!("linux-{}", kernel.series());
        let image = || debian::dependencies(kernel.metapackage(), &["linux-image-"]);
        let root = debian::unpacked(&name, image, |tree| Self::at(tree.to_owned())?.depmod())
            .with_context(|| {
                format!("cannot get Linux {}; try `apt-get update`", kernel.series())
            })?;
        Self::at(root)
    }

    fn at(root: PathBuf) -> Result<Self> {
        let release = only_entry(&root.join("lib/modules"))?;
        Ok(Self { root, release })
    }

    fn depmod(&self) -> Result<()> {
        let mut depmod = tool::command("depmod");
        tool::run(depmod.arg("--basedir").arg(&self.root).arg(&self.release)).map(drop)
    }

    /// The directory against which modules are built. It is downloaded on first use.
    pub fn headers(&self) -> Result<PathBuf> {
        let name = format!("linux-headers-{}", self.release);
        let dir = Path::new("usr/src").join(&name);
        let packages = || {
            let mut packages = debian::dependencies(&name, &["linux-headers-", "linux-kbuild-"])?;
            packages.push(name.clone());
            Ok(packages)
        };
        // The top Makefile names the common headers by the path at which they would be installed.
        let relocate = |tree: &Path| {
            let makefile = tree.join(&dir).join("Makefile");
            let beside = "$(dir $(lastword $(MAKEFILE_LIST)))../";
            let text = fs::read_to_string(&makefile)?.replace("/usr/src/", beside);
            Ok(fs::write(makefile, text)?)
        };
        let root = debian::unpacked(&name, packages, relocate).with_context(|| {
            let stale = self.root.display();
            format!("cannot get {name}; try `apt-get update`, and remove {stale} if Debian has dropped that kernel")
        })?;
        Ok(root.join(dir))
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

fn only_entry(dir: &Path) -> Result<String> {
    let entry = fs::read_dir(dir)
        .ok()
        .and_then(|mut entries| entries.next())
        .with_context(|| format!("found nothing in {}", dir.display()))??;
    Ok(entry.file_name().to_string_lossy().into_owned())
}
