//! Our end of `preload/`, the library that plays a failing adapter beneath an unmodified corosync.

mod command;
mod report;

use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub use command::{Call, Command, Which};
pub use report::{Calls, Report};

use crate::wait::{self, Check};
use crate::{Lab, Launch, Node, Process, tool};

/// In each guest's own memory, since a FIFO does not work across the shared directory.
const FIFO_DIR: &str = "/run/totemiba-preload";

/// The library beneath one node's daemon. Faults and counts start afresh with each daemon.
pub struct Preload {
    /// Carries lines to and from the FIFOs, which spares starting a shell for each command.
    relay: Process,
    bytes_read: Cell<usize>,
}

impl Preload {
    /// Starts a node on the library, with `from_the_start` in force before its first RDMA call.
    /// [`Node::start`] and [`Node::restart`] then do the same again, under this handle.
    pub fn start(lab: &Lab, node: &Node, from_the_start: &[Command]) -> Result<Self> {
        let guest = node.guest();
        guest.run(&format!(
            "rm -rf {FIFO_DIR}; mkdir -p {FIFO_DIR}; cd {FIFO_DIR}; mkfifo commands reports"
        ))?;
        let relay = format!("cd {FIFO_DIR}; cat <>reports & exec cat 1<>commands");
        let relay = guest.spawn("preload", &relay)?;
        node.start_with(beneath(node.launch(), &compile(lab)?, from_the_start))?;
        Ok(Self {
            relay,
            bytes_read: Cell::new(0),
        })
    }

    /// Carries out the commands in order, and reports on the state just after. The daemon must be
    /// running.
    pub fn apply(&self, commands: &[Command]) -> Result<Report> {
        self.relay.write_line(&command::script(commands))?;
        wait::until("the preloaded library to answer", || {
            let mut offset = self.bytes_read.get();
            let lines = self.relay.new_lines(&mut offset)?;
            self.bytes_read.set(offset);
            Ok(match lines.lines().last() {
                Some(line) => Check::Done(
                    serde_json::from_str(line).with_context(|| format!("it printed {line:?}"))?,
                ),
                None => Check::Pending("its daemon has ended, or has made no RDMA call".into()),
            })
        })
    }

    pub fn report(&self) -> Result<Report> {
        self.apply(&[])
    }

    /// Waits for a report of which `holds` is true.
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Result<Report> {
        wait::until(what, || {
            let report = self.report()?;
            Ok(if holds(&report) {
                Check::Done(report)
            } else {
                Check::Pending(format!("{report:?}"))
            })
        })
    }
}

fn beneath(launch: Launch, library: &Path, from_the_start: &[Command]) -> Launch {
    launch
        .env("LD_PRELOAD", library)
        .env("TOTEMIBA_PRELOAD_DIR", FIFO_DIR)
        .env("TOTEMIBA_PRELOAD_SCRIPT", command::script(from_the_start))
}

/// Builds the library, once for each lab.
fn compile(lab: &Lab) -> Result<PathBuf> {
    let library = lab.dir().join("preload.so");
    if !library.exists() {
        let sources = tool::files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("preload"), "c")?;
        let flags = [
            "-D_GNU_SOURCE",
            "-shared",
            "-fPIC",
            "-fvisibility=hidden",
            "-pthread",
            "-lrdmacm",
        ];
        tool::compile_c(&sources, &library, &flags.map(OsString::from))?;
    }
    Ok(library)
}
