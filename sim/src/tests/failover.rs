//! Failover and failback between two paths, with no change of membership.

use totemiba::wire::path_set::PathSet;

use super::prelude::*;
use crate::fabric::{Fault, Tapped};
use LinkMode::{Active, Passive};
use PathState::{Armed, Migrated, Rearming};

fn passive() -> Story {
    Story::busy(two_paths(InfiniBand, 3, Passive))
}

fn is_totem(sent: &Tapped) -> bool {
    !totemiba::wire::own::is_ours(&sent.payload)
}

/// On which paths the member sends data and tokens in the next 100 ms.
fn paths_in_use(story: &mut Story, id: usize) -> [PathSet; 2] {
    let sent = story.capture(|story| story.run(100));
    [true, false].map(|multicast| {
        PathSet::matching(|path| {
            let path = story.process(id).path(path);
            sent.iter()
                .any(|it| (it.path, it.multicast) == (path, multicast) && it.payload[0] <= 1)
        })
    })
}

fn paths_between(story: &Story, id: usize, other: usize) -> PathSet {
    story
        .process(id)
        .driver
        .paths_to(story.setup.address(0, story.members[other].node))
}

#[test]
fn a_start_is_no_migration_and_passive_traffic_takes_path_0() {
    let mut story = passive();
    story.since = Time::ZERO;
    assert!(story.all(|id| story.failover(id).migrations == 0 && story.log(id).len() == 6));
    assert_eq!(paths_in_use(&mut story, B), [PathSet::only(0); 2]);
    assert_eq!(
        [A, B].map(|id| paths_between(&story, A, id)),
        [PathSet::BOTH; 2]
    );
}

#[test]
fn copies_of_probes_that_the_kernel_has_held_back_do_not_fail_the_other_path() {
    let mut story = Story::busy(two_paths(SoftRoce, 3, Passive));
    // The target hears no multicast on path 1, so its probes there go as copies too.
    let deafness = DeafToMulticast(story.alternate_port(C));
    story.suffer(&[deafness], 6000);
    story.suffer(&[UnicastHeld(story.alternate_port(B))], 1000);
    story.run(1000);
    assert!(story.all(|id| story.logged(id, "path 0: failed") == 0));
    story.assert_undisturbed();
}

#[test]
fn a_pulled_cable_is_acted_on_at_once_and_the_path_goes_through_its_states() {
    let mut story = passive();
    let cable = CableOut(story.port(B));
    story.inject(cable);
    story.until(3, |it| it.all(|id| it.failover(id).active == 1));
    assert!(story.all(|id| story.failover(id).states == [Migrated, Armed]));
    assert_eq!(story.logged(B, "path 0: failed (our own port is down"), 1);
    assert_eq!(
        story.logged(A, "path 1: now carries the ring (migration 1)"),
        1
    );
    assert_eq!(paths_in_use(&mut story, A), [PathSet::only(1); 2]);
    assert_eq!(
        [B, C].map(|id| paths_between(&story, A, id)),
        [PathSet::only(1), PathSet::BOTH]
    );

    story.until(2000, |it| it.failover(B).states[0] == Rearming);
    assert_ms(story.failover(B).since[0] - story.since, 2000..2045);

    story.heal(cable);
    assert_ms(
        story.until(1500, |it| it.failover(B).states[0] == Armed),
        500..1000,
    );
    assert_ms(
        story.until(3000, |it| it.failover(B).active == 0),
        2000..2045,
    );
    story.until(200, Story::is_armed);
    assert!(story.all(|id| story.failover(id).migrations == 2));
    assert_ms(story.longest_gap(), ..30);
    story.assert_undisturbed();
}

#[test]
fn silent_failures_are_found_by_probing() {
    let story = passive();
    let (a, b) = (story.port(A), story.port(B));
    for (fault, complainer, text) in [
        // Both directions fail, and either can be found first.
        (SwitchDead(0), A, "only on the other path"),
        (
            OneWay(a, b),
            A,
            "node 10.0.0.2 hears us only on the other path",
        ),
        (Mute(b), C, "node 10.0.0.2 is heard only on the other path"),
        (
            DeafToMulticast(b),
            A,
            "node 10.0.0.2 hears us only on the other path",
        ),
        (
            DeafToUnicast(b),
            A,
            "tokens reach node 10.0.0.2 only on the other path",
        ),
    ] {
        let mut story = Story::busy(old_nodes(two_paths(InfiniBand, 3, Passive)));
        story.run(2000);
        story.inject(fault);
        assert_ms(
            story.until(300, |it| it.failover(complainer).active == 1),
            80..=210,
        );
        assert_eq!(story.logged(complainer, text), 1, "{fault:?}");
        story.run(1000);
        // A ring that lacks a message slows down, so the repair can take one paced rotation.
        assert_ms(story.longest_gap(), ..=210 + 40);
        story.assert_undisturbed();
    }
}

