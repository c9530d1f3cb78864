//! Finds corosync.conf and the corosync that will read it.

mod fallback;
mod idle_keys;
mod installed;
mod knet;
mod meaning;
mod names;
mod path;
mod protection;
mod reader;
mod syntax;
#[cfg(test)]
mod tests;

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::{env, io};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use totemiba::wire::totem::Dialect;

pub use fallback::Fallback;
use installed::Installed;
pub use installed::Opinion;
pub use meaning::Configuration;
pub use names::resolve_any;
pub use path::Path;

use crate::machine::Machine;
use crate::outcome::{Exit, Problem, Stop};

const USUAL_FILE: &str = "/etc/corosync/corosync.conf";
/// A file with the most nodes that corosync allows, on all its links, is a twentieth of this.
const FILE_BYTES_MAX: usize = 4 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The configuration [default: /etc/corosync/corosync.conf]
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read the configuration as this major version does [default: what `corosync -v` says]
    #[arg(long, value_name = "MAJOR", value_parser = clap::value_parser!(u8).range(1..=3))]
    corosync: Option<u8>,
}

/// A configuration file that has been read but not parsed.
pub struct Source {
    pub file: PathBuf,
    pub major: u8,
    /// The corosync that will read the file, if that is installed.
    installed: Option<Installed>,
    bytes: Vec<u8>,
}

impl Source {
    pub fn find(options: &Options) -> Result<Self, Stop> {
        let installed = Installed::find();
        let major = options.corosync.or(installed.map(|it| it.major));
        let by_environment = env::var_os(installed::FILE_VARIABLE).filter(|_| major != Some(3));
        let file = options.config.clone().or(by_environment.map(PathBuf::from));
        let file = file.unwrap_or(USUAL_FILE.into());
        let bytes = read_file_or_pipe(&file)
            .map_err(|error| Stop::unreadable(&file, &error, "Name the file with --config."))?;
        let major = major.ok_or_else(|| {
            Problem::new(
                "`corosync -v` gives no version, and the versions read the configuration differently",
                "Install corosync, or give --corosync 1, 2 or 3.",
            )
            .stop(Exit::NothingToExamine)
        })?;
        Ok(Self {
            file,
            major,
            installed: installed.filter(|it| {
                // With --corosync, the file may be meant for a corosync that is yet to come.
                it.major == major && !(it.lacks_rdma && options.corosync.is_some())
            }),
            bytes,
        })
    }

    pub fn lacks_rdma(&self) -> bool {
        self.installed.is_some_and(|it| it.lacks_rdma)
    }

    pub fn ask_corosync(&self) -> Opinion {
        match self.installed {
            Some(installed) => installed.test(&self.file, &self.bytes),
            None => Opinion::NotAsked(format!(
                "no corosync {} with RDMA is installed, to test the file itself",
                self.major
            )),
        }
    }

    pub fn read(&self, machine: &Machine) -> Result<Configuration, Problem> {
        let dialect = match self.major {
            1 => Dialect::V1,
            2 => Dialect::V2,
            _ => Dialect::V3,
        };
        let enforces_encryption = self.installed.is_some_and(|it| it.enforces_encryption);
        Configuration::read(&self.bytes, dialect, enforces_encryption, machine)
    }
}

/// A pipe serves only if it already has its writer, as a shell's pipes do.
fn read_file_or_pipe(path: &std::path::Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.file_type().is_fifo() {
        return totemiba::file::read(path, FILE_BYTES_MAX);
    }
    let mut options = File::options();
    let pipe = options
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::empty()))?;
    match totemiba::file::read_from(pipe, FILE_BYTES_MAX)? {
        bytes if bytes.is_empty() => Err(io::Error::other("it is a pipe with nothing in it")),
        bytes => Ok(bytes),
    }
}
