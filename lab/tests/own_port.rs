//! A node's module, device, address or link is missing at the start, or goes away later.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Counter, Lab, LinkLayer, Node, Piece, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];
/// A split or a merge takes one membership. A second allows for Totem to start again once.
const MEMBERSHIPS_PER_CHANGE: RangeInclusive<u64> = 1..=2;
/// How long a node without a port is watched.
const WATCH: Duration = Duration::from_millis(2500);
/// About 10 are measured: the held token, and the looks at the port.
const WAKE_UPS_PER_SECOND: f64 = 25.0;

#[test]
fn a_node_names_the_piece_that_it_lacks_and_joins_when_that_arrives() -> Result<()> {
    let lacks = [
        (1, Piece::Module, "load module rdma_ucm"),
        (2, Piece::Device, "there is no RDMA device"),
        (
            3,
            Piece::Address,
            "no interface has an address that matches 10.77.0.",
        ),
        (4, Piece::Carrier, "the RDMA port of 10.77.0.4 is down"),
    ];
    let mut lab = Lab::named("missing-pieces").guests(4);
    for (guest, piece, _) in lacks {
        lab = lab.without(guest, piece);
    }
    let lab = lab.boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;

    for (number, piece, complaint) in lacks {
        let node = cluster.node(number);
        node.start()?;
        node.expect_log(complaint)?;

        assert_eq!(node.times_logged("joined multicast group")?, 0);

        node.guest().supply(piece)?;
        if piece == Piece::Module {
            node.guest().supply(Piece::Device)?;
        }
        let supplied = Instant::now();
        node.expect_log("joined multicast group")?;
        figure::time(
            &format!("{piece:?} missing at start: joined after its arrival"),
            supplied.elapsed(),
        )?;

        cluster.expect_ring(&(1..=number).collect::<Vec<_>>())?;
        assert_eq!(node.times_logged("127.0.0.1")?, 0);
        assert!(
            node.rings()?
                .iter()
                .all(|ring| ring.members.contains(&number.into()))
        );
    }
    Ok(())
}

/// Expects a node that has lost its port to sleep between its attempts to open it again.
fn expect_idle(lab: &Lab, node: &Node, figure_name: &str) -> Result<()> {
    let before = node.usage()?;
    lab.endure(WATCH);
    let after = node.usage()?;
    let cpu = after.cpu_percent_since(&before);
    figure::record(figure_name, cpu, "%")?;
    let wake_ups = after.wake_ups_per_second_since(&before);
    println!("{wake_ups:.0} wake-ups a second");
    // A loop that never sleeps has no wake-ups to count. It takes all of the guest's only CPU.
    assert!(
        !node.has_counters() || wake_ups <= WAKE_UPS_PER_SECOND && cpu < 50.0,
        "{wake_ups:.0} wake-ups a second, and {cpu:.0}% of the CPU"
    );
    Ok(())
}

/// Expects one ring of all nodes after `mend`.
fn expect_merge(cluster: &Cluster, figure_name: &str, mend: &dyn Fn() -> Result<()>) -> Result<()> {
    let all = cluster.numbers();
    let merge = cluster.count(&all, || {
        mend()?;
        let mended = Instant::now();
        cluster.expect_ring(&all)?;
        figure::time(figure_name, mended.elapsed())
    })?;
    merge.expect_each(Counter::Memberships, MEMBERSHIPS_PER_CHANGE)
}

/// The last node loses its port for a while in each way that it can.
fn lose_the_port(lab: &Lab, cluster: &Cluster, while_alone: impl Fn() -> Result<()>) -> Result<()> {
    let all = cluster.numbers();
    let (&last, others) = all.split_last().expect("the lab is empty");
    let (node, port) = (cluster.node(last), lab.guest(last).port(0));
    let ip = |arguments: &str| {
        node.guest()
            .run(&format!("ip {arguments} dev {}", port.interface()))
            .map(drop)
    };
    let address = |verb| ip(&format!("address {verb} {}", port.address_with_prefix()));
    type Step<'a> = &'a dyn Fn() -> Result<()>;
    let faults: [(&str, Step, Step); 3] = [
        ("Cable out", &|| port.pull_cable(), &|| port.plug_cable()),
        ("Link down", &|| ip("link set down"), &|| ip("link set up")),
        ("Address removed", &|| address("del"), &|| address("add")),
    ];

    let faults = match node.guest().link_layer() {
        LinkLayer::Roce => &faults[..],
        // An InfiniBand port works on without its IPoIB interface.
        LinkLayer::InfiniBand => &faults[..1],
    };

    for (fault, strike, mend) in faults {
        let name = |figure| format!("{fault}, {} nodes: {figure}", all.len());
        cluster.start_steady_load(&all)?;
        let split = cluster.count(&all, || {
            let start = Instant::now();
            strike()?;
            cluster.expect_ring(&[last])?;
            figure::time(&name("ring of one after"), start.elapsed())?;
            cluster.expect_ring(others).map(drop)
        })?;
        split.expect_each(Counter::Memberships, MEMBERSHIPS_PER_CHANGE)?;
        while_alone()?;

        cluster.stop_load(&[last])?;
        expect_idle(lab, node, &name("CPU while alone"))?;

        expect_merge(cluster, &name("merged after"), mend)?;
    }
    cluster.start_steady_load(&all)?;
    cluster.stop_load(&all).map(drop)
}

fn is_quorate(cluster: &Cluster, number: u8) -> Result<bool> {
    let status = cluster.node(number).run("corosync-quorumtool -s || true")?;
    let line = status.lines().find(|line| line.starts_with("Quorate:"));
    Ok(line
        .expect("the quorum tool gave no verdict")
        .ends_with("Yes"))
}

#[test]
fn a_node_that_loses_its_port_gives_up_quorum_and_merges_again() -> Result<()> {
    let lab = Lab::named("port-lost").guests(3).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::from_env()?))?;

    lose_the_port(&lab, &cluster, || {
        assert!(is_quorate(&cluster, 1)? && !is_quorate(&cluster, 3)?);
        Ok(())
    })
}

#[test]
fn a_two_node_cluster_splits_and_merges_again() -> Result<()> {
    let lab = Lab::named("port-lost-two-node").guests(2).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba).set("quorum.two_node", 1))?;

    // With two_node both halves keep quorum, and fencing decides.
    lose_the_port(&lab, &cluster, || {
        assert!(is_quorate(&cluster, 1)? && is_quorate(&cluster, 2)?);
        Ok(())
    })
}

#[test]
fn a_node_merges_again_after_its_device_is_deleted_and_added() -> Result<()> {
    // librdmacm lets go of a Soft-RoCE device only if another one remains.
    let lab = Lab::named("device-deleted").guests(3).fabrics(2).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    cluster.start_steady_load(ALL)?;
    let node = cluster.node(3);

    node.guest().run("rdma link delete rxe0")?;
    cluster.expect_ring(&[3])?;
    cluster.stop_load(&[3])?;
    expect_idle(&lab, node, "Device deleted: CPU while alone")?;

    expect_merge(&cluster, "Device added again: merged after", &|| {
        node.run("rdma link add rxe0 type rxe netdev eth0")
            .map(drop)
    })?;
    cluster.start_steady_load(ALL)
}
