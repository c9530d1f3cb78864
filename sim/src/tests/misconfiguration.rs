//! A node whose configuration differs from the others' must not stop them.

use super::prelude::*;
use crate::cluster::MemberId;
use crate::fabric::Personality;

const REFUSES: &str = "10.0.0.3 is heard in the group, but takes no tokens on port 5405";

fn listed(personality: Personality, family: Family) -> Setup {
    Setup {
        family,
        has_nodelist: true,
        ..Setup::new(personality, 3)
    }
}

/// A and B run under load, and C has not started.
fn pair(setup: Setup) -> Story {
    let mut story = Story::new(setup);
    [A, B].into_iter().for_each(|id| story.start(id));
    story.until(2000, |it| are_alone(it) && it.is_armed_among(&[A, B]));
    story.load(100);
    story.run(500);
    story.begin();
    story
}

fn are_alone(story: &Story) -> bool {
    [A, B].iter().all(|id| story.has_ring(*id, &[1, 2]))
}

fn new_rings(story: &Story, id: MemberId) -> usize {
    let totem = story.host(id).totem.borrow();
    totem
        .memberships
        .iter()
        .filter(|it| it.0 >= story.since)
        .count()
}

#[test]
fn a_node_that_a_reload_unlists_leaves_the_ring_within_the_timeouts() {
    for personality in FABRICS {
        for family in [Family::V1, Family::V2, Family::V3] {
            let mut story = Story::busy(listed(personality, family));
            story.list(C, false);
            assert_ms(story.until(5000, are_alone), ..2300);
            story.begin();
            story.run(5000);
            assert_ms(story.longest_gap_among(&[A, B]), ..50);
            assert_eq!(new_rings(&story, A), 0);
        }
    }
}

#[test]
fn a_member_that_only_some_nodes_have_unlisted_does_not_freeze_the_ring() {
    let mut story = Story::busy(listed(InfiniBand, Family::V3));
    // A takes C's token and has not reloaded, so only B has the new list.
    story.ledgers[0].borrow_mut().unlisted = Nodes::only(3);
    story.process(B).driver.reload();
    story.run(3000);
    assert_ms(story.longest_gap(), ..50);
    story.assert_undisturbed();
}

#[test]
fn a_node_with_another_mcastport_never_disturbs_a_ring_of_our_own_nodes() {
    let setups = FABRICS.map(|personality| listed(personality, Family::V3));
    let two_paths = Setup {
        layout: Layout::TwoPaths(Cabling::Apart, LinkMode::Passive),
        ..setups[0]
    };
    let unenforced = Setup {
        has_nodelist: false,
        ..setups[0]
    };
    for setup in setups.into_iter().chain([two_paths, unenforced]) {
        let mut story = pair(setup);
        story.start_on_wrong_port(C);
        story.run(20_000);
        assert_ms(story.longest_gap_among(&[A, B]), ..50);
        for id in [A, B] {
            assert_eq!((new_rings(&story, id), story.logged(id, REFUSES)), (0, 1));
            assert!(story.calls(id, Call::Connect).len() <= 25);
        }
        assert!(story.has_ring(C, &[3]));

        story.kill(C);
        story.start(C);
        story.until_whole(1500);
    }
}

#[test]
fn where_upstream_nodes_can_run_it_costs_one_membership_round() {
    for personality in FABRICS {
        for (family, wrong) in [(Family::V1, C), (Family::V2, C), (Family::V2, A)] {
            let mut story = Story::busy(Setup {
                family,
                ..Setup::new(personality, 3)
            });
            let sound = if wrong == C { [A, B] } else { [B, C] };
            story.shut_down(wrong);
            story.run(3000);
            story.start_on_wrong_port(wrong);
            story.run(4000);
            story.begin();
            story.run(20_000);
            assert_ms(story.longest_gap_among(&sound), ..50);
            assert_eq!(new_rings(&story, B), 0);

            story.kill(wrong);
            story.start(wrong);
            story.until_whole(3000);
        }
    }
}

#[test]
fn a_member_that_comes_back_at_once_with_another_mcastport_is_left_out_too() {
    for family in [Family::V2, Family::V3] {
        let mut story = Story::busy(listed(Roce, family));
        story.kill(C);
        story.start_on_wrong_port(C);
        story.until(6000, are_alone);
        story.begin();
        story.run(10_000);
        assert_ms(story.longest_gap_among(&[A, B]), ..50);
    }
}

#[test]
fn a_sound_upstream_node_is_asked_by_its_predecessor_alone() {
    let mut story = Story::new(Setup {
        upstream: Some(4),
        ..Setup::new(InfiniBand, 4)
    });
    let upstream = 3;
    story.settle();
    story.load(100);
    let mut asked = 0;
    for (victim, rest) in [(B, [1, 3, 4]), (A, [2, 3, 4])] {
        story.kill(victim);
        story.until(3000, |it| it.has_ring(C, &rest));
        story.start(victim);
        story.until_whole(1000);
        story.run(3000);
        asked += 2;
        assert_eq!(story.calls(upstream, Call::Accept).len(), asked);
    }
}

#[test]
fn a_newcomer_that_cannot_be_asked_is_let_in_all_the_same() {
    let mut story = pair(listed(SoftRoce, Family::V3));
    story.inject(SidrDead(story.port(C)));
    story.start(C);
    story.until_whole(3000);
}

#[test]
fn a_restarted_node_finds_out_those_that_have_shut_it_out_and_send_no_joins() {
    let mut story = pair(Setup::new(Roce, 4));
    [C, 3]
        .into_iter()
        .for_each(|id| story.start_on_wrong_port(id));
    story.run(8000);
    story.shut_down(A);
    story.run(2000);
    story.start(A);
    story.run(10_000);
    story.begin();
    story.run(20_000);
    assert!(are_alone(&story));
    assert_eq!(new_rings(&story, B), 0);
}
