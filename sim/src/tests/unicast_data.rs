//! Data by unicast and through relays, in datagrams that fit each route.

use totemiba::ring::{Carrier, Reach};

use super::prelude::*;
use crate::fabric::{Fault, Filter, Flow};
use crate::scale;

/// Corosync 3's frames, which take several datagrams.
fn large(setup: Setup) -> Setup {
    let mut setup = Setup {
        large_frames: true,
        ..corosync_3(setup)
    };
    setup.traits.mtu = 4096;
    setup
}

fn dropped(flow: Flow, above: usize) -> Filter {
    Filter {
        flow,
        above,
        ..Filter::default()
    }
}

fn between(story: &Story, one: usize, other: usize) -> [Fault; 2] {
    let (one, other) = (story.port(one), story.port(other));
    [OneWay(one, other), OneWay(other, one)]
}

#[test]
fn a_fabric_without_multicast_carries_a_ring_with_no_setting() {
    for setup in [
        corosync_3(Setup::new(Roce, 3)),
        Setup {
            protection: Protection::Require,
            has_nodelist: true,
            ..Setup::new(SoftRoce, 4)
        },
        corosync_3(two_paths(InfiniBand, 3, LinkMode::Passive)),
    ] {
        let mut story = Story::new(setup);
        story.inject(Dropped(dropped(Flow::Multicast, 0)));
        story.start_all();
        story.until_whole(if setup.family == Family::V3 {
            1000
        } else {
            2000
        });
        story.until(3000, Story::is_armed);
        story.run(2500);
        assert_eq!(story.route(A, B).carrier, Some(Carrier::Unicast));
        assert_eq!(story.logged(A, "10.0.0.2 does not hear our multicast"), 1);
        story.begin();
        story.load(usize::MAX);
        story.run(1000);
        story.assert_undisturbed();
    }
}

#[test]
fn with_the_setting_no_group_is_joined_and_nothing_is_amiss() {
    let mut story = Story::idle(Setup {
        multicast: Multicast::No,
        has_nodelist: true,
        ..Setup::new(InfiniBand, 3)
    });
    story.load(usize::MAX);
    story.run(5000);
    story.assert_undisturbed();
    story.since = Time::ZERO;
    assert!(story.all(|id| story.calls(id, Call::Join).is_empty() && story.log(id).len() == 1));
    assert!(story.all(|id| story.status(id).counters.drops.total() == 0));
}

#[test]
fn an_adapter_without_multicast_is_asked_once_and_its_node_is_a_member() {
    let mut story = Story::new(corosync_3(Setup::new(Roce, 3)));
    story.inject(CallUnsupported(1, Call::Attach, libc::EOPNOTSUPP));
    story.start_all();
    story.until_whole(1000);
    story.run(10_000);
    assert_eq!(story.calls(B, Call::Attach).len(), 1);
    let carriers = [B, C].map(|id| story.route(A, id).carrier);
    assert_eq!(carriers, [Some(Carrier::Unicast), Some(Carrier::Multicast)]);
    story.begin();
    story.assert_undisturbed();
}

#[test]
fn a_ddr_node_that_the_group_refuses_is_a_member_by_unicast() {
    let mut story = Story::new(corosync_3(Setup::new(InfiniBand, 3)));
    story.inject(SlowLink(story.port(C)));
    [A, B].into_iter().for_each(|id| story.start(id));
    story.run(1000);
    story.start(C);
    story.until_whole(1000);
    story.run(100);
    assert_eq!(story.status(C).link, Link::Joining);
    story.begin();
    story.load(100);
    story.run(3000);
    let blames = [A, C].map(|id| story.logged(id, "does not hear our multicast"));
    assert_eq!(blames, [1, 0]);
    story.assert_undisturbed();
}

#[test]
fn the_loss_of_one_nodes_multicast_is_a_short_gap_and_its_copies_end_with_it() {
    for (setup, from, to) in [
        (Setup::new(Roce, 3), Some(A), None),
        (Setup::new(InfiniBand, 5), None, Some(B)),
        (
            large(Setup {
                protection: Protection::Require,
                ..Setup::new(SoftRoce, 3)
            }),
            Some(A),
            Some(B),
        ),
    ] {
        let mut story = Story::idle(setup);
        story.run(2000);
        story.begin();
        story.load(usize::MAX);
        let [from, to] = [from, to].map(|id| id.map(|id| story.port(id)));
        story.suffer(
            &[Dropped(Filter {
                from,
                to,
                ..dropped(Flow::Multicast, 0)
            })],
            6000,
        );
        assert_eq!(story.route(A, B).carrier, Some(Carrier::Unicast));
        assert_ms(story.longest_gap(), ..60);
        story.until(2100, |it| {
            it.route(A, B).carrier == Some(Carrier::Multicast)
        });
        story.run(2100);
        assert_eq!(
            (
                story.logged(A, "10.0.0.2 "),
                story.logged(A, "10.0.0.2 is reached again")
            ),
            (2, 1)
        );
        let sent = story.capture(|story| story.run(500));
        assert!(
            sent.iter()
                .all(|it| it.multicast || it.payload.len() < 200 || it.payload[0] > 0x45)
        );
        story.assert_undisturbed();
    }
}

