//! What a healthy ring costs, in counts that no machine's noise can change.

use totemiba::wire::totem;

use super::prelude::*;
use crate::host::Load;

fn saturate(story: &mut Story, burst: u32) {
    let load = Load {
        period: ms(1),
        burst,
        payload_bytes: usize::MAX,
    };
    story
        .everyone()
        .for_each(|id| story.set_load(id, Some(load)));
}

#[test]
fn a_healthy_single_path_sends_no_copies_and_nothing_but_heartbeats_of_its_own() {
    for (personality, family) in FABRICS
        .into_iter()
        .zip([Family::V1, Family::V2, Family::V3])
    {
        let mut story = Story::new(Setup {
            family,
            ..Setup::new(personality, 3)
        });
        let sent = story.capture(|story| {
            story.settle();
            story.run(5000);
            story.load(usize::MAX);
            story.run(1000);
        });
        let dialect = story.members[A].config.dialect;
        let is_test = |frame: &[u8]| [Kind::Beacon as u8, HEARTBEAT].contains(&frame[0]);
        for it in sent.iter().filter(|it| !is_test(&it.payload)) {
            assert!(dialect.is_message(&it.payload), "{:?}", it.payload[0]);
            let is_multicast = matches!(
                dialect.kind(&it.payload),
                totem::Kind::Data | totem::Kind::Join
            );
            assert!(it.multicast || !is_multicast, "a multicast is copied");
        }
    }
}

#[test]
fn a_busy_ring_halves_the_rounds_to_a_peer_unless_its_route_has_a_fault() {
    let mut story = Story::idle(corosync_3(Setup::new(Roce, 2)));
    let rounds_in_8_s = |story: &mut Story| {
        story.run(3000);
        let mut sent = story.capture(|story| story.run(8000));
        // Each round has one heartbeat of the largest size.
        sent.retain(|it| it.path == 0 && it.payload[0] == HEARTBEAT);
        let largest = sent.iter().map(|it| it.payload.len()).max();
        sent.retain(|it| Some(it.payload.len()) == largest);
        sent.len()
    };
    assert_eq!(rounds_in_8_s(&mut story), 8);
    story.load(100);
    assert_eq!(rounds_in_8_s(&mut story), 4);
    story.inject(DeafToMulticast(story.port(B)));
    assert_eq!(rounds_in_8_s(&mut story), 8);
}

#[test]
fn a_token_visit_is_one_post_and_steady_traffic_needs_no_other_call() {
    for (large_frames, protection) in [
        (false, Protection::Off),
        (true, Protection::Off),
        (false, Protection::Require),
    ] {
        let mut story = Story::idle(Setup {
            family: Family::V3,
            large_frames,
            protection,
            ..Setup::new(Roce, 3)
        });
        // The measurement falls between two rounds of heartbeats.
        story.run_until(ms(2100)).unwrap();
        saturate(&mut story, 10);
        story.run(10);
        let path = story.process(B).path(0);
        let counts = |story: &Story| {
            let world = story.world();
            (
                world.paths[path].posts,
                world.paths[path].history.len(),
                story.process(B).turns,
            )
        };
        let before = counts(&story);
        let sent = story.capture(|story| story.run(50));
        let visits = sent
            .iter()
            .filter(|it| it.path == path && !it.multicast)
            .count() as u64;
        let after = counts(&story);
        assert!(visits > 20 && sent.len() as u64 > 30 * visits);
        // A visit can be posted at one edge of the capture, and leave beyond it.
        assert!((after.0 - before.0).abs_diff(visits) <= 1);
        assert_eq!(after.1, before.1);
        // One wake-up for each node's burst, the echo of our own included, and the load's timer.
        assert!(
            after.2 - before.2 <= 3 * (visits + 1) + 50,
            "{before:?} {after:?} {visits}"
        );
    }
}

#[test]
fn no_frame_is_dropped_at_ten_times_the_window() {
    for (large_frames, protection) in [
        (false, Protection::Off),
        (false, Protection::Require),
        (true, Protection::Off),
    ] {
        let mut setup = Setup {
            family: Family::V3,
            large_frames,
            protection,
            ..Setup::new(Roce, 4)
        };
        (setup.tuning.window_size, setup.tuning.max_messages) = (500, 170);
        let mut story = Story::idle(setup);
        let drops = |story: &Story| -> Vec<_> {
            story
                .everyone()
                .map(|id| story.status(id).counters.drops)
                .collect()
        };
        let before = drops(&story);
        story
            .everyone()
            .for_each(|id| story.with_host(id, |host| host.submit(340, usize::MAX)));
        // A node that is slow has a whole window waiting when its turn comes.
        story.run(1);
        story.stall(3, ms(20));
        story.run(25);
        story.assert_undisturbed();
        assert_eq!(drops(&story), before);
        assert!(story.world().paths.iter().all(|path| path.overruns == 0));
    }
}

#[test]
fn a_node_that_knows_no_peer_wakes_only_for_frames() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    story.run(5000);
    let turns = story.process(A).turns;
    story.run(60_000);
    assert_eq!(story.process(A).turns, turns);
}
