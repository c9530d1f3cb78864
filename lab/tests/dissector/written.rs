//! The dissector on frames from the library's own writers: the kinds, releases and faults that a
//! short capture lacks.

#[allow(dead_code)]
#[path = "../../../ctl/src/ping/message.rs"]
mod ping;
#[path = "../../../tests/wire/checks/message.rs"]
mod totem;

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use totemiba::fabric::UDP_QKEY;
use totemiba::wire::bundle::Draft;
use totemiba::wire::greeting::Greeting;
use totemiba::wire::heartbeat::Heartbeat;
use totemiba::wire::hello::{Challenge, Hello, Note};
use totemiba::wire::own::Kind;
use totemiba::wire::path_set::PathSet;
use totemiba::wire::probe::{NodeKey, Probe, Reception};
use totemiba::wire::relay::Relayed;
use totemiba::wire::seal::{Protection, Scope, Sealer, Stream};
use totemiba::wire::signal::Signal;
use totemiba::wire::totem::Dialect::{V1, V2, V3};
use totemiba::wire::{address_bytes, fragment, tunnel};
use totemiba_lab::LinkLayer;
use totemiba_lab::capture::{self, Record};

use super::tshark::{self, Packet};
use totem::Body;

const PORT: u16 = 5405;
const MALFORMED: &str = "The frame does not hold what it announces";
const TOKEN: Body = Body::Token { requests: 2 };
/// Where a RoCE frame has its base transport header, and its payload.
const TRANSPORT: usize = 42;
const PAYLOAD: usize = TRANSPORT + 12 + 8;
const CHECKSUM: usize = 4;
/// As Wireshark's window makes them, so that a frame can refer to a later one.
const TWO_FULL_PASSES: [&str; 3] = ["-2", "-Y", "frame"];

/// A packet, and `field=value` for what the dissector must find in it.
type Case = (Record, String);

/// A RoCE frame from queue pair 9 of the node `from`.
fn packet(from: u8, to_qp: u8, q_key: u32, payload: &[u8]) -> Record {
    let end = PAYLOAD + payload.len().next_multiple_of(4) + CHECKSUM;
    let pad_count = (end - CHECKSUM - PAYLOAD - payload.len()) as u8;
    let length_from = |offset| ((end - offset) as u16).to_be_bytes();
    let mut frame = [
        [2; 12].as_slice(),
        &[0x08, 0, 0x45, 0],
        &length_from(14),
        &[0, 0, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, from, 192, 0, 2, 1],
        &[0xC000_u16, 4791].map(u16::to_be_bytes).concat(),
        &length_from(34),
        &[0, 0],
        &[0x64, pad_count << 4, 0xFF, 0xFF, 0, 0, 0, to_qp, 0, 0, 0, 0],
        &[q_key, 9].map(u32::to_be_bytes).concat(),
        payload,
    ]
    .concat();
    frame.resize(end, 0);
    Record {
        frame,
        ..Record::default()
    }
}

fn datagram(payload: &[u8]) -> Record {
    packet(2, 8, UDP_QKEY, payload)
}

fn sidr_reply(private_data: &[u8]) -> Record {
    let mut mad = vec![0; 256];
    mad[..4].copy_from_slice(&[1, 7, 2, 3]);
    mad[17] = 0x18;
    mad[42..44].copy_from_slice(&PORT.to_be_bytes());
    mad[120..][..private_data.len()].copy_from_slice(private_data);
    packet(2, 1, 0x8001_0000, &mad)
}

fn dissect(name: &str, records: &[Record], options: &[&str], fields: &str) -> Result<Vec<Packet>> {
    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dissector-{name}.pcap"));
    capture::write(&file, LinkLayer::Roce, records)?;
    let packets = tshark::read(&file, options, fields)?;
    assert_eq!(packets.len(), records.len());
    Ok(packets)
}

