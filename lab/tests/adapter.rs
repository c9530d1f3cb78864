//! Calls to the adapter block or fail.

use std::time::Duration;

use anyhow::Result;
use totemiba_lab::preload::{Call, Command, Preload, Which};
use totemiba_lab::{Cluster, Config, Counter, Lab, Node, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];
const BLOCK: Duration = Duration::from_secs(5);

#[test]
fn a_call_that_blocks_for_5_s_changes_no_membership() -> Result<()> {
    let lab = Lab::named("blocking-calls").infiniband().guests(3).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let preload = Preload::start(&lab, cluster.node(1), &[])?;
    cluster.ask(&[2, 3], Node::start)?;
    cluster.expect_ring(ALL)?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;

    let outlast_block = |call| {
        preload.wait_until("the block", |now| now.calls[&call].blocked == 1)?;
        lab.endure(BLOCK);
        Ok(())
    };

    // OpenSM's restart causes a rejoin, which makes an address handle.
    preload.apply(&[Command::Block(Call::Ah, Which::Nth(1), BLOCK)])?;
    let cost = cluster.cost(ALL, || {
        lab.subnet(0).restart_master(1)?;
        outlast_block(Call::Ah)
    })?;
    figure::time(
        "Address handle blocks for 5 s: longest gap",
        cost.longest_gap,
    )?;
    cost.counts.expect_each(Counter::Rejoins, 1..)?;
    cluster.expect_unchanged(&ring)?;

    // Node 3's departure causes a new membership, which resolves the token's target again.
    preload.apply(&[Command::Block(Call::ResolveRoute, Which::Nth(1), BLOCK)])?;
    cluster.node(3).stop()?;
    let pair = cluster.expect_ring(&[1, 2])?;
    let cost = cluster.cost(&[1, 2], || outlast_block(Call::ResolveRoute))?;
    figure::time(
        "Route resolution blocks for 5 s: longest gap",
        cost.longest_gap,
    )?;
    cost.counts.expect_each(Counter::Retransmits, 0..=0)?;
    cost.counts.expect_each(Counter::Unroutable, 0..=0)?;
    cluster.expect_unchanged(&pair)
}

#[test]
fn any_failed_allocation_is_explained_and_leaks_nothing() -> Result<()> {
    let lab = Lab::named("failed-allocations").boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let node = cluster.node(1);
    let preload = Preload::start(&lab, node, &[])?;
    cluster.expect_ring(&[1])?;
    let healthy = preload.report()?;
    node.stop()?;

    for call in Call::ALLOCATIONS {
        let preload = Preload::start(&lab, node, &[Command::Fail(call, Which::Every)])?;
        let line = node.expect_log("locked-memory limit")?;
        assert!(line.contains("LimitMEMLOCK"), "{line}");
        preload.wait_until("more attempts", |now| now.calls[&call].failed >= 4)?;

        preload.apply(&[Command::Fail(call, Which::None)])?;
        cluster.expect_ring(&[1])?;
        preload.wait_until("nothing to be left over", |now| {
            now.holds_no_more_than(&healthy)
        })?;
        assert_eq!(node.times_logged("locked-memory limit")?, 1, "{call:?}");
        node.stop()?;
    }
    Ok(())
}

#[test]
fn a_low_locked_memory_limit_is_named_and_the_node_starts_once_it_is_raised() -> Result<()> {
    let lab = Lab::named("memlock").boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let node = cluster.node(1);
    let limited = node.launch().after("ulimit -l 64");
    node.start_with(limited.through("setpriv --bounding-set -ipc_lock,-sys_resource"))?;

    node.expect_log("the locked-memory limit is 64 KiB: raise it")?;
    assert_eq!(node.usage()?.pinned_kib, 0);

    node.run(&format!(
        "prlimit --pid {} --memlock=unlimited",
        node.pid()?
    ))?;
    cluster.expect_ring(&[1])?;
    let pinned_kib = node.usage()?.pinned_kib;
    assert!(
        (1..=8192).contains(&pinned_kib),
        "{pinned_kib} KiB are pinned"
    );
    Ok(())
}
