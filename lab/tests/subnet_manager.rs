//! The ring rides out a subnet manager's restart, which a preloaded library stages on Soft-RoCE.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use totemiba_lab::preload::Command::{
    AcceptJoins, RefuseJoins, RefuseJoinsFor, StopForwarding, VoidMemberships,
};
use totemiba_lab::preload::{Command, Preload, Refusal, Report};
use totemiba_lab::{Cluster, Config, Lab, Load, Node, Ring, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];
const SHORT: Duration = Duration::from_secs(2);
/// IPoIB's longest back-off, and several token timeouts.
const LONG: Duration = Duration::from_secs(16);

fn loaded_ring(lab: &Lab) -> Result<(Cluster<'_>, Vec<Preload>, Ring)> {
    let cluster = Cluster::new(lab, Config::new(Transport::Iba))?;
    let preloads = Preload::start_all(lab, &cluster)?;
    let members = cluster.numbers();
    cluster.expect_ring(&members)?;
    cluster.start_steady_load(&members)?;
    let ring = cluster.expect_ring(&members)?;
    Ok((cluster, preloads, ring))
}

/// Voids these nodes' memberships under `conditions`, and waits until each has joined again.
/// Returns the last node's reports from when it was struck, and from the end.
fn restart_manager(preloads: &[Preload], conditions: &[Command]) -> Result<(Report, Report)> {
    let commands = [conditions, &[VoidMemberships]].concat();
    let strike = |preload: &Preload| preload.apply(&commands);
    let struck: Vec<_> = preloads.iter().map(strike).collect::<Result<_>>()?;
    let mut last = None;
    for (preload, struck) in preloads.iter().zip(struck) {
        ensure!(struck.errors_raised > 0, "no error struck: {struck:?}");
        let rejoined = preload.wait_until("a rejoin", |now| now.working_memberships == 1)?;
        last = Some((struck, rejoined));
    }
    last.context("there is no node")
}

/// From `moment` on node 3's clock to the end of the delivery gap that it fell into, if any.
fn delivery_back_after(cluster: &Cluster, moment: Duration) -> Result<Duration> {
    cluster.expect_delivery(ALL, ALL, 10)?;
    let gaps = cluster.node(3).gaps()?;
    let delay = gaps
        .iter()
        .find_map(|gap| (gap.start + gap.length).checked_sub(moment));
    Ok(delay.unwrap_or_default())
}

/// Forwarding stops, and joins are refused for the length of the outage.
fn blackout(length: Duration) -> [Command; 2] {
    [RefuseJoinsFor(Refusal::AtOnce, length), StopForwarding]
}

#[test]
fn traffic_resumes_after_a_multicast_error_on_one_node_or_all() -> Result<()> {
    let lab = Lab::named("multicast-error").guests(3).boot()?;
    let (cluster, preloads, ring) = loaded_ring(&lab)?;

    for (nodes, victims) in [("one node", &preloads[2..]), ("all nodes", &preloads[..])] {
        let (struck, _) = restart_manager(victims, &[StopForwarding])?;
        let delay = delivery_back_after(&cluster, struck.at)?;
        figure::time(
            &format!("Multicast error on {nodes}: delivery back after"),
            delay,
        )?;
    }

    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)
}

#[test]
fn refused_joins_go_unnoticed_while_switches_forward() -> Result<()> {
    let lab = Lab::named("joins-refused").guests(3).boot()?;
    let (cluster, preloads, ring) = loaded_ring(&lab)?;
    let before = preloads[0].report()?;

    for (how, length) in [(Refusal::ByEvent, SHORT), (Refusal::AtOnce, LONG)] {
        let outage = || restart_manager(&preloads, &[RefuseJoinsFor(how, length)]).map(drop);
        let gap = cluster.longest_gap(ALL, outage)?;
        figure::time(
            &format!("Joins refused for {length:?}, switches forward: longest gap"),
            gap,
        )?;
    }

    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)?;
    let after = preloads[0].wait_until("nothing to be left over", |now| {
        now.holds_no_more_than(&before)
    })?;
    assert!(
        after.joins_refused > 10,
        "the outage was never felt: {after:?}"
    );
    Ok(())
}

