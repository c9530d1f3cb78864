//! An installed corosync, known by its prefix.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::shell::quote;
use crate::{paths, tool};

/// Releases that read the same configuration and take the same arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V1,
    V2,
    V3,
}

#[derive(Clone, Debug)]
pub struct Install {
    prefix: PathBuf,
    library_dir: PathBuf,
    version: String,
    family: Family,
}

impl Install {
    /// The one that `TOTEMIBA_LAB_COROSYNC` names, or that `cargo xtask corosync` built.
    pub fn from_env() -> Result<Self> {
        match std::env::var_os("TOTEMIBA_LAB_COROSYNC") {
            Some(prefix) => Self::at(prefix),
            None => Self::at(paths::target().join("corosync"))
                .context("`cargo xtask corosync` builds the corosync that the lab runs"),
        }
    }

    /// The one that the environment variable names.
    pub fn named_by(variable: &str) -> Result<Self> {
        let prefix = std::env::var_os(variable)
            .with_context(|| format!("set {variable} to the prefix of an installed corosync"))?;
        Self::at(prefix)
    }

    pub fn at(prefix: impl AsRef<Path>) -> Result<Self> {
        let prefix = std::path::absolute(prefix)?;
        let library_dir = ["lib", "lib64", "lib/x86_64-linux-gnu"]
            .iter()
            .map(|dir| prefix.join(dir))
            .find(|dir| dir.join("libcpg.so").exists())
            .with_context(|| format!("{} holds no corosync with libcpg.so", prefix.display()))?;
        let daemon = prefix.join("sbin/corosync");
        let banner = tool::run(
            std::process::Command::new(&daemon)
                .arg("-v")
                .env("LD_LIBRARY_PATH", &library_dir),
        )?;
        let version = banner.split('\'').nth(1).unwrap_or_default().to_owned();
        let family = match version.split('.').next() {
            Some("1") => Family::V1,
            Some("2") => Family::V2,
            Some("3") => Family::V3,
            _ => bail!(
                "{} gives no version that the lab knows: {banner}",
                daemon.display()
            ),
        };
        Ok(Self {
            prefix,
            library_dir,
            version,
            family,
        })
    }

    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub fn library_dir(&self) -> &Path {
        &self.library_dir
    }

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn family(&self) -> Family {
        self.family
    }

    /// A shell command after which this corosync's programs and libraries are the ones found.
    pub fn environment(&self) -> String {
        let (prefix, libraries) = (quote(&self.prefix), quote(&self.library_dir));
        format!("export PATH={prefix}/sbin:{prefix}/bin:$PATH LD_LIBRARY_PATH={libraries}")
    }
}
