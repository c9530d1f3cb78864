//! Where a node's CPU time goes, for each contender.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::table_ring::BURST;
use totemiba_lab::{Lab, LinkLayer, Transport};

use super::cluster;
use super::heat::{Entrant, IN_FLIGHT};
use super::{Hosts, Results, sampling, transport};
use crate::packages;

const SAMPLED: Duration = Duration::from_secs(5);
/// Each load's name, its frames for a visit, and enough rotations to fill about that time.
const RING_LOADS: [(&str, u32, u32); 2] =
    [("17 frames a visit", BURST, 600), ("Token alone", 0, 3000)];

/// The other rings whose speed is compared with knet's: the fabric, the nodes, and the Ethernet's MTU.
const OTHER_RINGS: [(&str, LinkLayer, u8, u32); 5] = [
    ("2 nodes", LinkLayer::Roce, 2, 4500),
    ("5 nodes", LinkLayer::Roce, 5, 4500),
    ("8 nodes", LinkLayer::Roce, 8, 4500),
    ("Port MTU 1024", LinkLayer::Roce, 3, 1500),
    ("InfiniBand", LinkLayer::InfiniBand, 3, 4500),
];

/// Shares need no rounds.
pub fn run(hosts: &Hosts, _rounds: u32, results: &mut Results) -> Result<()> {
    packages::install(&["linux-perf"])?;
    three_nodes(hosts, results)?;
    let ours = [Entrant::new(&hosts.current, Transport::Iba)];
    for (name, layer, nodes, mtu) in OTHER_RINGS {
        let lab = Lab::named("bench-profile-ring").link_layer(layer);
        let labs = lab.guests(nodes).link_mtu(mtu).boot_several(1)?;
        daemons(&labs, name, &ours, results)?;
    }
    Ok(())
}

fn three_nodes(hosts: &Hosts, results: &mut Results) -> Result<()> {
    let lab = Lab::named("bench-profile").guests(3).with_ethernet();
    let labs = lab.boot_several(1)?;
    let lab = &labs[0];
    lab.running(|| {
        let pair = [lab.guest(1) as _, lab.guest(2) as _];
        for (name, ring) in transport::start_rings(pair, lab.dir(), hosts.upstream.clone())? {
            for (load, frames, rotations) in RING_LOADS {
                let work = || ring.run(frames, rotations).map(drop);
                sample(lab, (load, name), &work, results)?;
            }
        }
        Ok(())
    })?;
    let mut heats = cluster::heats(hosts).into_iter();
    heats.try_for_each(|(name, entrants)| daemons(&labs, &name, &entrants, results))
}

fn daemons(labs: &[Lab], name: &str, entrants: &[Entrant], results: &mut Results) -> Result<()> {
    cluster::each_alone(labs, entrants, 1, |ring, (size, bytes)| {
        let work = || ring.meter.saturate(bytes, IN_FLIGHT, SAMPLED).map(drop);
        let load = format!("{name}, {size}");
        sample(ring.lab, (&load, ring.name), &work, results)
    })
}

fn sample(
    lab: &Lab,
    (load, contender): (&str, &str),
    work: &dyn Fn() -> Result<()>,
    results: &mut Results,
) -> Result<()> {
    for (part, percent) in sampling::busy_shares(lab.guest(2), work)? {
        let measure = format!("{load}: {part}");
        results.add(&measure, "% of busy time", contender, percent);
    }
    Ok(())
}
