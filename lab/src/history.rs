//! Builds of earlier commits, which `cargo xtask history` makes.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Install, paths, tool};

/// The commit of every release that a current node must share a ring with, oldest first.
pub const RELEASES: &[&str] = &["d2f58a32b2dd962807be764ac2e374642fa1bb6b"];

/// Where the build of one commit is kept.
pub struct EarlierBuild {
    commit: String,
}

impl EarlierBuild {
    /// `commit` is a full hash.
    pub fn of(commit: &str) -> Self {
        Self {
            commit: commit.to_owned(),
        }
    }

    pub fn commit(&self) -> &str {
        &self.commit
    }

    /// The abbreviated hash.
    pub fn name(&self) -> &str {
        &self.commit[..7]
    }

    pub fn directory(&self) -> PathBuf {
        paths::target().join("history").join(self.name())
    }

    /// The prefix of its archive, headers, glue and patch.
    pub fn stage(&self) -> PathBuf {
        self.directory().join("stage")
    }

    /// The prefix of the corosync 3 that is built with those.
    pub fn corosync(&self) -> PathBuf {
        self.directory().join("prefix")
    }

    /// Builds its corosync, or waits for a build that is under way. Call it before a lab boots.
    pub fn install(&self) -> Result<Install> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
        tool::run(cargo.args(["xtask", "history", &self.commit]))?;
        Install::at(self.corosync())
    }
}
