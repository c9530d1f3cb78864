//! Rings on InfiniBand: LIDs, P_Keys and groups come from OpenSM, through the kernel's own stack.

use anyhow::Result;
use totemiba_lab::{Adapter, Cluster, Config, Lab, Load, Node, OpenSm, Speed, Transport};

use crate::ctl::tool;
use crate::peer_status::expect_routes;

const ALL: &[u8] = &[1, 2, 3];
const PAIR: &[u8] = &[1, 2];
const JOINED: &str = "joined multicast group";

fn iba() -> Config {
    Config::new(Transport::Iba)
}

fn expect_a_working_ring(cluster: &Cluster, members: &[u8]) -> Result<()> {
    let ring = cluster.expect_ring(members)?;
    cluster.exchange(members, Load::messages(50).sizes(1..=100_000))?;
    cluster.expect_unchanged(&ring)
}

fn expect_group(lab: &Lab, mgid: &str) -> Result<()> {
    let groups = lab.subnet(0).diagnose(2, "saquery", "-g")?;
    assert!(groups.contains(&format!(".{mgid}\n")), "{groups}");
    Ok(())
}

#[test]
fn plain_protected_and_ipv6_rings_deliver_and_outlive_a_pulled_cable() -> Result<()> {
    let lab = Lab::named("infiniband-rings")
        .infiniband()
        .guests(3)
        .boot()?;
    let cluster = Cluster::new(&lab, iba())?;
    cluster.install_key()?;
    let (node, port) = (cluster.node(3), lab.guest(3).port(0));
    let protected = iba()
        .protected()
        .set("totem.interface.mcastaddr", "239.77.0.2");

    for (config, mgid) in [
        (iba(), "ff12:4001:ffff::f4d:1"),
        (protected, "ff12:4001:ffff::f4d:2"),
        (iba().ipv6(), "ff12:6001:ffff::77:0:1"),
    ] {
        cluster.ask(ALL, |node| node.write_config(&config))?;
        cluster.start_all()?;
        expect_a_working_ring(&cluster, ALL)?;
        node.expect_log("is on softib0 port 1, MTU 4096")?;
        expect_group(&lab, mgid)?;

        node.expect_log_after("is down", || port.pull_cable())?;
        cluster.expect_ring(&[3])?;
        cluster.expect_ring(PAIR)?;
        port.plug_cable()?;
        expect_a_working_ring(&cluster, ALL)?;
        cluster.ask(ALL, Node::stop)?;
    }
    Ok(())
}

#[test]
fn a_ring_keeps_to_its_partition_and_takes_in_a_port_that_is_added_to_it() -> Result<()> {
    let lab = Lab::named("partition")
        .infiniband()
        .guests(3)
        .subnet_manager(None)
        .boot()?;
    let subnet = lab.subnet(0);
    let partition_of = |members: &[u8]| {
        let member = |&guest| format!("{}=full", lab.guest(guest).port(0).guid());
        let members = Vec::from_iter(members.iter().map(member)).join(", ");
        OpenSm::default().partition(&format!("Cluster=0x77, ipoib: {members};"))
    };
    subnet.start_master(1, partition_of(PAIR))?;
    for guest in lab.guests() {
        guest.port(0).move_to_partition(0x8077)?;
    }
    let cluster = Cluster::new(&lab, iba())?;

    cluster.ask(ALL, Node::start)?;
    expect_a_working_ring(&cluster, PAIR)?;
    expect_group(&lab, "ff12:4001:8077::f4d:1")?;
    cluster.node(3).expect_log("10.77.0.3")?;
    assert_eq!(cluster.node(3).times_logged(JOINED)?, 0);

    subnet.replace_master(1, 1, partition_of(ALL))?;
    expect_a_working_ring(&cluster, ALL)
}

#[test]
fn ports_that_are_too_slow_or_too_small_for_the_group_are_members_by_unicast() -> Result<()> {
    const FOUR: &[u8] = &[1, 2, 3, 4];
    let slow = Adapter {
        speed: Speed::Ddr,
        ..Adapter::default()
    };
    let small = Adapter {
        mtu: Some(2048),
        ..Adapter::default()
    };
    let lab = Lab::named("refused-ports").infiniband().guests(4);
    let lab = tool::boot(lab.adapter(3, slow).adapter(4, small))?;
    let transport = Transport::from_env()?;
    let cluster = Cluster::new(&lab, Config::new(transport))?;
    // The first to join fix the group's rate and MTU.
    cluster.ask(PAIR, Node::start)?;
    cluster.expect_ring(PAIR)?;
    if transport == Transport::Iba {
        cluster.ask(PAIR, |node| node.expect_log(JOINED))?;
    }

    cluster.ask(&[3, 4], Node::start)?;

    expect_a_working_ring(&cluster, FOUR)?;
    let carriers = [(2, "multicast"), (3, "unicast"), (4, "unicast")];
    expect_routes(&cluster, 1, "carrier", &carriers)?;
    expect_routes(&cluster, 3, "carrier", &[(1, "unicast"), (4, "unicast")])?;
    expect_routes(&cluster, 1, "datagram_limit", &[(3, 4096), (4, 2048)])?;
    let joins = cluster.ask(&[3, 4], |node| node.times_logged(JOINED))?;
    assert_eq!(joins, [0, 0]);
    Ok(())
}

#[test]
fn two_subnets_stand_in_for_each_other() -> Result<()> {
    let lab = Lab::named("two-subnets")
        .infiniband()
        .guests(3)
        .fabrics(2)
        .boot()?;
    let cluster = Cluster::form(&lab, iba().links(2).set("totem.iba_failback_ms", 100))?;
    cluster.expect_both_paths_armed()?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    let (node, port) = (cluster.node(2), lab.guest(2).port(0));
    node.expect_log("10.77.1.2 is on softib0 port 2")?;

    node.expect_log_after("path 1: now carries the ring", || port.pull_cable())?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    port.plug_cable()?;
    cluster.expect_both_paths_armed()?;

    // Without a manager, a switch that has restarted forwards nothing.
    let subnet = lab.subnet(0);
    let opensm = subnet.kill_manager(1)?;
    node.expect_log_after("path 1: now carries the ring", || subnet.reboot_switch())?;
    cluster.expect_delivery(ALL, ALL, 10)?;
    subnet.start_master(1, opensm)?;
    cluster.expect_both_paths_armed()?;

    cluster.expect_delivery(ALL, ALL, 10)?;
    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)
}
