use totemiba::wire::totem::Dialect::{self, V1, V2, V3};
use totemiba::wire::totem::{ClaimedSender, Limits};

use crate::checks::message::{Body, build};
use crate::checks::totem::{DIALECTS, limits};

fn data(packed: u16, each: u16, wrapped: Option<bool>) -> Body {
    Body::Data {
        packed,
        each,
        wrapped,
    }
}

fn is_sound(dialect: Dialect, frame: &[u8]) -> bool {
    dialect.is_sound(frame, limits(dialect))
}

/// The sizes are those that the hosts' compilers give.
#[test]
fn each_type_needs_exactly_the_length_that_corosync_gives_it() {
    for (body, lengths) in [
        (Body::Token { requests: 0 }, [70, 70, 57]),
        (Body::Token { requests: 30 }, [1090, 1090, 537]),
        (Body::MergeDetect, [82, 83, 29]),
        (
            Body::Join {
                known: 0,
                failed: 1,
            },
            [112, 114, 37],
        ),
        (
            Body::Join {
                known: 384,
                failed: 384,
            },
            [33_860, 34_629, 3105],
        ),
        (
            Body::Commit {
                members: 384,
                visited: 384,
            },
            [33_078, 33_462, 10_793],
        ),
        (Body::HoldCancel, [38, 38, 25]),
    ] {
        for (dialect, len) in DIALECTS.into_iter().zip(lengths) {
            for big_endian in [false, true] {
                let mut frame = build(dialect, big_endian, body);
                assert_eq!(frame.len(), len, "{dialect:?} {body:?}");
                frame.resize(65_537, 0);
                let verdicts =
                    [len - 1, len, len + 40, 65_537].map(|len| is_sound(dialect, &frame[..len]));
                assert_eq!(verdicts, [false, true, true, false], "{dialect:?} {body:?}");
            }
        }
    }
}

#[test]
fn counts_beyond_the_hosts_arrays_are_refused_though_the_length_fits() {
    let small = Limits {
        nodes: 16,
        redundant: false,
        ..limits(V2)
    };
    for body in [
        Body::Token { requests: 31 },
        Body::Join {
            known: 17,
            failed: 0,
        },
        Body::Join {
            known: 1,
            failed: 17,
        },
        Body::Commit {
            members: 17,
            visited: 1,
        },
        Body::Commit {
            members: 0,
            visited: 0,
        },
        Body::Commit {
            members: 3,
            visited: 4,
        },
        Body::RingTest { activate: false },
        data(0, 0, None),
    ] {
        assert!(!V2.is_sound(&build(V2, false, body), small), "{body:?}");
    }
}

#[test]
fn packed_lengths_are_read_in_the_order_of_the_node_that_packed_them() {
    for (outer, wrapped) in [
        (false, None),
        (true, None),
        (false, Some(true)),
        (true, Some(false)),
    ] {
        let frame = build(V1, outer, data(3, 20, wrapped));
        assert!(is_sound(V1, &frame) && !is_sound(V1, &frame[..frame.len() - 1]));
    }
    let mut unmarked = build(V1, false, data(1, 20, Some(false)));
    unmarked[98 + 2] = 0;
    assert!(!is_sound(V1, &unmarked));
}

#[test]
fn a_data_message_leaves_room_for_the_header_that_recovery_adds() {
    for (dialect, most) in [(V1, 9902), (V2, 9901), (V3, 65_491)] {
        for (wrapped, most) in [(None, most), (Some(false), limits(dialect).frame_bytes)] {
            let mut frame = build(dialect, false, data(1, 20, wrapped));
            frame.resize(most + 1, 0);
            assert!(is_sound(dialect, &frame[..most]) && !is_sound(dialect, &frame));
        }
    }
}

/// Two such entries are enough to end a host before 2.4.4.
#[test]
fn a_node_without_an_ip_address_is_refused() {
    let join = Body::Join {
        known: 2,
        failed: 1,
    };
    for (body, family_offset) in [
        (join, 12),
        (join, 68 + 2 * 44 + 4),
        (Body::MergeDetect, 12),
        (data(1, 20, None), 12),
        (
            Body::Commit {
                members: 2,
                visited: 1,
            },
            54 + 44 + 4,
        ),
    ] {
        let mut frame = build(V1, false, body);
        assert_eq!(std::mem::take(&mut frame[family_offset]), 2);
        assert!(!is_sound(V1, &frame), "{body:?}");
    }
}

#[test]
fn another_version_of_corosync_3s_messages_is_refused() {
    let mut frame = build(V3, false, Body::HoldCancel);
    frame[2] = 4;
    assert!(!is_sound(V3, &frame));
}

#[test]
fn a_membership_message_names_its_sender() {
    let address = |text: &str| Some(ClaimedSender::Address(text.parse().unwrap()));
    for big_endian in [false, true] {
        let claimed = |dialect: Dialect, body, ring| {
            dialect.claimed_sender(&build(dialect, big_endian, body), ring)
        };
        assert_eq!(claimed(V1, data(1, 20, None), 0), address("10.0.0.7"));
        assert_eq!(claimed(V2, Body::MergeDetect, 1), address("fd00::7"));
        assert_eq!(
            claimed(V3, Body::MergeDetect, 0),
            Some(ClaimedSender::NodeId(7))
        );
        assert_eq!(claimed(V3, Body::Token { requests: 0 }, 0), None);
    }
}
