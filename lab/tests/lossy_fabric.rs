//! The fabric drops frames, and no event says so.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Counter, Fault, Lab, Load, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];

/// Returns how often node 3 has blamed the switches for its missing multicast.
fn others_go_on_without_node_3(lab: &Lab, fault: Fault, figure_name: &str) -> Result<usize> {
    let cluster = Cluster::form(lab, Config::new(Transport::from_env()?))?;
    cluster.start_steady_load(ALL)?;

    let cost = cluster.cost(&[1, 2], || {
        lab.inject(fault)?;
        cluster.expect_ring(&[1, 2]).map(drop)
    })?;
    figure::time(figure_name, cost.longest_gap)?;
    lab.expect_drops(0)?;
    // Node 3 can still send, and must not draw the others into more membership rounds.
    cost.counts.expect_each(Counter::Memberships, 1..=1)?;
    cost.counts.expect_each(Counter::LostCommitTokens, 0..=0)?;
    let pair = cluster.expect_ring(&[1, 2])?;
    lab.endure(Duration::from_secs(10));
    cluster.expect_unchanged(&pair)?;

    lab.heal()?;
    cluster.expect_ring(ALL)?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    cluster.node(3).times_logged("Check IGMP snooping")
}

#[test]
fn a_node_that_hears_nothing_does_not_stall_the_others() -> Result<()> {
    let lab = Lab::named("deaf-node").guests(3).boot()?;
    let fault = Fault::on_fabric(0).to(3);
    let name = "One node hears nothing: the others' longest gap";
    assert_eq!(others_go_on_without_node_3(&lab, fault, name)?, 0);
    Ok(())
}

#[test]
fn a_node_that_hears_no_multicast_says_so_and_stands_aside() -> Result<()> {
    let lab = Lab::named("multicast-deaf-node").guests(3).boot()?;
    let fault = Fault::on_fabric(0).to(3).multicast_only();
    let name = "One node hears no multicast: the others' longest gap";
    assert_eq!(others_go_on_without_node_3(&lab, fault, name)?, 1);
    Ok(())
}

#[test]
fn five_percent_loss_loses_and_reorders_no_message() -> Result<()> {
    let lab = Lab::named("loss").guests(3).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    cluster.start_all()?;

    lab.inject(Fault::on_fabric(0).percent(5))?;
    let load = Load::messages(200).sizes(1..=20_000).in_flight(32);
    let counts = cluster.count(ALL, || cluster.exchange(ALL, load).map(drop))?;

    assert!(lab.dropped_frames()? > 10);
    counts.expect_some(Counter::Retransmits)
}
