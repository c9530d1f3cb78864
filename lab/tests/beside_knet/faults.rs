//! knet takes the ring over when the fabric fails, and hands it back.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use totemiba_lab::wait::Check;
use totemiba_lab::{Carrier, Cluster, Config, Fault, Lab, LinkLayer, Node, Piece, figure};

use super::{
    ALL, carrier_status, config, expect_traffic_on, knet_alone, loaded_on_rdma,
    on_both_link_layers, start_load, statistics, three_guests,
};
use crate::ctl::tool;
use crate::trials::NEW_RING;

/// Totem repeats a lost token only after 869 ms, so a shorter gap shows that ours came first.
const BEFORE_TOTEM_REPEATS: Duration = Duration::from_millis(800);

fn fall_back(cluster: &Cluster, name: &str, fault: impl FnOnce() -> Result<()>) -> Result<()> {
    cluster.expect_carrier(ALL, Carrier::Rdma)?;
    let gap = cluster.longest_gap(ALL, || {
        fault()?;
        cluster.expect_carrier(ALL, Carrier::Knet)
    })?;
    figure::time(&format!("Beside knet, {name}: longest gap"), gap)?;
    ensure!(
        gap < BEFORE_TOTEM_REPEATS,
        "{name}: nothing was delivered for {gap:?}"
    );
    Ok(())
}

/// Expects the tool, the stats map and the metrics of node 1 to blame node 2.
fn expect_node_2_blamed(cluster: &Cluster) -> Result<()> {
    let node = cluster.node(1);
    cluster.wait_until("node 1 to name node 2", || {
        let status = carrier_status(node)?;
        let found = json!([
            status["carrier"],
            status["reason"]["name"],
            status["reason"]["nodeid"]
        ]);
        Ok(Check::that(
            found == json!(["knet", "unreachable", 2]),
            || status.to_string(),
        ))
    })?;
    let keys =
        ["rdma", "reason", "reason_node", "age_ms"].map(|it| format!("stats.iba.carrier.{it}"));
    let [rdma, reason, blamed, age] = statistics(node, keys.each_ref().map(String::as_str))?;
    assert_eq!((rdma, reason, blamed, age > 0), (0, 5, 2, true));
    cluster.wait_until("the stats map to show node 2 as unreachable", || {
        let reachable = statistics(node, ["stats.iba.node2.link1.reachable"])?;
        Ok(Check::that(reachable == [0], || format!("{reachable:?}")))
    })?;
    let metrics = node.run("totemiba-ctl status --prometheus || true")?;
    assert!(
        metrics.contains(r#"reason="unreachable",nodeid="2"} 1"#),
        "{metrics}"
    );
    node.expect_log("knet carries the ring: node 2 does not answer on RDMA")
        .map(drop)
}

on_both_link_layers!(knet_takes_over_at_once_and_hands_back);
fn knet_takes_over_at_once_and_hands_back(layer: LinkLayer) -> Result<()> {
    let lab = tool::boot(three_guests("faults", layer))?;
    let provider = "echo driver rxe > /etc/libibverbs.d/lab-spare.driver";
    if layer == LinkLayer::InfiniBand {
        lab.guest(2).run(provider)?;
    }
    // Each new failure doubles the failback delay, so the default would be slow.
    let (cluster, ring) = loaded_on_rdma(&lab, config().set("totem.iba_failback_ms", 200))?;
    let (guest, fabric) = (lab.guest(2), Fault::on_fabric(0));

    for (name, fault) in [
        ("the fabric dies", fabric),
        ("one pair is cut", fabric.from(2).to(3)),
    ] {
        fall_back(&cluster, name, || lab.inject(fault))?;
        lab.heal()?;
    }

    fall_back(&cluster, "a cable is pulled", || guest.port(0).pull_cable())?;
    expect_node_2_blamed(&cluster)?;
    assert_eq!(carrier_status(cluster.node(2))?["reason"]["name"], "port");
    guest.port(0).plug_cable()?;

    // librdmacm lets go of a software adapter only if another one remains.
    guest.run("modprobe --all crc32_generic rdma_rxe; rdma link add spare type rxe netdev eth1")?;
    let (remove, missing): (_, &[_]) = match layer {
        LinkLayer::Roce => ("rdma link delete rxe0", &[Piece::Device]),
        LinkLayer::InfiniBand => (
            "echo 1 > /sys/module/softib/parameters/remove; rmmod softib",
            &[Piece::Device, Piece::Address],
        ),
    };
    fall_back(&cluster, "the device is removed", || {
        guest.run(remove).map(drop)
    })?;
    missing.iter().try_for_each(|&piece| guest.supply(piece))?;
    expect_traffic_on(&cluster, Carrier::Rdma)?;

    // After these relapses the ring waits for 2.1 s, which this fabric never gives it.
    let returns = || cluster.ask(ALL, |node| node.times_logged(Carrier::Rdma.line()));
    let before = returns()?;
    for _ in 0..6 {
        lab.inject(fabric)?;
        lab.endure(Duration::from_millis(600));
        lab.heal()?;
        lab.endure(Duration::from_millis(600));
    }
    assert_eq!(returns()?, before);
    cluster.expect_carrier(ALL, Carrier::Rdma)?;
    cluster.expect_no_harm(ALL, &ring)
}

fn survive_the_managers_node(name: &str, config: Config, carrier: Carrier) -> Result<()> {
    const SURVIVORS: &[u8] = &[2, 3];
    let lab: Lab = three_guests("manager-dies", LinkLayer::InfiniBand).boot()?;
    let cluster = Cluster::form(&lab, config)?;
    start_load(&cluster, ALL)?;
    cluster.expect_carrier(ALL, carrier)?;
    let before = cluster.ask(SURVIVORS, Node::membership_changes)?;
    let gap = cluster.longest_gap(SURVIVORS, || {
        lab.guest(1).halt()?;
        lab.guest(1).port(0).pull_cable()?;
        cluster.expect_ring(SURVIVORS).map(drop)
    })?;
    figure::time(
        &format!("{name}, the only manager's node dies: longest gap"),
        gap,
    )?;
    // Their routes need no manager.
    cluster.expect_carrier(SURVIVORS, carrier)?;
    cluster.stop_load(SURVIVORS)?;
    let after = cluster.ask(SURVIVORS, Node::membership_changes)?;
    assert_eq!(after, Vec::from_iter(before.iter().map(|count| count + 1)));
    ensure!(gap < NEW_RING, "nothing was delivered for {gap:?}");
    Ok(())
}

#[test]
fn the_only_managers_node_dies_and_the_others_go_on_in_totems_time() -> Result<()> {
    survive_the_managers_node("Beside knet", config(), Carrier::Rdma)
}

#[test]
#[ignore = "only for its figure"]
fn the_only_managers_node_dies_on_knet_alone() -> Result<()> {
    survive_the_managers_node("knet alone", knet_alone(), Carrier::Knet)
}
