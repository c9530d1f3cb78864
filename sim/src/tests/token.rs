//! Resolving the token target, and recovering it after faults.

use super::prelude::*;

#[test]
fn a_peers_new_lid_or_mac_is_found_by_the_repeated_token() {
    for personality in [InfiniBand, Roce] {
        let mut story = Story::busy(old_nodes(Setup::new(personality, 3)));
        story.cause(NewLinkAddress(story.port(B)));
        story.run(600);
        assert_eq!(story.calls(A, Call::Connect).len(), 1);
        assert_ms(story.longest_gap(), ..300);
        story.assert_undisturbed();
    }
}

#[test]
fn a_restarted_peer_is_found_at_its_new_queue_pair_50_times() {
    let mut story = Story::idle(Setup::new(SoftRoce, 3));
    let path = story.process(A).path(0);
    let objects = story.world().paths[path].objects;
    for _ in 0..50 {
        story.kill(B);
        story.run(10);
        story.start(B);
        story.until_whole(3000);
    }
    story.run(500);
    assert_eq!(story.world().paths[path].objects, objects);
}

#[test]
fn an_unanswered_request_is_repeated_with_growing_patience_while_the_token_is_held() {
    let mut story = Story::idle(old_nodes(scripted(Setup::new(InfiniBand, 2))));
    story.perform(A, Action::SetTarget(2));
    story.perform(A, token(1));
    story.suffer(&[SidrDelayed(0, ms(60_000))], 4700);
    assert_pauses(
        &story.calls(A, Call::Connect),
        &[200, 400, 800, 1600, 1600],
        15,
    );
    assert_eq!(story.log(A).len(), 1);
    assert_eq!(
        story.logged(A, "cannot reach 10.0.0.2 to pass the token (no answer)"),
        1
    );
    story.run(1700);
    assert_eq!(
        (story.received(B).len(), story.logged(A, "is resolved")),
        (1, 1)
    );
}

#[test]
fn a_refused_request_is_repeated_every_100_ms_and_the_first_is_not_logged() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    story.shut_down(B);
    story.perform(A, Action::SetTarget(2));
    story.run(50);
    assert_eq!(story.log(A), [""; 0]);
    story.run(300);
    assert_pauses(&story.calls(A, Call::Connect), &[100; 3], 15);
    assert_eq!(story.logged(A, "(refused with status 1)"), 1);
}

#[test]
fn nobody_is_asked_once_the_host_has_given_up_its_token() {
    for giving_up in [Action::TokenLost, Action::Multicast(join(2))] {
        let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
        story.perform(A, Action::SetTarget(2));
        story.perform(A, token(1));
        story.suffer(&[SidrDelayed(0, ms(50))], 20);
        story.perform(A, giving_up);
        story.run(5000);
        assert_eq!(story.calls(A, Call::Connect).len(), 1);
        assert_eq!(story.calls(A, Call::CreateAh), []);
        assert!(!story.received(B).iter().any(Body::is_token));
    }
}

/// A has resolved B, and has passed it one token.
fn resolved(setup: Setup) -> Story {
    let mut story = Story::idle(old_nodes(scripted(setup)));
    story.perform(A, Action::SetTarget(2));
    story.perform(A, token(1));
    story.run(200);
    assert_eq!(story.received(B).len(), 1);
    story.begin();
    story
}

#[test]
fn only_a_repeat_that_is_not_prompt_casts_doubt_on_the_target() {
    let mut story = resolved(Setup::new(InfiniBand, 2));
    for pause in [0, 24] {
        story.run(pause);
        story.perform(A, token(2));
    }
    story.run(20);
    assert_eq!(
        (story.received(B).len(), story.calls(A, Call::Connect).len()),
        (2, 0)
    );
    story.perform(A, token(2));
    story.run(20);
    // The token is resent once the target is resolved, as the same route can have a new MAC.
    assert_eq!(
        (story.received(B).len(), story.calls(A, Call::Connect).len()),
        (2, 1)
    );
}

#[test]
fn a_token_that_was_not_in_doubt_is_not_sent_again_to_the_same_place() {
    let mut story = resolved(Setup::new(Roce, 2));
    story.cause(FalseAlarm(story.port(A), PortChange::Active));
    story.run(50);
    assert_eq!(
        (story.received(B).len(), story.calls(A, Call::Connect).len()),
        (0, 1)
    );
}

#[test]
fn a_target_is_resolved_at_most_every_100_ms() {
    let mut story = resolved(Setup::new(InfiniBand, 2));
    for _ in 0..10 {
        story.perform(A, token(1));
        story.run(30);
    }
    assert_pauses(&story.calls(A, Call::Connect), &[100; 2], 15);
}

