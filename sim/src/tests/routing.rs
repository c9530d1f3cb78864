//! Which path each frame takes between nodes with two paths.

use totemiba::ring::Outgoing;
use totemiba::wire::path_set::PathSet;

use super::prelude::*;

/// A's target is B, and the probes have confirmed it.
fn aimed(setup: Setup) -> Story {
    let mut story = Story::idle(scripted(setup));
    story.perform(A, Action::SetTarget(2));
    story.run(300);
    story
}

fn passive(nodes: u32) -> Setup {
    two_paths(Roce, nodes, LinkMode::Passive)
}

#[test]
fn data_and_tokens_are_relayed_to_a_node_that_shares_no_path_with_their_sender() {
    for (near, far) in [(0, 1), (1, 0)] {
        let mut story = aimed(Setup {
            family: Family::V3,
            ..passive(3)
        });
        story.inject(CableOut(story.members[A].interfaces[far]));
        story.inject(CableOut(story.members[B].interfaces[near]));
        story.run(600);
        story.perform(A, Action::BatchedMulticast(data(A, 10)));
        story.perform(A, token(1));
        story.run(5);
        assert!(matches!(
            &story.received(B)[..],
            [Body::Data(_), Body::Token(_)]
        ));
        assert_eq!(story.received(C), [data(A, 10)]);
        assert!(story.process(A).driver.send(Outgoing::Token, b"any"));
    }
}

#[test]
fn a_token_is_taken_if_either_path_takes_it_and_refused_without_a_target() {
    let mut story = aimed(passive(2));
    story.inject(Deaf(story.port(B)));
    let driver = story.process(A).driver.clone();
    assert!(driver.send(Outgoing::Token, b"any"));
    story.with_host(A, |host| host.set_unknown_target());
    assert!(!driver.send(Outgoing::Token, b"any"));
}

#[test]
fn an_old_token_is_not_sent_again_on_the_path_that_later_ones_did_not_take() {
    let mut story = aimed(old_nodes(passive(2)));
    [1, 1, 2]
        .into_iter()
        .for_each(|number| story.perform(A, token(number)));
    story.run(5);
    story.received(B);
    story.cause(CqError(story.alternate_port(B)));
    story.run(500);
    assert_eq!(
        (story.received(B), story.calls_on(A, 1, Call::Connect).len()),
        (vec![], 2)
    );
}

#[test]
fn a_targets_alternate_address_is_used_as_soon_as_its_probes_tell_it() {
    let mut story = Story::new(scripted(passive(2)));
    story.start(A);
    story.run(100);
    story.perform(A, Action::SetTarget(2));
    story.start(B);
    story.until(100, |it| it.calls_on(A, 1, Call::Connect).len() == 1);
}

#[test]
fn an_upstream_target_is_sent_no_unicast_but_the_token() {
    let mut story = aimed(Setup {
        upstream: Some(2),
        ..passive(3)
    });
    assert!(
        story
            .capture(|story| story.run(200))
            .iter()
            .all(|it| it.multicast || it.path > 1)
    );
}

#[test]
fn a_port_that_is_reported_down_is_doubted_until_a_later_look_finds_it_up() {
    let mut story = aimed(passive(2));
    let up = |story: &Story| story.process(A).driver.paths_to(story.setup.address(0, 1));
    story.inject(CallBlocks(0, Call::QueryPort, ms(200)));
    for _ in 0..2 {
        story.cause(FalseAlarm(story.port(A), PortChange::Error));
        story.run(10);
        assert_eq!(up(&story), PathSet::only(1));
    }
    assert_ms(story.until(1000, |it| up(it) == PathSet::BOTH), 380..400);
}
