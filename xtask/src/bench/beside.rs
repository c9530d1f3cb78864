//! What RDMA beside knet costs: beside `transport: iba`, and with `iba_link` absent.

use anyhow::Result;
use totemiba_lab::history::EarlierBuild;
use totemiba_lab::{Install, Lab, Transport};

use super::cluster::{self, SIZES};
use super::heat::{Entrant, Heat};
use super::{Hosts, Results};

/// `release` has knet's row of the transport table as corosync has it.
pub fn run(
    hosts: &Hosts,
    release: &EarlierBuild,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let lab = Lab::named("bench-beside").guests(3).with_ethernet();
    let labs = lab.boot_several(2)?;
    let ours = |transport, name| Entrant::new(&hosts.current, transport).named(name);
    let stock = Entrant::new(&Install::at(release.corosync())?, Transport::Knet);
    let heats = [
        (
            "RDMA",
            [
                ours(Transport::BesideKnet, "beside knet"),
                ours(Transport::Iba, "transport: iba"),
            ],
        ),
        (
            "knet alone",
            [
                ours(Transport::Knet, "without iba_link"),
                stock.named("unwrapped"),
            ],
        ),
    ];
    for (name, entrants) in &heats {
        Heat::run(&labs, entrants, rounds, |heat| {
            cluster::throughput(heat, name, &SIZES[1..], results)
        })?;
    }
    Ok(())
}
