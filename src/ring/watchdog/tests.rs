//! With a token timeout of 1000 ms. Times are milliseconds after the start.

use super::*;

fn at(ms: u64) -> Time {
    Time::from_millis(10_000 + ms)
}

fn watchdog() -> Watchdog {
    let mut watchdog = Watchdog::new(Duration::from_secs(1), at(0));
    watchdog.ring_size = 3;
    watchdog
}

fn token(watchdog: &mut Watchdog, seq: u32, aru: u32, ms: u64) {
    watchdog.on_token_arrival(Progress { seq, aru }, false, at(ms));
    watchdog.on_token_delivery(at(ms));
}

fn stalled_until(ms: u64) -> Watchdog {
    let mut watchdog = watchdog();
    token(&mut watchdog, 2, 1, 0);
    token(&mut watchdog, 2, 1, ms);
    watchdog
}

#[test]
fn a_stall_brings_beacons_then_a_rejoin_then_questions() {
    for (ms, expected) in [
        (249, (false, false, false)),
        (250, (true, false, false)),
        (499, (true, false, false)),
        (500, (true, true, false)),
        (999, (true, true, false)),
        (1000, (true, true, true)),
    ] {
        let mut watchdog = stalled_until(ms);
        assert_eq!(watchdog.deadline(false).is_some(), expected.0, "at {ms}");
        let actions = watchdog.tick(at(ms)).unwrap_or_default();
        let sent = (actions.beacon, actions.rejoin, actions.question);
        assert_eq!(sent, expected, "at {ms}");
        assert_eq!(actions.notice.is_some(), expected.2);
        assert_eq!(watchdog.is_known_deaf(), expected.2);
    }
}

#[test]
fn tokens_that_show_progress_or_nothing_missing_are_no_stall() {
    for (first, second) in [((5, 5), (5, 5)), ((5, 1), (5, 2))] {
        let mut watchdog = watchdog();
        token(&mut watchdog, first.0, first.1, 0);
        token(&mut watchdog, second.0, second.1, 2000);
        assert!(!watchdog.tick(at(2000)).unwrap_or_default().beacon);
    }
}

#[test]
fn a_stalled_node_that_hears_others_only_sends_beacons() {
    let mut watchdog = stalled_until(2000);
    watchdog.on_multicast(at(1501));
    let actions = watchdog.tick(at(2000)).unwrap_or_default();
    assert!(actions.beacon && !actions.rejoin && !actions.question);
}

#[test]
fn the_token_is_paced_from_the_32nd_visit_of_a_stall_until_the_ring_ends() {
    for (timeout, pause) in [(1000, 40), (200, 20)] {
        let mut watchdog = watchdog();
        watchdog.token_timeout = Duration::from_millis(timeout);
        (0..31).for_each(|_| token(&mut watchdog, 2, 1, 5));
        assert_eq!(watchdog.token_release(), at(5));
        token(&mut watchdog, 2, 1, 5);
        assert_eq!(watchdog.deadline(true), Some(at(5 + pause)));
        watchdog.on_ring_end(at(6));
        assert_eq!(watchdog.token_release(), at(5));
    }
}

#[test]
fn a_multicast_is_recent_for_half_a_token_timeout() {
    let is_recent = |ms| watchdog().is_recent(at(0), at(ms));
    assert_eq!([499, 500].map(is_recent), [true, false]);
}

#[test]
fn an_answer_holds_for_half_a_token_timeout_and_only_for_a_deaf_node() {
    assert_eq!(stalled_until(999).on_answer(true, at(999)), None);
    let mut watchdog = stalled_until(1000);
    let notice = watchdog.on_answer(true, at(1000));
    assert_eq!(notice, Some(Notice::StandingAside));
    assert!(watchdog.stands_aside(at(1499)) && !watchdog.stands_aside(at(1500)));
    assert_eq!(watchdog.on_answer(false, at(1100)), None);
    assert!(!watchdog.stands_aside(at(1100)));
}

#[test]
fn a_node_whose_ring_ends_while_it_stands_aside_is_withdrawn_until_it_hears() {
    let mut watchdog = stalled_until(1000);
    watchdog.on_answer(true, at(1000));
    for _ in 0..2 {
        watchdog.on_ring_end(at(1100));
        assert!(watchdog.is_withdrawn() && watchdog.is_known_deaf());
        assert!(watchdog.is_cut_off(at(1100)));
    }
    watchdog.on_multicast(at(1200));
    assert!(!watchdog.is_withdrawn());
    assert!(!watchdog.is_cut_off(at(1949)) && watchdog.is_cut_off(at(1950)));
}
