//! The multicast watchdog: a node that gets tokens but no multicast must not stall a majority.

use std::collections::HashSet;

use super::prelude::*;
use crate::totem::{Commit, Token};

const NO_MULTICAST: &str = "Check IGMP snooping";
const STANDING_ASIDE: &str = "leaving the ring to them";
/// Two token timeouts, the consensus timeout and a second.
const BOUND: u64 = 2 * 1000 + 1200 + 1000;

#[test]
fn two_nodes_go_on_without_a_deaf_third_which_merges_back_unaided() {
    for (setup, deaf, others) in [
        (Setup::new(InfiniBand, 3), A, [2, 3]),
        (Setup::new(Roce, 3), B, [1, 3]),
        (
            Setup {
                protection: Protection::Require,
                ..Setup::new(InfiniBand, 3)
            },
            C,
            [1, 2],
        ),
        (two_paths(Roce, 3, LinkMode::Passive), B, [1, 3]),
    ] {
        let mut story = Story::busy(old_nodes(setup));
        let faults: Vec<_> = story.members[deaf]
            .interfaces
            .iter()
            .map(|port| DeafToMulticast(*port))
            .collect();
        let healthy = (deaf + 1) % 3;
        faults.iter().for_each(|fault| story.inject(*fault));
        story.until(BOUND, |it| it.has_ring(healthy, &others));
        assert_eq!(
            (
                story.logged(deaf, NO_MULTICAST),
                story.logged(deaf, STANDING_ASIDE)
            ),
            (1, 1)
        );
        assert!(story.status(deaf).cut_off && !story.status(healthy).cut_off);

        story.run(10);
        let memberships = story.host(healthy).totem.borrow().memberships.len();
        story.run(5000);
        assert_eq!(
            story.host(healthy).totem.borrow().memberships.len(),
            memberships
        );

        faults.iter().for_each(|fault| story.heal(*fault));
        story.until_whole(2000);
        assert_eq!(story.logged(deaf, "multicast arrives again"), 1);
        assert!(!story.status(deaf).cut_off);
    }
}

#[test]
fn a_node_that_hears_nothing_at_all_does_not_draw_the_others_into_new_rounds() {
    let mut story = Story::busy(Setup::new(Roce, 3));
    story.inject(Deaf(story.port(B)));
    story.until(BOUND, |it| {
        it.has_ring(A, &[1, 3]) && it.has_ring(C, &[1, 3])
    });
    story.run(1);
    story.begin();
    story.run(5000);
    assert!(
        story
            .host(A)
            .totem
            .borrow()
            .memberships
            .iter()
            .all(|it| it.0 < story.since)
    );
    story.heal(Deaf(story.port(B)));
    story.until_whole(2000);
}

#[test]
fn when_nobody_hears_anybody_the_ring_waits_with_a_slow_token() {
    for nodes in [2, 3] {
        let mut story = Story::busy(old_nodes(Setup::new(InfiniBand, nodes)));
        let faults = story.on_every_port(DeafToMulticast);
        story.suffer(&faults, 2000);
        let mut sent = story.capture(|story| story.suffer(&faults, 4000));
        sent.retain(|it| it.path == 0);
        let count =
            |wanted: fn(&[u8]) -> bool| sent.iter().filter(|it| wanted(&it.payload)).count();
        // A token with 30 requests still fits this port. Totem's repeats are not rotations.
        let frames = sent.iter().map(|it| &it.payload);
        let tokens: HashSet<_> = frames.filter(|it| it[0] == 0).collect();
        assert!((98..=100).contains(&tokens.len()));
        assert_eq!(count(|frame| frame[0] == Kind::Beacon as u8), 4000 / 100);
        assert_eq!(
            count(|frame| frame[0] == Kind::Question as u8),
            if nodes == 2 { 0 } else { 40 }
        );
        assert!(
            story
                .all(|id| story.logged(id, NO_MULTICAST) == 1
                    && story.logged(id, STANDING_ASIDE) == 0)
        );
        story.assert_undisturbed();
    }
}

#[test]
fn repeats_of_a_slowed_token_do_not_hold_up_the_next() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    story.perform(A, Action::SetTarget(2));
    let mut pass = |token_seq| {
        let token = Token {
            seq: 1,
            token_seq,
            ..Token::default()
        };
        story.perform(A, Action::SendToken(Some(Body::Token(token))));
        story.run(if token_seq < 40 { 50 } else { 1 });
    };
    (1..40).chain([40; 30]).chain([41]).for_each(&mut pass);
    story.run(120);
    let last = story.received(B).pop();
    assert!(matches!(last, Some(Body::Token(it)) if it.token_seq == 41));
}

