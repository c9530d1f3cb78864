//! Interrupt moderation on 1.4 and 2.x: when a node may sleep through unsolicited datagrams.

use std::cell::Cell;
use std::time::Duration;

use super::prelude::*;
use crate::cluster::MemberId;

/// A and B run our transport and C upstream's. Both send their tokens to B.
fn mixed(redundant: bool) -> Story {
    let mut story = Story::new(old_nodes(scripted(Setup {
        upstream: Some(3),
        ..Setup::new(InfiniBand, 3)
    })));
    story.members[B].config.limits.redundant = redundant;
    story.settle();
    story.perform(A, Action::SetTarget(2));
    story.perform(C, Action::SetTarget(2));
    story.run(100);
    story
}

fn visit(story: &mut Story, id: MemberId, frames: usize) {
    for _ in 0..frames {
        story.perform(id, Action::BatchedMulticast(data(id, 10)));
    }
    let number = story.now().as_millis() as u32;
    story.perform(id, token(number));
    story.run(1);
}

/// How long B takes to deliver a multicast of upstream's.
fn delay(story: &mut Story) -> Duration {
    story.received(B);
    story.perform(C, Action::Multicast(join(3)));
    story.until(1000, |it| !it.host(B).received.borrow().is_empty())
}

#[test]
fn only_a_busy_ring_with_one_of_ours_before_us_makes_an_unmarked_frame_wait() {
    for (visits, waits) in [
        (&[(A, 4), (A, 4)][..], true),
        (&[(A, 0), (A, 1), (A, 4)], true),
        // The first token only tells B which queue pair is its predecessor's.
        (&[(A, 4)], false),
        (&[(A, 4), (A, 3)], false),
        (&[(A, 4), (A, 4), (A, 0)], false),
        (&[(C, 4), (C, 4), (C, 4)], false),
        (&[(A, 4), (A, 4), (A, 0), (C, 4)], false),
    ] {
        let mut story = mixed(false);
        for &(id, frames) in visits {
            visit(&mut story, id, frames);
        }
        assert_ms(delay(&mut story), if waits { 49..=51 } else { 0..=1 });
        assert_ms(delay(&mut story), ..=1);
    }
}

#[test]
fn what_has_waited_is_delivered_before_the_next_token() {
    let mut story = mixed(false);
    (0..2).for_each(|_| visit(&mut story, A, 4));
    story.received(B);
    story.perform(C, Action::Multicast(data(C, 10)));
    story.run(5);
    assert_eq!(story.received(B), []);

    visit(&mut story, A, 0);

    let received = story.received(B);
    assert!(matches!(received[..], [Body::Data(_), Body::Token(_)]));
}

#[test]
fn nothing_waits_once_the_ring_has_ended_until_the_next_has_shown_its_predecessor() {
    let mut story = mixed(false);
    (0..2).for_each(|_| visit(&mut story, A, 4));
    story.perform(B, Action::TokenLost);
    assert_ms(delay(&mut story), ..=1);
    visit(&mut story, A, 4);
    assert_ms(delay(&mut story), ..=1);
}

#[test]
fn nothing_waits_on_one_of_two_rings() {
    let mut story = mixed(true);
    (0..2).for_each(|_| visit(&mut story, A, 4));
    assert_ms(delay(&mut story), ..=1);
}

#[test]
fn a_busy_ring_seldom_moves_its_alarm_and_is_woken_on_time_after_any_token() {
    for (visits, moves) in [(1, 0), (24, 0), (26, 1), (210, 8)] {
        let mut story = mixed(false);
        (0..2).for_each(|_| visit(&mut story, A, 4));
        let take_counts = |story: &Story| {
            let host = story.host(B);
            [&host.delayed_wakes, &host.wakes, &host.timers_set].map(Cell::take)
        };
        take_counts(&story);

        (0..visits).for_each(|_| visit(&mut story, A, 4));

        assert_eq!(take_counts(&story), [moves, 0, 0]);
        story.run(48);
        assert_ms(delay(&mut story), 1..=3);
    }
}
