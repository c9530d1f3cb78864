//! The present code beside an earlier commit's, in very short turns.

use std::fs;

use anyhow::Result;
use totemiba_lab::history::EarlierBuild;
use totemiba_lab::table_ring::{BURST, Contender, Plan};
use totemiba_lab::{Install, Lab, Transport};

use super::cluster::{self, SIZES};
use super::heat::{Entrant, Heat};
use super::transport::{self, TURNS_IN_A_ROUND, WINDOWS};
use super::{Hosts, Results};

const NOW: &str = "now";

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
        for (name, plan) in &plans(factor) {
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
    let entrants = [entrant(&hosts.current, NOW), entrant(&earlier, then.name())];
    let labs = Lab::named("bench-earlier").guests(3).boot_several(2)?;
    Heat::run(&labs, &entrants, rounds, |heat| {
        cluster::throughput(heat, "Three daemons", &SIZES, results)
    })
}
