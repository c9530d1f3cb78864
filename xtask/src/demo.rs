//! `cargo xtask demo`: three nodes form a ring, pass messages, fail over, and lose a node.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Install, Lab, Launch, Load, Transport};

use crate::{corosync, packages, progress};

const ALL: &[u8] = &[1, 2, 3];

pub fn run() -> Result<()> {
    packages::install(&[packages::LIBRARY, packages::COROSYNC, packages::LAB].concat())?;
    let install = Install::at(corosync::build()?)?;

    progress::step("Booting three guests with Soft-RoCE (RDMA in software, not an adapter)");
    let lab = Lab::named("demo").guests(3).fabrics(2).boot()?;

    progress::step(format!(
        "Starting corosync {} with `transport: iba` and two paths",
        install.version()
    ));
    let cluster = Cluster::of(
        &lab,
        &Launch::new(install, Config::new(Transport::Iba).links(2)),
    );
    cluster.start_all()?;
    show_ring(&cluster, ALL)?;
    show_traffic(&cluster, ALL)?;

    progress::step("Pulling the cable of node 3's path 0: the ring fails over");
    cluster.expect_both_paths_armed()?;
    let (ring, node) = (cluster.expect_ring(ALL)?, cluster.node(3));
    let pull = |path| node.guest().port(path).pull_cable();
    progress::note(node.expect_log_after("path 1: now carries the ring", || pull(0))?);
    show_traffic(&cluster, ALL)?;
    cluster.expect_unchanged(&ring)?;
    progress::note(format!("all nodes are still in {ring}"));

    progress::step("Pulling node 3's other cable: it leaves");
    pull(1)?;
    show_ring(&cluster, &[1, 2])?;
    show_ring(&cluster, &[3])?;
    show_traffic(&cluster, &[1, 2])?;

    progress::step("Plugging node 3's cables back in");
    node.guest()
        .ports()
        .try_for_each(|port| port.plug_cable())?;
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
