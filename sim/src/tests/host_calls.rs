//! What each of the host's calls does, and when.

use totemiba::ring::Outgoing;

use super::prelude::*;

fn pair() -> Story {
    Story::idle(scripted(Setup::new(Roce, 2)))
}

fn posts(story: &Story, id: usize) -> u64 {
    let path = story.process(id).path(0);
    story.world().paths[path].posts
}

#[test]
fn every_call_works_until_finalize_and_none_afterwards() {
    let mut story = pair();
    let driver = story.process(A).driver.clone();
    let calls = || {
        let empty_token = driver.send(Outgoing::Token, &[]);
        [
            empty_token,
            driver.send_flush(),
            driver.receive_flush(),
            driver.token_lost(),
            driver.set_ring_size(2),
            driver.reload(),
        ]
    };
    assert_eq!(calls(), [true; 6]);
    story.shut_down(A);
    assert_eq!(calls(), [false; 6]);
    assert!(!driver.set_target(None) && driver.status(0).is_none());
}

#[test]
fn data_waits_for_the_flush_and_a_membership_message_does_not() {
    let mut story = pair();
    for (action, expected) in [
        (Action::BatchedMulticast(data(A, 10)), 0),
        (Action::BatchedMulticast(data(A, 10)), 0),
        (Action::SendFlush, 1),
        (Action::Multicast(join(2)), 2),
    ] {
        story.perform(A, action);
        assert_eq!(posts(&story, A), expected);
    }
    assert_eq!(story.host(A).wakes.get(), 1);
}

#[test]
fn with_redundant_rings_a_flush_does_not_wait_for_a_token_that_may_take_the_other() {
    for (redundant, expected) in [(false, 1), (true, 2)] {
        let mut story = Story::new(Setup::new(Roce, 2));
        story.members[B].config.limits.redundant = redundant;
        story.settle();
        story.with_host(B, |host| host.submit(1, 10));
        let (before, sent) = (posts(&story, B), story.status(B).counters.frames_sent);
        story.until(300, |it| it.status(B).counters.frames_sent >= sent + 2);
        assert_eq!(posts(&story, B) - before, expected);
    }
}

#[test]
fn a_receive_flush_delivers_what_has_come_but_leaves_the_joins() {
    let mut story = pair();
    story.perform(A, Action::Multicast(join(2)));
    (0..2).for_each(|_| story.perform(A, Action::Multicast(data(A, 10))));
    story.with_host(A, |host| host.receive_flush());
    assert_eq!(story.received(A), [data(A, 10), data(A, 10)]);
    story.run(1);
    assert_eq!(story.received(A), [join(2)]);
}

#[test]
fn a_slot_counts_as_held_while_the_host_reads_it() {
    let mut story = pair();
    story.perform(A, Action::Multicast(data(A, 10)));
    story.run(5);
    assert_eq!(
        [A, B].map(|id| story.host(id).slots_held_at_delivery.get()),
        [0, 1]
    );
}

#[test]
fn frames_in_the_slots_of_a_lost_port_go_with_it_but_our_own_do_not() {
    let mut story = pair();
    story.perform(B, Action::Multicast(data(B, 10)));
    story.stall(B, ms(10));
    story.perform(A, Action::Multicast(data(A, 10)));
    story.run(2);
    story.inject(BondFailover(story.port(B)));
    story.run(20);
    assert_eq!(story.received(B), [data(B, 10)]);
}

#[test]
fn a_lost_token_has_the_port_looked_at() {
    let mut story = pair();
    story.perform(A, Action::TokenLost);
    story.run(5);
    assert_eq!(story.calls(A, Call::QueryPort).len(), 1);
}

#[test]
fn the_poller_is_asked_at_every_ninth_completion_and_no_timer_is_set() {
    let mut story = pair();
    story.perform(B, Action::SetRingSize(1));
    story.run(10);
    let path = story.process(B).path(0);
    let counts = |story: &Story| {
        [
            story.world().paths[path].polls,
            story.host(B).timers_set.get(),
            story.host(B).wakes.get(),
        ]
    };
    let [polls, timers, wakes] = counts(&story);
    for _ in 0..90 {
        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(1);
    }
    assert_eq!(counts(&story), [polls + 10, timers, wakes]);
}

#[test]
fn a_configuration_can_be_printed_without_its_key() {
    let text = format!("{:?}", Setup::new(Roce, 1).config(0, 1));
    assert!(text.contains("Keys(..)") && !text.contains("7, 7"));
}

#[test]
fn an_empty_token_goes_nowhere_and_a_frame_of_the_hosts_own_limit_goes_out() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 1)));
    let driver = story.process(A).driver.clone();
    assert!(driver.send(Outgoing::Token, &[]));
    assert_eq!(story.status(A).counters.drops.total(), 0);
    assert!(!driver.send(Outgoing::Token, &[0; 10_000]));
    assert_eq!(
        (
            story.drops(A, DropCause::NoRoute),
            story.drops(A, DropCause::Oversize)
        ),
        (1, 0)
    );
    story.run(1);
}

#[test]
fn a_burst_of_port_events_is_read_to_its_end() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 1)));
    story.stall(A, ms(20));
    for change in [
        PortChange::Gid,
        PortChange::Pkey,
        PortChange::Active,
        PortChange::Reregister,
    ] {
        story.cause(FalseAlarm(story.port(A), change));
        story.run(2);
    }
    story.run_for(us(12_300)).unwrap();
    assert_eq!(story.status(A).link, Link::Rejoining);
}

#[test]
fn a_multicast_that_no_path_takes_is_reported_as_dropped_and_still_comes_back() {
    let mut story = pair();
    story.ledgers[0].borrow_mut().has_strangers = true;
    story.inject(CableOut(story.port(A)));
    story.run(200);
    assert!(!story.process(A).driver.send(Outgoing::Multicast, b"any"));
    story.run(1);
    assert_eq!(story.host(A).frames.get(), 1);
}

#[test]
fn a_multicast_or_a_token_is_delivered_before_its_notification_is_read() {
    for action in [Action::Multicast(data(A, 10)), token(1)] {
        let mut story = pair();
        story.perform(A, Action::SetTarget(2));
        story.run(50);
        // Reading the notification first would close the port, and lose the frame.
        story.inject(CallFails(B, Call::GetCqEvent));
        story.perform(A, action);
        story.run(5);
        assert_eq!(story.received(B).len(), 1);
    }
}

#[test]
fn a_burst_that_has_waited_is_delivered_in_its_order() {
    let mut story = pair();
    let burst: Vec<_> = (10..20).map(|bytes| data(A, bytes)).collect();
    story.stall(B, ms(10));
    for message in &burst {
        story.perform(A, Action::Multicast(message.clone()));
    }
    story.run(20);
    assert_eq!(story.received(B), burst);
}

#[test]
fn a_multicast_that_a_path_takes_is_reported_as_sent() {
    let story = pair();
    assert!(
        story
            .process(A)
            .driver
            .send(Outgoing::Multicast, b"anything")
    );
}
