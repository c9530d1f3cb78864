//! Teardown never hangs. The fabric fails any story in which an event is unacknowledged at a leave,
//! a destroy or a callback, an id is bound twice, or a timer or an object outlives `finalize`.

use super::prelude::*;
use crate::schedule::FALLIBLE_CALLS;

fn assert_leaves_nothing(story: &mut Story, id: usize) {
    let path = story.process(id).path(0);
    story.shut_down(id);
    story.run(20);
    let world = story.world();
    assert_eq!(
        (
            world.paths[path].objects,
            world.paths[path].receipts,
            world.locked_bytes(path)
        ),
        (0, 0, 0)
    );
}

#[test]
fn a_node_can_stop_at_any_moment_of_its_start() {
    for personality in FABRICS {
        for moment in 0..40 {
            let mut story = Story::new(Setup {
                pin_broadcast: true,
                ..Setup::new(personality, 2)
            });
            story.start_all();
            story.run_for(us(50 * moment * moment)).unwrap();
            assert_leaves_nothing(&mut story, A);
        }
    }
}

#[test]
fn a_node_can_stop_at_any_moment_of_a_rejoin_or_a_rebuild() {
    for mishap in [Reregister, CqError, QpFatal] {
        for moment in [0, 200, 500, 1000, 2000, 4000, 100_500, 102_000, 104_000] {
            let mut story = Story::busy(Setup::new(InfiniBand, 2));
            story.cause(mishap(story.port(A)));
            story.run_for(us(moment)).unwrap();
            assert_leaves_nothing(&mut story, A);
        }
    }
}

#[test]
fn a_reply_that_comes_after_its_id_is_gone_is_not_heard() {
    let mut story = Story::idle(old_nodes(scripted(Setup::new(InfiniBand, 3))));
    story.inject(SidrDelayed(0, ms(50)));
    story.perform(A, Action::SetTarget(2));
    story.perform(A, token(1));
    story.run(70);
    story.perform(A, Action::SetTarget(3));
    story.perform(A, token(2));
    story.run(200);
    assert_eq!((story.received(B).len(), story.received(C).len()), (0, 1));
    assert_eq!(story.calls(A, Call::CreateAh).len(), 1);
}

#[test]
fn each_of_two_rings_on_one_port_answers_its_own_requests() {
    let mut story = Story::busy(Setup {
        layout: Layout::TwoRings(Cabling::OnePort),
        ..Setup::new(InfiniBand, 2)
    });
    story.run(300);
    story.assert_undisturbed();
}

#[test]
fn the_goodbye_is_on_the_wire_before_the_queues_go() {
    let mut story = Story::idle(Setup::new(Roce, 3));
    let before = story.now();
    story.shut_down(C);
    assert_ms(story.now() - before, 1..=2);
    story.until(200, |it| it.has_ring(A, &[1, 2]));
}

#[test]
fn a_goodbye_that_cannot_leave_is_waited_for_only_briefly() {
    let mut story = Story::idle(Setup::new(Roce, 2));
    story.inject(SendsStalled(story.port(B)));
    let before = story.now();
    let process = story.shut_down(B).unwrap();
    assert_ms(story.now() - before, 250..=250);
    assert!(
        process
            .host()
            .log
            .borrow()
            .iter()
            .all(|line| line.time < before)
    );
}

#[test]
fn a_blocked_call_is_not_waited_for() {
    let mut story = Story::idle(Setup::new(InfiniBand, 1));
    story.inject(CallBlocks(0, Call::QueryPort, ms(5000)));
    story.cause(FalseAlarm(story.port(A), PortChange::Gid));
    while story.process(A).is_worker_idle() {
        story.run_for(us(1)).unwrap();
    }
    let process = story.shut_down(A).unwrap();
    let log = process.host().log.borrow();
    assert_eq!(
        log.last().unwrap().text,
        "a fabric call is still blocked; not waiting for it"
    );
}

#[test]
fn a_flood_of_requests_takes_many_turns_and_is_all_read() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 1)));
    let turns = story.process(A).turns;
    (0..320).for_each(|_| story.cause(StrangerAsks(story.port(A))));
    story.run(1);
    assert_eq!(story.calls(A, Call::Accept).len(), 320);
    assert!((10..=12).contains(&(story.process(A).turns - turns)));
}

#[test]
fn a_flood_of_multicasts_takes_several_turns() {
    let mut setup = scripted(Setup::new(InfiniBand, 2));
    (setup.tuning.window_size, setup.tuning.max_messages) = (600, 600);
    let mut story = Story::idle(setup);
    story.stall(B, ms(10));
    story.with_host(A, |host| {
        (0..600).for_each(|_| host.perform(Action::Multicast(data(A, 10))))
    });
    story.run(20);
    let times: Vec<_> = story
        .host(B)
        .received
        .take()
        .iter()
        .map(|it| it.0)
        .collect();
    let turns: Vec<_> = times.chunk_by(PartialEq::eq).map(<[_]>::len).collect();
    assert_eq!(turns, [256, 256, 88]);
}

#[test]
fn any_call_can_fail_for_a_while_and_nothing_leaks() {
    for call in FALLIBLE_CALLS {
        let mut story = Story::idle(Setup::new(InfiniBand, 2));
        let path = story.process(A).path(0);
        let holdings = |story: &Story| {
            let world = story.world();
            (world.paths[path].objects, world.locked_bytes(path))
        };
        let before = holdings(&story);
        story.cause(CqError(story.port(A)));
        story.suffer(&[CallFails(0, call)], 1500);
        story.run(1000);
        story.until(3000, |it| it.is_whole() && holdings(it) == before);
    }
}
