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
    let contenders = [
        (NOW, Contender::Ours { major: 3 }),
        (then.name(), Contender::Staged(then.stage())),
    ];
    instructions(&contenders, results)?;
    rotations(&contenders, rounds, results)?;
    three_daemons(hosts, then, rounds, results)
}

/// Each archive's programs have the same names, and so need a directory of their own.
fn with_plan<T>(
    lab: &Lab,
    (name, contender): &(&str, Contender),
    window_factor: u32,
    act: impl FnOnce(&Plan) -> Result<T>,
) -> Result<T> {
    let dir = &lab.dir().join(name);
    fs::create_dir_all(dir)?;
    act(&Plan {
        contender,
        machines: [lab.guest(1), lab.guest(2)],
        dir,
        window_factor,
    })
}

fn instructions(contenders: &[(&str, Contender)], results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-earlier-instructions").guests(2);
    let lab = lab.counting_instructions().boot()?;
    for (window, factor) in WINDOWS {
        for contender in contenders {
            let count = with_plan(&lab, contender, factor, |it| it.instructions_per_frame())?;
            let measure = format!("Instructions in our code, {window}");
            results.add(&measure, "a frame", contender.0, count);
        }
    }
    Ok(())
}

fn rotations(contenders: &[(&str, Contender)], rounds: u32, results: &mut Results) -> Result<()> {
    const ROTATIONS: u32 = 40;
    let lab = Lab::named("bench-earlier-transport").guests(2).boot()?;
    let mut rings = Vec::new();
    for contender in contenders {
        let ring = with_plan(&lab, contender, 1, |it| it.start())?;
        ring.run(BURST, 100)?;
        rings.push((contender.0, ring));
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
