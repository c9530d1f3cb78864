//! Neither a misconfigured node nor a reload stops the sound nodes.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Counter, Lab, Load, Node, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];
const PAIR: &[u8] = &[1, 2];
/// More than the token and consensus timeouts together.
const WATCH: Duration = Duration::from_secs(10);

/// On our transport, expects nodes 1 and 2 each to have logged one line with all these parts.
fn expect_one_complaint(cluster: &Cluster, parts: &[&str]) -> Result<()> {
    if Transport::from_env()? == Transport::Iba {
        for log in cluster.ask(PAIR, Node::log)? {
            let is_complaint = |line: &&str| parts.iter().all(|part| line.contains(part));
            assert_eq!(log.lines().filter(is_complaint).count(), 1, "{log}");
        }
    }
    Ok(())
}

/// This runs on InfiniBand, where a unicast has no source address to filter by.
#[test]
fn the_others_form_their_own_ring_when_a_reload_unlists_a_running_node() -> Result<()> {
    let lab = Lab::named("unlisted").infiniband().guests(3).boot()?;
    let config = Config::new(Transport::from_env()?);
    let cluster = Cluster::form(&lab, config.clone())?;
    cluster.start_steady_load(ALL)?;
    cluster.ask(PAIR, |node| {
        node.write_config(&config.clone().listing(PAIR))
    })?;

    let cost = cluster.cost(PAIR, || {
        cluster.node(1).run("corosync-cfgtool -R")?;
        cluster.expect_ring(PAIR).map(drop)
    })?;
    figure::time(
        "A reload unlists a node: the others' longest gap",
        cost.longest_gap,
    )?;
    cost.counts.expect_each(Counter::Memberships, 1..=1)?;

    let pair = cluster.expect_ring(PAIR)?;
    lab.endure(WATCH);
    cluster.expect_delivery(PAIR, PAIR, 10)?;
    cluster.stop_load(PAIR)?;
    cluster.expect_unchanged(&pair)?;
    expect_one_complaint(&cluster, &["not in the nodelist"])
}

#[test]
fn a_node_with_another_mcastport_is_named_and_stops_nobody() -> Result<()> {
    let lab = Lab::named("wrong-mcastport").guests(3).boot()?;
    let config = Config::new(Transport::from_env()?);
    let cluster = Cluster::new(&lab, config.clone())?;
    cluster.ask(PAIR, Node::start)?;
    cluster.expect_ring(PAIR)?;
    cluster.start_steady_load(PAIR)?;
    let pair = cluster.expect_ring(PAIR)?;
    let stray = cluster.node(3);
    stray.write_config(&config.set("totem.interface.mcastport", 5415))?;

    let cost = cluster.cost(PAIR, || {
        stray.start()?;
        stray.expect_log("Corosync Cluster Engine")?;
        lab.endure(WATCH);
        Ok(())
    })?;
    figure::time(
        "A node has another mcastport: the others' longest gap",
        cost.longest_gap,
    )?;
    cost.counts.expect_each(Counter::Retransmits, 0..=0)?;

    cluster.stop_load(PAIR)?;
    cluster.expect_unchanged(&pair)?;
    expect_one_complaint(&cluster, &["10.77.0.3", "takes no tokens", "mcastport"])
}

#[test]
fn a_reload_that_lengthens_the_visits_loses_no_token() -> Result<()> {
    // InfiniBand drops nothing on the way, so a lost token is the transport's fault. Frames are
    // sealed, because each sealed frame that waits for the host takes a buffer.
    let lab = Lab::named("longer-visits").infiniband().guests(2).boot()?;
    let with_visits = |frames: u32| {
        Config::new(Transport::Iba)
            .protected()
            .set("totem.iba_large_frames", "no")
            .set("totem.max_messages", frames)
            .set("totem.window_size", 3 * frames)
    };
    let cluster = Cluster::new(&lab, with_visits(2))?;
    cluster.install_key()?;
    let ring = cluster.start_all()?;
    cluster.start_load(PAIR, Load::continuous().size(500_000).in_flight(4))?;
    cluster.expect_delivery(PAIR, PAIR, 2)?;

    // The lab gives up long before a lost token would be sent again.
    let raised = with_visits(150)
        .set("totem.token", 1_000_000)
        .set("totem.hold", 200);
    cluster.reload(PAIR, &raised)?;

    cluster.expect_delivery(PAIR, PAIR, 10)?;
    cluster.stop_load(PAIR)?;
    let in_force = cluster
        .node(2)
        .run("corosync-cmapctl -g runtime.config.totem.max_messages")?;
    assert!(in_force.ends_with("= 150\n"), "{in_force}");
    cluster.expect_unchanged(&ring)
}
