//! A failed completion is not trusted. The fabric fills its other fields with junk, and fails any
//! story in which a slot is read, refilled or posted while the adapter has it.

use super::prelude::*;

#[test]
fn a_queue_pair_in_send_error_is_resumed_without_a_reset() {
    let mut story = Story::busy(Setup::new(InfiniBand, 3));
    story.suffer(&[SendsFail(story.port(B))], 3);
    story.run(500);
    let revived = story.status(B).counters.queue_pairs_revived as usize;
    assert!(revived > 0 && story.calls(B, Call::ModifyQp).len() == revived);
    story.assert_undisturbed();
}

#[test]
fn a_queue_pair_in_error_is_reset_and_logged_once_for_all_its_flushed_requests() {
    let mut story = Story::busy(Setup::new(SoftRoce, 3));
    story.suffer(&[SendsFail(story.port(B))], 3);
    story.run(500);
    let revived = story.status(B).counters.queue_pairs_revived as usize;
    assert_eq!(story.calls(B, Call::ModifyQp).len(), 4 * revived);
    let log = story.log(B);
    assert!(
        log[0].starts_with("a queue pair failed (completion status 2)"),
        "{log:?}"
    );
    assert!(matches!(&log[1..], [line] if line.starts_with("the queue pairs work again")));
    assert_eq!(story.status(B).counters.ports_opened, 1);
    story.assert_undisturbed();
}

#[test]
fn stale_completions_from_before_a_reset_free_no_slot() {
    for reset_purges in [false, true] {
        let mut setup = Setup::new(Roce, 2);
        setup.traits.reset_purges = reset_purges;
        let mut story = Story::busy(setup);
        for _ in 0..20 {
            story.cause(QpFatal(story.port(B)));
            story.run(57);
        }
        assert_eq!(story.status(B).counters.queue_pairs_revived, 20);
        story.assert_undisturbed();
    }
}

#[test]
fn a_queue_pair_that_keeps_failing_is_revived_every_50_ms_and_logged_once() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    story.inject(SendsFail(story.port(A)));
    for _ in 0..220 {
        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(1);
    }
    assert_pauses(&story.calls(A, Call::ModifyQp), &[50; 4], 1);
    assert_eq!(story.log(A).len(), 1);
}

#[test]
fn sends_that_never_complete_lead_to_a_reset_after_a_second() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    story.inject(SendsStalled(story.port(A)));
    for _ in 0..300 {
        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(4);
    }
    assert_ms(story.calls(A, Call::ModifyQp)[0] - story.since, 1000..1010);
    assert_eq!(story.logged(A, "sends do not complete"), 1);
    // Data has 201 of the queue's slots, which were full long before the 252nd frame.
    assert_eq!(story.drops(A, DropCause::SendQueue), 252 - 201);
}

#[test]
fn a_chain_that_is_posted_in_part_counts_the_rest_as_dropped() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    story.inject(CallFails(0, Call::PostSend));
    story.with_host(A, |host| {
        (0..17).for_each(|_| host.perform(Action::BatchedMulticast(data(A, 10))));
        host.perform(Action::SendFlush);
    });
    story.run(10);
    let (sent, dropped) = (
        story.status(A).counters.frames_sent,
        story.drops(A, DropCause::SendQueue),
    );
    assert!(dropped > 0 && sent + dropped == 17);
    assert_eq!(story.received(B).len() as u64, sent);
}

#[test]
fn a_ruined_completion_queue_is_replaced_with_all_that_hangs_on_it() {
    for personality in FABRICS {
        let mut story = Story::busy(Setup::new(personality, 3));
        story.cause(CqError(story.port(B)));
        story.run(600);
        assert_eq!(
            story.log(B)[0],
            "a completion queue has failed; opening the port again"
        );
        assert_eq!(story.status(B).counters.ports_opened, 2);
        story.assert_undisturbed();
    }
}

