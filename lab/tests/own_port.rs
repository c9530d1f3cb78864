//! A node's module, device, address or link is missing at the start, or goes away later.

use std::time::{Duration, Instant};

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, LinkLayer, Piece, Transport, figure};

const ALL: &[u8] = &[1, 2, 3];
const OUTAGE: Duration = Duration::from_secs(10);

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
        let start = Instant::now();
        strike()?;
        cluster.expect_ring(&[last])?;
        figure::time(&name("ring of one after"), start.elapsed())?;
        cluster.expect_ring(others)?;
        while_alone()?;

        cluster.stop_load(&[last])?;
        let before = node.usage()?;
        lab.endure(OUTAGE.saturating_sub(start.elapsed()).max(OUTAGE / 4));
        figure::record(
            &name("CPU while alone"),
            node.usage()?.cpu_percent_since(&before),
            "%",
        )?;

        mend()?;
        let mended = Instant::now();
        cluster.expect_ring(&all)?;
        figure::time(&name("merged after"), mended.elapsed())?;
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
    let before = node.usage()?;
    lab.endure(OUTAGE / 4);
    figure::record(
        "Device deleted: CPU while alone",
        node.usage()?.cpu_percent_since(&before),
        "%",
    )?;

    node.guest()
        .run("rdma link add rxe0 type rxe netdev eth0")?;
    let added = Instant::now();
    cluster.expect_ring(ALL)?;
    figure::time("Device added again: merged after", added.elapsed())?;
    cluster.start_steady_load(ALL)
}