#[test]
fn a_failed_path_is_retried_every_2_s_and_only_the_isolated_node_registers_again() {
    let mut story = Story::busy(old_nodes(two_paths(InfiniBand, 3, Passive)));
    story.suffer(&[DeafToMulticast(story.port(B))], 6500);
    assert_pauses(&story.calls(B, Call::Leave), &[2000; 2], 45);
    assert_pauses(&story.calls(A, Call::Connect), &[1995; 2], 50);
    assert_eq!(
        (
            story.calls(A, Call::Leave),
            story.calls_on(B, 1, Call::Leave)
        ),
        (vec![], vec![])
    );
    assert_eq!(
        (
            story.failover(B).states[0],
            story.logged(B, "path 0: failed")
        ),
        (Rearming, 1)
    );
}

#[test]
fn a_path_that_the_fabric_has_forgotten_is_mended_by_the_retry() {
    let mut story = passive();
    story.cause(Eviction(story.alternate_port(B)));
    story.until(300, |it| !it.is_armed());
    story.until(3000, Story::is_armed);
    assert!(story.all(|id| story.failover(id).migrations == 0));
}

#[test]
fn a_peers_new_queue_pair_on_the_idle_path_is_found_by_its_probes() {
    let mut story = Story::busy(old_nodes(two_paths(InfiniBand, 3, Passive)));
    story.cause(CqError(story.alternate_port(B)));
    story.until(60, |it| it.calls_on(A, 1, Call::Connect).len() == 1);
    story.until(1000, Story::is_armed);
    assert_eq!(
        (
            story.calls(A, Call::Connect),
            story.calls_on(C, 1, Call::Connect)
        ),
        (vec![], vec![])
    );
}

#[test]
fn a_stranger_cannot_pass_a_probing_peer_off_as_upstreams() {
    let mut story = Story::new(old_nodes(two_paths(InfiniBand, 2, Passive)));
    story.start_all();
    story.suffer(&[SidrForged(story.alternate_port(A))], 1000);
    story.until(1500, |it| it.failover(A).states[1] == Migrated);
    story.until(1000, Story::is_armed);
}

#[test]
fn a_flapping_path_waits_twice_as_long_each_time_until_it_has_been_stable() {
    let mut story = Story::idle(two_paths(Roce, 2, Passive));
    for (rest, delay) in [
        (0, 2000),
        (0, 4000),
        (0, 8000),
        (0, 16_000),
        (43_000, 16_000),
        (45_000, 2000),
    ] {
        story.run(rest);
        story.suffer(&[CableOut(story.port(A))], 300);
        story.until(2000, |it| it.failover(A).states[0] == Armed);
        assert_ms(
            story.until(20_000, |it| it.failover(A).active == 0),
            delay..delay + 45,
        );
    }
    story.assert_undisturbed();
}

#[test]
fn failures_of_the_alternate_do_not_delay_a_failback() {
    let mut story = Story::idle(two_paths(Roce, 2, Passive));
    for port in [
        story.alternate_port(A),
        story.alternate_port(A),
        story.port(A),
    ] {
        story.suffer(&[CableOut(port)], 300);
        story.until(2000, |it| it.failover(A).states == [Armed; 2]);
    }
    assert_ms(
        story.until(3000, |it| it.failover(A).active == 0),
        2000..2045,
    );
}

#[test]
fn twenty_failovers_and_failbacks_are_counted_and_each_logged() {
    let mut story = Story::busy(Setup {
        failback_delay: ms(10),
        ..two_paths(SoftRoce, 3, Passive)
    });
    for round in 0..20 {
        story.suffer(&[CableOut(story.port(round % 3))], 300);
        story.until(3000, Story::is_armed);
    }
    assert!(
        story
            .all(|id| story.failover(id).migrations == 40 && story.logged(id, "now carries") == 40)
    );
    story.assert_undisturbed();
}

