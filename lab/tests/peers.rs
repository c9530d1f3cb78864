//! Peers come back with new queue pairs and new hardware addresses.

use anyhow::Result;
use totemiba_lab::preload::Preload;
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Counter, Lab, Load, Node, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];

fn kill_and_restart_node_3(times: u32) -> Result<()> {
    let lab = Lab::named(&format!("peer-killed-{times}-times"))
        .guests(3)
        .boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    // Node 2 is the one that resolves node 3 anew after each kill.
    let preload = Preload::start(&lab, cluster.node(2), &[])?;
    cluster.ask(&[1, 3], Node::start)?;
    cluster.expect_ring(ALL)?;
    // No traffic runs during a kill, because Totem itself leaks the buffers that are in flight then.
    let cycle = || {
        cluster.node(3).kill()?;
        cluster.node(3).start()?;
        cluster.expect_ring(ALL)?;
        cluster.exchange(ALL, Load::messages(5)).map(drop)
    };
    // The host's heap settles in its first recovery.
    cycle()?;
    let objects = preload.report()?;

    let counts = cluster.count(&[2], || {
        let before = cluster.node(2).usage()?;
        (0..times).try_for_each(|_| cycle())?;
        let after = cluster.node(2).usage()?;
        let name = format!("A peer killed {times} times: a survivor's memory growth");
        figure::record(&name, after.growth_kib_since(&before), "KiB")?;
        after.expect_flat_since(&before)
    })?;

    counts.expect_each(Counter::Memberships, u64::from(times)..)?;
    // A leaked address handle or id is too small to show in the heap.
    preload.wait_until("no verbs or rdma_cm object to be left over", |now| {
        now.holds_no_more_than(&objects)
    })?;
    Ok(())
}

#[test]
fn survivors_stay_flat_while_a_peer_is_killed_5_times() -> Result<()> {
    kill_and_restart_node_3(5)
}

#[test]
#[ignore = "a soak"]
fn survivors_stay_flat_while_a_peer_is_killed_50_times() -> Result<()> {
    kill_and_restart_node_3(50)
}

#[test]
fn the_token_finds_a_peer_that_has_changed_its_mac() -> Result<()> {
    const MAC: &str = "52:54:00:aa:bb:cc";
    let lab = Lab::named("new-mac").guests(3).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    cluster.start_steady_load(ALL)?;

    let cost = cluster.cost(ALL, || {
        let before = cluster.node(2).usage()?;
        lab.guest(3)
            .run(&format!("ip link set eth0 address {MAC}"))?;
        cluster.wait_until("node 2 to learn the new MAC", || {
            let neighbours = lab.guest(2).run("ip neighbour")?;
            Ok(Check::that(neighbours.contains(MAC), || neighbours.clone()))
        })?;
        cluster.expect_ring(ALL)?;
        cluster.expect_delivery(ALL, ALL, 10)?;
        cluster.node(2).usage()?.expect_flat_since(&before)
    })?;

    figure::time("A peer changes its MAC: longest gap", cost.longest_gap)?;
    // The old address is replaced at a repeat of the token, before the token times out.
    cost.counts.expect_each(Counter::Memberships, 0..=0)
}
