//! RDMA beside knet, with knet on an Ethernet of its own.

mod faults;
mod members;
mod reloads;
mod tools;

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use totemiba_lab::{
    Carrier, Cluster, Config, Lab, LabBuilder, LinkLayer, Load, Node, Ring, Transport,
};

use crate::ctl::tool;

const ALL: &[u8] = &[1, 2, 3];

fn three_guests(name: &str, layer: LinkLayer) -> LabBuilder {
    let name = format!("beside-knet-{name}-{}", layer.name());
    Lab::named(&name)
        .guests(3)
        .link_layer(layer)
        .with_ethernet()
}

/// As knet's users write it: with no `interface` section.
fn config() -> Config {
    Config::new(Transport::BesideKnet).unset("totem.interface")
}

fn knet_alone() -> Config {
    config().unset("totem.iba_link")
}

/// Messages of every size up to several frames, at a rate that leaves the guests some time.
fn start_load(cluster: &Cluster, members: &[u8]) -> Result<()> {
    let load = Load::steady().sizes(1..=100_000);
    cluster.start_load(members, load.paced(Duration::from_millis(30)))?;
    cluster.expect_delivery(members, members, 10)
}

fn loaded_on_rdma(lab: &Lab, config: Config) -> Result<(Cluster<'_>, Ring)> {
    let cluster = Cluster::form(lab, config)?;
    start_load(&cluster, ALL)?;
    cluster.expect_carrier(ALL, Carrier::Rdma)?;
    let ring = cluster.expect_ring(ALL)?;
    Ok((cluster, ring))
}

/// The values of these keys of the stats map.
fn statistics<const N: usize>(node: &Node, keys: [&str; N]) -> Result<[u64; N]> {
    let lines = node.run(&format!("corosync-cmapctl -m stats -g {}", keys.join(" ")))?;
    let values = lines
        .lines()
        .filter_map(|line| line.rsplit(' ').next()?.parse().ok());
    let values = Vec::from_iter(values).try_into();
    values.map_err(|_| anyhow::anyhow!("not all of {keys:?} are in {lines:?}"))
}

/// Expects the load to take `carrier` by the counters of both, whatever the log says.
fn expect_traffic_on(cluster: &Cluster, carrier: Carrier) -> Result<()> {
    cluster.expect_carrier(ALL, carrier)?;
    let keys = [
        "stats.srp.mcast_tx",
        "stats.knet.node1.link0.tx_data_packets",
    ];
    let before = statistics(cluster.node(2), keys)?;
    cluster.expect_delivery(ALL, ALL, 30)?;
    let after = statistics(cluster.node(2), keys)?;
    let [sent, by_knet] = [0, 1].map(|index| after[index] - before[index]);
    ensure!(
        (by_knet >= sent) == (carrier == Carrier::Knet),
        "knet has sent {by_knet} packets for {sent} messages, on {carrier:?}"
    );
    Ok(())
}

/// What `totemiba-ctl status` says of the carrier.
fn carrier_status(node: &Node) -> Result<Value> {
    let (_, mut status) = tool::ask(node, "totemiba-ctl status --json")?;
    Ok(status["rings"][0]["beside_knet"].take())
}

#[test]
fn the_only_link_carries_knets_largest_frames_at_the_smallest_usual_mtu() -> Result<()> {
    let lab = Lab::named("beside-knet-small-mtu")
        .guests(3)
        .link_mtu(1500)
        .boot()?;
    let config = Config::new(Transport::Knet)
        .protected()
        .set("totem.iba_link", 0);
    let cluster = Cluster::new(&lab, config)?;
    cluster.install_key()?;
    cluster.start_all()?;
    cluster.expect_carrier(ALL, Carrier::Rdma)?;
    let sent = || statistics(cluster.node(2), ["stats.iba.link0.frames_sent"]);
    let [before] = sent()?;
    // With more in flight, an emulated guest takes so long to open them that knet is quicker.
    cluster.exchange(ALL, Load::messages(60).size(100_000).in_flight(1))?;
    let [after] = sent()?;
    ensure!(
        after - before > 5000,
        "only {} datagrams were sent",
        after - before
    );
    Ok(())
}

/// Makes a test for each link layer of a function that takes one.
macro_rules! on_both_link_layers {
    ($scenario:ident) => {
        mod $scenario {
            use totemiba_lab::LinkLayer;

            #[test]
            fn on_roce() -> anyhow::Result<()> {
                super::$scenario(LinkLayer::Roce)
            }

            #[test]
            fn on_infiniband() -> anyhow::Result<()> {
                super::$scenario(LinkLayer::InfiniBand)
            }
        }
    };
}
use on_both_link_layers;