#[test]
fn the_ring_leaves_a_failed_path_for_one_that_is_not_yet_armed() {
    let mut story = passive();
    for dead in [0, 1, 0, 1] {
        story.suffer(&[SwitchDead(dead)], 400);
        assert!(story.all(|id| story.failover(id).active == 1 - dead));
        story.run(200);
    }
    story.assert_undisturbed();
}

#[test]
fn in_active_mode_every_frame_takes_both_paths_and_a_failure_leaves_no_gap() {
    for family in [Family::V1, Family::V2] {
        let mut story = Story::busy(Setup {
            family,
            ..two_paths(Roce, 3, Active)
        });
        assert_eq!(paths_in_use(&mut story, B), [PathSet::BOTH; 2]);
        let usual = story.longest_gap();
        for fault in [SwitchDead(0), SwitchDead(1), CableOut(story.port(B))] {
            story.suffer(&[fault], 500);
            story.run(700);
        }
        assert!(story.longest_gap() <= usual + ms(2));
        story.assert_undisturbed();
    }
}

#[test]
fn joins_and_a_repeated_token_take_both_paths_and_the_token_is_delivered_once() {
    let mut story = Story::idle(scripted(two_paths(Roce, 2, Passive)));
    story.perform(A, Action::SetTarget(2));
    story.run(300);
    for (action, copies, delivered) in [
        (token(1), 1, 1),
        (token(1), 2, 1),
        (Action::BatchedMulticast(data(A, 10)), 1, 1),
        (Action::Multicast(join(2)), 2, 2),
    ] {
        let sent = story.capture(|story| {
            story.perform(A, action);
            story.run(5);
        });
        assert_eq!(
            (
                sent.iter().filter(|it| is_totem(it)).count(),
                story.received(B).len()
            ),
            (copies, delivered)
        );
    }
}

#[test]
fn when_a_has_lost_path_0_and_b_path_1_a_third_node_relays_between_them() {
    for (mode, protection) in [
        (Passive, Protection::Off),
        (Active, Protection::Off),
        (Passive, Protection::Require),
    ] {
        let mut story = Story::busy(old_nodes(Setup {
            protection,
            family: Family::V3,
            ..two_paths(InfiniBand, 4, mode)
        }));
        story.inject(CableOut(story.port(A)));
        story.inject(CableOut(story.alternate_port(B)));
        story.run(2500);
        assert_eq!(paths_between(&story, A, B), PathSet::NONE);
        story.begin();
        let sent = story.capture(|story| story.run(500));
        let tunnellers: Nodes = sent
            .iter()
            .filter(|it| it.payload[0] == Kind::Tunnel as u8)
            .map(|it| it.path as u32 / 2 + 1)
            .collect();
        assert!(
            protection != Protection::Off || tunnellers.iter().eq([1, 3]),
            "{tunnellers:?}"
        );
        assert_ms(story.longest_gap(), ..30);
        story.since = ms(600);
        story.assert_undisturbed();
    }
}

#[test]
fn two_nodes_with_no_path_in_common_part_and_merge_on_whichever_returns() {
    for returning in [0, 1] {
        let mut story = Story::idle(two_paths(Roce, 2, Passive));
        let faults = [CableOut(story.port(A)), CableOut(story.alternate_port(B))];
        faults.iter().for_each(|fault| story.inject(*fault));
        story.until(4000, |it| it.has_ring(A, &[1]) && it.has_ring(B, &[2]));
        story.heal(faults[returning]);
        story.until_whole(2000);
    }
}

#[test]
fn with_both_paths_lost_a_node_is_alone_and_recovers_on_whichever_returns() {
    for returning in [0, 1] {
        let mut story = passive();
        let faults = [CableOut(story.port(B)), CableOut(story.alternate_port(B))];
        faults.iter().for_each(|fault| story.inject(*fault));
        story.until(4000, |it| it.has_ring(B, &[2]) && it.has_ring(A, &[1, 3]));
        assert_eq!(paths_between(&story, B, B), PathSet::NONE);

        // A peer that is lost on both paths fails neither path.
        assert_eq!(story.failover(A).states[1], Armed);
        story.heal(faults[returning]);
        story.until_whole(2000);
        assert_eq!(story.failover(B).active, returning);
    }
}

#[test]
fn multicasts_fail_only_while_no_path_takes_them() {
    let mut story = Story::idle(scripted(two_paths(Roce, 2, Passive)));
    let cables = [story.port(A), story.alternate_port(A)].map(CableOut);
    for (lost, failures) in [(1, 0), (2, 1), (2, 2), (0, 0)] {
        cables[..lost].iter().for_each(|cable| story.inject(*cable));
        story.run(600);
        story.perform(A, Action::Multicast(join(2)));
        assert_eq!(story.process(A).driver.multicast_failures(), Some(failures));
        cables[..lost].iter().for_each(|cable| story.heal(*cable));
    }
}