#[test]
fn copies_come_from_the_multicasts_slot_and_wait_for_room_in_the_queue_pair() {
    let mut story = Story::idle(scripted(Setup {
        multicast: Multicast::No,
        has_nodelist: true,
        ..Setup::new(Roce, 6)
    }));
    story.with_host(A, |host| {
        (0..200).for_each(|_| host.perform(Action::BatchedMulticast(data(A, 10))))
    });
    story.perform(A, Action::SetTarget(2));
    story.perform(A, token(1));
    story.run(20);
    let received = story.received(B);
    assert!(received.len() == 201 && received[200].is_token());
    assert_eq!(
        (
            story.received(5).len(),
            story.status(A).counters.drops.total()
        ),
        (200, 0)
    );
}

#[test]
fn datagrams_shrink_until_they_pass_and_grow_again() {
    for flow in [Flow::Any, Flow::Multicast] {
        let mut story = Story::idle(large(Setup::new(Roce, 3)));
        story.load(20_000);
        story.suffer(&[Dropped(dropped(flow, 1450))], 3000);
        assert_eq!(story.route(A, B).datagram_limit, Some(1024));
        assert_eq!(
            story.logged(A, "10.0.0.2 gets no datagram of more than 1024 bytes"),
            1
        );
        assert_ms(story.longest_gap(), ..400);
        story.until(2100, |it| it.route(A, B).datagram_limit == Some(4096));
        story.assert_undisturbed();
    }
}

#[test]
fn the_ring_leaves_a_path_that_loses_large_datagrams_unless_the_other_fails() {
    let mut story = Story::idle(large(two_paths(Roce, 3, LinkMode::Passive)));
    story.load(20_000);
    let faults = story.on_every_port(|port| {
        Dropped(Filter {
            from: Some(port),
            ..dropped(Flow::Any, 1450)
        })
    });
    faults.iter().for_each(|fault| story.inject(*fault));
    story.until(500, |it| it.all(|id| it.failover(id).active == 1));
    story.run(5000);
    assert!(story.all(|id| story.failover(id).migrations == 1));
    assert_eq!(
        story.logged(A, "path 0: failed (datagrams of more than 1024 bytes"),
        1
    );
    story.suffer(&[SwitchDead(1)], 1000);
    assert!(story.all(|id| story.failover(id).active == 0));
    faults.iter().for_each(|fault| story.heal(*fault));
    story.until(8000, Story::is_armed);
    assert_ms(story.longest_gap(), ..400);
    story.assert_undisturbed();
}

#[test]
fn nodes_with_different_mtus_work_together_with_no_setting() {
    for (setup, first_release) in [
        (large(Setup::new(Roce, 3)), Nodes::default()),
        (large(Setup::new(InfiniBand, 3)), Nodes::default()),
        (large(Setup::new(Roce, 3)), Nodes::only(2)),
    ] {
        let mut story = Story::new(Setup {
            first_release,
            ..setup
        });
        story.inject(MtuHalved(story.port(B)));
        story.start_all();
        story.until_whole(2000);
        story.run(500);
        assert_eq!(story.route(A, B).datagram_limit, Some(2048));
        story.begin();
        story.load(usize::MAX);
        story.run(1000);
        assert_ms(story.longest_gap(), ..30);
        story.assert_undisturbed();
    }
}

#[test]
fn a_third_node_relays_between_two_that_have_lost_each_other() {
    for (setup, directions) in [
        (Setup::new(Roce, 3), 2),
        (large(Setup::new(InfiniBand, 3)), 1),
        (
            large(Setup {
                protection: Protection::Require,
                ..Setup::new(InfiniBand, 3)
            }),
            2,
        ),
    ] {
        let mut story = Story::idle(setup);
        story.load(usize::MAX);
        let faults = between(&story, A, B);
        story.suffer(&faults[..directions], 5000);
        assert_eq!(
            story.peer(A, B).reach,
            Reach::Relayed(story.setup.address(0, 3))
        );
        assert_eq!(
            story.logged(
                A,
                "10.0.0.2 is not reached directly; relaying through 10.0.0.3"
            ),
            1
        );
        assert_ms(story.longest_gap(), ..800);
        story.until(4000, |it| {
            it.peer(A, B).reach == Reach::Direct && it.peer(B, A).reach == Reach::Direct
        });
        story.run(1500);
        let sent = story.capture(|story| story.run(2000));
        assert!(sent.iter().all(|it| it.payload[0] != RELAY));
        story.assert_undisturbed();
    }
}

