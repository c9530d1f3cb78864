//! Where a loaded node's CPU time goes, by sampling its whole guest.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use totemiba_lab::dialogue::Machine;
use totemiba_lab::shell::quote;
use totemiba_lab::{Cluster, Config, Lab, Launch, Meter, Node, Transport};

use super::{Hosts, Results};
use crate::{packages, run};

const ALL: &[u8] = &[1, 2, 3];
const PARTS: [&str; 6] = [
    "our code",
    "rest of corosync",
    "the client",
    "kernel, for corosync",
    "kernel, for the client",
    "kernel, other",
];

/// Shares need no rounds.
pub fn run(hosts: &Hosts, _rounds: u32, results: &mut Results) -> Result<()> {
    packages::install(&["linux-perf"])?;
    let lab = Lab::named("bench-profile").guests(3).boot()?;
    let launch = Launch::new(hosts.current.clone(), Config::new(Transport::Iba));
    let cluster = Cluster::of(&lab, &launch);
    cluster.start_all()?;
    let meter = Meter::start(&lab, &cluster, ALL)?;

    for (size, bytes) in [("64 B", 64), ("64 KB", 64 << 10)] {
        let data = lab.dir().join(format!("perf-{bytes}.data"));
        let script = format!(
            "perf record --quiet --all-cpus --no-buildid --no-bpf-event -e cpu-clock -F 400 \
             -o /run/perf.data -- sh -c 'echo sampling; read line'; cp /run/perf.data {}; echo done",
            quote(&data)
        );
        let perf = lab.guest(2).start("perf", &script)?;
        perf.hear()?;
        meter.saturate(bytes, 4, Duration::from_secs(5))?;
        perf.say("stop")?;
        perf.hear()?;

        let mut script = Command::new("perf");
        script
            .args(["script", "--force", "--fields", "comm,ip,sym", "--input"])
            .arg(&data);
        let samples = run::output(&mut script)?;
        let parts: Vec<_> = samples.lines().filter_map(part).collect();
        ensure!(!parts.is_empty(), "perf took no sample");
        for name in PARTS {
            let share =
                parts.iter().filter(|&&part| part == name).count() as f64 / parts.len() as f64;
            results.add(
                &format!("Busy time of a node at {size}"),
                "%",
                name,
                100.0 * share,
            );
        }
    }
    cluster.ask(ALL, Node::stop).map(drop)
}

/// `None` for a sample of the idle task or of perf itself.
fn part(sample: &str) -> Option<&'static str> {
    let mut fields = sample.split_whitespace();
    let (command, address) = (fields.next()?, fields.next()?);
    let symbol = fields.next().unwrap_or_default();
    let is_rust = symbol.contains("totemiba") || symbol.contains("::");
    let in_kernel = address.starts_with("ffff");
    let index = match (command, in_kernel) {
        ("swapper" | "perf", _) => return None,
        ("corosync" | "totemiba", false) => usize::from(!is_rust),
        ("corosync" | "totemiba", true) => 3,
        (_, false) => 2,
        _ if command.starts_with("cpg_bench") => 4,
        _ => 5,
    };
    Some(PARTS[index])
}
