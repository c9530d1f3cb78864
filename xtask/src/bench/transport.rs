//! The transport alone, driven as Totem drives it.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use totemiba_lab::dialogue::{Machine, SshHost};
use totemiba_lab::table_ring::{BURST, Contender, Plan, Run, TableRing};
use totemiba_lab::{Install, Lab};

use super::{Hosts, Results};

/// Short turns, and many, so that a slow moment of the machine strikes all alike.
pub const TURNS_IN_A_ROUND: u32 = 10;
const TURN_SECONDS: f64 = 0.3;
pub const WINDOWS: [(&str, u32); 2] = [("default window", 1), ("ten times the window", 10)];

pub fn in_guests(hosts: &Hosts, rounds: u32, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-transport").guests(2).boot()?;
    compare(
        [lab.guest(1), lab.guest(2)],
        lab.dir(),
        hosts.upstream.clone(),
        rounds,
        results,
    )
}

pub fn over_ssh(
    addresses: [Ipv4Addr; 2],
    upstream: Option<Install>,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let dir = super::directory().join("programs");
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    let [first, second] = addresses.map(SshHost);
    compare([&first, &second], &dir, upstream, rounds, results)
}

/// One idle ring for each contender.
pub fn start_rings(
    machines: [&dyn Machine; 2],
    dir: &Path,
    upstream: Option<Install>,
) -> Result<Vec<(&'static str, TableRing)>> {
    let floor = |wakes_for_any| Some(Contender::Floor { wakes_for_any });
    let contenders = [
        ("ours, as in 2.x", Some(Contender::Ours { major: 2 })),
        ("ours, as in 3.x", Some(Contender::Ours { major: 3 })),
        ("raw verbs", floor(true)),
        ("raw verbs, waking as we do", floor(false)),
        ("upstream's C", upstream.map(Contender::Installed)),
    ];
    let mut rings = Vec::new();
    for (name, contender) in &contenders {
        if let Some(contender) = contender {
            let plan = Plan {
                contender,
                machines,
                dir,
                window_factor: 1,
            };
            rings.push((*name, plan.start()?));
        }
    }
    Ok(rings)
}

fn compare(
    machines: [&dyn Machine; 2],
    dir: &Path,
    upstream: Option<Install>,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let rings = start_rings(machines, dir, upstream)?;
    for (load, frames) in [("17 frames a visit", BURST), ("Token alone", 0)] {
        let mut warm_ups = Vec::new();
        for (_, ring) in &rings {
            warm_ups.push(ring.run(frames, 100)?);
        }
        let rotations = (TURN_SECONDS * rate(&warm_ups[0])).max(30.0) as u32;
        for turn in 0..rounds * TURNS_IN_A_ROUND {
            for (name, ring) in &rings {
                let mut add = |measure, unit, value| {
                    results.add(&format!("{load}: {measure}"), unit, name, value)
                };
                let run = ring.run(frames, rotations)?;
                add("rotations", "a second", rate(&run));
                add(
                    "CPU time",
                    "µs a visit",
                    1e6 * run.cpu_seconds / f64::from(rotations),
                );
                if turn % TURNS_IN_A_ROUND == 0 {
                    let run = ring.count(frames, 100)?;
                    for (measure, total) in [
                        ("system calls", run.system_calls),
                        ("posts", run.posts),
                        ("allocations", run.allocations),
                        ("registrations", run.registrations),
                    ] {
                        add(
                            measure,
                            "a visit",
                            f64::from(total) / f64::from(run.rotations),
                        );
                    }
                    add("pinned memory", "KiB", run.pinned_kib.into());
                }
            }
        }
    }
    Ok(())
}

pub fn rate(run: &Run) -> f64 {
    f64::from(run.rotations) / run.seconds
}
