//! The present code beside an earlier commit's.
//!
//! The present code runs twice in each round, so its ratio to itself shows the noise.

use std::fs;

use anyhow::Result;
use totemiba_lab::history::EarlierBuild;
use totemiba_lab::table_ring::{BURST, Contender, Plan};
use totemiba_lab::{Install, Lab, Transport};

use super::cluster::{self, Entrant, IN_FLIGHT, RATE, SIZES, THREE, TURN};
use super::transport::{self, TURNS_IN_A_ROUND, WINDOWS};
use super::{Hosts, Results};

const NOW: &str = "now";
const AGAIN: &str = "now, again";

pub fn run(hosts: &Hosts, then: &EarlierBuild, rounds: u32, results: &mut Results) -> Result<()> {
    transport_alone(then, rounds, results)?;
    three_daemons(hosts, then, rounds, results)
}

fn transport_alone(then: &EarlierBuild, rounds: u32, results: &mut Results) -> Result<()> {
    const ROTATIONS: u32 = 40;
    let lab = Lab::named("bench-earlier-transport").guests(2).boot()?;
    let (now, earlier) = (
        Contender::Ours { major: 3 },
        Contender::Staged(then.stage()),
    );
    // Each archive's programs have the same names.
    let earlier_dir = lab.dir().join(then.name());
    fs::create_dir(&earlier_dir)?;
    let plans = |window_factor| {
        [
            (NOW, &now, lab.dir()),
            (then.name(), &earlier, &earlier_dir),
            (AGAIN, &now, lab.dir()),
        ]
        .map(|(name, contender, dir)| {
            let plan = Plan {
                contender,
                machines: [lab.guest(1), lab.guest(2)],
                dir,
                window_factor,
            };
            (name, plan)
        })
    };

    for (window, factor) in WINDOWS {
        for (name, plan) in &plans(factor)[..2] {
            let measure = format!("Instructions in our code, {window}");
            results.add(&measure, "a frame", name, plan.instructions_per_frame()?);
        }
    }

    let mut rings = Vec::new();
    for (name, plan) in plans(1) {
        let ring = plan.start()?;
        ring.run(BURST, 100)?;
        rings.push((name, ring));
    }
    for (name, ring) in (0..rounds * TURNS_IN_A_ROUND).flat_map(|_| &rings) {
        let rate = transport::rate(&ring.run(BURST, ROTATIONS)?);
        results.add("17 frames a visit: rotations", "a second", name, rate);
    }
    Ok(())
}

fn three_daemons(
    hosts: &Hosts,
    then: &EarlierBuild,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let entrant = |install, name| Entrant::new(install, Transport::Iba).named(name);
    let earlier = Install::at(then.corosync())?;
    let entrants = [
        entrant(&hosts.current, NOW),
        entrant(&earlier, then.name()),
        entrant(&hosts.current, AGAIN),
        entrant(&hosts.current, "now, without multicast").set("totem.iba_multicast", "no"),
    ];
    let lab = Lab::named("bench-earlier-cluster").guests(3).boot()?;
    for entrant in (0..rounds).flat_map(|_| &entrants) {
        cluster::turn(&lab, entrant, THREE, |meter| {
            for (size, bytes) in &SIZES[1..] {
                let rate = meter.saturate(*bytes, IN_FLIGHT, TURN)?.per_second;
                results.add(&format!("Three daemons, {size}"), RATE, &entrant.name, rate);
            }
            Ok(())
        })?;
    }
    Ok(())
}
