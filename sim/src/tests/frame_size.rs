//! Any message gets through any port.

use totemiba::ring::Outgoing;

use super::prelude::*;
use crate::host::Load;
use crate::totem::{Commit, Message};

fn net_mtu(story: &Story) -> u32 {
    story.process(A).driver.net_mtu()
}

#[test]
fn the_default_netmtu_works_on_every_port_with_bare_frames() {
    for (mtu, expected) in [(1024, 826), (2048, 1401), (4096, 1401)] {
        let mut setup = Setup::new(Roce, 2);
        setup.traits.mtu = mtu;
        let mut story = Story::idle(setup);
        assert_eq!(net_mtu(&story), expected);
        let sent = story.capture(|story| {
            story.with_host(A, |host| host.send_test_multicast());
            story.assert_undisturbed();
        });
        assert!(
            sent.iter()
                .all(|it| Kind::of(&it.payload, MCASTPORT).is_none())
        );
        assert!(story.host(B).heard.get().contains(1));
    }
}

/// All 384 nodes run and send. Only three receive the joins, to keep the test fast.
#[test]
fn the_joins_and_the_commit_token_of_384_nodes_get_through_a_1024_byte_port_under_loss() {
    let mut story = Story::new(old_nodes(scripted(Setup::new(Roce, 384))));
    story.start_all();
    story.run(100);
    story
        .everyone()
        .skip(3)
        .for_each(|id| story.cause(Eviction(story.port(id))));
    story.inject(Loss(0, 5));
    story.inject(Reordering(0));

    let (mut heard, everyones_join) = ([Nodes::default(); 3], join(384));
    for round in 0.. {
        assert!(round < 30, "some joins never arrive");
        for id in story.everyone() {
            story.perform(id, Action::Multicast(everyones_join.clone()));
            story.run_for(us(200)).unwrap();
        }
        for (id, heard) in heard.iter_mut().enumerate() {
            for (_, message) in story.host(id).received.take() {
                assert_eq!(message.body, everyones_join);
                *heard = *heard | Nodes::only(message.sender);
            }
        }
        if heard.iter().all(|nodes| nodes.count() == 384) {
            break;
        }
    }

    for id in story.everyone() {
        let commit = Body::Commit(Commit {
            members: (1..=384).collect(),
            visited: id as u32 + 1,
            ..Commit::default()
        });
        let next = (id + 1) % 384;
        story.perform(id, Action::SetTarget(next as u32 + 1));
        let arrived = (0..100).any(|_| {
            story.perform(id, Action::SendToken(Some(commit.clone())));
            story.run(50);
            story.received(next).contains(&commit)
        });
        assert!(arrived, "the commit token stops at member {id}");
    }
}

#[test]
fn totem_forms_a_ring_whose_joins_and_commit_token_do_not_fit_the_port() {
    let mut story = Story::idle(Setup::new(Roce, 23));
    story.assert_undisturbed();
}

#[test]
fn a_port_that_appears_late_is_assumed_to_be_small() {
    let mut story = Story::new(Setup::new(InfiniBand, 2));
    story.inject(CableOut(story.port(A)));
    story.start_all();
    story.run(100);
    story.heal(CableOut(story.port(A)));
    story.settle();
    assert_eq!(net_mtu(&story), 826);
    story.assert_undisturbed();
}

#[test]
fn ports_that_shrink_without_an_event_split_their_frames_until_they_grow_again() {
    for personality in FABRICS {
        let mut story = Story::idle(Setup::new(personality, 3));
        let (mtu, faults) = (story.setup.traits.mtu, story.on_every_port(MtuHalved));
        story.load(usize::MAX);
        story.suffer(&faults, 1500);
        assert!(story.all(|id| story.status(id).port_mtu() == Some(mtu / 2)));
        assert_ms(story.longest_gap(), ..700);
        story.until(510, |it| it.all(|id| it.status(id).port_mtu() == Some(mtu)));
        story.assert_undisturbed();
    }
}

#[test]
fn a_node_of_the_first_release_with_a_larger_mtu_is_named_with_the_value_to_set() {
    let mut story = Story::new(Setup {
        first_release: Nodes::only(1),
        ..Setup::new(Roce, 2)
    });
    story.inject(MtuHalved(story.port(B)));
    story.start_all();
    story.until_whole(1000);
    assert_eq!(
        story.logged(B, "10.0.0.1 has MTU 1024 and this node has 512"),
        1
    );
    assert_eq!(story.logged(B, "set iba_mtu: 512 there"), 1);
}

#[test]
fn large_frames_survive_loss_and_reordering() {
    for protection in [Protection::Off, Protection::Require] {
        let mut story = Story::idle(Setup {
            family: Family::V3,
            large_frames: true,
            protection,
            ..Setup::new(Roce, 3)
        });
        assert!(net_mtu(&story) > 15_000);
        story.set_load(
            A,
            Some(Load {
                period: ms(100),
                burst: 17,
                payload_bytes: usize::MAX,
            }),
        );
        story.suffer(&[Loss(0, 5), Reordering(0), Duplication(0)], 1000);
        assert!(story.drops(B, DropCause::Incomplete) > 0);
        story.assert_undisturbed();
    }
}

