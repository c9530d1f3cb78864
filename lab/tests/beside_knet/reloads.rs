//! What a reload can change under load, with no new membership.

use std::fs;

use anyhow::Result;
use serde_json::json;
use totemiba_lab::{Carrier, Cluster, LinkLayer, Node};

use super::{
    ALL, carrier_status, config, expect_traffic_on, knet_alone, on_both_link_layers, start_load,
    three_guests,
};
use crate::ctl::tool;
use crate::protection::count_readable;

fn expect_no_trace_of_rdma(node: &Node) -> Result<()> {
    let traces = node.run(&format!(
        "corosync-cmapctl -m stats stats.iba || true
        ls /run/totemiba 2> /dev/null || true
        grep -h totemiba /proc/{}/task/*/comm || true",
        node.pid()?
    ))?;
    assert_eq!(traces, "");
    Ok(())
}

on_both_link_layers!(the_key_comes_and_goes_and_crypto_changes);
fn the_key_comes_and_goes_and_crypto_changes(layer: LinkLayer) -> Result<()> {
    let lab = tool::boot(three_guests("reloads", layer))?;
    // The first reload adds the link as well as the key.
    let cluster = Cluster::form(&lab, knet_alone().links(1))?;
    let (node, capture) = (cluster.node(2), lab.guest(2).port(0).capture()?);
    start_load(&cluster, ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    expect_no_trace_of_rdma(node)?;
    assert_eq!(node.times_logged("iba")?, 0);

    cluster.reload(ALL, &config())?;
    expect_traffic_on(&cluster, Carrier::Rdma)?;
    assert!(count_readable(&fs::read(&capture)?) >= 10);

    cluster.reload(ALL, &knet_alone())?;
    expect_traffic_on(&cluster, Carrier::Knet)?;
    expect_no_trace_of_rdma(node)?;

    for (key, value, complaint) in [
        (
            "iba_link",
            "ib0",
            "iba_link is \"ib0\", but must be the number of a knet link",
        ),
        (
            "iba_link",
            "5",
            "iba_link is 5, but this node has no ring5_addr",
        ),
        ("iba_link", "0", "has no RDMA device"),
        ("iba_mtu", "1500", "iba_mtu is \"1500\", but must be"),
    ] {
        let before = node.times_logged("iba:")?;
        cluster.reload(ALL, &config().set(&format!("totem.{key}"), value))?;
        node.expect_log(complaint)?;
        let reason = &carrier_status(node)?["reason"];
        assert!(tool::says(&reason["message"], complaint), "{reason}");
        assert_eq!(node.times_logged("iba:")?, before + 1);
    }

    cluster.reload(ALL, &config())?;
    cluster.expect_carrier(ALL, Carrier::Rdma)?;
    let reopen = |config| {
        let line = Carrier::Rdma.line();
        node.expect_log_after(line, || cluster.reload(ALL, config))?;
        expect_traffic_on(&cluster, Carrier::Rdma)
    };
    // Plaintext must end with the reload, and not only once RDMA has the key.
    let protected = config().protected();
    cluster.install_key()?;
    node.expect_log_after("crypto reconfigured", || cluster.reload(ALL, &protected))?;
    cluster.ask(ALL, |node| node.expect_log("crypto reconfigured"))?;
    let start = fs::read(&capture)?.len();
    expect_traffic_on(&cluster, Carrier::Rdma)?;

    cluster.ask(ALL, |node| node.install_key(2))?;
    reopen(&protected)?;

    // Our cipher is not knet's, so RDMA goes on.
    let changes = carrier_status(node)?["changes"].take();
    let other_cipher = protected.clone().set("totem.crypto_cipher", "aes128");
    node.expect_log_after("aes128", || cluster.reload(ALL, &other_cipher))?;
    expect_traffic_on(&cluster, Carrier::Rdma)?;
    let status = carrier_status(node)?;
    assert_eq!(
        json!([status["carrier"], status["changes"]]),
        json!(["rdma", changes])
    );

    let sealed = &fs::read(&capture)?[start..];
    assert!(sealed.len() > 1_000_000, "only {} bytes", sealed.len());
    assert_eq!(count_readable(sealed), 0);
    cluster.expect_no_harm(ALL, &ring)?;
    cluster.nodes().iter().try_for_each(Node::stop)
}
