//! Routes that are found ahead of need and kept, older peers, and what operators are told.

use totemiba::ring::{Carrier, Reach};

use super::prelude::*;
use crate::fabric::Tapped;
use crate::scale;

#[test]
fn the_survivors_of_the_subnet_managers_node_form_a_ring_without_it() {
    let plaintext = |nodes| Setup::new(InfiniBand, nodes);
    for setup in [
        corosync_3(plaintext(3)),
        plaintext(3),
        plaintext(6),
        old_nodes(corosync_3(plaintext(4))),
    ] {
        let mut story = Story::busy(setup);
        story.run(2000);
        [SubnetManagerDown(0), CableOut(story.port(B))]
            .into_iter()
            .for_each(|it| story.inject(it));
        story.kill(B);
        let survivors = Vec::from_iter((1..=setup.nodes).filter(|&node| node != 2));
        story.until(1000 + 1200 + 200, |it| {
            it.has_ring(A, &survivors) && it.has_ring(C, &survivors)
        });
        let sent = story.capture(|story| story.run(500));
        assert!(sent.iter().all(|it| it.payload[0] != Kind::Tunnel as u8));
    }
}

#[test]
fn peers_follow_a_node_to_its_new_queue_pairs_without_a_subnet_manager() {
    for protection in [Protection::Off, Protection::Require] {
        let mut story = Story::busy(Setup {
            protection,
            ..corosync_3(Setup::new(InfiniBand, 3))
        });
        story.inject(SubnetManagerDown(0));
        story.cause(CqError(story.port(B)));
        story.run(3000);
        assert_eq!(
            (story.status(B).counters.ports_opened, story.status(B).link),
            (2, Link::Joining)
        );
        assert_ms(story.longest_gap(), ..300);
        story.assert_undisturbed();
    }
}

#[test]
fn a_node_with_a_new_lid_tells_its_peers_and_none_has_to_resolve_it() {
    let mut story = Story::busy(corosync_3(Setup::new(InfiniBand, 3)));
    story.cause(NewLinkAddress(story.port(B)));
    story.run(3000);
    assert_eq!(story.calls(A, Call::ResolveRoute), []);
    assert_ms(story.longest_gap(), ..60);
    story.assert_undisturbed();
}

#[test]
fn a_peers_new_mac_is_found_although_its_address_is_the_same() {
    let mut story = Story::busy(corosync_3(Setup::new(Roce, 2)));
    story.cause(NewLinkAddress(story.port(B)));
    story.run(2000);
    assert_ms(story.longest_gap(), ..450);
    assert_eq!(story.route(A, B).carrier, Some(Carrier::Multicast));
    let sent = story.capture(|story| story.run(500));
    assert!(sent.iter().all(|it| it.payload[0] != Kind::Tunnel as u8));
    story.assert_undisturbed();
}

#[test]
fn a_forged_answer_replaces_no_route_that_heartbeats_confirm() {
    let mut story = Story::new(corosync_3(Setup::new(InfiniBand, 2)));

    story.inject(ResolutionsUnanswered(story.port(A)));
    story.settle();
    story.load(100);
    story.heal(ResolutionsUnanswered(story.port(A)));
    story.suffer(&[SidrForged(story.port(A))], 5000);
    assert_eq!(
        (
            story.calls(A, Call::Connect).len(),
            story.calls(A, Call::CreateAh).len()
        ),
        (1, 0)
    );
    assert_ms(story.longest_gap(), ..30);
}

#[test]
fn dead_listed_nodes_do_not_hold_up_the_search_for_a_live_one() {
    let mut story = Story::new(Setup {
        multicast: Multicast::No,
        ..corosync_3(Setup::new(Roce, 16))
    });
    (1..15).for_each(|id| story.inject(CableOut(story.port(id))));
    story.start(A);
    story.run(3000);
    story.start(15);
    story.until(5000, |it| it.has_ring(A, &[1, 16]));
}

#[test]
fn sixty_four_nodes_start_at_once_and_outlive_a_subnet_manager_with_few_requests() {
    let mut story = Story::new(scale::setup(64));
    story.start_all();
    story.until_whole(5000);
    story.run(3000);
    let requests = |story: &Story| scale::administrator_requests(story, story.since);
    let pairs = 64 * 63 / 2;
    assert!(
        (2 * pairs..3 * pairs).contains(&requests(&story)),
        "{}",
        requests(&story)
    );
    story.begin();
    story.suffer(&[SubnetManagerDown(0)], 2000);
    story.cause(NewSubnetManager(0));
    story
        .everyone()
        .for_each(|id| story.cause(Reregister(story.port(id))));
    story.run(3000);
    assert!(story.all(|id| story.status(id).joined()));
    assert!(requests(&story) <= 3 * 64, "{}", requests(&story));
    story.assert_undisturbed();
}

