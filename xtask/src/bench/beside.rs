//! What RDMA beside knet costs: beside `transport: iba`, and with `iba_link` absent.

use anyhow::Result;
use totemiba_lab::history::EarlierBuild;
use totemiba_lab::{Install, Lab, Transport};

use super::cluster::Entrant;
use super::{Hosts, Results, duel};

/// `release` has knet's row of the transport table as corosync has it.
pub fn run(
    hosts: &Hosts,
    release: &EarlierBuild,
    rounds: u32,
    results: &mut Results,
) -> Result<()> {
    let lab = |name| Lab::named(name).guests(3).with_ethernet();
    let first = lab("bench-beside-first").boot()?;
    let second = lab("bench-beside-second").boot_beside(&first)?;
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
    for (heat, [one, other]) in (0..rounds).flat_map(|_| &heats) {
        duel::round(heat, [&first, &second], [one, other], results)?;
    }
    Ok(())
}
