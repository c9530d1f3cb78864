//! corosync forms a ring on our transport, passes messages and notices who comes and goes.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Transport};

const ALL: &[u8] = &[1, 2, 3];

#[test]
fn three_nodes_deliver_every_message_intact_and_in_one_order() -> Result<()> {
    let lab = Lab::named("three-nodes-deliver").guests(3).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let ring = cluster.start_all()?;

    // The largest is just over what CPG sends in one piece, so libcpg's own splitting runs too.
    cluster.exchange(ALL, Load::messages(2000).sizes(1..=1 << 20))?;

    cluster.expect_unchanged(&ring)
}

#[test]
fn a_lone_node_forms_a_ring() -> Result<()> {
    let lab = Lab::named("lone-node").boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;

    cluster.node(1).start()?;

    cluster.expect_ring(&[1])?;
    cluster.exchange(&[1], Load::messages(100).sizes(1..=100_000))?;
    cluster.node(1).stop()
}

#[test]
fn a_stopped_node_is_seen_to_leave_without_a_token_timeout() -> Result<()> {
    // The lab gives up long before this token times out, so only a leave message can pass the
    // test. The other two would be derived from it, and would make a lost token as slow to mend.
    let config = Config::new(Transport::Iba)
        .set("totem.token", 600_000)
        .set("totem.token_retransmit", 500)
        .set("totem.hold", 200);
    let lab = Lab::named("stopped-node").guests(3).boot()?;
    let cluster = Cluster::new(&lab, config)?;
    // One at a time: Totem itself needs a token timeout when a node turns up in mid-commit.
    for number in 1..=3 {
        cluster.node(number).start()?;
        cluster.expect_ring(&ALL[..number.into()])?;
    }

    cluster.node(3).stop()?;

    cluster.expect_ring(&[1, 2])?;
    cluster.exchange(&[1, 2], Load::messages(100))?;
    Ok(())
}

#[test]
fn a_node_leaves_when_its_cable_is_pulled_and_returns_with_it() -> Result<()> {
    let lab = Lab::named("cable-pull").guests(3).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;

    lab.guest(3).port(0).pull_cable()?;
    cluster.expect_ring(&[1, 2])?;
    cluster.expect_ring(&[3])?;
    cluster.exchange(&[1, 2], Load::messages(100))?;

    lab.guest(3).port(0).plug_cable()?;
    cluster.expect_ring(ALL)?;
    cluster.exchange(ALL, Load::messages(100))?;
    Ok(())
}