#[test]
fn an_idle_node_wakes_a_few_times_a_second_for_its_peers() {
    let mut story = Story::idle(scripted(corosync_3(Setup::new(InfiniBand, 3))));
    story.run(5000);
    let turns = story.process(A).turns;
    story.run(60_000);
    assert!(
        story.process(A).turns - turns <= 60 * 8,
        "{}",
        story.process(A).turns - turns
    );
}

#[test]
fn status_tells_how_each_listed_node_is_reached_and_whether_it_runs() {
    let mut story = Story::new(corosync_3(Setup::new(InfiniBand, 5)));
    (0..4).for_each(|id| story.start(id));
    story.inject(CableOut(story.port(4)));
    story.run(3000);
    let route = story.route(A, B);
    assert_eq!(
        (route.carrier, route.datagram_limit),
        (Some(Carrier::Multicast), Some(2048))
    );
    assert!((us(1000)..us(1100)).contains(&route.round_trip.unwrap()));
    assert_ms(story.now() - route.last_heard.unwrap(), ..=1000);
    story.begin();
    story.shut_down(C);
    story.inject(CableOut(story.port(3)));
    story.run(10_000);
    let states = [B, C, 3, 4]
        .map(|id| story.peer(A, id))
        .map(|it| (it.reach, it.is_running));
    let gone = |is_running| (Reach::Unreachable, is_running);
    assert_eq!(
        states,
        [
            (Reach::Direct, Some(true)),
            gone(Some(false)),
            gone(None),
            gone(None)
        ]
    );
    let named = |text| story.logged(A, text);
    assert_eq!(
        [
            "10.0.0.3 has stopped",
            "10.0.0.4 cannot be reached",
            "10.0.0.2",
            "10.0.0.5"
        ]
        .map(named),
        [1, 1, 0, 0]
    );
}

#[test]
fn a_listed_node_with_another_key_is_known_to_run_and_not_to_be_reached() {
    let mut story = Story::new(Setup {
        protection: Protection::Require,
        ..corosync_3(Setup::new(Roce, 2))
    });
    story.members[B].config.keys.as_mut().unwrap().authkey = [8; 128].into();
    story.start_all();
    story.run(20_000);
    let peer = story.peer(A, B);
    assert_eq!(
        (peer.reach, peer.is_running),
        (Reach::Unreachable, Some(true))
    );
    assert_eq!(story.logged(A, "10.0.0.2 cannot be reached"), 1);
}

#[test]
fn a_node_that_a_reload_has_removed_is_forgotten_with_its_handle() {
    let mut story = Story::idle(Setup {
        has_nodelist: true,
        ..corosync_3(Setup::new(InfiniBand, 3))
    });
    let path = story.process(A).path(0);
    let objects = story.world().paths[path].objects;

    story.list(B, false);
    story.run(8000);
    assert_eq!(story.process(A).driver.peers().len(), 1);
    assert_eq!(story.world().paths[path].objects, objects - 1);
}

/// The simulator fails any run in which an older node is sent a heartbeat or a relayed message.
#[test]
fn a_node_can_be_upgraded_and_rolled_back_in_a_running_ring() {
    for setup in [
        Setup::new(Roce, 3),
        corosync_3(two_paths(InfiniBand, 3, LinkMode::Passive)),
    ] {
        let mut story = Story::busy(Setup {
            first_release: Nodes::only(2),
            ..setup
        });
        for is_old in [false, true, false] {
            story.shut_down(B);
            story.run(20);
            story.world().set_first_release(1, is_old);
            story.members[B].options.multicast = if is_old {
                Multicast::Yes
            } else {
                Multicast::Auto
            };
            story.start(B);
            story.until_whole(3000);
            story.run(3000);
            let has_heartbeats = [A, C].map(|id| story.route(id, B).round_trip.is_some());
            assert_eq!(has_heartbeats, [!is_old; 2]);
        }
    }
}

#[test]
fn an_upstream_node_hears_no_beacon_of_ours_and_the_others_still_count_as_reached() {
    let mut story = Story::busy(Setup {
        upstream: Some(3),
        ..Setup::new(Roce, 4)
    });
    let sent = story.capture(|story| story.run(5000));
    assert!(sent.iter().any(|it| it.payload[0] == HEARTBEAT));
    assert!(sent.iter().all(|it| !it.multicast || it.payload[0] < 0x40));
    assert_eq!(
        [B, C].map(|id| story.route(A, id).carrier),
        [Some(Carrier::Multicast); 2]
    );
    assert_eq!(story.log(A), [""; 0]);
    let sent = story.capture(|story| story.suffer(&[Mute(story.port(C))], 10_000));
    let is_signed_beacon =
        |it: &&Tapped| it.payload[0] == Kind::Beacon as u8 && it.payload.len() > 16;
    assert_eq!(sent.iter().filter(is_signed_beacon).count(), 0);
}

