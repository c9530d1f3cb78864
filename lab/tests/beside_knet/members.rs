//! Members that cannot use RDMA, or not yet, and members that come and go.

use anyhow::{Context, Result};
use totemiba_lab::{Carrier, Cluster, Launch, LinkLayer, Node, OpenSm, Piece, debian};

use super::{ALL, config, expect_traffic_on, on_both_link_layers, start_load, three_guests};

const PAIR: &[u8] = &[1, 2];

/// Has the launch run Debian's daemon. Tools and clients stay ours, as the release is the same.
fn stock(launch: Launch) -> Result<Launch> {
    let packages = [
        "corosync",
        "libcorosync-common4",
        "libnozzle1",
        "libstatgrab10",
    ];
    let root = debian::unpacked(
        "stock-corosync",
        || Ok(packages.map(Into::into).into()),
        |_| Ok(()),
    )
    .context("cannot get Debian's corosync; try `apt-get update`")?;
    let libraries = ["usr/lib/x86_64-linux-gnu", "usr/lib"].map(|it| root.join(it));
    Ok(launch
        .env("PATH", root.join("usr/sbin"))
        .env("LD_LIBRARY_PATH", std::env::join_paths(libraries)?))
}

on_both_link_layers!(a_stock_node_keeps_the_ring_on_knet_until_it_is_upgraded);
fn a_stock_node_keeps_the_ring_on_knet_until_it_is_upgraded(layer: LinkLayer) -> Result<()> {
    let lab = three_guests("members", layer).boot()?;
    let cluster = Cluster::new(&lab, config())?;
    let (third, ours) = (cluster.node(3), cluster.node(3).launch());
    cluster.ask(PAIR, Node::start)?;
    cluster.expect_ring(PAIR)?;
    start_load(&cluster, PAIR)?;
    cluster.expect_carrier(PAIR, Carrier::Rdma)?;

    third.start_with(stock(ours.clone())?)?;
    let ring = cluster.expect_ring(ALL)?;
    start_load(&cluster, ALL)?;
    cluster.ask(PAIR, |node| {
        node.expect_log("node 3 does not answer on RDMA")
    })?;
    expect_traffic_on(&cluster, Carrier::Knet)?;
    cluster.reload(ALL, &config())?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    cluster.expect_unchanged(&ring)?;
    let log = third.log()?.to_lowercase();
    for word in ["iba", "rdma", "invalid", "unknown", "retransmit"] {
        assert!(!log.contains(word), "{word:?} is in\n{log}");
    }

    third.stop()?;
    third.start_with(ours)?;
    cluster.expect_ring(ALL)?;
    start_load(&cluster, ALL)?;
    expect_traffic_on(&cluster, Carrier::Rdma)?;

    // As with knet alone, a node that is taken off the list while it runs is shut out.
    cluster.reload(PAIR, &config().listing(PAIR))?;
    cluster.expect_ring(PAIR)?;
    cluster.expect_ring(&[3])?;
    cluster.expect_carrier(PAIR, Carrier::Rdma)?;
    let keys = cluster.node(1).run("corosync-cmapctl -m stats stats.iba")?;
    assert!(
        keys.contains(".node2.") && !keys.contains(".node3."),
        "{keys}"
    );
    third.stop()?;

    cluster.reload(ALL, &config())?;
    third.start()?;
    let ring = cluster.expect_ring(ALL)?;
    start_load(&cluster, ALL)?;
    expect_traffic_on(&cluster, Carrier::Rdma)?;
    cluster.expect_no_harm(ALL, &ring)
}

on_both_link_layers!(the_ring_starts_without_rdma_and_rdma_follows);
fn the_ring_starts_without_rdma_and_rdma_follows(layer: LinkLayer) -> Result<()> {
    let lab = three_guests("boot", layer).subnet_manager(None);
    let lab = lab
        .without(2, Piece::Module)
        .without(3, Piece::Device)
        .boot()?;
    let cluster = Cluster::form(&lab, config())?;
    start_load(&cluster, ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    expect_traffic_on(&cluster, Carrier::Knet)?;
    for number in [2, 3] {
        let log = cluster.node(number).log()?;
        assert_eq!(log.matches("iba:").count(), 1, "{log}");
    }

    lab.guest(2).supply(Piece::Module)?;
    for guest in [lab.guest(2), lab.guest(3)] {
        guest.supply(Piece::Device)?;
        if layer == LinkLayer::InfiniBand {
            guest.supply(Piece::Address)?;
        }
    }
    if layer == LinkLayer::InfiniBand {
        lab.subnet(0).start_master(1, OpenSm::default())?;
    }
    expect_traffic_on(&cluster, Carrier::Rdma)?;
    cluster.expect_no_harm(ALL, &ring)
}
