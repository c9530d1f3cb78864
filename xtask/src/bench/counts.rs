//! Costs that do not depend on the machine's speed.

use std::time::Duration;

use anyhow::{Context, Result};
use totemiba_lab::dialogue::Machine;
use totemiba_lab::table_ring::{Contender, Plan};
use totemiba_lab::{Cluster, Config, Lab, Launch, Node, Transport};

use super::cluster;
use super::heat::{IN_FLIGHT, Ring};
use super::transport::WINDOWS;
use super::{Hosts, Results};
use crate::packages;

/// By the guests' clocks, which are slow while they count instructions.
const TURN: Duration = Duration::from_millis(500);

pub fn run(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    idle_ring(hosts, results)?;
    packages::install(&["linux-perf"])?;
    let lab = Lab::named("bench-counts-busy").guests(3).with_ethernet();
    let labs = lab.counting_instructions().boot_several(1)?;
    labs[0].running(|| library(&labs[0], results))?;
    let entrants = cluster::plain(&hosts.current);
    cluster::each_alone(&labs, &entrants, rounds, |ring, (size, bytes)| {
        for (what, count) in for_each_message(ring, bytes)? {
            let measure = format!("{what} of a whole daemon, {size}");
            results.add(&measure, "a message", ring.name, count);
        }
        Ok(())
    })
}

/// What node 3's daemon spends on each message that it delivers, with the kernel's work for it.
fn for_each_message(ring: &Ring, bytes: usize) -> Result<[(&'static str, f64); 3]> {
    let node = ring.cluster.node(3);
    let load = || {
        anyhow::Ok(f64::from(
            ring.meter.saturate(bytes, IN_FLIGHT, TURN)?.total,
        ))
    };
    let (before, messages, after) = (node.usage()?, load()?, node.usage()?);
    let instructions = (after.cpu_nanoseconds - before.cpu_nanoseconds) as f64 / messages;
    let wake_ups = (after.wake_ups - before.wake_ups) as f64 / messages;

    // Counting system calls takes instructions, so it has a turn of its own.
    let script = format!(
        "[ -d /sys/kernel/tracing/events ] || mount -t tracefs none /sys/kernel/tracing
         perf stat -x , -e raw_syscalls:sys_enter -p {} -- sh -c 'echo counting; read line' 2>&1",
        node.pid()?
    );
    let perf = node.guest().start("perf", &script)?;
    perf.hear()?;
    let messages = load()?;
    perf.say("stop")?;
    let line = perf.hear()?;
    let calls = line.split(',').next().and_then(|it| it.parse::<f64>().ok());
    let calls = calls.with_context(|| format!("perf printed {line:?}"))?;
    Ok([
        ("Instructions", instructions),
        ("System calls", calls / messages),
        ("Wake-ups", wake_ups),
    ])
}

fn library(lab: &Lab, results: &mut Results) -> Result<()> {
    for (name, window_factor) in WINDOWS {
        let plan = Plan {
            contender: &Contender::Ours { major: 3 },
            machines: [lab.guest(1), lab.guest(2)],
            dir: lab.dir(),
            window_factor,
        };
        let instructions = plan.instructions_per_frame()?;
        results.add("Instructions in our code", "a frame", name, instructions);
    }
    Ok(())
}

fn idle_ring(hosts: &Hosts, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-counts").guests(3).boot()?;
    for transport in [Transport::Iba, Transport::Knet, Transport::Udp] {
        let launch = Launch::new(hosts.current.clone(), Config::new(transport));
        let cluster = Cluster::of(&lab, &launch);
        cluster.start_all()?;
        let (node, name) = (cluster.node(2), transport.name());
        for rate in cluster.idle_wake_ups_per_second(Duration::from_secs(20))? {
            let measure = "Wake-ups of each idle daemon of three";
            results.add(measure, "a second", name, rate);
        }
        results.add(
            "Pinned memory",
            "KiB",
            name,
            node.usage()?.pinned_kib as f64,
        );
        cluster.ask(&cluster.numbers(), Node::stop)?;
    }
    Ok(())
}
