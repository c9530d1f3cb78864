//! `cargo xtask corosync`: corosync 3 with our patches and our archive, under target/corosync.

pub mod source;

use std::fs::{self, File};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::SystemTime;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};

use crate::{archive, packages, paths, progress, run};

const CONFIGURE_OPTIONS: [&str; 5] = [
    "--enable-rdma",
    "--enable-fatal-warnings",
    "--disable-static",
    "--sysconfdir=/etc",
    "--localstatedir=/var",
];

/// What clients need, in build order. The top level would also install outside the prefix.
const CLIENT_DIRECTORIES: [&str; 5] = ["include", "common_lib", "lib", "tools", "pkgconfig"];

/// Brings the installation up to date, and returns its prefix.
pub fn build() -> Result<PathBuf> {
    packages::install(&[packages::LIBRARY, packages::COROSYNC].concat())?;
    let work = source::directory();
    let _lock = lock(&work)?;
    let prefix = paths::target().join("corosync");
    install(&work, &archive::stage()?, &prefix)?;
    Ok(prefix)
}

/// Brings `prefix` up to date with the archive, glue and patches under `stage`. The caller must
/// hold the [`lock`] of `work`.
pub fn install(work: &Path, stage: &Path, prefix: &Path) -> Result<()> {
    let build = Build {
        tree: work.join("tree"),
        work,
        stage,
        prefix,
    };
    let patches = source::patches(stage)?;
    let recipe = build.recipe(&patches)?;
    // Inside the tree, and written last, so that an interrupted build starts again.
    let stamp = build.tree.join("totemiba-recipe");
    if !fs::read_to_string(&stamp).is_ok_and(|built| built == recipe) || !build.prefix.is_dir() {
        source::unpack(&build.tree, &patches)?;
        build.configure()?;
        build.install_clients()?;
        fs::write(&stamp, recipe)?;
    }
    build.install_daemon()
}

struct Build<'a> {
    work: &'a Path,
    tree: PathBuf,
    /// The prefix that holds our archive.
    stage: &'a Path,
    prefix: &'a Path,
}

impl Build<'_> {
    /// Everything that calls for a fresh tree when it changes.
    fn recipe(&self, patches: &[PathBuf]) -> Result<String> {
        let mut recipe = format!("{} {CONFIGURE_OPTIONS:?}\n", source::VERSION);
        recipe += &fs::read_to_string(self.stage.join("lib/pkgconfig/totemiba.pc"))?;
        for patch in patches {
            recipe += &fs::read_to_string(patch)?;
        }
        Ok(recipe)
    }

    fn configure(&self) -> Result<()> {
        progress::step("Configuring corosync");
        run::logged(
            self.command(self.tree.join("configure"))
                .args(CONFIGURE_OPTIONS)
                .arg(format!("--prefix={}", self.prefix.display()))
                .env("PKG_CONFIG_PATH", self.stage.join("lib/pkgconfig")),
            "corosync-configure",
        )
    }

    fn install_clients(&self) -> Result<()> {
        progress::step("Building corosync's libraries and tools");
        CLIENT_DIRECTORIES.iter().try_for_each(|directory| {
            run::logged(&mut self.make(directory), "corosync-make")?;
            run::logged(self.make(directory).arg("install"), "corosync-install")
        })
    }

    fn install_daemon(&self) -> Result<()> {
        let (built, installed) = (
            self.tree.join("exec/corosync"),
            self.prefix.join("sbin/corosync"),
        );
        // make follows the glue and the header, but not a library that is named by -l.
        if built.exists() && modified(&built) < modified(&self.stage.join(archive::INSTALLED)) {
            fs::remove_file(&built)?;
        }
        if !built.exists() {
            progress::step("Building the corosync daemon");
        }
        run::logged(&mut self.make("exec"), "corosync-make")?;
        if modified(&installed) >= modified(&built) {
            return Ok(());
        }

        // By way of a rename, because a lab may be starting the old daemon just now.
        let mut install = self.make("exec");
        install
            .arg("install")
            .arg(format!("sbindir={}", self.work.display()));
        run::logged(&mut install, "corosync-install")?;
        fs::rename(self.work.join("corosync"), &installed)?;
        progress::note(format!("installed {}", installed.display()));
        Ok(())
    }

    fn make(&self, directory: &str) -> Command {
        let jobs = thread::available_parallelism().map_or(1, NonZero::get);
        let mut make = self.command("make");
        make.args(["--directory", directory])
            .arg(format!("--jobs={jobs}"));
        make
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.tree);
        command
    }
}

/// `None`, which is older than any time, for a missing file.
fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).and_then(|file| file.modified()).ok()
}

/// Makes the directory `work`, and keeps other builds out of it until the file is closed.
pub fn lock(work: &Path) -> Result<File> {
    fs::create_dir_all(work)?;
    let path = work.join("lock");
    let file = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
    if flock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
        progress::step("Waiting for another build of corosync");
        flock(&file, FlockOperation::LockExclusive)?;
    }
    Ok(file)
}