#[test]
fn another_rings_failures_are_left_to_that_ring() {
    let mut story = Story::busy(Setup {
        layout: Layout::TwoRings(Cabling::OneAdapter),
        ..Setup::new(InfiniBand, 2)
    });
    let other_ring = story.port(2);
    for mishap in [QpFatal, Reregister, CqError] {
        story.cause(mishap(other_ring));
        story.run(300);
    }
    assert_eq!(
        (story.log(A), story.calls(A, Call::QueryPort)),
        (vec![], vec![])
    );
    assert_eq!(story.status(2).counters.ports_opened, 2);
    story.assert_undisturbed();
}

#[test]
fn a_completion_that_comes_again_touches_no_slot_that_has_been_reused() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 2)));
    let send = |story: &mut Story, count| {
        for _ in 0..count {
            story.perform(A, Action::Multicast(data(A, 10)));
            story.run(1);
        }
    };
    // The first round of A's 209 send slots, and then the start of the second.
    send(&mut story, 209);
    story.received(B);
    story.inject(SendsStalled(story.port(A)));
    send(&mut story, 20);
    [A, B]
        .into_iter()
        .for_each(|id| story.cause(CompletionsRepeated(story.port(id))));
    send(&mut story, 1);
    assert_eq!(
        (story.status(A).buffers.send_posted, story.received(B)),
        (21, vec![])
    );
}

#[test]
fn frames_that_wait_for_a_lost_destination_are_dropped_and_no_others() {
    let mut story = Story::idle(scripted(Setup {
        upstream: Some(2),
        ..Setup::new(InfiniBand, 2)
    }));
    story.perform(A, Action::SetTarget(2));
    story.run(20);
    story.inject(SendsFail(story.port(A)));
    // The second failure must wait for its revival, so the later sends stay unposted.
    for _ in 0..4 {
        story.perform(A, Action::Multicast(data(A, 10)));
        story.run(1);
    }
    let waiting = story.status(A).buffers.send_staged;
    story.perform(A, token(1));
    story.perform(A, Action::SetTarget(2));
    story.perform(A, Action::TokenLost);
    story.heal(SendsFail(story.port(A)));
    story.run(100);
    assert!(waiting > 0);
    assert_eq!(
        (story.received(B).len(), story.drops(A, DropCause::NoRoute)),
        (waiting, 1)
    );
}

#[test]
fn a_slow_turn_of_the_loop_is_not_taken_for_a_stalled_queue() {
    let mut setup = two_paths(Roce, 2, LinkMode::Active);
    setup.tuning.token = ms(5000);
    let mut story = Story::busy(setup);
    story.run(100);
    story.host(B).slow_turn.set(ms(1200));
    story.run(2000);
    assert_ms(story.longest_gap(), 1200..);
    assert_eq!(story.logged(B, "sends do not complete"), 0);
    assert_eq!(story.calls(B, Call::ModifyQp), []);
    story.assert_undisturbed();
}

#[test]
fn a_revival_that_waits_for_the_firmware_holds_up_neither_the_loop_nor_the_other_queue_pair() {
    let mut story = Story::idle(scripted(Setup::new(SoftRoce, 2)));
    story.inject(CallBlocks(0, Call::ModifyQp, ms(100)));
    story.inject(SendsFail(story.port(A)));
    story.perform(A, Action::Multicast(data(A, 10)));
    story.run(20);
    story.heal(SendsFail(story.port(A)));
    story.received(A);

    story.perform(A, Action::Multicast(data(A, 20)));
    story.perform(B, Action::Multicast(data(B, 30)));
    story.run(5);
    assert_eq!(story.received(A), [data(A, 20), data(B, 30)]);
    assert_eq!(story.received(B), [data(B, 30)]);
    story.run(400);
    assert_eq!(story.received(B), [data(A, 20)]);
    assert_eq!(story.status(A).counters.queue_pairs_revived, 1);
}
