//! Frames are fitted to the port, whatever its MTU.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Fault, Lab, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];
const BOTH: &[u8] = &[1, 2];

#[test]
fn megabyte_messages_cross_plain_ethernet_through_a_death_under_loss() -> Result<()> {
    let lab = Lab::named("plain-ethernet")
        .guests(3)
        .link_mtu(1500)
        .boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    cluster.node(1).expect_log("MTU 1024")?;

    lab.inject(Fault::on_fabric(0).percent(2))?;
    cluster.start_load(ALL, Load::continuous().size(1_000_000).in_flight(1))?;
    cluster.expect_delivery(ALL, ALL, 1)?;
    lab.guest(3).halt()?;

    cluster.expect_ring(BOTH)?;
    cluster.expect_delivery(BOTH, BOTH, 2)?;
    cluster.stop_load(BOTH)?;
    assert!(lab.dropped_frames()? > 100);
    Ok(())
}

#[test]
fn different_mtus_are_named_with_the_setting_that_reconciles_them() -> Result<()> {
    let lab = Lab::named("mixed-mtus").guests(2).boot()?;
    lab.guest(2).run("ip link set eth0 mtu 2200")?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;

    let line = cluster
        .node(1)
        .expect_log("10.77.0.2 has MTU 2048 and this node has 4096")?;
    assert!(line.contains("Set iba_mtu: 2048"), "{line}");

    cluster.ask(BOTH, Node::stop)?;
    cluster.node(1).set_ours("iba_mtu", 2048)?;
    cluster.start_all()?;
    cluster.exchange(BOTH, Load::messages(50).sizes(1..=200_000))?;
    assert_eq!(
        cluster.ask(BOTH, |node| node.times_logged("iba_mtu"))?,
        [0, 0]
    );
    Ok(())
}

#[test]
fn a_ring_goes_on_when_its_ports_shrink() -> Result<()> {
    let lab = Lab::named("shrinking-mtu").guests(2).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;

    cluster.ask(BOTH, |node| node.run("ip link set eth0 mtu 1500"))?;

    cluster.exchange(BOTH, Load::messages(50).sizes(1..=200_000))?;
    cluster.node(1).expect_log("MTU 1024").map(drop)
}