#[test]
fn of_two_nodes_the_deaf_one_keeps_passing_the_token() {
    let mut story = Story::busy(old_nodes(Setup::new(Roce, 2)));
    story.suffer(&[DeafToMulticast(story.port(B))], 6000);
    assert_eq!(
        (story.logged(B, NO_MULTICAST), story.logged(A, NO_MULTICAST)),
        (1, 0)
    );
    story.assert_undisturbed();
}

#[test]
fn a_deaf_node_registers_again_after_half_a_token_timeout_and_then_ever_more_rarely() {
    let mut setup = Setup::new(InfiniBand, 2);
    setup.tuning.fail_recv_const = 5000;
    let mut story = Story::idle(old_nodes(setup));
    story.inject(DeafToMulticast(story.port(B)));
    story.with_host(A, |host| host.submit(1, 10));
    story.run(96_000);
    let leaves = story.calls(B, Call::Leave);
    assert_ms(leaves[0] - story.since, 500..850);
    assert_pauses(&leaves, &[2000, 4000, 8000, 16_000, 32_000, 32_000], 100);
    assert_eq!(story.calls(A, Call::Leave), []);
}

#[test]
fn a_node_that_the_fabric_has_forgotten_is_back_before_the_ring_notices() {
    for personality in FABRICS {
        let mut story = Story::busy(Setup::new(personality, 3));
        story.cause(Eviction(story.port(B)));
        story.run(1500);
        assert_eq!(
            (
                story.status(B).counters.joins,
                story.logged(B, NO_MULTICAST)
            ),
            (2, 0)
        );
        story.assert_undisturbed();
    }
}

#[test]
fn a_node_that_hears_nobody_does_not_doubt_a_join_that_it_has_just_made() {
    for (wait, leaves) in [(350, 0), (450, 1)] {
        let mut story = Story::idle(Setup {
            scripted: true,
            ..Setup::new(Roce, 1)
        });
        story.run(1000);
        story.perform(A, Action::Multicast(join(1)));
        story.run(500);
        story.cause(CqError(story.port(A)));
        story.run(wait);
        story.perform(A, Action::Multicast(join(1)));
        story.run(10);
        assert_eq!(story.calls(A, Call::Leave).len(), leaves);
    }
}

#[test]
fn silence_on_an_idle_ring_is_no_evidence() {
    let mut story = Story::idle(Setup::new(InfiniBand, 3));
    story.run(10_000);
    assert!(story.all(|id| story.log(id).is_empty() && story.calls(id, Call::Leave).is_empty()));
    story.assert_undisturbed();
}

#[test]
fn a_node_that_has_met_upstream_goes_on_speaking_when_it_hears_nobody() {
    for (upstream, heard) in [(None, 0), (Some(2), 1)] {
        let mut story = Story::idle(old_nodes(Setup {
            upstream,
            scripted: true,
            ..Setup::new(Roce, 2)
        }));
        story.perform(A, Action::SetTarget(2));
        story.run(540);
        story.perform(A, Action::Multicast(join(2)));
        story.run(20);
        assert_eq!(story.received(B).len(), 1);
        let sent = story.capture(|story| {
            story.perform(A, Action::Multicast(join(2)));
            story.run(10);
        });
        assert_eq!((sent.len(), story.received(B).len()), (1, heard));
    }
}

#[test]
fn a_host_with_redundant_rings_is_left_to_judge_its_own_hearing() {
    let mut story = Story::new(old_nodes(Setup::new(Roce, 3)));
    story
        .members
        .iter_mut()
        .for_each(|member| member.config.limits.redundant = true);
    story.settle();
    story.load(100);
    let sent = story.capture(|story| story.suffer(&[DeafToMulticast(story.port(B))], 1500));
    assert!(
        sent.iter()
            .all(|it| Kind::of(&it.payload, MCASTPORT).is_none_or(|kind| kind == Kind::Fragment))
    );
    story.assert_undisturbed();
}

#[test]
fn the_way_back_to_an_asker_is_made_anew_every_5_s() {
    let mut story = Story::busy(old_nodes(Setup::new(InfiniBand, 3)));
    let faults = story.on_every_port(DeafToMulticast);
    story.suffer(&faults, 6500);
    // Each rejoin, at 0.5 s, 2.5 s and 6.5 s, also creates a handle for the group.
    let created = story.calls(B, Call::CreateAh).len();
    assert_eq!(created - story.calls(B, Call::Join).len(), 2);
}

#[test]
fn its_own_token_does_not_make_a_lone_node_think_that_it_is_heard() {
    let mut story = Story::idle(Setup::new(Roce, 1));
    story.run(1000);
    let sent = story.capture(|story| story.run(1000));
    assert!(!sent.is_empty() && sent.iter().all(|it| it.payload[0] == Kind::Beacon as u8));
    assert!(!story.status(A).cut_off);
}

