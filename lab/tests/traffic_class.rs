//! Tokens and data travel in one class, as a capture of the cable shows.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use totemiba_lab::capture::{self, Datagram};
use totemiba_lab::{Cluster, Config, Fault, Lab, LinkLayer, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];
const DEFAULT_DSCP: u8 = 26;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Token,
    MulticastData,
    UnicastData,
    Other,
}

impl Sort {
    fn of(datagram: &Datagram) -> Self {
        // corosync 3's header is a magic number, the version and the type. Only data is split or bundled.
        match (&datagram.payload[..], datagram.is_multicast) {
            ([0x70, 0xC0, 3, 0, ..], _) => Self::Token,
            ([0x70, 0xC0, 3, 1, ..] | [0x45 | 0x4A, ..], true) => Self::MulticastData,
            ([0x70, 0xC0, 3, 1, ..] | [0x45 | 0x4A, ..], false) => Self::UnicastData,
            _ => Self::Other,
        }
    }
}

/// Node 3 hears no multicast, so node 1's cable carries data in both ways.
fn tap_node_1(lab: &Lab) -> Result<PathBuf> {
    lab.inject(Fault::on_fabric(0).to(3).multicast_only())?;
    lab.guest(1).port(0).capture()
}

/// All that is captured in the life of a ring.
fn life_of_a_ring(lab: &Lab, capture: &Path, config: Config) -> Result<Vec<Datagram>> {
    let earlier = capture::datagrams(capture)?.len();
    load_and_stop(&Cluster::form(lab, config)?, capture, earlier)
}

/// Returns all that is captured after the first `earlier` datagrams.
fn load_and_stop(cluster: &Cluster, capture: &Path, earlier: usize) -> Result<Vec<Datagram>> {
    cluster.exchange(ALL, Load::messages(30).sizes(1..=20_000))?;
    cluster.ask(ALL, Node::stop)?;

    let datagrams = capture::datagrams(capture)?.split_off(earlier);
    for sort in [Sort::Token, Sort::MulticastData, Sort::UnicastData] {
        let is_seen = datagrams.iter().any(|it| Sort::of(it) == sort);
        ensure!(is_seen, "the capture has no {sort:?}");
    }
    Ok(datagrams)
}

#[track_caller]
fn assert_all(datagrams: &[Datagram], field: fn(&Datagram) -> Option<u8>, wanted: u8) {
    let mut seen = BTreeMap::<_, BTreeSet<_>>::new();
    for datagram in datagrams {
        let values = seen.entry(Sort::of(datagram)).or_default();
        values.insert(field(datagram));
    }
    let is_wanted = |value: &Option<u8>| *value == Some(wanted);
    assert!(
        !seen.is_empty() && seen.values().flatten().all(is_wanted),
        "all must be {wanted}: {seen:?}"
    );
}

fn dscp(datagram: &Datagram) -> Option<u8> {
    datagram.traffic_class.map(|class| class >> 2)
}

fn roce_with_a_default_class(name: &str) -> Result<Lab> {
    let lab = Lab::named(name)
        .link_layer(LinkLayer::Roce)
        .guests(3)
        .boot()?;
    for guest in lab.guests() {
        // The value stays with the device. The directory would outlive the lab, and pin rdma_cm.
        guest.run(&format!(
            "busybox mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/rdma_cm
            mkdir rxe0; echo {} > rxe0/ports/1/default_roce_tos; rmdir rxe0",
            DEFAULT_DSCP << 2
        ))?;
    }
    Ok(lab)
}

#[test]
fn on_roce_every_datagram_has_the_dscp_of_the_setting() -> Result<()> {
    let lab = roce_with_a_default_class("dscp")?;
    let capture = tap_node_1(&lab)?;
    let unset = Config::new(Transport::Iba);
    let hosts = unset.clone().set("totem.ip_dscp", 34);

    for (config, wanted) in [
        (hosts.clone(), 34),
        (hosts.set("totem.iba_dscp", 46), 46),
        (unset.set("totem.iba_dscp", 0), 0),
    ] {
        assert_all(&life_of_a_ring(&lab, &capture, config)?, dscp, wanted);
    }
    Ok(())
}

#[test]
fn on_roce_with_no_setting_every_datagram_of_a_ring_has_the_class_of_rdma_cm() -> Result<()> {
    let lab = roce_with_a_default_class("default-class")?;
    let capture = tap_node_1(&lab)?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    // A node learns the class from its first route, so its multicasts have none while it is alone.
    let while_forming = capture::datagrams(&capture)?.len();

    let datagrams = load_and_stop(&cluster, &capture, while_forming)?;

    assert_all(&datagrams, dscp, DEFAULT_DSCP);
    Ok(())
}

#[test]
fn on_infiniband_every_datagram_has_the_service_level_of_the_setting() -> Result<()> {
    let lab = Lab::named("service-level").infiniband().guests(3).boot()?;
    let config = Config::new(Transport::Iba)
        .set("totem.iba_service_level", 5)
        .set("totem.iba_dscp", 46);

    let mut datagrams = life_of_a_ring(&lab, &tap_node_1(&lab)?, config)?;

    assert_all(&datagrams, |datagram| datagram.service_level, 5);
    datagrams.retain(|datagram| datagram.traffic_class.is_some());
    assert_all(&datagrams, dscp, 46);
    Ok(())
}
