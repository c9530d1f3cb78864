//! Our end of `guest/cpg_client.c`, which runs beside each daemon.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::{Gap, Install, Report, Ring};
use crate::shell::quote;
use crate::wait::{self, Check};
use crate::{Guest, Lab, Process, paths, tool};

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Ring(Ring),
    Group(Vec<u32>),
    Gap(Gap),
    Report(Report),
}

pub struct Client {
    process: Process,
    bytes_read: usize,
    numbers_by_id: HashMap<u32, u32>,
    answer: Option<Report>,
    pub rings: Vec<Ring>,
    pub group: Vec<u32>,
    pub gaps: Vec<Gap>,
}

impl Client {
    /// Starts the client, which keeps trying to connect until the daemon answers.
    pub fn start(lab: &Lab, guest: &Guest, install: &Install) -> Result<Self> {
        let program = quote(compile(
            lab,
            install,
            &["cpg_client.c", "payload.c", "tally.c"],
            "cpg",
        )?);
        let script = format!("{}\nexec {program}", install.environment());
        Ok(Self {
            process: guest.spawn("cpg-client", &script)?,
            bytes_read: 0,
            numbers_by_id: numbers_by_derived_id(lab),
            answer: None,
            rings: Vec::new(),
            group: Vec::new(),
            gaps: Vec::new(),
        })
    }

    /// Gives a command, and returns the report that answers it.
    pub fn ask(&mut self, command: &str) -> Result<Report> {
        self.process.write_line(command)?;
        wait::until("the CPG client to answer", || {
            self.catch_up()?;
            Ok(match self.answer.take() {
                Some(report) => Check::Done(report),
                None => Check::Pending("its daemon is not serving it".into()),
            })
        })
    }

    /// Reads what the client has printed. Fails if the client has ended.
    pub fn catch_up(&mut self) -> Result<()> {
        if let Some(status) = self.process.status()? {
            bail!(
                "the CPG client ended with {status}: {}",
                self.process.stderr()?
            );
        }
        for line in self.process.new_lines(&mut self.bytes_read)?.lines() {
            let event = serde_json::from_str(line);
            self.record(event.with_context(|| format!("the CPG client printed {line:?}"))?);
        }
        Ok(())
    }

    fn record(&mut self, event: Event) {
        match event {
            Event::Ring(ring) => {
                let ring = Ring {
                    members: self.numbers(&ring.members),
                    ..ring
                };
                // The ring that it finds on connecting can be announced twice.
                if !self.rings.last().is_some_and(|last| last.is_same_as(&ring)) {
                    self.rings.push(ring);
                }
            }
            Event::Group(ids) => self.group = self.numbers(&ids),
            Event::Gap(gap) => self.gaps.push(gap),
            Event::Report(mut report) => {
                for (sender, _) in &mut report.received {
                    *sender = self.number(*sender);
                }
                self.answer = Some(report);
            }
        }
    }

    fn number(&self, id: u32) -> u32 {
        self.numbers_by_id.get(&id).copied().unwrap_or(id)
    }

    fn numbers(&self, ids: &[u32]) -> Vec<u32> {
        let mut numbers: Vec<_> = ids.iter().map(|&id| self.number(id)).collect();
        numbers.sort_unstable();
        numbers
    }
}

/// A node that has no `nodeid`, or ignores it, takes its address as its id. The byte order
/// depends on the version.
fn numbers_by_derived_id(lab: &Lab) -> HashMap<u32, u32> {
    let ids_of = |guest: &Guest| {
        let id = guest.port(0).address().to_bits();
        [id, id.swap_bytes()].map(|id| (id, guest.number().into()))
    };
    lab.guests().iter().flat_map(ids_of).collect()
}

/// Builds a program against `install`'s `library`, and names it after its first source.
pub(super) fn compile(
    lab: &Lab,
    install: &Install,
    sources: &[&str],
    library: &str,
) -> Result<PathBuf> {
    let name = install.prefix().to_string_lossy().replace('/', "-");
    let program = lab
        .dir()
        .join(format!("{}{name}", sources[0].trim_end_matches(".c")));
    if !program.exists() {
        let sources: Vec<_> = sources
            .iter()
            .map(|name| paths::guest_source(name))
            .collect();
        let flags: [OsString; 7] = [
            "-isystem".into(),
            install.prefix().join("include").into(),
            "-L".into(),
            install.library_dir().into(),
            "-Xlinker".into(),
            format!("-rpath-link={}", install.library_dir().display()).into(),
            format!("-l{library}").into(),
        ];
        tool::compile_c_once(&sources, &program, &flags)?;
    }
    Ok(program)
}