#[test]
fn the_wait_for_a_port_does_not_count_as_silence() {
    let mut story = Story::new(Setup {
        scripted: true,
        ..Setup::new(Roce, 2)
    });
    story.start_all();
    story.suffer(&[CableOut(story.port(A))], 2000);
    story.settle();
    story.perform(A, Action::Multicast(join(2)));
    story.run(5);
    assert_eq!(story.received(B), [join(2)]);
}

#[test]
fn a_node_that_stands_aside_keeps_only_the_last_token_and_only_while_its_ring_lasts() {
    let mut story = Story::busy(old_nodes(Setup::new(Roce, 3)));
    story.inject(DeafToMulticast(story.port(B)));
    story.until(2000, |it| it.logged(B, STANDING_ASIDE) == 1);
    for (wait, held) in [(700, 1), (600, 0)] {
        story.run(wait);
        assert_eq!(story.status(B).buffers.receive_held, held);
    }
}

#[test]
fn a_node_that_keeps_quiet_counts_failed_multicasts_only_while_its_port_is_down() {
    let mut story = Story::idle(Setup {
        scripted: true,
        ..Setup::new(Roce, 2)
    });
    let cable = CableOut(story.port(A));
    let failures_after_a_join = |story: &mut Story| {
        story.run(2000);
        story.perform(A, Action::Multicast(join(2)));
        story.process(A).driver.multicast_failures()
    };
    story.inject(Deaf(story.port(A)));
    assert_eq!(failures_after_a_join(&mut story), Some(0));
    story.inject(cable);
    assert_eq!(failures_after_a_join(&mut story), Some(1));
    assert_eq!(failures_after_a_join(&mut story), Some(2));
    story.heal(cable);
    assert_eq!(failures_after_a_join(&mut story), Some(0));
    assert!(story.received(B).len() <= 1, "it has not kept quiet");
}

#[test]
fn a_node_that_hears_only_commit_tokens_keeps_quiet_and_registers_again() {
    let commit = Body::Commit(Commit {
        members: (1..=2).collect(),
        ..Commit::default()
    });
    for (heard, is_cut_off) in [(Action::SendToken(Some(commit)), true), (token(1), false)] {
        let mut story = Story::idle(old_nodes(Setup {
            scripted: true,
            ..Setup::new(Roce, 2)
        }));
        story.perform(A, Action::SetTarget(2));
        story.run(2000);
        story.perform(A, heard);
        story.run(10);
        assert_eq!(story.received(B).len(), 1);

        story.perform(B, Action::Multicast(join(2)));
        story.run(10);
        assert_eq!(story.received(A).is_empty(), is_cut_off);
        story.run(500);
        story.perform(B, Action::Multicast(join(2)));
        story.run(10);
        assert_eq!(story.calls(B, Call::Leave).len(), usize::from(is_cut_off));
    }
}

#[test]
fn a_lost_token_makes_no_healthy_node_leave_its_group() {
    let mut story = Story::idle(Setup::new(InfiniBand, 3));
    let refusals = story.on_every_port(|port| JoinsRefused(port, -libc::EAGAIN));
    refusals.iter().for_each(|fault| story.inject(*fault));
    story.kill(A);
    story.until(3000, |it| [B, C].iter().all(|id| it.has_ring(*id, &[2, 3])));
    assert!(
        [B, C]
            .iter()
            .all(|id| story.calls(*id, Call::Leave).is_empty())
    );
}

#[test]
fn a_reloaded_token_timeout_counts_at_once() {
    let mut story = Story::busy(old_nodes(Setup::new(InfiniBand, 3)));
    for id in story.everyone() {
        story.host(id).totem.borrow_mut().tuning.token = ms(8000);
    }
    story.run(500);
    story.suffer(&[DeafToMulticast(story.port(B))], 3000);
    assert!(story.all(|id| story.log(id).is_empty() && story.calls(id, Call::Leave).is_empty()));
    story.assert_undisturbed();
}

#[test]
fn a_fault_of_the_whole_ring_is_no_single_path_s() {
    let mut story = Story::busy(old_nodes(two_paths(Roce, 3, LinkMode::Passive)));
    story.inject(DeafToMulticast(story.port(B)));
    story.inject(DeafToMulticast(story.alternate_port(B)));
    story.until(2000, |it| it.logged(B, NO_MULTICAST) == 1);
    assert_eq!(story.logged(B, "path 0:"), 0);
    for status in story.process(B).statuses() {
        assert!(status.last_error.unwrap().0.contains(NO_MULTICAST));
    }
}
