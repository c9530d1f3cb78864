//! A ring with two paths survives the loss of either, with no change of membership.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Counter, Fault, Lab, Load, Node, Ring, Transport};

const ALL: &[u8] = &[1, 2, 3];
const MIGRATION: &str = "now carries the ring";

fn two_fabrics(name: &str) -> Result<Lab> {
    Lab::named(name).guests(3).fabrics(2).boot()
}

/// Two links as knet's users write them: `ring1_addr` in the nodelist, and no `interface` block.
fn two_links() -> Config {
    Config::new(Transport::Iba)
        .links(2)
        .unset("totem.interface")
}

/// Each new failure doubles the failback delay, up to eight times, so the default would be slow.
fn quick_failback() -> Config {
    two_links().set("totem.iba_failback_ms", 100)
}

fn armed_and_loaded(lab: &Lab, config: Config) -> Result<(Cluster<'_>, Ring)> {
    let cluster = Cluster::form(lab, config)?;
    cluster.expect_both_paths_armed()?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    Ok((cluster, ring))
}

/// Does `cause`, then expects node 2 to move to `path` and all nodes to go on delivering.
fn expect_move(cluster: &Cluster, path: u8, cause: impl FnOnce() -> Result<()>) -> Result<()> {
    cluster
        .node(2)
        .expect_log_after(&format!("path {path}: {MIGRATION}"), cause)?;
    cluster.expect_delivery(ALL, ALL, 5)
}

#[test]
fn a_pulled_cable_causes_a_failover_and_its_return_a_failback() -> Result<()> {
    let lab = two_fabrics("failover-cable")?;
    let (cluster, ring) = armed_and_loaded(&lab, two_links())?;
    let [preferred, alternate] = [0, 1].map(|fabric| lab.guest(2).port(fabric));

    expect_move(&cluster, 1, || preferred.pull_cable())?;
    cluster
        .node(2)
        .expect_log_after(&format!("path 0: {MIGRATION}"), || preferred.plug_cable())?;

    // The other path fails right after the failback.
    cluster
        .node(2)
        .expect_log_after("path 1: failed", || alternate.pull_cable())?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    cluster
        .node(2)
        .expect_log_after("path 1: armed", || alternate.plug_cable())?;

    cluster.node(1).run("corosync-cfgtool -R")?;
    expect_move(&cluster, 1, || preferred.pull_cable())?;
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn silent_failures_are_found_by_probing() -> Result<()> {
    let lab = two_fabrics("failover-silent")?;
    let (cluster, ring) = armed_and_loaded(&lab, quick_failback())?;

    let fabric = Fault::on_fabric(0);
    for fault in [fabric, fabric.to(2), fabric.from(2), fabric.from(2).to(3)] {
        expect_move(&cluster, 1, || lab.inject(fault))?;
        expect_move(&cluster, 0, || lab.heal())?;
    }
    // The ring moves or sends copies, according to whether probes or heartbeats find this first.
    let dropped = lab.dropped_frames()?;
    lab.inject(fabric.multicast_only())?;
    lab.expect_drops(dropped)?;
    cluster.expect_delivery(ALL, ALL, 50)?;
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
#[ignore = "a soak"]
fn twenty_failovers_and_failbacks_in_a_row_are_counted() -> Result<()> {
    let lab = two_fabrics("failover-twenty")?;
    let (cluster, ring) = armed_and_loaded(&lab, quick_failback())?;
    let before = cluster.node(2).times_logged(MIGRATION)?;

    for _ in 0..20 {
        expect_move(&cluster, 1, || lab.inject(Fault::on_fabric(0)))?;
        expect_move(&cluster, 0, || lab.heal())?;
    }

    cluster
        .node(2)
        .expect_log(&format!("(migration {})", before + 40))?;
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn active_mode_outlives_either_fabric() -> Result<()> {
    let lab = two_fabrics("failover-active")?;
    let (cluster, ring) = armed_and_loaded(&lab, two_links().set("totem.link_mode", "active"))?;
    let node = cluster.node(2);

    // Each datagram takes both paths. The margin is for probes and for those in flight.
    let healthy = cluster.count(ALL, || cluster.expect_delivery(ALL, ALL, 100))?;
    let sent = |path| healthy.values(Counter::DatagramsSent(path));
    for (first, second) in sent(0)?.into_iter().zip(sent(1)?) {
        assert!(first.abs_diff(second) <= first / 4, "{healthy:?}");
    }

    for path in [0, 1] {
        let counts = cluster.count(ALL, || {
            node.expect_log_after(&format!("path {path}: failed"), || {
                lab.inject(Fault::on_fabric(path))
            })?;
            lab.expect_drops(0)?;
            cluster.expect_delivery(ALL, ALL, 10)
        })?;
        // The other copy of every message has arrived, so there was no gap to repair.
        counts.expect_each(Counter::Retransmits, 0..=0)?;
        node.expect_log_after(&format!("path {path}: armed"), || lab.heal())?;
    }
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn a_third_node_bridges_two_that_have_lost_different_paths() -> Result<()> {
    let lab = two_fabrics("failover-crossed")?;
    let (cluster, ring) = armed_and_loaded(&lab, two_links())?;

    expect_move(&cluster, 1, || lab.guest(2).port(0).pull_cable())?;
    cluster
        .node(3)
        .expect_log_after("path 1: the RDMA port", || {
            lab.guest(3).port(1).pull_cable()
        })?;

    cluster.expect_delivery(ALL, ALL, 200)?;
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn a_node_starts_on_either_path_and_returns_on_the_first_that_does() -> Result<()> {
    let lab = two_fabrics("failover-missing")?;
    lab.guest(2).run("ip address flush dev eth0")?;
    lab.guest(3).run("rdma link delete rxe1")?;
    let cluster = Cluster::form(&lab, two_links())?;
    cluster.exchange(ALL, Load::messages(50))?;

    lab.guest(2).run("ip address add 10.77.0.2/24 dev eth0")?;
    lab.guest(3)
        .run("rdma link add rxe1 type rxe netdev eth1")?;
    cluster.expect_both_paths_armed()?;

    lab.guest(3)
        .ports()
        .try_for_each(|port| port.pull_cable())?;
    cluster.expect_ring(&[3])?;
    cluster.expect_ring(&[1, 2])?;
    lab.guest(3).port(1).plug_cable()?;
    cluster.expect_ring(ALL)?;
    cluster.exchange(ALL, Load::messages(50))?;

    cluster.nodes().iter().try_for_each(Node::stop)
}

#[test]
#[ignore = "a soak"]
fn ten_minutes_of_full_load_cause_no_migration() -> Result<()> {
    let lab = two_fabrics("failover-soak")?;
    let (cluster, ring) = armed_and_loaded(&lab, two_links())?;
    let migrations = || cluster.ask(ALL, |node| node.times_logged(MIGRATION));
    let before = migrations()?;

    let hog = |node: &Node| node.guest().spawn("hog", "while :; do :; done");
    let _hogs = cluster.ask(ALL, hog)?;
    cluster.start_load(ALL, Load::continuous().sizes(1..=100_000).in_flight(16))?;
    lab.endure(Duration::from_secs(600));

    cluster.expect_no_harm(ALL, &ring)?;
    assert_eq!(migrations()?, before);
    Ok(())
}
