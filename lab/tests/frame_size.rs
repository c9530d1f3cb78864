//! Datagrams are fitted to each route, whatever its MTU.

use std::time::Duration;

use anyhow::{Result, ensure};
use totemiba_lab::{Cluster, Config, Fault, Lab, Load, Transport, capture};

use crate::ctl::tool;
use crate::peer_status::{expect_routes, expect_sound};
use crate::trials::{ALL, TOKEN_TIMEOUT, Trials};

const BOTH: &[u8] = &[1, 2];
const LIMIT: &str = "datagram_limit";

/// Slow enough for emulated guests even in the smallest datagrams.
fn large_messages() -> Load {
    let pause = Duration::from_millis(50);
    Load::continuous().size(20_000).paced(pause)
}

#[test]
fn megabyte_messages_cross_plain_ethernet_through_a_death_under_loss() -> Result<()> {
    let lab = Lab::named("plain-ethernet")
        .guests(3)
        .link_mtu(1500)
        .boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    cluster.node(1).expect_log("MTU 1024")?;

    lab.inject(Fault::on_fabric(0).percent(2))?;
    cluster.start_load(ALL, Load::continuous().size(1_000_000).in_flight(1))?;
    cluster.expect_delivery(ALL, ALL, 1)?;
    lab.guest(3).halt()?;

    cluster.expect_ring(BOTH)?;
    cluster.expect_delivery(BOTH, BOTH, 2)?;
    cluster.stop_load(BOTH)?;
    assert!(lab.dropped_frames()? > 100);
    Ok(())
}

#[test]
fn ports_with_different_mtus_work_together_with_no_setting() -> Result<()> {
    let lab = tool::boot(Lab::named("mixed-mtus").guests(3))?;
    for (guest, mtu) in [(2, 2200), (3, 1500)] {
        lab.guest(guest)
            .run(&format!("ip link set eth0 mtu {mtu}"))?;
        // A virtual interface takes frames above its MTU, which a real one does not.
        lab.inject(Fault::on_fabric(0).to(guest).larger_than(mtu))?;
    }
    let cluster = Cluster::new(&lab, Config::new(Transport::from_env()?))?;
    let ring = cluster.start_all()?;

    cluster.exchange(ALL, Load::messages(50).sizes(1..=200_000))?;

    cluster.expect_unchanged(&ring)?;
    // One multicast serves both peers, so it must fit the smaller port while that one is there.
    expect_routes(&cluster, 1, LIMIT, &[(2, 1024), (3, 1024)])?;
    cluster.node(3).stop()?;
    cluster.expect_ring(BOTH)?;
    expect_routes(&cluster, 1, LIMIT, &[(2, 2048)])?;
    cluster.exchange(BOTH, Load::messages(50).sizes(1..=200_000))?;
    let advice = cluster.ask(ALL, |node| node.times_logged("iba_mtu"))?;
    assert_eq!(advice, [0, 0, 0]);
    Ok(())
}

#[test]
fn iba_mtu_caps_the_datagrams_of_a_node() -> Result<()> {
    let lab = Lab::named("capped-mtu").guests(2).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    cluster.node(1).set_ours("iba_mtu", 2048)?;
    lab.inject(Fault::on_fabric(0).from(1).larger_than(2200))?;
    cluster.start_all()?;

    cluster.exchange(BOTH, Load::messages(50).sizes(1..=200_000))?;

    assert_eq!(lab.dropped_frames()?, 0);
    Ok(())
}

#[test]
fn datagrams_shrink_while_the_only_link_drops_large_frames() -> Result<()> {
    let lab = tool::boot(Lab::named("large-frames-lost").guests(3))?;
    let cluster = Cluster::form(&lab, Config::new(Transport::from_env()?))?;
    let mut trials = Trials::under(large_messages(), &lab, &cluster)?;
    let fault = Fault::on_fabric(0).larger_than(1500);

    trials.ride_out(
        "The only link drops frames over 1500 bytes",
        TOKEN_TIMEOUT,
        || lab.inject(fault),
        || expect_routes(&cluster, 1, LIMIT, &[(2, 1024), (3, 1024)]),
    )?;
    trials.finish()?;
    expect_sound(&cluster, ALL)?;

    // Not only the status has grown: the data is in large datagrams again.
    if Transport::from_env()? == Transport::Iba {
        let file = lab.guest(1).port(0).capture()?;
        cluster.exchange(ALL, Load::messages(50).size(20_000))?;
        let mut large = capture::datagrams(&file)?;
        large.retain(|datagram| datagram.payload.len() > 4000);
        assert!(large.len() >= 3 * 50 * 4, "only {} are large", large.len());
    }
    Ok(())
}

#[test]
fn the_ring_leaves_a_link_that_drops_large_frames() -> Result<()> {
    let lab = Lab::named("large-frames-lost-on-one-link");
    let lab = lab.guests(3).fabrics(2).boot()?;
    let transport = Transport::from_env()?;
    let cluster = Cluster::form(&lab, Config::new(transport).links(2))?;
    let is_ours = transport == Transport::Iba;
    if is_ours {
        cluster.expect_both_paths_armed()?;
    }
    let mut trials = Trials::under(large_messages(), &lab, &cluster)?;
    let moves = || cluster.ask(ALL, |node| node.times_logged("path 1: now carries"));
    let before = moves()?;

    trials.ride_out(
        "Link 0 of two drops frames over 1500 bytes",
        Duration::from_secs(3),
        || lab.inject(Fault::on_fabric(0).larger_than(1500)),
        || {
            let once_more: Vec<_> = before.iter().map(|moves| moves + 1).collect();
            let moves = moves()?;
            ensure!(
                !is_ours || moves == once_more,
                "{moves:?} moves after {before:?}"
            );
            Ok(())
        },
    )?;
    trials.finish()?;
    if is_ours {
        cluster.expect_both_paths_armed()?;
    }
    Ok(())
}

#[test]
fn a_ring_goes_on_when_its_ports_shrink() -> Result<()> {
    let lab = Lab::named("shrinking-mtu").guests(2).boot()?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;

    cluster.ask(BOTH, |node| node.run("ip link set eth0 mtu 1500"))?;

    cluster.exchange(BOTH, Load::messages(50).sizes(1..=200_000))?;
    cluster.node(1).expect_log("MTU 1024").map(drop)
}
