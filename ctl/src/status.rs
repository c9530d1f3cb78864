//! `totemiba-ctl status`: what the running daemons' rings report.

mod carrier;
mod peer;
mod prometheus;
mod ring;
mod sockets;
mod text;

use std::net::IpAddr;
use std::time::Duration;

use serde::Serialize;
use totemiba::report;

use crate::conf;
use crate::outcome::{Exit, Printout, Problem, Stop};
use ring::{Health, Ring};

#[derive(clap::Args)]
pub struct Options {
    /// Print Prometheus text
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    /// How long a daemon may take to answer
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
}

#[derive(Serialize)]
struct Results {
    ok: bool,
    rings: Vec<Ring>,
    unanswered: Vec<Unanswered>,
}

#[derive(Serialize)]
struct Unanswered {
    socket: String,
    error: Problem,
}

pub fn run(options: &Options, json: bool) -> Result<Printout, Stop> {
    // Clap misses the conflict when --json stands before the command.
    if json && options.prometheus {
        let detail = "--json and --prometheus exclude each other";
        return Err(Problem::new(detail, "Give one.").stop(Exit::Usage));
    }
    let directory = report::directory();
    let limit = Duration::from_secs(options.timeout.into());
    let (rings, unanswered) = sockets::read_all(&directory, limit)?;
    let found_any = !rings.is_empty() || !unanswered.is_empty();
    let results = Results {
        ok: unanswered.is_empty() && rings.iter().all(|ring| ring.health == Health::Ok),
        rings,
        unanswered,
    };
    let exit = if found_any {
        Exit::well_if(results.ok)
    } else {
        Exit::NothingToExamine
    };
    if options.prometheus {
        let text = prometheus::render(&results);
        return Ok(Printout { text, exit });
    }
    if !found_any {
        return Err(Problem::new(
            format!("no daemon has a socket in {}", directory.display()),
            "Start corosync with `iba_link` or `transport: iba`. If it runs with one, its log says \
             why it has no socket.",
        )
        .stop(exit));
    }
    Ok(Printout::of(&results, json, exit))
}

/// The groups and ports of corosync's configuration, and of the daemons that this user can query.
pub fn in_use(configured: &[conf::Path]) -> (Vec<IpAddr>, Vec<u16>) {
    let running = sockets::read_all(&report::directory(), Duration::from_secs(1));
    let running = running.map(|(rings, _)| rings).unwrap_or_default();
    let running = running.iter().flat_map(|ring| &ring.paths);
    let configured = configured.iter().map(|path| &path.config);
    configured
        .map(|config| (config.group, config.port))
        .chain(running.map(|path| (path.mcastaddr, path.mcastport)))
        .unzip()
}
