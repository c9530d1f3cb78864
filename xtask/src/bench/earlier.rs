//! The present code beside an earlier commit's.
//!
//! The difference is a few percent, and a machine's speed drifts by more from one second to the
//! next. So the two take very short turns.

use std::fs;

use anyhow::Result;
use totemiba_lab::history::EarlierBuild;
use totemiba_lab::table_ring::{BURST, Contender, Plan};
use totemiba_lab::{Install, Lab, Meter, Transport};

use super::cluster::{self, Entrant, IN_FLIGHT, RATE, SIZES, THREE, TURN};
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
    let (now, earlier) = (entrant(&hosts.current, NOW), entrant(&earlier, then.name()));
    let first = Lab::named("bench-earlier-first").guests(3).boot()?;
    let second = Lab::named("bench-earlier-second").guests(3);
    let second = second.boot_beside(&first)?;
    // One set of guests can be faster than another, so the rings change places within each round.
    for _ in 0..rounds {
        let [now_there, earlier_there] = duel([(&first, &now), (&second, &earlier)])?;
        let [earlier_back, now_back] = duel([(&first, &earlier), (&second, &now)])?;
        for (name, there, back) in [
            (NOW, now_there, now_back),
            (then.name(), earlier_there, earlier_back),
        ] {
            for (((size, _), there), back) in SIZES[1..].iter().zip(there).zip(back) {
                let measure = format!("Three daemons, {size}");
                results.add(&measure, RATE, name, there.midpoint(back));
            }
        }
    }
    Ok(())
}

/// Each entrant's rate at each size.
fn duel([(one, first), (other, second)]: [(&Lab, &Entrant); 2]) -> Result<[Vec<f64>; 2]> {
    let mut rates = [Vec::new(), Vec::new()];
    cluster::turn(one, first, THREE, |one_meter| {
        cluster::turn(other, second, THREE, |other_meter| {
            let rings = [(one, one_meter), (other, other_meter)];
            for &(_, bytes) in &SIZES[1..] {
                let readings = Meter::saturate_in_slices(rings, bytes, IN_FLIGHT, 2 * TURN)?;
                for (rates, reading) in rates.iter_mut().zip(readings) {
                    rates.push(reading.per_second);
                }
            }
            Ok(())
        })
    })?;
    Ok(rates)
}