#[test]
fn beside_an_older_node_one_without_multicast_stays_out_and_joins_once_that_has_gone() {
    let mut story = Story::busy(Setup {
        first_release: Nodes::only(3),
        ..corosync_3(Setup::new(Roce, 3))
    });
    story.inject(DeafToMulticast(story.port(A)));
    story.until(4200, |it| it.has_ring(B, &[2, 3]));
    story.run(10);
    let memberships = story.host(B).totem.borrow().memberships.len();
    story.run(10_000);
    assert_eq!(story.host(B).totem.borrow().memberships.len(), memberships);
    story.shut_down(C);
    story.until(6000, |it| it.has_ring(A, &[1, 2]));
}

#[test]
fn a_node_with_a_nodelist_starts_without_its_join_unless_it_must_multicast() {
    for (multicast, has_nodelist, starts) in [
        (Multicast::Auto, true, true),
        (Multicast::Auto, false, false),
        (Multicast::Yes, true, false),
    ] {
        let mut story = Story::new(Setup {
            multicast,
            has_nodelist,
            ..Setup::new(InfiniBand, 1)
        });
        story.inject(JoinsUnanswered(story.port(A)));
        story.start(A);
        story.run(150);
        assert_eq!(story.host(A).joined_at.get().is_some(), starts);
    }
}

#[test]
fn an_adapter_without_datagrams_is_refused_once() {
    let mut story = Story::new(Setup::new(Roce, 1));
    story.inject(DeviceRemoved(story.port(A)));
    story.start(A);
    story.inject(CallUnsupported(0, Call::QueryPort, libc::EPROTONOSUPPORT));
    story.heal(DeviceRemoved(story.port(A)));
    story.run(10_000);
    assert_eq!(
        (
            story.logged(A, "has no datagram service"),
            story.calls(A, Call::QueryPort).len()
        ),
        (1, 1)
    );
}

#[test]
fn tokens_data_and_heartbeats_share_one_class() {
    for (default, dscp, level, expected) in [
        (106, None, None, (106, 0)),
        (106, Some(46), Some(3), (186, 3)),
        (0, Some(8), None, (32, 0)),
    ] {
        let mut story = Story::new(corosync_3(Setup::new(Roce, 3)));
        story.world().default_traffic_class = default;
        for member in &mut story.members {
            (member.options.dscp, member.options.service_level) = (dscp, level);
        }
        story.settle();
        story.load(100);
        let sent = story.capture(|story| {
            story.cause(GidReplaced(story.port(A)));
            story.suffer(&[DeafToMulticast(story.port(B))], 1500);
        });
        assert!(
            sent.iter()
                .all(|it| (it.traffic_class, it.service_level) == expected)
        );
    }
}

#[test]
fn an_older_node_that_was_looked_for_through_a_relay_is_not_asked_for_ever() {
    let mut story = Story::new(Setup {
        first_release: Nodes::only(3),
        ..corosync_3(Setup::new(InfiniBand, 3))
    });
    story.start_all();
    story.suffer(&[CableOut(story.port(C))], 5000);
    story.until_whole(3000);
    story.run(3000);
    story.begin();
    story.run(5000);
    assert_eq!(story.calls(A, Call::Connect), []);
}

#[test]
fn a_node_that_is_slow_to_start_is_not_logged_as_unreachable() {
    let mut story = Story::new(corosync_3(Setup::new(InfiniBand, 2)));
    story.start(A);
    story.run(900);
    story.start(B);
    story.suffer(&[SendsStalled(story.port(B))], 2300);
    story.run(6000);
    assert!(story.is_whole() && story.logged(A, "10.0.0.2 cannot be reached") == 0);
}

#[test]
fn a_node_that_is_configured_too_early_leaves_an_upstream_nodes_ring_alone() {
    for (protection, multicast, requests) in [
        (Protection::Require, Multicast::Auto, 0),
        (Protection::Off, Multicast::No, 1),
    ] {
        let mut story = Story::new(Setup {
            upstream: Some(1),
            has_nodelist: true,
            ..Setup::new(Roce, 3)
        });
        (
            story.members[C].config.protection,
            story.members[C].options.multicast,
        ) = (protection, multicast);
        [A, B].into_iter().for_each(|id| story.start(id));
        story.until(2000, |it| it.has_ring(A, &[1, 2]));
        story.run(100);
        story.begin();
        story.start(C);
        // The simulator lets a node that has formed a ring ask one that is outside it.
        let path = story.process(C).path(0);
        story.world().paths[path].members = vec![story.setup.address(0, 3)];
        story.run(20_000);
        let accepted = story.calls(A, Call::Accept).len();
        // After a request, the predecessor resolves the node again for the next membership.
        assert_eq!(accepted, 2 * requests);
        assert!(story.has_ring(A, &[1, 2]));
    }
}