fn assert_found(name: &str, cases: Vec<Case>) -> Result<()> {
    let (records, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let pairs = |text| Vec::from_iter(str::split_whitespace(text).map(|it| it.split_once('=')));
    let expected = Vec::from_iter(expected.iter().map(|text| pairs(text.as_str())));
    let fields = Vec::from_iter(expected.iter().flatten().map(|pair| pair.unwrap().0));
    for (packet, pairs) in dissect(name, &records, &TWO_FULL_PASSES, &fields.join(" "))?
        .iter()
        .zip(expected)
    {
        let summary = packet.get("summary");
        assert!(packet.is_claimed() && !packet.has("remark"), "{packet:?}");
        for (field, value) in pairs.into_iter().flatten() {
            assert_eq!(packet.get(field), value, "{field} of {summary:?}");
        }
    }
    Ok(())
}

fn node(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut frame = Vec::new();
    write(&mut frame);
    frame
}

/// Only the library can fill in a heartbeat, so it reads this one and writes it again.
fn heartbeat(port: u16) -> Vec<u8> {
    let addresses = [node(1), node(2), "2001:db8::1".parse().unwrap()];
    let frame = [
        [0x48, 1, 0x1B, 0xA7, 0, 0, 0b1010_0110, 1].as_slice(),
        &addresses.map(address_bytes).concat(),
        &[11_u32, 12, 13, 0x14].map(u32::to_be_bytes).concat(),
        &[4096_u16, 2048, 1001, 1002, 1003, 1004]
            .map(u16::to_be_bytes)
            .concat(),
        &[2, 0, 0, 1],
        &address_bytes(node(3)),
    ];
    let heartbeat = Heartbeat::decode(&frame.concat(), 0).unwrap().0;
    written(|frame| heartbeat.encode(port, &[node(4).into(), node(5).into()], frame))
}

/// As [`heartbeat`].
fn relayed(flags: u8, message: &[u8]) -> Vec<u8> {
    let nodes = [1, 3, 2].map(node).map(address_bytes).concat();
    let frame = [[0x49, 1, 0x1B, 0xA7, 0, 0, flags, 0].as_slice(), &nodes].concat();
    let (header, _) = Relayed::unwrap(&frame, 0).unwrap();
    written(|frame| header.wrap(PORT, message, frame))
}

fn fragments(message: &[u8], number: u32, room: usize) -> Vec<Vec<u8>> {
    let pieces = fragment::split(message, number, room).unwrap();
    Vec::from_iter(pieces.map(|it| [it.header(PORT).as_slice(), it.piece].concat()))
}

fn data(each: u16, wrapped: Option<bool>) -> Body {
    Body::Data {
        packed: 2,
        each,
        wrapped,
    }
}

fn own_frames() -> Vec<Case> {
    let token = totem::build(V3, false, TOKEN);
    let probe = Probe {
        path: 1,
        up: PathSet::only(1),
        round: 70_000,
        node: node(1).into(),
        alternate: Some(node(101)),
    };
    let reception = Reception {
        multicast: PathSet::BOTH,
        unicast: PathSet::only(0),
    };
    let reports = [
        (NodeKey::from(node(2)), reception),
        (node(3).into(), Reception::default()),
    ];
    let note = Note {
        to: [0xAB; 16],
        challenge: Challenge::new(5 << 32),
        echo: None,
    };
    let hello = Hello {
        unicast_counter: u64::MAX,
        address: "2001:db8::7".parse().unwrap(),
        notes: &[note.encode()],
    };
    let (head, notes) = hello.encode(PORT);
    let scope = Scope {
        port: PORT,
        path: 1,
    };
    let mut sealer = Sealer::new([1; 128].into(), scope, [0xCD; 16]).unwrap();
    let (stream, mut room) = (Stream::Unicast { to: node(2) }, [0; 256]);
    sealer.skip(stream, 77);
    let sealed = sealer.seal(stream, [&token, &[]], &mut room).unwrap();
    let tag = String::from_iter(
        sealed[32 + token.len()..]
            .iter()
            .map(|it| format!("{it:02x}")),
    );
    let ping = ping::Message {
        kind: ping::Kind::MulticastAnswer,
        sender: node(1),
        session: 0xF1,
        sequence: 3,
        ms_to_next: 200,
    };
    let greeting = Greeting {
        protection: Protection::Send,
        mtu: 2048,
    };
    let mut bundle = Draft::with_capacity(0);
    bundle.push(&totem::build(V3, true, data(3, None)));
    bundle.push(&totem::build(V3, false, data(4, None)));
    bundle.end_with(node(2).into(), &token);
    let (noted, session) = ("ab".repeat(16), "cd".repeat(16));

    let case = |frame: &[u8], fields: &str| (datagram(frame), fields.to_owned());
    vec![
        case(
            &Signal::Beacon.encode(PORT),
            "kind=0x40 version=1 port=5405 sender=",
        ),
        case(&Signal::Question.encode(PORT), "kind=0x41"),
        case(
            &Signal::Answer { hears_third: true }.encode(PORT),
            "kind=0x42 answer=1",
        ),
        case(
            &written(|frame| probe.encode(PORT, reports.into_iter(), frame)),
            "kind=0x43 path=1 probe.usable.path0=0 probe.usable.path1=1 round=70000
            probe.node=192.0.2.1 alternate=192.0.2.101 probe.peer=192.0.2.2,192.0.2.3
            probe.multicast=0x03,0x00 probe.unicast=0x01,0x00",
        ),
        case(
            &written(|frame| tunnel::wrap(PORT, node(2).into(), &token, frame)),
            "kind=0x44 tunnel.target=192.0.2.2 totem.token_seq=100 padding=",
        ),
        case(
            &fragments(&token, 0xFFFF_FFFF, 50)[1],
            "kind=0x45 fragment.index=1 fragment.count=3 fragment.number=4294967295
            fragment.length=89 totem.type=",
        ),
        case(
            sealed,
            &format!(
                "kind=0x46 sealed.stream=1 path=1 sealed.session={session} sealed.counter=77
                sealed.tag={tag} totem.type="
            ),
        ),
        case(
            &[&head, notes].concat(),
            &format!(
                "kind=0x47 hello.counter=18446744073709551615 sender= sender6=2001:db8::7
                hello.session={noted} hello.challenge=21474836480 hello.echo=0"
            ),
        ),
        case(
            &heartbeat(PORT),
            "kind=0x48 heartbeat.flags.ask=0 heartbeat.flags.reply=1 heartbeat.flags.test=1
            heartbeat.flags.leaving=0 heartbeat.flags.judged=0 heartbeat.flags.multicast_only=1
            heartbeat.flags.older_node=0 heartbeat.flags.ready=1 path=1 sender=192.0.2.1
            recipient=192.0.2.2 alternate6=2001:db8::1 round=11 heartbeat.round_heard=12
            heartbeat.stamp=13 data_qp=0x00000014 heartbeat.mtu0=4096 heartbeat.mtu1=2048
            heartbeat.unicast0=1001 heartbeat.multicast0=1002 heartbeat.unicast1=1003
            heartbeat.multicast1=1004 heartbeat.beacons=0x02 heartbeat.asked_through=192.0.2.3
            heartbeat.peer=192.0.2.4,192.0.2.5 heartbeat.features.bundles=1",
        ),
        case(
            &relayed(1, &token),
            "kind=0x49 relayed.flags.token=1 relayed.flags.second_leg=0 sender=192.0.2.1
            relay=192.0.2.3 recipient=192.0.2.2 totem.token_seq=100",
        ),
        case(
            &relayed(2, &heartbeat(0)),
            "kind=0x49,0x48 relayed.flags.second_leg=1 port=5405,0 round=11",
        ),
        case(
            bundle.frame(PORT),
            "kind=0x4a bundle.target=192.0.2.2 bundle.token_length=89 totem.type=1,1,0
            totem.packed.length=3,3,4,4 totem.token_seq=100 padding=",
        ),
        case(
            &ping.encode(),
            "ping.kind=3 sender=192.0.2.1 ping.session=0x00000000000000f1 ping.seq=3 ping.next=200",
        ),
        (
            sidr_reply(&greeting.encode()),
            "port=5405 sidr.protection=2 sidr.mtu=2048 sidr.features.heartbeats=0 sender=".into(),
        ),
        (
            sidr_reply(&ping::greeting(1024)),
            "sidr.mtu=1024 sidr.version=".into(),
        ),
    ]
}

/// Each type of message, from each release and in each byte order.
fn totem_messages() -> Vec<Case> {
    let mut cases = Vec::new();
    for (dialect, major) in [(V1, 1), (V2, 2), (V3, 3)] {
        let when_old = |text| if dialect == V3 { "" } else { text };
        let origin = format!(
            "totem.corosync={major} totem.origin=7 totem.origin_address={} totem.origin_address6={}",
            when_old("10.0.0.7"),
            when_old("fd00::7"),
        );
        let ring = format!(
            "totem.ring.rep=7 totem.ring.seq=44 totem.ring.rep_address={}",
            when_old("10.0.0.1")
        );
        let packed = "totem.packed.count=2 totem.packed.length=3,3 \
            totem.packed.message=eeeeee,eeeeee";
        for big_endian in [false, true] {
            let (little, big) = (u8::from(!big_endian), u8::from(big_endian));
            let mut add = |body, fields: &str| {
                let frame = totem::build(dialect, big_endian, body);
                let all = format!("padding= content= {fields}");
                cases.push((datagram(&frame), all));
            };
            add(
                TOKEN,
                &format!(
                    "totem.type=0 totem.little_endian={little} totem.sender=7 totem.seq=9
                    totem.token_seq=100 totem.aru=8 totem.aru_node=7 {ring} totem.requests=2
                    totem.request.ring.seq=44,44 totem.request.seq=0,1"
                ),
            );
            add(
                data(3, None),
                &format!("totem.type=1 {origin} totem.seq=9 totem.origin_seq=3 {ring} {packed}"),
            );
            add(
                data(3, Some(!big_endian)),
                &format!(
                    "totem.encapsulation=1,2 totem.little_endian={little},{big} totem.seq=9,9
                    {packed}"
                ),
            );
            add(Body::MergeDetect, &format!("totem.type=2 {origin} {ring}"));
            let (known, failed, members, visited) = (2, 1, 3, 2);
            add(
                Body::Join { known, failed },
                &format!(
                    "totem.type=3 {origin} totem.join_ring_seq=44 totem.known=7,7 totem.failed=7"
                ),
            );
            add(
                Body::Commit { members, visited },
                &format!(
                    "totem.type=4 totem.corosync={major} totem.token_seq=1 {ring} totem.visited=2
                    totem.member=7,7,7 totem.old.aru=0,0,0"
                ),
            );
            add(Body::HoldCancel, &format!("totem.type=5 {ring}"));
            if dialect != V3 {
                let fields = "totem.ring_number=7 totem.activator=7 totem.type=";
                add(Body::RingTest { activate: false }, &format!("{fields}6"));
                add(Body::RingTest { activate: true }, &format!("{fields}7"));
            }
        }
    }
    cases
}

#[test]
fn it_reads_each_of_our_frames() -> Result<()> {
    let cases = own_frames();
    let is_known = |&kind: &u8| Kind::of(&[kind, 1, 0x1B, 0xA7, 0, 0], 0).is_some();
    for kind in (0..=u8::MAX).filter(is_known) {
        let has_kind = |case: &Case| case.1.starts_with(&format!("kind={kind:#x}"));
        assert!(cases.iter().any(has_kind), "no case has the kind {kind:#x}");
    }
    assert_found("own", cases)
}

#[test]
fn it_reads_totem_of_each_release_in_either_byte_order() -> Result<()> {
    assert_found("totem", totem_messages())
}

#[test]
fn fragments_are_put_together_in_any_order_and_only_with_their_own() -> Result<()> {
    let of = |each| fragments(&totem::build(V3, false, data(each, None)), 5, 100);
    let other = totem::build(V3, true, data(80, None));
    let (ours, others) = (of(80), fragments(&other, 5, 100));
    let relay = fragments(&relayed(0, &totem::build(V2, false, data(9, None))), 6, 120);
    let send = |from, to_qp, fragment: &[u8], fields: &str| {
        (packet(from, to_qp, UDP_QKEY, fragment), fields.to_owned())
    };
    let nothing = "totem.type= fragment.reassembled_in=";
    assert_found(
        "fragments",
        vec![
            send(2, 8, &ours[2], "totem.type= fragment.reassembled_in=7"),
            send(2, 8, &ours[0], "totem.type= fragment.reassembled_in=7"),
            // A repeat, another sender's, a copy for another queue pair, and another message's.
            send(2, 8, &ours[0], "totem.type= fragment.reassembled_in=7"),
            send(3, 8, &others[1], nothing),
            send(2, 9, &others[1], nothing),
            send(2, 8, &of(81)[1], nothing),
            send(
                2,
                8,
                &ours[1],
                &format!(
                    "fragment.frame=1,2,7 totem.seq=9 totem.packed.message={0},{0}",
                    "ee".repeat(80)
                ),
            ),
            send(2, 8, &relay[0], "fragment.reassembled_in=9"),
            send(
                2,
                8,
                &relay[1],
                "kind=0x45,0x49 totem.corosync=2 totem.packed.length=9,9",
            ),
        ],
    )
}

#[test]
fn other_programs_datagrams_are_left_alone() -> Result<()> {
    let changed = |mut frame: Vec<u8>, offset: usize, byte| {
        frame[offset] = byte;
        datagram(&frame)
    };
    let (beacon, token) = (Signal::Beacon.encode(PORT), totem::build(V3, false, TOKEN));
    let ring_test = totem::build(V1, false, Body::RingTest { activate: false });
    // A connection's payload starts where a datagram has its key and its source.
    let mut connected = datagram(&token[8..]);
    connected.frame[TRANSPORT] = 0x04;
    connected.frame[PAYLOAD - 8..PAYLOAD].copy_from_slice(&token[..8]);
    let records = [
        // Our frames under the key of IPoIB, and in a connection.
        packet(2, 8, 0x0B1B, &beacon),
        packet(2, 8, 0x0B1B, &token),
        connected,
        datagram(&[]),
        datagram(&[0; 100]),
        datagram(b"a datagram of udaddy or mckey"),
        changed(beacon.into(), 0, 0x70),
        changed(beacon.into(), 3, 0xA8),
        changed(token.clone(), 2, 4),
        changed(token, 3, 6),
        // The old marker, without an address family in its place, or of the wrong length.
        changed(totem::build(V1, false, TOKEN), 28, 3),
        changed(totem::build(V2, false, Body::MergeDetect), 13, 3),
        datagram(&[ring_test, vec![0; 4]].concat()),
        sidr_reply(&[]),
        sidr_reply(b"TIBB"),
    ];
    for (index, packet) in dissect("foreign", &records, &[], "")?.iter().enumerate() {
        assert!(!packet.is_claimed(), "record {index}: {packet:?}");
    }
    Ok(())
}

#[test]
fn false_counts_and_later_releases_are_named() -> Result<()> {
    let with = |mut frame: Vec<u8>, offset: usize, bytes: &[u8]| {
        frame[offset..][..bytes.len()].copy_from_slice(bytes);
        frame
    };
    let beacon = Vec::from(Signal::Beacon.encode(PORT));
    let token = totem::build(V3, false, TOKEN);
    let piece = fragments(&token, 1, 50).remove(0);
    let wrapped = totem::build(V3, false, data(3, Some(false)));
    let cases = [
        (with(token, 53, &[0xFF; 4]), "Token [malformed]"),
        (with(heartbeat(PORT), 85, &[3]), "Heartbeat [malformed]"),
        (
            with(beacon.clone(), 0, &[0x4A, 1, 0x1B, 0xA7, 0, 0, 0, 9]),
            "Bundle [malformed]",
        ),
        (with(piece.clone(), 7, &[0]), "Fragment [malformed]"),
        (with(piece.clone(), 12, &[0xFF; 4]), "Fragment [malformed]"),
        (fragments(&piece, 2, 100).remove(0), "Fragment [malformed]"),
        (with(wrapped, 45 + 4, &[1]), "Data [malformed]"),
        (with(beacon.clone(), 0, &[0x6F]), "Frame [unknown]"),
        (with(beacon, 1, &[2]), "Frame [unknown]"),
    ];
    let records = cases.each_ref().map(|(frame, _)| datagram(frame));
    for (packet, (_, summary)) in dissect("false", &records, &[], "")?.iter().zip(cases) {
        assert_eq!(packet.get("summary"), summary);
        assert_eq!(
            packet.get("remark") == MALFORMED,
            summary.contains("malformed")
        );
    }
    Ok(())
}

/// [`tshark::read`] fails on any Lua error.
#[test]
fn no_cut_or_altered_frame_raises_an_error() -> Result<()> {
    let mut damaged = Vec::new();
    for (whole, _) in [own_frames(), totem_messages()].concat() {
        let end = whole.frame.len() - CHECKSUM;
        for offset in PAYLOAD..end {
            let mut altered = whole.clone();
            altered.frame[offset] ^= 0xFF;
            damaged.extend([altered, datagram(&whole.frame[PAYLOAD..offset])]);
        }
    }
    let packets = dissect("damaged", &damaged, &[], "")?;
    assert!(packets.iter().any(|it| it.get("remark") == MALFORMED));
    Ok(())
}
