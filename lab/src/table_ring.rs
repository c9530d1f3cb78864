//! Our end of `table_ring/`: two programs that call a transport's table as Totem does.

use std::ffi::OsString;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::dialogue::{Dialogue, Machine};
use crate::shell::quote;
use crate::{Install, paths, tool};

/// Totem's default `max_messages`.
pub const BURST: u32 = 17;

#[derive(Clone, Debug)]
pub enum Contender {
    /// `target/release/libtotemiba.a`, as corosync 2 or 3 runs it.
    Ours { major: u8 },
    /// Our archive and header under this prefix, as corosync 3 runs them.
    Staged(PathBuf),
    /// Raw verbs, which wake for any frame or only at the end of a burst.
    Floor { wakes_for_any: bool },
    /// The transport of a corosync 2.x.
    Installed(Install),
}

/// Node 1's totals. It sends no frames in the first rotation.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Run {
    pub rotations: u32,
    pub frames_received: u32,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub system_calls: u32,
    pub posts: u32,
    pub allocations: u32,
    pub registrations: u32,
    pub pinned_kib: u32,
}

/// What is to be run, with programs and profiles in `dir`.
pub struct Plan<'a> {
    pub contender: &'a Contender,
    pub machines: [&'a dyn Machine; 2],
    pub dir: &'a Path,
    /// Totem's `window_size` and `max_messages`, as multiples of their defaults.
    pub window_factor: u32,
}

/// It is idle between runs, so several can take turns on the same machines.
pub struct TableRing {
    nodes: [Box<dyn Dialogue>; 2],
}

impl Plan<'_> {
    pub fn start(&self) -> Result<TableRing> {
        self.start_through("")
    }

    /// The instructions that our library executes on node 1 for each frame that it sends or
    /// receives, tokens included. The C libraries beneath it are left out. Unless the guests' clocks count
    /// instructions, callgrind slows the node so much that its timers add to that.
    pub fn instructions_per_frame(&self) -> Result<f64> {
        const ROTATIONS: u32 = 20;
        let frames = BURST * self.window_factor;
        let profile = self.dir.join(format!("callgrind-{frames}"));
        let ring = self.start_through(&format!(
            "valgrind --quiet --tool=callgrind --instr-atstart=no --vgdb=no --compress-strings=no \
             --compress-pos=no --callgrind-out-file={}",
            quote(&profile)
        ))?;
        ring.run(frames, 3)?;
        // Under callgrind a node can miss a heartbeat, and is then sent a burst of them.
        let mut instructions = u64::MAX;
        for dump in ["2", "3", "4"] {
            ring.run(frames, ROTATIONS)?;
            let text = fs::read_to_string(profile.with_extension(dump))?;
            instructions = instructions.min(own_instructions(&text));
        }
        ensure!(
            instructions > 0,
            "the profile has nothing of {SHARED_ARCHIVE}"
        );
        Ok(instructions as f64 / f64::from(2 * ROTATIONS * (frames + 1) - frames))
    }

    /// Node 1 runs through `wrapper`.
    fn start_through(&self, wrapper: &str) -> Result<TableRing> {
        static RINGS: AtomicU8 = AtomicU8::new(1);
        let number = RINGS.fetch_add(1, Ordering::Relaxed);
        let (group, port) = (Ipv4Addr::new(239, 78, 0, number), 7400 + u16::from(number));
        let program = quote(self.compile()?);
        let (window, burst) = (50 * self.window_factor, BURST * self.window_factor);
        let major = match self.contender {
            Contender::Ours { major } => *major,
            Contender::Staged(_)
            | Contender::Floor {
                wakes_for_any: false,
            } => 3,
            Contender::Floor { .. } | Contender::Installed(_) => 2,
        };
        let start = |index: usize, wrapper| {
            let (local, peer) = (
                self.machines[index].address(),
                self.machines[1 - index].address(),
            );
            let script = format!(
                "[ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing\n\
                 exec {wrapper} {program} {major} {} {port} {window} {burst} {local} {peer} {group}",
                index + 1
            );
            self.machines[index].start("table-ring", &script)
        };
        let nodes = [start(0, wrapper)?, start(1, "")?];
        let qpns = [nodes[0].hear()?, nodes[1].hear()?];
        for (node, peer_qpn) in nodes.iter().zip(qpns.iter().rev()) {
            node.say(&format!("connect {peer_qpn}"))?;
            node.hear()?;
        }
        // Nodes that have just met test their route with a burst of heartbeats.
        thread::sleep(Duration::from_secs(2));
        Ok(TableRing { nodes })
    }

    fn compile(&self) -> Result<PathBuf> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let (name, include, library) = match self.contender {
            Contender::Floor { .. } => ("floor", None, None),
            Contender::Ours { .. } => (
                "ours",
                Some(root.join("../include")),
                Some(share_archive(&paths::target().join("release"), self.dir)?),
            ),
            Contender::Staged(prefix) => (
                "ours",
                Some(prefix.join("include")),
                Some(share_archive(&prefix.join("lib"), self.dir)?),
            ),
            Contender::Installed(install) => (
                "installed",
                Some(install.prefix().join("include")),
                Some(install.library_dir().join("libtotem_pg.so")),
            ),
        };
        let program = self.dir.join(format!("table-ring-{name}"));
        if !program.exists() {
            let mut flags = words("-D_GNU_SOURCE -rdynamic -lqb -lrdmacm -libverbs");
            flags.extend(["-idirafter".into(), root.join("table_ring").into()]);
            if let Some((include, library)) = include.zip(library) {
                let directory = library.parent().context("the library has no directory")?;
                let run_path = format!("-Wl,-rpath,{}", directory.display());
                flags.extend([
                    "-isystem".into(),
                    include.into(),
                    run_path.into(),
                    library.into(),
                ]);
            }
            let sources =
                ["ring", "counts", name].map(|file| root.join(format!("table_ring/{file}.c")));
            tool::compile_c(&sources, &program, &flags)?;
        }
        Ok(program)
    }
}

