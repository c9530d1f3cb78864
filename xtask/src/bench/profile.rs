//! Where a node's CPU time goes, for each contender.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::Lab;
use totemiba_lab::table_ring::BURST;

use super::cluster;
use super::heat::IN_FLIGHT;
use super::{Hosts, Results, sampling, transport};
use crate::packages;

const SAMPLED: Duration = Duration::from_secs(5);
/// Each load's name, its frames for a visit, and enough rotations to fill about that time.
const RING_LOADS: [(&str, u32, u32); 2] =
    [("17 frames a visit", BURST, 600), ("Token alone", 0, 3000)];

/// Shares need no rounds.
pub fn run(hosts: &Hosts, _rounds: u32, results: &mut Results) -> Result<()> {
    packages::install(&["linux-perf"])?;
    let lab = Lab::named("bench-profile").guests(3).with_ethernet();
    let labs = lab.boot_several(1)?;
    let lab = &labs[0];
    let mut profile = |load: &str, contender: &str, work: &dyn Fn() -> Result<()>| {
        for (part, percent) in sampling::busy_shares(lab.guest(2), work)? {
            results.add(
                &format!("{load}: {part}"),
                "% of busy time",
                contender,
                percent,
            );
        }
        anyhow::Ok(())
    };

    lab.running(|| {
        let pair = [lab.guest(1) as _, lab.guest(2) as _];
        for (name, ring) in transport::start_rings(pair, lab.dir(), hosts.upstream.clone())? {
            for (load, frames, rotations) in RING_LOADS {
                profile(load, name, &|| ring.run(frames, rotations).map(drop))?;
            }
        }
        Ok(())
    })?;
    for (name, entrants) in cluster::heats(hosts) {
        cluster::each_alone(&labs, &entrants, 1, |ring, (size, bytes)| {
            let load = || ring.meter.saturate(bytes, IN_FLIGHT, SAMPLED).map(drop);
            profile(&format!("{name}, {size}"), ring.name, &load)
        })?;
    }
    Ok(())
}
