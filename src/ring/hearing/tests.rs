//! With a token timeout of 1000 ms. Times are milliseconds after the start.

use super::*;

fn at(ms: u64) -> Time {
    Time::from_millis(10_000 + ms)
}

fn hearing() -> Hearing {
    let mut hearing = Hearing::new(Duration::from_secs(1), at(0));
    hearing.ring_size = 3;
    hearing
}

fn token(hearing: &mut Hearing, seq: u32, aru: u32, ms: u64) {
    hearing.on_token_arrival(Progress { seq, aru }, at(ms));
    hearing.on_token_delivery(at(ms));
}

fn stalled_until(ms: u64) -> Hearing {
    let mut hearing = hearing();
    token(&mut hearing, 2, 1, 0);
    token(&mut hearing, 2, 1, ms);
    hearing
}

#[test]
fn a_stall_brings_beacons_then_a_new_registration_then_questions() {
    for (ms, expected) in [
        (249, (false, false, false)),
        (250, (true, false, false)),
        (499, (true, false, false)),
        (500, (true, true, false)),
        (999, (true, true, false)),
        (1000, (true, true, true)),
    ] {
        let mut hearing = stalled_until(ms);
        assert_eq!(hearing.deadline(false).is_some(), expected.0, "at {ms}");
        let duties = hearing.tick(at(ms));
        assert_eq!(
            (duties.beacon, duties.register_again, duties.question),
            expected,
            "at {ms}"
        );
        assert_eq!(
            (duties.notice.is_some(), hearing.is_known_deaf()),
            (expected.2, expected.2)
        );
    }
}

#[test]
fn tokens_that_show_progress_or_nothing_missing_are_no_stall() {
    for (first, second) in [((5, 5), (5, 5)), ((5, 1), (5, 2))] {
        let mut hearing = hearing();
        token(&mut hearing, first.0, first.1, 0);
        token(&mut hearing, second.0, second.1, 2000);
        assert!(!hearing.tick(at(2000)).beacon);
    }
}

#[test]
fn a_stalled_node_that_hears_others_only_sends_beacons() {
    let mut hearing = stalled_until(2000);
    hearing.on_multicast(Station::numbered(1), at(1501));
    let duties = hearing.tick(at(2000));
    assert!(duties.beacon && !duties.register_again && !duties.question);
}

#[test]
fn the_token_is_paced_from_the_32nd_visit_of_a_stall_until_the_ring_ends() {
    for (timeout, pause) in [(1000, 40), (200, 20)] {
        let mut hearing = hearing();
        hearing.token_timeout = Duration::from_millis(timeout);
        (0..31).for_each(|_| token(&mut hearing, 2, 1, 5));
        assert_eq!(hearing.token_release(), at(5));
        token(&mut hearing, 2, 1, 5);
        assert_eq!(hearing.deadline(true), Some(at(5 + pause)));
        hearing.on_ring_end(at(6));
        assert_eq!(hearing.token_release(), at(5));
    }
}

#[test]
fn a_third_node_counts_for_half_a_token_timeout_however_much_the_asker_sends() {
    let (mut hearing, asker) = (hearing(), Station::numbered(1));
    hearing.on_multicast(asker, at(0));
    assert!(!hearing.hears_other_than(asker, at(0)));
    hearing.on_multicast(Station::numbered(2), at(0));
    (1..4).for_each(|ms| _ = hearing.on_multicast(asker, at(ms)));
    assert_eq!(
        [499, 500].map(|ms| hearing.hears_other_than(asker, at(ms))),
        [true, false]
    );
}

#[test]
fn an_answer_holds_for_half_a_token_timeout_and_only_for_a_deaf_node() {
    assert_eq!(stalled_until(999).on_answer(true, at(999)), None);
    let mut hearing = stalled_until(1000);
    assert_eq!(
        hearing.on_answer(true, at(1000)),
        Some(Notice::StandingAside)
    );
    assert_eq!(
        [1499, 1500].map(|ms| hearing.stands_aside(at(ms))),
        [true, false]
    );
    assert_eq!(hearing.on_answer(false, at(1100)), None);
    assert!(!hearing.stands_aside(at(1100)));
}

#[test]
fn a_node_whose_ring_ends_while_it_stands_aside_is_withdrawn_until_it_hears() {
    let mut hearing = stalled_until(1000);
    hearing.on_answer(true, at(1000));
    for _ in 0..2 {
        hearing.on_ring_end(at(1100));
        assert!(hearing.is_withdrawn() && hearing.is_cut_off(at(1100)) && hearing.is_known_deaf());
    }
    hearing.on_multicast(Station::numbered(1), at(1200));
    assert!(!hearing.is_withdrawn());
    assert_eq!(
        [1949, 1950].map(|ms| hearing.is_cut_off(at(ms))),
        [false, true]
    );
}