#[test]
fn our_own_node_keeps_its_address_in_a_new_membership_and_upstreams_does_not() {
    for (upstream, at_once) in [(None, 1), (Some(2), 0)] {
        let mut story = resolved(Setup {
            upstream,
            ..Setup::new(InfiniBand, 2)
        });
        story.perform(A, Action::SetTarget(2));
        story.perform(A, token(2));
        story.run(1);
        assert_eq!(story.received(B).len(), at_once);
        story.run(50);
        assert_eq!(story.received(B).len(), 1 - at_once);
    }
}

#[test]
fn an_upstream_node_is_not_asked_again_within_a_membership() {
    let mut story = resolved(Setup {
        upstream: Some(2),
        ..Setup::new(InfiniBand, 2)
    });
    story.perform(A, token(1));
    story.cause(Reregister(story.port(A)));
    story.run(500);
    assert_eq!(story.calls(A, Call::Connect), []);
}

#[test]
fn a_token_to_ourselves_needs_no_fabric() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 1)));
    story.inject(CableOut(story.port(A)));
    story.perform(A, Action::SetTarget(1));
    story.perform(A, token(1));
    story.run(1);
    assert_eq!(
        (
            story.received(A).len(),
            story.calls(A, Call::ResolveAddress)
        ),
        (1, vec![])
    );
}

#[test]
fn both_rings_on_an_adapter_see_its_port_events() {
    let mut story = Story::busy(Setup {
        layout: Layout::TwoRings(Cabling::OnePort),
        ..Setup::new(InfiniBand, 2)
    });
    story.cause(NewSubnetManager(0));
    story.run(300);
    assert!(story.all(|id| story.status(id).counters.joins == 2));
    story.assert_undisturbed();
}

#[test]
fn a_bond_fails_over_and_back() {
    for personality in FABRICS {
        let mut story = Story::busy(Setup::new(personality, 3));
        let device = |story: &Story| story.status(B).port.unwrap().binding.device_name;
        story.inject(BondFailover(story.port(B)));
        story.run(1000);
        assert_eq!(device(&story), "sim1");
        story.heal(BondFailover(story.port(B)));
        story.run(1000);
        assert_eq!(device(&story), "sim0");
        story.assert_undisturbed();
    }
}

#[test]
fn a_node_that_loses_its_device_link_or_address_is_alone_and_quiet_and_then_merges() {
    for personality in FABRICS {
        for fault in [DeviceRemoved, CableOut, InterfaceDown, AddressRemoved] {
            let mut story = Story::idle(Setup::new(personality, 3));
            let fault = fault(story.port(B));
            if personality == InfiniBand && matches!(fault, InterfaceDown(_) | AddressRemoved(_)) {
                // Verbs traffic survives both faults until something triggers a port check.
                continue;
            }
            story.inject(fault);
            story.until(4000, |it| it.has_ring(B, &[2]) && it.has_ring(A, &[1, 3]));
            story.run(1000);
            let turns = story.process(B).turns;
            story.run(5000);
            assert!(story.process(B).turns - turns < 500, "{fault:?}");
            assert_eq!(
                (story.status(B).link, story.status(B).port_mtu()),
                (Link::Down, None)
            );
            assert!(story.log(B).len() <= 6, "{:#?}", story.log(B));
            story.heal(fault);
            story.until_whole(2000);
        }
    }
}

#[test]
fn a_call_that_blocks_for_5_s_does_not_disturb_a_working_ring() {
    for call in [Call::CreateAh, Call::ResolveRoute] {
        let mut story = Story::busy(old_nodes(Setup::new(Roce, 3)));
        story.cause(FalseAlarm(story.port(B), PortChange::Active));
        story.suffer(&[CallBlocks(1, call, ms(5000))], 5100);
        assert!(!story.calls(B, call).is_empty());
        assert_ms(story.longest_gap(), ..30);
        story.assert_undisturbed();
    }
}

#[test]
fn no_message_is_lost_or_reordered_on_a_bad_wire() {
    let mut story = Story::busy(Setup::new(Roce, 3));
    story.suffer(&[Loss(0, 5), Duplication(0), Reordering(0)], 5000);
    story.assert_undisturbed();
}

#[test]
fn a_resolution_that_fails_at_once_or_never_ends_is_started_again() {
    for (fault, pause) in [
        (CallFails(0, Call::ResolveAddress), 100),
        (ResolutionsUnanswered(0), 2000),
    ] {
        let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
        story.perform(A, Action::SetTarget(2));
        story.suffer(&[fault], 5 * pause / 2);
        assert_pauses(
            &story.calls(A, Call::ResolveAddress),
            &[pause.into(); 2],
            10,
        );
        // The device or the address may have gone without an event.
        assert_eq!(story.calls(A, Call::QueryPort).is_empty(), pause == 2000);
        let remedy = if pause == 100 {
            "Raise the locked-memory limit"
        } else {
            "Check that corosync runs there"
        };
        assert_eq!(story.logged(A, remedy), 1);
    }
}