#[test]
fn either_path_can_be_missing_at_the_start() {
    let faults: [fn(usize) -> Fault; 3] = [CableOut, DeviceRemoved, AddressRemoved];
    for (path, fault) in [0, 1]
        .into_iter()
        .flat_map(|path| faults.map(|fault| (path, fault)))
    {
        let mut story = Story::new(Setup {
            family: Family::V3,
            ..two_paths(Roce, 3, Passive)
        });
        let fault = fault(story.members[B].interfaces[path]);
        story.inject(fault);
        story.start_all();
        story.until_whole(2000);
        assert_ms(story.host(B).joined_at.get().unwrap(), 500..520);
        assert_ms(story.host(A).joined_at.get().unwrap(), ..20);
        story.run(1);
        story.begin();
        story.heal(fault);
        story.until(6000, Story::is_armed);
        story.assert_undisturbed();
    }
}

#[test]
fn before_corosync_3_the_start_waits_for_the_address_that_is_the_nodes_identity() {
    let mut story = Story::new(two_paths(Roce, 2, Passive));
    story.inject(AddressRemoved(story.port(B)));
    story.start_all();
    story.run(2000);
    assert_eq!(story.host(B).joined_at.get(), None);
    story.heal(AddressRemoved(story.port(B)));
    story.until_whole(2000);
}

#[test]
fn a_node_stops_cleanly_in_every_state() {
    for (lost, wait, state) in [
        (0, 0, Armed),
        (1, 100, Migrated),
        (1, 2100, Rearming),
        (2, 2100, Rearming),
    ] {
        let mut story = passive();
        story.members[B].interfaces[..lost]
            .iter()
            .for_each(|port| story.inject(CableOut(*port)));
        story.run(wait);
        assert_eq!(story.failover(B).states[0], state);
        story.shut_down(B);
        story.until(if lost < 2 { 200 } else { 3000 }, |it| {
            it.has_ring(A, &[1, 3])
        });
    }
}

#[test]
fn a_busy_dead_or_restarted_peer_causes_no_migration() {
    let mut story = passive();
    story.stall(B, ms(600));
    story.run(1500);
    story.kill(B);
    story.run(100);
    story.start(B);
    story.until_whole(4000);
    story.until(1000, Story::is_armed);
    story.run(3000);
    assert!(story.all(|id| story.failover(id).migrations == 0));
}

#[test]
fn a_peer_that_has_gone_is_forgotten_after_a_second() {
    let mut story = Story::idle(scripted(two_paths(Roce, 2, Passive)));
    story.kill(B);
    assert_ms(
        story.until(2000, |it| paths_between(it, A, B) == PathSet::NONE),
        960..=1040,
    );
    assert_eq!(story.failover(A).states, [Rearming; 2]);
}

#[test]
fn a_member_with_one_path_is_still_served_after_the_others_have_migrated() {
    let mut story = Story::busy(Setup {
        upstream: Some(3),
        ..two_paths(InfiniBand, 3, Passive)
    });
    story.inject(OneWay(story.port(A), story.port(B)));
    story.until(500, |it| it.failover(A).active == 1);
    assert_eq!(
        paths_in_use(&mut story, A),
        [PathSet::BOTH, PathSet::only(1)]
    );
    story.assert_undisturbed();
}

#[test]
fn both_paths_can_share_a_fabric_a_group_and_a_port_number() {
    let mut story = Story::new(Setup {
        layout: Layout::TwoPaths(Cabling::OneFabric, Passive),
        ..Setup::new(Roce, 3)
    });
    for member in &mut story.members {
        member.alternate.as_mut().unwrap().group = member.config.group;
    }
    story.settle();
    story.load(100);
    story.suffer(&[Deaf(story.port(B))], 1000);
    assert_eq!(story.failover(B).active, 1);
    story.assert_undisturbed();
}

#[test]
fn probes_slow_down_in_a_large_cluster() {
    for (nodes, rounds) in [(2, 25), (26, 20)] {
        let mut story = Story::idle(scripted(two_paths(Roce, nodes, Passive)));
        let sent = story.capture(|story| story.run(1000));
        assert_eq!(sent.iter().filter(|it| it.path == 0).count(), rounds);
    }
}
