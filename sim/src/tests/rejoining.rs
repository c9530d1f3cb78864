//! A rejoin does not wait for IPoIB. The last group record carries traffic meanwhile, and the group
//! pin shortens the wait.

use super::prelude::*;
use crate::rejoin;

fn pinned() -> Story {
    let story = Story::idle(scripted(Setup {
        pin_broadcast: true,
        ..Setup::new(InfiniBand, 1)
    }));
    assert!(story.status(A).pinned);
    story
}

#[test]
fn after_a_reregister_the_node_leaves_pauses_and_joins_again() {
    let mut story = Story::busy(Setup::new(InfiniBand, 3));
    story.cause(Reregister(story.port(B)));
    story.run(300);
    assert_pauses(
        &[story.calls(B, Call::Leave), story.calls(B, Call::Join)].concat(),
        &[100],
        5,
    );
    let status = story.status(B);
    assert_eq!((status.link, status.counters.joins), (Link::Joined, 2));
    assert_ms(status.link_since - story.since, 100..120);
    assert_ms(story.longest_gap(), ..250);
    story.assert_undisturbed();
}

#[test]
fn traffic_flows_on_the_last_record_which_is_never_reported_as_joined() {
    let mut story = Story::busy(Setup::new(InfiniBand, 3));
    let refusals = story.on_every_port(|port| JoinsRefused(port, -libc::EINVAL));
    story
        .everyone()
        .for_each(|id| story.cause(Reregister(story.port(id))));
    story.suffer(&refusals, 16_000);
    assert!(story.all(|id| story.status(id).link == Link::Rejoining && !story.status(id).joined()));
    assert!(story.logged(A, "using the last group record") >= 1 && story.log(A).len() <= 3);
    assert!(
        story
            .status(A)
            .last_error
            .is_some_and(|(text, _)| text.starts_with("not in multicast group"))
    );
    story.until(16_000, |it| it.all(|id| it.status(id).joined()));
    assert_ms(story.longest_gap(), ..250);
    story.assert_undisturbed();
}

#[test]
fn a_join_that_fails_at_once_is_repeated_every_100_ms() {
    let mut story = Story::idle(Setup::new(InfiniBand, 1));
    story.cause(Reregister(story.port(A)));
    story.suffer(&[JoinsRefused(story.port(A), -libc::EAGAIN)], 560);
    assert_pauses(&story.calls(A, Call::Join), &[100; 4], 5);
}

#[test]
fn an_administrator_that_refuses_200_joins_is_asked_less_often_until_the_port_has_news() {
    let mut story = Story::new(scripted(Setup::new(InfiniBand, 1)));
    story.inject(JoinsRefused(story.port(A), -libc::EINVAL));
    story.start(A);
    story.until(30_000, |it| it.calls(A, Call::Join).len() == 202);
    assert_pauses(&story.calls(A, Call::Join)[198..], &[100, 1000, 1000], 15);
    assert_eq!(
        (story.status(A).link, story.logged(A, "last group record")),
        (Link::Joining, 0)
    );
    story.run(100);
    story.cause(FalseAlarm(story.port(A), PortChange::Active));
    assert_ms(
        story.until(1000, |it| it.calls(A, Call::Join).len() == 204),
        200..220,
    );
}

#[test]
fn a_join_that_is_never_answered_is_given_up_after_4_s() {
    let mut story = Story::new(Setup::new(InfiniBand, 1));
    story.start(A);
    story.suffer(&[JoinsUnanswered(story.port(A))], 1000);
    assert_ms(story.status(A).last_deadline.unwrap(), 4000..4020);
    story.until_whole(3200);
    assert_pauses(&story.calls(A, Call::Join), &[4100], 10);
    assert_eq!(story.logged(A, "(no answer)"), 1);
}

#[test]
fn a_new_subnet_manager_that_knows_no_group_is_joined_without_an_error_event() {
    let mut story = Story::busy(Setup::new(InfiniBand, 3));
    story.cause(NewSubnetManager(0));
    story.run(500);
    assert!(story.all(|id| story.status(id).counters.joins == 2));
    assert_ms(story.longest_gap(), ..250);
    story.assert_undisturbed();
}

#[test]
fn the_last_record_is_dropped_when_the_lid_changes() {
    let mut story = Story::idle(Setup::new(InfiniBand, 2));
    story.inject(JoinsRefused(story.port(A), -libc::EINVAL));
    story.cause(NewLinkAddress(story.port(A)));
    story.run(50);
    assert_eq!(story.status(A).link, Link::Joining);
}

