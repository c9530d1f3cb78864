//! The corosync that is installed, and its own verdict on a file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::geteuid;

use crate::outcome::Problem;
use crate::program::{self, Output, Stream};

/// Names the configuration for corosync 1.4 and 2.x.
pub const FILE_VARIABLE: &str = "COROSYNC_MAIN_CONFIG_FILE";

/// Corosync's exit codes for a bad configuration, and for a missing state directory.
const BAD_CONFIGURATION: i32 = 8;
const NO_STATE_DIRECTORY: i32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Installed {
    pub major: u8,
    /// Whether it lists its features, and `rdma` is not among them.
    pub lacks_rdma: bool,
    /// Whether it was built to require encryption, which makes `secauth: on` its default.
    pub enforces_encryption: bool,
}

/// What `corosync -t` makes of a file.
pub enum Opinion {
    Accepts,
    Refuses(Problem),
    /// It failed for a reason that need not stop a daemon, which runs as root.
    Unsure(Problem),
    /// Why there was nothing to ask.
    NotAsked(String),
}

impl Installed {
    pub fn find() -> Option<Self> {
        let banner = program::run(program::command("corosync").arg("-v"), Stream::Output);
        Self::of(&banner.ok()?.text)
    }

    fn of(banner: &str) -> Option<Self> {
        let (major, _) = banner.split_once("version '")?.1.split_once('.')?;
        let mut lines = banner.lines();
        let features = lines.find_map(|line| line.strip_prefix("Built-in features:"));
        let has = |feature| features.map(|all| all.split_whitespace().any(|it| it == feature));
        Some(Self {
            major: major.parse().ok().filter(|major| (1..=3).contains(major))?,
            lacks_rdma: has("rdma") == Some(false),
            enforces_encryption: has("enforce_encryption") == Some(true),
        })
    }

    /// Tests `file`, whose contents are `bytes`.
    pub fn test(self, file: &Path, bytes: &[u8]) -> Opinion {
        self.try_test(file, bytes).unwrap_or_else(|error| {
            Opinion::Refuses(Problem::new(
                format!("`corosync -t` gave no verdict: {error}"),
                "Run it by hand, and check the name service and the files that the configuration \
                 names.",
            ))
        })
    }

    fn try_test(self, file: &Path, bytes: &[u8]) -> io::Result<Opinion> {
        // A pipe is empty by now, and /dev/stdin would mean something else to another process.
        let output = match fs::canonicalize(file) {
            Ok(file) if file.is_file() => self.run(&file)?,
            _ => self.run_on_copy(bytes)?,
        };
        let is_root = geteuid().is_root();
        let Some(directory) = missing_state_directory(&output).filter(|_| self.major == 3) else {
            return Ok(opinion(&output, is_root));
        };
        let output = self.run_on_copy(&[bytes, b"\nsystem {\nstate_dir: /\n}\n"].concat())?;
        Ok(match opinion(&output, is_root) {
            Opinion::Accepts => Opinion::Unsure(Problem::new(
                format!("corosync cannot enter its state directory {directory}"),
                "Create it if it is missing. From corosync 3.1.10 on, the service does that.",
            )),
            other => other,
        })
    }

    fn run_on_copy(self, bytes: &[u8]) -> io::Result<Output> {
        let mut copy = File::from(memfd_create("corosync.conf", MFdFlags::empty())?);
        copy.write_all(bytes)?;
        self.run(format!("/dev/fd/{}", copy.as_raw_fd()).as_ref())
    }

    /// No daemon starts: releases before 2.3.4, which lack `-t`, print their usage and exit.
    fn run(self, file: &Path) -> io::Result<Output> {
        let mut command = program::command("corosync");
        match self.major {
            3 => command.args(["-t", "-c"]).arg(file),
            _ => command.arg("-t").env(FILE_VARIABLE, file),
        };
        program::run(&mut command, Stream::Errors)
    }
}

/// The default state directory, if corosync has stopped for want of it. Releases word that differently.
fn missing_state_directory(Output { status, text }: &Output) -> Option<&str> {
    let mut words = text.split_whitespace().map(|it| it.trim_end_matches('.'));
    let directory = words.find(|it| it.ends_with("/lib/corosync"));
    directory.filter(|_| status.code() == Some(NO_STATE_DIRECTORY))
}

fn opinion(Output { status, text }: &Output, is_root: bool) -> Opinion {
    if status.success() {
        return Opinion::Accepts;
    }
    if text.lines().any(|line| line == "usage:") {
        return Opinion::NotAsked("this corosync has no -t, to test the file itself".into());
    }
    let reason = reason(text).unwrap_or(format!("{status}, and only its log has the reason"));
    match status.code() {
        Some(code) if code != BAD_CONFIGURATION && !is_root => Opinion::Unsure(Problem::new(
            format!("`corosync -t` could not test the file: {reason}"),
            "Run this as root.",
        )),
        _ => Opinion::Refuses(Problem::new(
            format!("`corosync -t` refuses the file: {reason}"),
            "Corosync will not start until that is corrected; see corosync.conf(5).",
        )),
    }
}

/// The last message before corosync's farewell, without its time and subsystem.
fn reason(log: &str) -> Option<String> {
    let is_reason = |line: &&str| !line.trim().is_empty() && !line.contains("exiting with status");
    let line = log.lines().rfind(is_reason)?;
    let message = line.split_once("] ").map_or(line, |(_, message)| message);
    Some(message.trim().trim_end_matches('.').into())
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    #[test]
    fn the_banner_tells_the_version_and_the_features() {
        let of = |banner: &str| Installed::of(banner).map(|it| (it.major, it.lacks_rdma));
        let new = "Corosync Cluster Engine, version '3.1.7'\n\nBuilt-in features: dbus rdma pie\n";
        assert_eq!(of(new), Some((3, false)));
        assert_eq!(of(&new.replace("rdma", "systemd")), Some((3, true)));
        let old = "Corosync Cluster Engine, version '1.4.10'\n";
        assert_eq!(of(old), Some((1, false)));
        assert_eq!(of("version '4.0'"), None);
    }

    #[test]
    fn only_a_fault_that_would_stop_the_daemon_is_a_refusal() {
        let log = "Jan 01 00:00:00 warning [MAIN  ] Please migrate\n\
            Jan 01 00:00:00 error   [MAIN  ] Why.\n\n\
            Jan 01 00:00:00 error   [MAIN  ] Corosync Cluster Engine exiting with status 8 at x.\n";
        let usage = "corosync: invalid option -- 't'\nusage:\n";
        for (code, text, is_root, kind, end) in [
            (0, log, true, "accepts", ""),
            (8, log, false, "refuses", "the file: Why"),
            (7, log, true, "refuses", "the file: Why"),
            (8, "", true, "refuses", "only its log has the reason"),
            (7, log, false, "unsure", "the file: Why"),
            (1, usage, true, "not asked", "the file itself"),
        ] {
            let output = Output {
                status: ExitStatus::from_raw(code << 8),
                text: text.into(),
            };
            let found = match opinion(&output, is_root) {
                Opinion::Accepts => ("accepts", String::new()),
                Opinion::Refuses(problem) => ("refuses", problem.detail),
                Opinion::Unsure(problem) => ("unsure", problem.detail),
                Opinion::NotAsked(why) => ("not asked", why),
            };
            assert!(found.0 == kind && found.1.ends_with(end), "{found:?}");
        }
    }
}
