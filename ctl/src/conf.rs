//! Finds corosync.conf and the corosync that will read it.

mod fallback;
mod knet;
mod meaning;
mod names;
mod path;
mod protection;
mod syntax;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use totemiba::wire::totem::Dialect;

pub use fallback::Fallback;
pub use meaning::Configuration;
pub use names::resolve_any;
pub use path::Path;

use crate::machine::Machine;
use crate::outcome::{Exit, Problem, Stop};

const USUAL_FILE: &str = "/etc/corosync/corosync.conf";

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
    /// Whether the installed corosync lists its features, and `rdma` is not among them.
    pub lacks_rdma: bool,
    bytes: Vec<u8>,
}

impl Source {
    pub fn find(options: &Options) -> Result<Self, Stop> {
        let banner = options.corosync.is_none().then(banner).flatten();
        let major = options.corosync.or(banner.as_deref().and_then(major_of));
        let by_environment = env::var_os("COROSYNC_MAIN_CONFIG_FILE").filter(|_| major != Some(3));
        let file = options.config.clone().or(by_environment.map(PathBuf::from));
        let file = file.unwrap_or(USUAL_FILE.into());
        let bytes = fs::read(&file)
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
            lacks_rdma: banner.as_deref().is_some_and(lacks_rdma),
            bytes,
        })
    }

    pub fn read(&self, machine: &Machine) -> Result<Configuration, Problem> {
        let dialect = match self.major {
            1 => Dialect::V1,
            2 => Dialect::V2,
            _ => Dialect::V3,
        };
        Configuration::read(&self.bytes, dialect, machine)
    }
}

fn banner() -> Option<String> {
    let run = |program| Command::new(program).arg("-v").output().ok();
    let output = run("corosync").or_else(|| run("/usr/sbin/corosync"))?;
    Some(String::from_utf8_lossy(&output.stdout).into())
}

fn major_of(banner: &str) -> Option<u8> {
    let (major, _) = banner.split_once("version '")?.1.split_once('.')?;
    major.parse().ok().filter(|major| (1..=3).contains(major))
}

fn lacks_rdma(banner: &str) -> bool {
    let mut lines = banner.lines();
    let features = lines.find_map(|line| line.strip_prefix("Built-in features:"));
    features.is_some_and(|features| !features.split_whitespace().any(|name| name == "rdma"))
}