#[test]
fn a_blackout_of_all_nodes_under_load_changes_no_membership() -> Result<()> {
    let lab = Lab::named("blackout").guests(3).boot()?;
    let (cluster, preloads, ring) = loaded_ring(&lab)?;
    let mut usage = Vec::new();

    for length in [SHORT, LONG] {
        let (_, rejoined) = restart_manager(&preloads, &blackout(length))?;
        let joins_work = rejoined
            .joins_work_since
            .context("joins were never refused")?;
        let delay = delivery_back_after(&cluster, joins_work)?;
        figure::time(
            &format!("Blackout of {length:?}: delivery back after joins work"),
            delay,
        )?;
        usage.push(cluster.node(1).usage()?);
    }

    // Totem keeps what is in flight in either outage. A leak would grow with its length.
    let (before, after) = (usage[0], usage[1]);
    figure::record(
        "Blackout of 16s: memory growth",
        after.growth_kib_since(&before),
        "KiB",
    )?;
    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)?;
    after.expect_flat_since(&before)
}

#[test]
fn a_blackout_changes_no_membership_when_idle_or_with_one_sender() -> Result<()> {
    let lab = Lab::named("blackout-quiet").guests(3).boot()?;
    let (cluster, preloads, ring) = loaded_ring(&lab)?;

    cluster.stop_load(ALL)?;
    restart_manager(&preloads, &blackout(LONG))?;
    cluster.exchange(ALL, Load::messages(10))?;
    cluster.expect_unchanged(&ring)?;

    cluster.start_load(&[2], Load::steady())?;
    restart_manager(&preloads, &blackout(LONG))?;
    cluster.expect_delivery(&[2], ALL, 10)?;
    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)
}

#[test]
fn a_blackout_of_two_nodes_changes_no_membership_and_is_logged_once() -> Result<()> {
    let lab = Lab::named("blackout-pair").guests(2).boot()?;
    let (cluster, preloads, ring) = loaded_ring(&lab)?;

    restart_manager(&preloads, &blackout(LONG))?;

    cluster.expect_delivery(&[1, 2], &[1, 2], 10)?;
    cluster.stop_load(&[1, 2])?;
    cluster.expect_unchanged(&ring)?;
    let lines = |node: &Node| node.times_logged("IGMP snooping");
    assert_eq!(cluster.ask(&[1, 2], lines)?, [1, 1]);
    Ok(())
}

#[test]
fn two_nodes_go_on_without_a_third_that_cannot_rejoin() -> Result<()> {
    let lab = Lab::named("blackout-of-one").guests(3).boot()?;
    let (cluster, preloads, _) = loaded_ring(&lab)?;
    let before = cluster.node(3).usage()?;

    let start = Instant::now();
    let gap = cluster.longest_gap(&[1, 2], || {
        preloads[2].apply(&[
            RefuseJoins(Refusal::AtOnce),
            StopForwarding,
            VoidMemberships,
        ])?;
        cluster.expect_ring(&[1, 2]).map(drop)
    })?;
    figure::time(
        "Blackout of one node of three: the others' longest gap",
        gap,
    )?;
    let pair = cluster.expect_ring(&[1, 2])?;
    lab.endure(LONG.saturating_sub(start.elapsed()));
    cluster.expect_unchanged(&pair)?;

    preloads[2].apply(&[AcceptJoins])?;
    cluster.expect_ring(ALL)?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    let after = cluster.node(3).usage()?;
    figure::record(
        "Blackout of one node: its memory growth",
        after.growth_kib_since(&before),
        "KiB",
    )?;
    after.expect_flat_since(&before)
}
