//! A protected ring among outsiders, and the switch to protection.

use super::prelude::*;

fn protected() -> Setup {
    Setup {
        protection: Protection::Require,
        ..Setup::new(InfiniBand, 3)
    }
}

#[test]
fn every_datagram_is_sealed_probes_and_fragments_too() {
    let mut story = Story::new(Setup {
        large_frames: true,
        layout: Layout::TwoPaths(Cabling::Apart, LinkMode::Passive),
        ..protected()
    });
    let sent = story.capture(|story| {
        story.settle();
        story.assert_undisturbed();
    });
    assert!(
        sent.iter()
            .all(|it| Kind::of(&it.payload, MCASTPORT) == Some(Kind::Sealed))
    );
}

#[test]
fn recorded_altered_cut_and_plain_frames_are_counted_and_never_delivered() {
    let mut story = Story::idle(scripted(protected()));
    let multicast = |story: &mut Story| {
        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(20);
    };
    story.run(100);
    let frame = story.capture(multicast).remove(0).payload;
    assert_eq!(story.received(B).len(), 1);
    let mut altered = frame.clone();
    altered[40] ^= 1;
    for (victim, frame, cause) in [
        (B, &frame[..], DropCause::Replayed),
        (A, &frame, DropCause::Replayed),
        (B, &altered, DropCause::Forged),
        (B, &frame[..frame.len() - 1], DropCause::Forged),
        (B, &[3, 0, 0x22, 0xff, 1, 0, 0, 0], DropCause::Plaintext),
    ] {
        story.received(victim);
        let (port, before) = (story.port(victim), story.drops(victim, cause));
        story.send_from_stranger(port, frame);
        story.run(1);
        assert!(story.drops(victim, cause) > before, "{cause:?}");
        assert_eq!(story.received(victim), []);
    }
}

#[test]
fn a_node_with_the_wrong_key_stays_out_and_both_sides_say_why_once_a_minute() {
    let mut story = Story::new(protected());
    story.members[C].config.keys.as_mut().unwrap().authkey = [8; 128].into();
    story.start_all();
    story.run(70_000);
    assert!(story.has_ring(A, &[1, 2]) && story.has_ring(C, &[3]));
    assert!(story.all(|id| story.logged(id, "Give every node the same authkey") == 2));
}

#[test]
fn a_plain_node_and_a_protected_one_each_say_what_the_other_lacks() {
    let mut story = Story::new(protected());
    story.members[C].config.protection = Protection::Off;
    story.start_all();
    story.run(2000);
    assert_eq!(story.logged(A, "this node requires protection"), 1);
    assert_eq!(story.logged(C, "protection is off on this node"), 1);
}

#[test]
fn a_strangers_requests_change_nothing() {
    let mut story = Story::busy(protected());
    for _ in 0..100 {
        story.cause(StrangerAsks(story.port(B)));
        story.run(5);
    }
    assert_ms(story.longest_gap(), ..30);
    story.assert_undisturbed();
}

#[test]
fn a_strangers_reply_costs_one_more_resolution() {
    for setup in [protected(), Setup::new(InfiniBand, 3)] {
        let mut story = Story::busy(old_nodes(setup));
        story.cause(FalseAlarm(story.port(A), PortChange::Active));
        story.suffer(&[SidrForged(story.port(A))], 20);
        story.run(600);
        // Where all nodes are ours, the third is resolved again too.
        let ahead = usize::from(setup.protection == Protection::Require);
        assert_eq!(story.calls(A, Call::Connect).len(), 2 + ahead);
        assert_ms(story.longest_gap(), 200..300);
        story.assert_undisturbed();
    }
}

#[test]
fn a_strangers_reply_cannot_pass_a_new_target_off_as_upstreams() {
    for setup in [
        protected(),
        Setup {
            family: Family::V3,
            ..Setup::new(InfiniBand, 3)
        },
    ] {
        let mut story = Story::new(old_nodes(scripted(setup)));
        let forgery = SidrForged(story.port(A));
        story.inject(forgery);
        story.settle();
        story.perform(A, Action::Multicast(join(3)));
        story.perform(A, Action::SetTarget(2));
        story.perform(A, token(1));
        story.run(200);
        story.heal(forgery);
        assert!(!story.received(B).iter().any(Body::is_token));
        story.perform(A, token(1));
        story.run(20);
        assert_eq!(story.received(B).len(), 1);
    }
}