#[test]
fn everything_is_made_anew_when_the_p_key_or_the_gid_moves() {
    for mishap in [PkeyMoved, GidMoved] {
        let mut story = Story::busy(Setup::new(InfiniBand, 2));
        story.cause(mishap(story.port(A)));
        story.run(600);
        assert_eq!(
            story.logged(A, "our address has a new port, GID or P_Key"),
            1
        );
        story.assert_undisturbed();
    }
}

#[test]
fn with_the_pin_a_rejoin_does_not_wait_for_ipoib() {
    assert_ms(rejoin::measure(ms(7000), false).unwrap(), 7000..7200);
    assert_ms(rejoin::measure(ms(7000), true).unwrap(), ..120);
}

#[test]
fn there_is_no_pin_unless_it_is_asked_for_on_infiniband() {
    for (personality, pin_broadcast) in [(InfiniBand, false), (Roce, true)] {
        let story = Story::idle(Setup {
            pin_broadcast,
            ..Setup::new(personality, 1)
        });
        assert!(!story.status(A).pinned);
    }
}

#[test]
fn the_pin_is_kept_through_enetreset_and_eagain() {
    for status in [libc::ENETRESET, libc::EAGAIN] {
        let mut story = pinned();
        story.cause(BroadcastError(story.port(A), -status));
        story.run(3000);
        assert!(story.status(A).pinned);
        assert_eq!((story.log(A), story.calls(A, Call::Join)), (vec![], vec![]));
    }
}

#[test]
fn the_pin_is_discarded_after_any_other_error_and_taken_again_2_s_later() {
    for status in [libc::EINVAL, libc::ETIMEDOUT, 0] {
        let mut story = pinned();
        story.cause(BroadcastError(story.port(A), -status));
        story.until(5, |it| !it.status(A).pinned);
        assert_eq!(story.logged(A, "broadcast record is not pinned"), 1);
        assert_ms(story.until(3000, |it| it.status(A).pinned), 2000..2010);
        assert_eq!(story.logged(A, "pinned the IPoIB broadcast record"), 1);
    }
}

#[test]
fn the_pin_is_discarded_when_the_p_key_table_changes() {
    let mut story = pinned();
    story.cause(FalseAlarm(story.port(A), PortChange::Pkey));
    story.until(5, |it| !it.status(A).pinned);
    story.until(2100, |it| it.status(A).pinned);
}

#[test]
fn a_pin_that_cannot_be_requested_is_tried_again() {
    let mut story = pinned();
    story.cause(FalseAlarm(story.port(A), PortChange::Pkey));
    story.suffer(&[CallFails(0, Call::Join)], 2500);
    assert_eq!(
        story.logged(A, "broadcast record is not pinned (rdma_join_multicast"),
        1
    );
    story.until(1600, |it| it.status(A).pinned);
}

#[test]
fn an_error_for_a_pin_that_was_given_up_means_nothing() {
    let mut story = pinned();
    let port = story.port(A);
    // The worker is busy, so the pin's id outlives the pin.
    story.cause(FalseAlarm(port, PortChange::Gid));
    story.suffer(&[CallBlocks(0, Call::QueryPort, ms(100))], 10);
    story.cause(FalseAlarm(port, PortChange::Pkey));
    for _ in 0..5 {
        story.run(10);
        story.cause(BroadcastError(port, -libc::EIO));
    }
    assert_eq!(story.log(A), [""; 0]);
}

#[test]
fn a_pin_that_is_given_up_before_its_join_is_answered_is_not_held() {
    let mut story = pinned();
    story.cause(FalseAlarm(story.port(A), PortChange::Pkey));
    story.run(1999);
    while story.calls(A, Call::Join).is_empty() {
        story.run_for(us(10)).unwrap();
    }
    story.stall(A, ms(10));
    story.cause(FalseAlarm(story.port(A), PortChange::Pkey));
    story.run(100);
    assert!(!story.status(A).pinned);
}

#[test]
fn an_address_that_comes_back_at_the_same_gid_index_gets_new_handles() {
    let mut story = Story::busy(Setup::new(Roce, 3));
    story.cause(GidReplaced(story.port(B)));
    story.run(1000);
    assert_ms(story.longest_gap(), ..270);
    let counters = story.status(B).counters;
    assert_eq!((counters.ports_opened, counters.joins), (1, 1));
    story.assert_undisturbed();
}
