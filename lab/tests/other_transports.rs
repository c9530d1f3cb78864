//! The patch that adds our transport leaves corosync's own working.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Transport};

/// `title` is what corosync calls the transport in its log.
fn two_nodes_exchange_messages_and_part(transport: Transport, title: &str) -> Result<()> {
    let lab = Lab::named(transport.name()).guests(2).boot()?;
    let cluster = Cluster::form(&lab, Config::new(transport))?;
    cluster
        .node(1)
        .expect_log(&format!("Initializing transport ({title})"))?;
    cluster.exchange(&[1, 2], Load::messages(200).sizes(1..=100_000))?;

    cluster.node(2).stop()?;
    cluster.expect_ring(&[1])?;
    Ok(())
}

#[test]
fn knet_still_works() -> Result<()> {
    two_nodes_exchange_messages_and_part(Transport::Knet, "Kronosnet")
}

#[test]
fn udp_still_works() -> Result<()> {
    two_nodes_exchange_messages_and_part(Transport::Udp, "UDP/IP Multicast")
}

#[test]
fn udpu_still_works() -> Result<()> {
    two_nodes_exchange_messages_and_part(Transport::Udpu, "UDP/IP Unicast")
}