#[test]
fn a_live_cluster_moves_to_protection_node_by_node_without_splitting() {
    for personality in [InfiniBand, Roce] {
        let mut story = Story::busy(Setup::new(personality, 3));
        for protection in [Protection::Accept, Protection::Send, Protection::Require] {
            for id in story.everyone() {
                story.shut_down(id);
                story.run(200);
                story.members[id].config.protection = protection;
                story.start(id);
                story.until_whole(600);
                story.load(100);
                story.run(200);
                let witness = story.host((id + 1) % 3).totem.borrow();
                assert!(
                    witness
                        .memberships
                        .iter()
                        .all(|(time, nodes)| *time < story.since || nodes.count() >= 2)
                );
                drop(witness);
                story.begin();
            }
        }
        let sent = story.capture(|story| story.run(100));
        assert!(sent.iter().all(|it| it.payload[0] == Kind::Sealed as u8));
        assert_ms(story.longest_gap(), ..30);
    }
}

#[test]
fn the_handshake_of_two_nodes_that_keep_quiet_ends_their_silence() {
    let mut story = Story::new(Setup {
        scripted: true,
        nodes: 2,
        ..protected()
    });
    story.start_all();
    story.until(100, |it| it.all(|id| it.status(id).joined()));
    story.suffer(&story.on_every_port(Deaf), 1200);
    // The first beacon comes with a rejoin, during which no answer would arrive.
    story.perform(A, Action::Multicast(join(2)));
    story.suffer(&[Deaf(story.port(B))], 200);
    for heard in [0, 1] {
        story.perform(A, Action::Multicast(join(2)));
        story.run(200);
        assert_eq!(story.received(B).len(), heard);
    }
}

#[test]
fn new_nodes_prove_each_other_before_their_hosts_speak_and_then_fall_silent() {
    let mut story = Story::idle(scripted(protected()));
    story.run(100);
    assert!(story.capture(|story| story.run(5000)).is_empty());
    story.perform(A, Action::Multicast(data(A, 10)));
    story.run(5);
    assert!(story.all(|id| story.received(id).len() == 1));
}

#[test]
fn a_node_that_registers_again_while_a_peer_starts_still_ends_the_handshake() {
    let mut setup = Setup {
        scripted: true,
        protection: Protection::Require,
        ..Setup::new(SoftRoce, 2)
    };
    setup.traits.switch_lag = ms(20);
    for peer_starts_after in [0, 50, 90] {
        let mut story = Story::new(setup);
        story.start(A);
        for _ in 0..2 {
            story.run(1000);
            story.perform(A, Action::Multicast(join(2)));
        }
        story.run(peer_starts_after);
        story.start(B);
        story.run(200 - peer_starts_after);
        assert_eq!(story.calls(A, Call::Leave).len(), 1);

        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(5);
        assert_eq!(story.received(B), [data(A, 10)]);
    }
}

#[test]
fn a_node_that_only_accepts_sealed_frames_sends_plain_ones() {
    let mut story = Story::idle(scripted(Setup {
        protection: Protection::Accept,
        ..protected()
    }));
    let sent = story.capture(|story| {
        story.perform(A, Action::Multicast(join(3)));
        story.run(5);
    });
    assert!(matches!(&sent[..], [only] if Kind::of(&only.payload, MCASTPORT).is_none()));
}

#[test]
fn more_new_sessions_than_one_hello_can_name_are_all_answered() {
    let mut story = Story::idle(scripted(Setup {
        nodes: 24,
        ..protected()
    }));
    for _ in 0..2 {
        story.received(A);
        story
            .everyone()
            .for_each(|id| story.perform(id, Action::Multicast(data(id, 10))));
        story.run(50);
    }
    assert_eq!(story.received(A).len(), 24);
}

#[test]
fn a_hello_does_not_push_into_a_full_send_queue() {
    let mut story = Story::idle(scripted(protected()));
    story.perform(A, Action::SetTarget(2));
    story.run(50);
    story.inject(SendsStalled(story.port(A)));
    story.with_host(A, |host| {
        (0..201).for_each(|_| host.perform(Action::Multicast(data(A, 10))));
        (0..8).for_each(|number| host.perform(token(number)));
    });
    story.perform(B, Action::Multicast(data(B, 10)));
    story.run(10);
    assert!(story.drops(A, DropCause::Unproven) > 0);
    assert_eq!(story.status(A).buffers.send_posted, 209);
}