#[test]
fn a_port_that_is_opened_again_resolves_its_target_again_and_old_handles_are_released() {
    let mut story = resolved(Setup::new(InfiniBand, 2));
    let path = story.process(A).path(0);
    let objects = story.world().paths[path].objects;
    for mishap in [
        CqError(story.port(A)),
        FalseAlarm(story.port(A), PortChange::Active),
    ] {
        story.cause(mishap);
        story.run(200);
    }
    // Completions are reaped at the next send.
    story.perform(A, token(2));
    story.run(5);
    assert_eq!(story.calls(A, Call::Connect).len(), 2);
    assert_eq!(story.world().paths[path].objects, objects);
}

#[test]
fn data_does_not_make_the_ring_give_up_a_held_token() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    for action in [
        Action::SetTarget(2),
        token(1),
        Action::Multicast(data(A, 10)),
    ] {
        story.perform(A, action);
    }
    story.run(50);
    assert!(story.received(B).iter().any(Body::is_token));
}

#[test]
fn a_peer_can_come_back_with_upstreams_transport_in_a_new_membership() {
    let mut story = resolved(Setup::new(InfiniBand, 2));
    story.perform(A, Action::SetTarget(2));
    story.suffer(&[SidrForged(story.port(A))], 200);
    story.cause(FalseAlarm(story.port(A), PortChange::Active));
    story.run(200);
    assert_eq!(story.calls(A, Call::Connect).len(), 1);
}

#[test]
fn a_queue_that_breaks_beneath_a_send_is_replaced_from_the_loop_at_once() {
    let mut story = resolved(Setup::new(InfiniBand, 2));
    // Run until no timer is left that would wake the loop anyway.
    story.run(3000);
    story.inject(CallFails(0, Call::Poll));
    story.perform(A, token(2));
    story.heal(CallFails(0, Call::Poll));
    story.until(20, |it| it.status(A).counters.ports_opened == 2);
}

#[test]
fn on_ethernet_a_node_whose_sidr_is_dead_for_good_is_found_by_its_joins() {
    for (personality, family, protection) in [
        (SoftRoce, Family::V3, Protection::Off),
        (Roce, Family::V2, Protection::Require),
    ] {
        let mut story = Story::idle(Setup {
            family,
            protection,
            ..Setup::new(personality, 3)
        });
        story.inject(SidrDead(story.port(B)));
        story.suffer(&[InterfaceDown(story.port(B))], 4000);
        assert!(story.has_ring(A, &[1, 3]));
        story.until_whole(4000);
        story.run(10);
        story.begin();
        story.load(100);
        story.run(3000);
        story.assert_undisturbed();
    }
}

#[test]
fn a_join_is_no_guide_where_the_peer_may_be_upstreams_or_the_route_needs_a_lid() {
    for (personality, family) in [(Roce, Family::V2), (InfiniBand, Family::V3)] {
        let mut story = Story::new(Setup {
            family,
            ..Setup::new(personality, 2)
        });
        story.inject(SidrDead(story.port(B)));
        story.start_all();
        let sent = story.capture(|story| story.run(5000));
        assert!(story.calls(A, Call::Connect).len() > 2);
        assert!(sent.iter().all(|it| it.multicast));
    }
}

#[test]
fn a_join_that_tells_nothing_new_does_not_end_the_asking() {
    let mut story = resolved(Setup {
        family: Family::V3,
        ..Setup::new(Roce, 2)
    });
    story.inject(SidrDead(story.port(B)));
    story.perform(B, Action::Multicast(join(2)));
    story.perform(A, Action::SetTarget(2));
    story.run(1000);
    assert_eq!(story.calls(A, Call::Connect).len(), 3);
    assert!(story.calls(A, Call::CreateAh).is_empty());
}

#[test]
fn a_peer_that_refuses_is_asked_again_whatever_its_join_said() {
    let mut story = Story::idle(scripted(Setup {
        family: Family::V3,
        ..Setup::new(Roce, 2)
    }));
    story.perform(B, Action::Multicast(join(2)));
    story.run(5);
    story.kill(B);
    story.perform(A, Action::SetTarget(2));
    story.run(1000);
    assert!(story.calls(A, Call::Connect).len() > 3);
    assert!(story.calls(A, Call::CreateAh).is_empty());
}

#[test]
fn requests_are_answered_while_the_worker_is_blocked_and_their_ids_do_not_pile_up() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    story.inject(CallBlocks(0, Call::QueryPort, ms(3000)));
    story.cause(FalseAlarm(story.port(A), PortChange::Gid));
    story.run(200);
    for _ in 0..1500 {
        story.cause(StrangerAsks(story.port(A)));
        story.run_for(us(1500)).unwrap();
    }
    // One job has taken the first ids, and 1024 more wait for the next.
    assert!((1025..1030).contains(&story.calls(A, Call::Accept).len()));
    story.run(3000);
    assert_eq!(story.calls(A, Call::Accept).len(), 1500);
}