#[test]
fn another_node_takes_over_from_a_relay_that_is_cut_off_too() {
    let mut story = Story::busy(corosync_3(Setup::new(InfiniBand, 5)));
    between(&story, A, B)
        .into_iter()
        .for_each(|fault| story.inject(fault));
    story.run(3000);
    let Reach::Relayed(first) = story.peer(A, B).reach else {
        panic!("there is no relay")
    };
    let relay = story
        .everyone()
        .find(|&id| story.setup.address(0, id as u32 + 1) == first)
        .unwrap();
    between(&story, relay, B)
        .into_iter()
        .for_each(|fault| story.inject(fault));
    story.run(3000);
    assert!(matches!(story.peer(A, B).reach, Reach::Relayed(second) if second != first));
    story.assert_undisturbed();
}

#[test]
fn a_node_that_gets_no_unicast_gets_its_tokens_by_multicast() {
    let mut story = Story::busy(corosync_3(Setup::new(Roce, 3)));
    let to = Some(story.port(B));
    story.suffer(
        &[Dropped(Filter {
            to,
            ..dropped(Flow::Unicast, 0)
        })],
        6000,
    );
    assert_eq!(story.logged(A, "10.0.0.2 is reached only by multicast"), 1);
    assert_ms(story.longest_gap(), ..500);
    story.assert_undisturbed();
}

#[test]
fn without_multicast_too_a_majority_leaves_a_deaf_or_mute_node_behind_in_one_round() {
    for fault in [Deaf, Mute] {
        for multicast in [Multicast::Auto, Multicast::No] {
            let mut story = Story::busy(Setup {
                multicast,
                ..corosync_3(Setup::new(Roce, 3))
            });
            story.inject(fault(story.port(B)));
            story.until(1000 + 1200 + 200, |it| {
                it.has_ring(A, &[1, 3]) && it.has_ring(C, &[1, 3])
            });
            story.run(10);
            let memberships = story.host(A).totem.borrow().memberships.len();
            story.run(10_000);
            assert_eq!(story.host(A).totem.borrow().memberships.len(), memberships);
            story.heal(fault(story.port(B)));
            story.until_whole(5000);
        }
    }
}

#[test]
fn a_node_that_the_fabric_has_forgotten_rejoins_although_copies_reach_it() {
    let mut story = Story::idle(corosync_3(Setup::new(InfiniBand, 3)));
    story.cause(Eviction(story.port(B)));
    story.until(6000, |it| it.status(B).counters.joins == 2);
    story.run(60_000);
    assert_eq!(
        (story.status(B).counters.joins, story.route(A, B).carrier),
        (2, Some(Carrier::Multicast))
    );
}

#[test]
fn the_one_node_that_can_relay_is_found_among_many_in_time() {
    let mut story = Story::idle(scale::setup(16));
    story.run(2000);
    story.begin();
    story.load(100);
    for id in story.everyone().filter(|&id| id != B && id != 14) {
        between(&story, id, B)
            .into_iter()
            .for_each(|fault| story.inject(fault));
    }
    story.run(4000);
    assert_eq!(
        story.peer(A, B).reach,
        Reach::Relayed(story.setup.address(0, 15))
    );
    assert_ms(story.longest_gap(), ..2000);
    story.assert_undisturbed();
}

#[test]
fn a_node_that_is_asked_through_a_relay_tests_its_own_route_back() {
    for phase in (0..1000).step_by(125) {
        let mut story = Story::idle(corosync_3(Setup::new(Roce, 5)));
        story.run(2000 + phase);
        // Only A passes a token over the cut, so nothing else tells B of it.
        let faults = between(&story, A, B);
        faults.into_iter().for_each(|fault| story.inject(fault));
        let is_relayed = |it: &Story, id, to| matches!(it.peer(id, to).reach, Reach::Relayed(_));
        story.until(1500, |it| is_relayed(it, A, B));
        story.until(200, |it| is_relayed(it, B, A));
        story.assert_undisturbed();
    }
}

#[test]
fn a_relayed_reply_does_not_pass_for_a_sound_route_to_a_replaced_mac() {
    for phase in (0..1000).step_by(125) {
        let mut story = Story::idle(corosync_3(Setup::new(Roce, 3)));
        story.run(2000 + phase);
        // C passes A the token, and so finds the new MAC first and can relay for B.
        story.cause(NewLinkAddress(story.port(A)));
        story.run(2500);
        assert_eq!(story.calls(B, Call::CreateAh).len(), 1);
        story.begin();
        story.run(3000);
        assert!(story.all(|id| story.calls(id, Call::ResolveRoute).is_empty()));
        story.assert_undisturbed();
    }
}
