//! `cargo xtask history`: corosync 3 with the library, glue and patch of an earlier commit.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use totemiba_lab::history::{EarlierBuild, RELEASES};

use crate::{corosync, packages, paths, progress, run};

pub fn build_releases() -> Result<()> {
    RELEASES.iter().try_for_each(|it| build(it).map(drop))
}

/// Builds the commit that git knows as `revision`, unless that has been done.
pub fn build(revision: &str) -> Result<EarlierBuild> {
    packages::install(&[packages::LIBRARY, packages::COROSYNC, packages::HISTORY].concat())?;
    let build = EarlierBuild::of(&resolve(revision)?);
    let (work, stage) = (build.directory(), build.stage());
    let _lock = corosync::lock(&work)?;

    // Written last, so that an interrupted build starts again.
    let stamp = stage.join("complete");
    if !stamp.exists() {
        progress::step(format!("Building libtotemiba.a of {}", build.name()));
        let source = work.join("source");
        export(build.commit(), &source)?;
        borrow_dependencies(&source.join("target"))?;
        for goal in ["library", "install-devel"] {
            let mut make = run::make(goal);
            make.current_dir(&source)
                .arg("CARGO_TARGET_DIR=target")
                .arg(format!("prefix={}", stage.display()))
                .env_remove("COROSYNC_SRC");
            run::logged(&mut make, &format!("history-{}-{goal}", build.name()))?;
        }
        fs::remove_dir_all(source)?;
        fs::write(stamp, "")?;
    }
    corosync::install(&work, &stage, &build.corosync())?;
    Ok(build)
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.current_dir(paths::root());
    git
}

fn resolve(revision: &str) -> Result<String> {
    let hash = run::output(
        git()
            .args(["rev-parse", "--verify", "--end-of-options"])
            .arg(format!("{revision}^{{commit}}")),
    )
    .with_context(|| {
        format!(
            "this checkout's history has no commit {revision}. \
             A git clone is needed, and in a shallow one, `git fetch --unshallow`"
        )
    })?;
    Ok(hash.trim().to_owned())
}

fn export(commit: &str, source: &Path) -> Result<()> {
    paths::make_empty(source)?;
    let tarball = source.join("source.tar");
    run::output(
        git()
            .args(["archive", "--output"])
            .arg(&tarball)
            .arg(commit),
    )?;
    // With the commit's own times, cargo would take our borrowed crates for builds of these files.
    run::output(
        Command::new("tar")
            .current_dir(source)
            .args(["--extract", "--touch", "--no-same-owner", "--file"])
            .arg(tarball),
    )
    .map(drop)
}

/// A copy, because in one target directory the two archives would replace each other.
fn borrow_dependencies(target: &Path) -> Result<()> {
    let (ours, theirs) = (paths::target().join("release"), target.join("release"));
    fs::create_dir_all(&theirs)?;
    let parts = [".fingerprint", "build", "deps"].map(|part| ours.join(part));
    if parts.iter().all(|part| part.exists()) {
        run::output(Command::new("cp").arg("--archive").args(parts).arg(theirs))?;
    }
    Ok(())
}