impl TableRing {
    /// Each node sends `frames` on each visit.
    pub fn run(&self, frames: u32, rotations: u32) -> Result<Run> {
        self.ask(&format!("run {frames} {rotations} 0"))
    }

    /// Also counts system calls, which slows them down.
    pub fn count(&self, frames: u32, rotations: u32) -> Result<Run> {
        self.ask(&format!("run {frames} {rotations} 1"))
    }

    fn ask(&self, command: &str) -> Result<Run> {
        self.nodes[0].say(command)?;
        self.nodes[0]
            .hear_json()
            .context("the token may have been lost")
    }
}

const SHARED_ARCHIVE: &str = "libtotemiba.so";

/// Links the archive as a shared library, as corosync 2 does. A profile then tells it apart.
fn share_archive(archive_dir: &Path, dir: &Path) -> Result<PathBuf> {
    let library = dir.join(SHARED_ARCHIVE);
    if !library.exists() {
        let archive = archive_dir.join("libtotemiba.a");
        ensure!(
            archive.exists(),
            "`cargo build --release` makes {}",
            archive.display()
        );
        let flags = "-shared -Wl,-Bsymbolic,--strip-debug,-u,totemiba_ring_open_v1,-u,totemiba_token_send \
                     -lrdmacm -libverbs -lssl -lcrypto";
        tool::compile_c(&[archive], &library, &words(flags))?;
    }
    Ok(library)
}

fn words(text: &str) -> Vec<OsString> {
    text.split_whitespace().map(Into::into).collect()
}

/// Adds up the cost lines of our library in a callgrind profile.
fn own_instructions(profile: &str) -> u64 {
    let (mut ours, mut after_call, mut total) = (false, false, 0);
    for line in profile.lines() {
        if let Some(object) = line.strip_prefix("ob=") {
            ours = object.ends_with(SHARED_ARCHIVE);
        }
        // The line after a call is the callee's cost.
        if ours && !after_call && line.starts_with(|first: char| first.is_ascii_digit()) {
            total += line
                .split(' ')
                .nth(1)
                .and_then(|cost| cost.parse().ok())
                .unwrap_or(0);
        }
        after_call = line.starts_with("calls=");
    }
    total
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_profile_yields_our_own_cost_without_that_of_callees() {
        let profile = "ob=/x/libtotemiba.so\nfn=a\n0 5\ncob=/libc.so\ncalls=1 0\n0 70\n0 2\nob=/libc.so\n0 70\n";
        assert_eq!(super::own_instructions(profile), 7);
    }
}
