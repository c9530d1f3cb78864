//! `cargo xtask demo`: three nodes form a ring, pass messages and survive a pulled cable.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Install, Lab, Launch, Load, Transport};

use crate::{corosync, packages, progress};

const ALL: &[u8] = &[1, 2, 3];

pub fn run() -> Result<()> {
    packages::install(&[packages::LIBRARY, packages::COROSYNC, packages::LAB].concat())?;
    let install = Install::at(corosync::build()?)?;

    progress::step("Booting three guests with Soft-RoCE (RDMA in software, not an adapter)");
    let lab = Lab::named("demo").guests(3).boot()?;

    progress::step(format!(
        "Starting corosync {} with `transport: iba`",
        install.version()
    ));
    let cluster = Cluster::of(&lab, &Launch::new(install, Config::new(Transport::Iba)));
    cluster.start_all()?;
    show_ring(&cluster, ALL)?;
    show_traffic(&cluster, ALL)?;

    progress::step("Pulling node 3's cable");
    lab.guest(3).port(0).pull_cable()?;
    show_ring(&cluster, &[1, 2])?;
    show_ring(&cluster, &[3])?;
    show_traffic(&cluster, &[1, 2])?;

    progress::step("Plugging node 3's cable back in");
    lab.guest(3).port(0).plug_cable()?;
    show_ring(&cluster, ALL)?;
    show_traffic(&cluster, ALL)?;

    progress::step("Stopping the nodes");
    for node in cluster.nodes() {
        node.stop()?;
    }
    progress::note(format!("Their logs are in {}", lab.dir().display()));
    Ok(())
}

fn show_ring(cluster: &Cluster, members: &[u8]) -> Result<()> {
    let ring = cluster.expect_ring(members)?;
    for node in members {
        progress::note(format!("node {node} is in {ring}"));
    }
    Ok(())
}

fn show_traffic(cluster: &Cluster, members: &[u8]) -> Result<()> {
    const MESSAGES: u64 = 200;
    const LARGEST: usize = 100_000;
    progress::step(format!(
        "Nodes {members:?} each send {MESSAGES} CPG messages of 1 to {LARGEST} bytes"
    ));
    let reports = cluster.exchange(members, Load::messages(MESSAGES).sizes(1..=LARGEST))?;
    for (node, report) in members.iter().zip(reports) {
        progress::note(format!(
            "node {node} verified {} messages: {} corrupt, {} lost, {} reordered, order {:016x}",
            report.order.messages,
            report.corrupt,
            report.lost,
            report.reordered,
            report.order.digest,
        ));
    }
    Ok(())
}
