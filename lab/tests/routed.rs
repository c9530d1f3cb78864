//! RoCE where multicast cannot reach every node: across a router, and on IPv6.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, LinkLayer, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];
const PAIR: &[u8] = &[1, 2];

fn boot(name: &str, fabrics: u8) -> Result<Lab> {
    let lab = Lab::named(name).link_layer(LinkLayer::Roce);
    let lab = lab.guests(3).fabrics(fabrics).boot()?;
    for guest in lab.guests() {
        guest.ports().try_for_each(|port| port.add_ipv6_address())?;
    }
    Ok(lab)
}

/// Only a nodelist, as knet's users write it.
fn no_settings() -> Config {
    Config::new(Transport::Iba).unset("totem.interface")
}

fn expect_a_working_ring(cluster: &Cluster, members: &[u8]) -> Result<()> {
    let ring = cluster.expect_ring(members)?;
    cluster.exchange(members, Load::messages(40).sizes(1..=100_000))?;
    cluster.expect_unchanged(&ring)
}

#[test]
fn a_ring_spans_a_router_on_ipv4_and_sealed_on_ipv6() -> Result<()> {
    let lab = boot("routed", 2)?;
    lab.add_router()?;
    // Nodes 1 and 2 hear each other's multicast, and node 3 is beyond the router.
    for (guest, fabric) in [(1, 0), (2, 0), (3, 1)] {
        lab.guest(guest).port(fabric).route_everything()?;
    }
    let ipv4 = no_settings().moving(3, 1);

    let cluster = Cluster::form(&lab, ipv4.clone())?;
    expect_a_working_ring(&cluster, ALL)?;
    cluster.node(3).stop()?;
    expect_a_working_ring(&cluster, PAIR)?;
    cluster.node(3).start()?;
    expect_a_working_ring(&cluster, ALL)?;
    cluster.ask(ALL, Node::stop)?;

    let cluster = Cluster::new(&lab, ipv4.ipv6().protected())?;
    cluster.install_key()?;
    cluster.start_all()?;
    expect_a_working_ring(&cluster, ALL)
}

#[test]
fn a_ring_forms_on_ipv6_and_takes_back_a_killed_node() -> Result<()> {
    let lab = boot("roce-ipv6", 1)?;
    let cluster = Cluster::form(&lab, no_settings().ipv6())?;
    expect_a_working_ring(&cluster, ALL)?;

    cluster.node(3).kill()?;
    expect_a_working_ring(&cluster, PAIR)?;
    cluster.node(3).start()?;
    expect_a_working_ring(&cluster, ALL)
}
