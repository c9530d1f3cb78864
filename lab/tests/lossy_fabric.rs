//! The fabric drops frames, and no event says so.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Counter, Fault, Lab, Load, Transport};

use crate::trials::{ALL, Trials};

const BLAME: &str = "Check IGMP snooping";

#[test]
fn a_deaf_or_mute_node_is_left_behind() -> Result<()> {
    let lab = Lab::named("deaf-or-mute-node").guests(3).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::from_env()?))?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;
    let fabric = Fault::on_fabric(0);

    trials.leave_node_3_behind("One node hears nothing", fabric.to(3), None)?;
    trials.leave_node_3_behind("Nobody hears one node", fabric.from(3), None)?;

    trials.finish()?;
    assert_eq!(cluster.node(3).times_logged(BLAME)?, 0);
    Ok(())
}

#[test]
fn a_deaf_or_mute_node_is_left_behind_without_multicast() -> Result<()> {
    let lab = Lab::named("deaf-or-mute-node-unicast").guests(3).boot()?;
    let fabric = Fault::on_fabric(0);
    lab.inject(fabric.multicast_only())?;
    let cluster = Cluster::form(&lab, Config::new(Transport::from_env()?))?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;

    for (name, fault) in [
        ("Without multicast, one node hears nothing", fabric.to(3)),
        ("Without multicast, nobody hears one node", fabric.from(3)),
    ] {
        trials.leave_node_3_behind(name, fault, Some(fabric.multicast_only()))?;
    }
    trials.finish()
}

#[test]
fn a_node_that_is_held_to_multicast_and_hears_none_says_so_and_stands_aside() -> Result<()> {
    let lab = Lab::named("multicast-deaf-node").guests(3).boot()?;
    let config = Config::new(Transport::Iba).set("totem.iba_multicast", "yes");
    let cluster = Cluster::form(&lab, config)?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;

    let name = "One node hears no multicast, with iba_multicast: yes";
    trials.leave_node_3_behind(name, Fault::on_fabric(0).to(3).multicast_only(), None)?;

    trials.finish()?;
    assert_eq!(cluster.node(3).times_logged(BLAME)?, 1);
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
