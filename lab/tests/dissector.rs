//! The Wireshark dissector, on a capture from the lab.

mod tshark;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Cluster, Config, Lab, LinkLayer, Load, Ring, Transport, capture};

use tshark::Packet;

const BOTH: &[u8] = &[1, 2];
/// Several datagrams, but less than one frame of corosync 3.
const MESSAGE_BYTES: usize = 20_000;
const MESSAGES: u64 = 5;
const BUNDLE: &[u8] = &[0x4A, 1, 0x1B, 0xA7];
const FIELDS: &str = "infiniband.deth.q_key infiniband.bth.destqp kind port sender recipient \
    data_qp heartbeat.mtu0 sidr.mtu sidr.protection fragment.index fragment.count fragment.frame \
    padding totem.corosync totem.type totem.origin totem.seq totem.ring.seq totem.member \
    totem.known totem.packed.length";

#[test]
fn it_reads_a_ring_on_roce() -> Result<()> {
    reads_a_ring("dissector-roce", LinkLayer::Roce)
}

#[test]
fn it_reads_a_ring_on_infiniband() -> Result<()> {
    reads_a_ring("dissector-infiniband", LinkLayer::InfiniBand)
}

fn reads_a_ring(name: &str, link_layer: LinkLayer) -> Result<()> {
    let lab = Lab::named(name).link_layer(link_layer).guests(2).boot()?;
    let growing = lab.guest(1).port(0).capture()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let ring = cluster.start_all()?;
    cluster.exchange(BOTH, Load::messages(MESSAGES).size(MESSAGE_BYTES))?;
    // Bundles begin when the first heartbeats have tested the route.
    wait::until("a bundle", || {
        cluster.exchange(BOTH, Load::messages(MESSAGES).size(100))?;
        let has_one = capture::datagrams(&growing)?
            .iter()
            .any(|it| it.payload.starts_with(BUNDLE));
        Ok(Check::that(has_one, String::new))
    })?;
    cluster.expect_unchanged(&ring)?;
    let addresses = [1, 2].map(|guest| lab.guest(guest).port(0).address().to_string());
    // The capture goes on growing, and is read twice.
    let file = lab.dir().join("ring.pcap");
    fs::copy(&growing, &file)?;

    let packets = tshark::read(&capture::as_on_a_cable(&file, link_layer)?, &["-2"], FIELDS)?;
    let (sidr, datagrams): (Vec<_>, Vec<_>) = (packets.iter())
        .filter(|packet| packet.is_claimed())
        .partition(|packet| packet.has("sidr.mtu"));

    assert_eq!(datagrams.len(), capture::datagrams(&file)?.len());
    assert_eq!(values(&datagrams, "infiniband.deth.q_key").len(), 1);
    assert_eq!(values(&datagrams, "remark"), [""].into());
    assert_eq!(values(&sidr, "remark"), [""].into());
    heartbeats_go_where_sidr_said(&sidr, &having(&datagrams, "kind", "0x48"), &addresses);
    totem_tells_of(&ring, &datagrams);
    assert!(values(&having(&datagrams, "kind", "0x4a"), "totem.type").contains("1,0"));
    every_split_message_is_whole(&having(&datagrams, "kind", "0x45"));
    Ok(())
}

fn heartbeats_go_where_sidr_said(sidr: &[&Packet], heartbeats: &[&Packet], nodes: &[String; 2]) {
    for (field, value) in [
        ("port", "5405"),
        ("sidr.mtu", "4096"),
        ("sidr.protection", "0"),
    ] {
        assert_eq!(values(sidr, field), [value].into(), "{field}");
    }
    let expected = ["SIDR reply, MTU 4096", "SIDR request, MTU 4096"];
    assert_eq!(values(sidr, "summary"), expected.into());

    assert_eq!(values(heartbeats, "port"), ["5405"].into());
    assert_eq!(values(heartbeats, "heartbeat.mtu0"), ["4096"].into());
    for (node, peer) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
        let to_node = having(heartbeats, "recipient", node);
        assert_eq!(values(&to_node, "sender"), [peer.as_str()].into());
        // Wireshark itself reads the transport header, and prints a queue pair with fewer digits.
        let announced = values(&having(sidr, "sender", node), "data_qp");
        let announced = announced.iter().map(|qp| qp.replacen("0x00", "0x", 1));
        let addressed = values(&to_node, "infiniband.bth.destqp");
        assert_eq!(Vec::from_iter(announced), Vec::from_iter(addressed));
    }
}

fn totem_tells_of(ring: &Ring, datagrams: &[&Packet]) {
    let joins = having(datagrams, "totem.type", "3");
    assert!(values(&joins, "totem.known").contains("1,2"));

    let in_ring = having(datagrams, "totem.ring.seq", &ring.sequence.to_string());
    let [tokens, data, commits] = ["0", "1", "4"].map(|it| having(&in_ring, "totem.type", it));
    let majors = values(&in_ring, "totem.corosync").into_iter();
    assert_eq!(
        BTreeSet::from_iter(majors.flat_map(|it| it.split(','))),
        ["3"].into()
    );
    assert_eq!(values(&commits, "totem.member"), ["1,2"].into());
    // Each message's lengths add up to its datagram's, which the pad bytes would spoil.
    assert_eq!(values(&data, "padding"), [""].into());

    let numbers = |packets| {
        let seqs = values(packets, "totem.seq").into_iter();
        BTreeSet::from_iter(seqs.flat_map(|seq| seq.split(',').next()?.parse::<u64>().ok()))
    };
    let last = *numbers(&tokens).last().expect("the ring has no token");
    assert!(last > MESSAGES && numbers(&data).is_superset(&(1..=last).collect()));

    let mut load = BTreeMap::new();
    for message in data {
        let lengths = message.get("totem.packed.length").split(',');
        let bytes: usize = lengths.flat_map(str::parse::<usize>).sum();
        load.insert(
            (message.get("totem.origin"), message.get("totem.seq")),
            bytes,
        );
    }
    for node in ["1", "2"] {
        let sent = load.iter().filter(|((origin, _), _)| *origin == node);
        assert!(sent.map(|it| it.1).sum::<usize>() > MESSAGES as usize * MESSAGE_BYTES);
    }
}

fn every_split_message_is_whole(fragments: &[&Packet]) {
    let whole = having(fragments, "totem.type", "1");
    assert!(!whole.is_empty());
    assert_eq!(whole.len(), having(fragments, "fragment.index", "0").len());
    for last in whole {
        let frames = last.get("fragment.frame").split(',').count();
        assert_eq!(frames.to_string(), last.get("fragment.count"));
    }
}

/// Those in which the field first has this value. What a frame wraps may have it again.
fn having<'a>(packets: &[&'a Packet], field: &str, value: &str) -> Vec<&'a Packet> {
    let matches = |packet: &&Packet| packet.get(field).split(',').next() == Some(value);
    packets.iter().copied().filter(matches).collect()
}

fn values<'a>(packets: &[&'a Packet], field: &str) -> BTreeSet<&'a str> {
    packets.iter().map(|packet| packet.get(field)).collect()
}
