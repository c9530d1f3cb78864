//! `cargo xtask demo`: three nodes form a ring, pass messages, outlive a subnet manager, fail over,
//! and lose a node. With `--beside-knet`, a knet ring moves to RDMA and back.

use anyhow::Result;
use totemiba_lab::{
    Carrier, Cluster, Config, Fault, Install, Lab, Launch, LinkLayer, Load, Report, Transport,
};

use crate::{corosync, packages, progress};

const ALL: &[u8] = &[1, 2, 3];

pub fn run(layer: LinkLayer, beside_knet: bool) -> Result<()> {
    packages::install(&[packages::LIBRARY, packages::COROSYNC, packages::LAB].concat())?;
    let install = Install::at(corosync::build()?)?;

    progress::step(format!(
        "Booting three guests with {layer} (RDMA in software, not an adapter)"
    ));
    let lab = Lab::named("demo").link_layer(layer).guests(3);
    match beside_knet {
        true => show_beside_knet(&lab.with_ethernet().boot()?, install),
        false => show_two_paths(&lab.fabrics(2).boot()?, install),
    }
}

fn show_beside_knet(lab: &Lab, install: Install) -> Result<()> {
    progress::step(format!(
        "Starting corosync {} on knet, with link 0 on Ethernet",
        install.version()
    ));
    let with_rdma = Config::new(Transport::BesideKnet);
    let knet_alone = with_rdma.clone().unset("totem.iba_link");
    let cluster = Cluster::of(lab, &Launch::new(install, knet_alone.clone()));
    let ring = cluster.start_all()?;
    show_ring(&cluster, ALL)?;
    cluster.start_steady_load(ALL)?;

    let show = |title: &str, carrier: Carrier, cause: &dyn Fn() -> Result<()>| {
        progress::step(title);
        let gap = cluster.longest_gap(ALL, || {
            progress::note(cluster.node(1).expect_log_after(carrier.line(), cause)?);
            cluster.expect_carrier(ALL, carrier)
        })?;
        cluster.expect_unchanged(&ring)?;
        let gap = gap.as_millis();
        progress::note(format!(
            "the longest gap in delivery was {gap} ms, and all nodes are still in {ring}"
        ));
        anyhow::Ok(())
    };
    show(
        "Adding `iba_link: 1` and reloading, while every node sends",
        Carrier::Rdma,
        &|| cluster.reload(&cluster.numbers(), &with_rdma),
    )?;
    show(
        "Making the RDMA fabric drop everything",
        Carrier::Knet,
        &|| lab.inject(Fault::on_fabric(0)),
    )?;
    show("Repairing the fabric", Carrier::Rdma, &|| lab.heal())?;
    show("Removing `iba_link` and reloading", Carrier::Knet, &|| {
        cluster.reload(&cluster.numbers(), &knet_alone)
    })?;
    show_reports(ALL, &cluster.stop_load(ALL)?);
    stop(lab, &cluster)
}

fn show_two_paths(lab: &Lab, install: Install) -> Result<()> {
    let layer = lab.guest(1).link_layer();
    if layer == LinkLayer::InfiniBand {
        for subnet in [0, 1] {
            let lids = lab.subnet(subnet).lids()?;
            progress::note(format!(
                "OpenSM on guest 1 has brought up subnet {subnet}, with the LIDs {lids:?}"
            ));
        }
    }

    progress::step(format!(
        "Starting corosync {} with `transport: iba` and two paths",
        install.version()
    ));
    let cluster = Cluster::of(
        lab,
        &Launch::new(install, Config::new(Transport::Iba).links(2)),
    );
    cluster.start_all()?;
    show_ring(&cluster, ALL)?;
    show_traffic(&cluster, ALL)?;

    if layer == LinkLayer::InfiniBand {
        show_manager_restart(lab, &cluster)?;
    }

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

    stop(lab, &cluster)
}

fn stop(lab: &Lab, cluster: &Cluster) -> Result<()> {
    progress::step("Stopping the nodes");
    for node in cluster.nodes() {
        node.stop()?;
    }
    progress::note(format!("Their logs are in {}", lab.dir().display()));
    Ok(())
}

fn show_manager_restart(lab: &Lab, cluster: &Cluster) -> Result<()> {
    progress::step("Killing and restarting the subnet manager of path 0, while every node sends");
    cluster.expect_both_paths_armed()?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    let gap = cluster.longest_gap(ALL, || lab.subnet(0).restart_master(1))?;
    progress::note("the new OpenSM has told every port to register again");
    progress::note(format!(
        "the longest gap in delivery was {} ms",
        gap.as_millis()
    ));
    show_reports(ALL, &cluster.stop_load(ALL)?);
    cluster.expect_unchanged(&ring)?;
    progress::note(format!("all nodes are still in {ring}"));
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
    show_reports(members, &reports);
    Ok(())
}

fn show_reports(members: &[u8], reports: &[Report]) {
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
}