#[test]
fn a_message_that_no_peer_could_take_is_refused() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 1)));
    let driver = story.process(A).driver.clone();
    for kind in [Outgoing::Multicast, Outgoing::Token] {
        assert!(!driver.send(kind, &[0; 10_001]));
    }
    assert_eq!(
        (
            story.drops(A, DropCause::Oversize),
            story.status(A).counters.drops.total()
        ),
        (2, 2)
    );
    story.run(5);
    assert_eq!(story.status(A).counters.frames_sent, 0);
}

/// The datagrams of `count` messages from A, each of two fragments, that B has not been given.
fn fragments(story: &mut Story, count: usize) -> Vec<Vec<u8>> {
    let sent = story.capture(|story| {
        (0..count).for_each(|_| story.perform(A, Action::Multicast(data(A, 1500))));
        story.suffer(&[Deaf(story.port(B))], 5);
    });
    sent.into_iter().map(|it| it.payload).collect()
}

/// Counts the messages that a datagram completes. It reaches both of B's queue pairs.
fn arrives(story: &mut Story, datagram: &[u8]) -> usize {
    let port = story.port(B);
    story.send_from_stranger(port, datagram);
    story.run(1);
    story.received(B).len()
}

#[test]
fn a_message_is_not_finished_after_a_second() {
    for (pause, delivered) in [(990, 2), (1000, 0)] {
        let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
        let pieces = fragments(&mut story, 1);
        assert_eq!(arrives(&mut story, &pieces[0]), 0);
        story.run(pause);
        assert_eq!(arrives(&mut story, &pieces[1]), delivered);
    }
}

#[test]
fn partial_messages_are_bounded_in_number_and_can_be_evicted_after_50_ms() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    let pieces = fragments(&mut story, 41);
    for message in pieces.chunks(2).take(40) {
        arrives(&mut story, &message[0]);
    }
    // There is room for 4 partial tokens and 32 partial multicasts.
    assert_eq!(story.drops(B, DropCause::NoBuffer), (40 - 4) + (40 - 32));
    assert_eq!(arrives(&mut story, &pieces[1]), 2);
    story.run(50);
    assert_eq!(
        [80, 81].map(|index| arrives(&mut story, &pieces[index])),
        [0, 2]
    );
    assert_eq!(story.drops(B, DropCause::Incomplete), 3 + 31);
}

#[test]
fn the_largest_frame_fills_16_datagrams_of_the_largest_port() {
    for protection in [Protection::Off, Protection::Require] {
        let mut setup = Setup {
            family: Family::V3,
            large_frames: true,
            protection,
            ..Setup::new(InfiniBand, 2)
        };
        setup.traits.mtu = 4096;
        let mut story = Story::idle(scripted(setup));
        // A new session's first frame only starts the handshake.
        story.perform(A, Action::Multicast(join(2)));
        story.run(50);
        story.received(B);
        let recovered = data(A, net_mtu(&story) as usize + Family::V3.data_header_bytes());
        let sent = story.capture(|story| {
            story.perform(A, Action::Multicast(recovered.clone()));
            story.run_for(us(600)).unwrap();
        });
        assert_eq!(
            sent.iter().filter(|it| it.payload.len() == 4096).count(),
            16
        );
        assert!(story.received(B) == [recovered]);
    }
}

#[test]
fn a_burst_that_is_longer_than_the_send_queue_drops_only_the_rest() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    story.with_host(A, |host| {
        (0..202).for_each(|_| host.perform(Action::BatchedMulticast(data(A, 10))))
    });
    let path = story.process(A).path(0);
    let posts = story.world().paths[path].posts;
    assert_eq!((posts, story.status(A).counters.frames_sent), (1, 201));
    story.run(5);
    assert_eq!(story.received(B).len(), 201);
    assert_eq!(story.drops(A, DropCause::SendQueue), 1);
}

#[test]
fn a_ports_new_mtu_is_logged() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 1)));
    story.cause(FalseAlarm(story.port(A), PortChange::Gid));
    story.suffer(&[MtuHalved(story.port(A))], 5);
    assert_eq!(story.log(A), ["10.0.0.1 is on sim0 port 1, MTU 1024"]);
}

#[test]
fn a_join_may_be_as_long_as_the_hosts_buffer() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    // The simulated hosts cannot decode a padded message.
    story.ledgers[0].borrow_mut().has_strangers = true;
    let message = Message {
        sender: 1,
        body: join(2),
    };
    let mut frame = message.encode(Family::V2, &|node| story.setup.address(0, node));
    frame.resize(40_000, 0);
    assert!(story.process(A).driver.send(Outgoing::Multicast, &frame));
    story.run(5);
    assert_eq!(story.host(B).frames.get(), 1);
}
