//! A sound ring's shortcuts: small messages and the token in one datagram, and unicast among few.

use totemiba::wire::bundle::{Bundle, Draft};

use super::prelude::*;
use crate::fabric::{Filter, Flow, Personality, Tapped};
use crate::totem::{Message, NodeId, Token};

fn listed(personality: Personality, nodes: NodeId) -> Setup {
    let mut setup = Setup {
        has_nodelist: true,
        large_frames: true,
        ..corosync_3(Setup::new(personality, nodes))
    };
    setup.traits.mtu = 4096;
    setup
}

/// A ring whose first heartbeats are over.
fn settled(setup: Setup) -> Story {
    let mut story = Story::idle(setup);
    story.run(1100);
    story.begin();
    story
}

/// The datagrams with data that A sends on path 0 for these messages.
fn visit(story: &mut Story, messages: u32, bytes: usize) -> Vec<Tapped> {
    let path = story.process(A).path(0);
    let mut sent = story.capture(|story| {
        story.with_host(A, |host| host.submit(messages, bytes));
        story.run(20);
    });
    let dialect = story.members[A].config.dialect;
    let is_data = |frame: &[u8]| {
        [BUNDLE, Kind::Fragment as u8].contains(&frame[0])
            || dialect.is_message(frame) && dialect.kind(frame) == totemiba::wire::totem::Kind::Data
    };
    sent.retain(|it| it.path == path && is_data(&it.payload));
    sent
}

/// For each datagram: whether it is a multicast, and a bundle's messages and tokens.
fn outline(sent: &[Tapped]) -> Vec<(bool, Option<(usize, usize)>)> {
    let count = |it: Bundle| (it.messages.count(), it.token.iter().count());
    let outline = |it: &Tapped| {
        (
            it.multicast,
            Bundle::decode(&it.payload, MCASTPORT).map(count),
        )
    };
    sent.iter().map(outline).collect()
}

#[test]
fn small_messages_share_datagrams_and_the_last_carries_the_token() {
    for family in [Family::V1, Family::V2, Family::V3] {
        let mut story = settled(Setup {
            family,
            ipv6: true,
            ..listed(InfiniBand, 4)
        });
        let sent = outline(&visit(&mut story, 8, 1200));
        let expected = [(3, 0), (3, 0), (2, 1)].map(|it| (true, Some(it)));
        assert_eq!(sent, expected, "{family:?}");
        story.assert_undisturbed();
    }
}

#[test]
fn data_goes_by_unicast_where_that_takes_no_more_sends_than_a_multicast_and_its_echo() {
    let ways = |setup, bytes| {
        let mut story = settled(setup);
        let sent = visit(&mut story, 1, bytes);
        story.assert_undisturbed();
        let multicasts = sent.iter().filter(|it| it.multicast).count();
        (multicasts, sent.len() - multicasts)
    };
    let small_and_large = |setup| [100, 18_000].map(|bytes| ways(setup, bytes));
    assert_eq!(small_and_large(listed(Roce, 2)), [(0, 1), (0, 5)]);
    assert_eq!(small_and_large(listed(InfiniBand, 3)), [(0, 2), (5, 0)]);
    assert_eq!(small_and_large(listed(Roce, 4)), [(1, 0), (5, 0)]);
    let multicast_only = Setup {
        multicast: Multicast::Yes,
        ..listed(Roce, 2)
    };
    assert_eq!(small_and_large(multicast_only), [(1, 0), (5, 0)]);
}

#[test]
fn a_node_that_is_away_old_or_unknown_keeps_every_message_a_bare_multicast() {
    let bare = [(true, None); 2];
    let old = Setup {
        first_release: Nodes::only(3),
        ..listed(Roce, 3)
    };
    let open = Setup {
        has_nodelist: false,
        ..listed(Roce, 3)
    };
    let as_upstream = Setup {
        family: Family::V2,
        ..listed(Roce, 3)
    };
    for setup in [old, open, as_upstream] {
        assert_eq!(outline(&visit(&mut settled(setup), 2, 100)), bare);
    }

    let mut story = settled(listed(Roce, 3));
    drop(story.shut_down(C));
    story.until(5000, |it| it.has_ring(A, &[1, 2]));
    story.run(2000);
    assert_eq!(outline(&visit(&mut story, 2, 100)), bare);
    story.start(C);
    story.until_whole(2000);
    story.run(1500);
    assert_eq!(
        outline(&visit(&mut story, 2, 100)),
        [(false, Some((2, 1))); 2]
    );
}

#[test]
fn a_bundled_token_that_has_arrived_is_not_sent_again() {
    let mut setup = listed(Roce, 8);
    // A rotation takes longer than a token waits, so only the next node's data shows its arrival.
    setup.traits.latency = ms(5);
    let mut story = settled(setup);
    story.load(100);
    story.run(3000);
    let sent = story.capture(|story| story.run(1000));
    let dialect = story.members[A].config.dialect;
    let count = |is: &dyn Fn(&[u8]) -> bool| sent.iter().filter(|it| is(&it.payload)).count();
    assert!(count(&|it| it[0] == BUNDLE) > 100);
    assert_eq!(count(&|it| dialect.progress(it).is_some()), 0);
}

#[test]
fn a_peer_is_woken_once_for_its_data_and_its_token() {
    let mut setup = listed(Roce, 2);
    (setup.traits.latency, setup.tuning.seqno_unchanged_const) = (ms(1), 1000);
    let mut story = settled(setup);
    let sent = story.capture(|story| {
        story.with_host(A, |host| host.submit(1, 18_000));
        story.run(20);
    });
    let fragments = sent
        .iter()
        .filter(|it| it.payload[0] == Kind::Fragment as u8);
    assert_eq!(Vec::from_iter(fragments.map(|it| it.solicited)), [false; 5]);
    assert_eq!(story.host(B).totem.borrow().deliveries.len(), 1);
}

/// Totem would take 238 ms to repeat a lost token. Finding the size that passes takes up to six rounds.
#[test]
fn a_fault_of_one_size_or_kind_is_a_short_gap_even_if_the_token_is_in_the_bundle() {
    for nodes in [2, 3, 5] {
        for (flow, above, limit) in [
            (Flow::Multicast, 0, 60),
            (Flow::Unicast, 600, 50),
            (Flow::Any, 600, 230),
        ] {
            for (from, to) in [(Some(A), None), (None, Some(A)), (Some(B), Some(A))] {
                let mut story = settled(listed(InfiniBand, nodes));
                story.load(1000);
                story.run(110);
                let [from, to] = [from, to].map(|id| id.map(|id| story.port(id)));
                let filter = Filter {
                    from,
                    to,
                    flow,
                    above,
                };
                story.suffer(&[Dropped(filter)], 1000);
                assert_ms(story.longest_gap(), ..limit);
                story.assert_undisturbed();
            }
        }
    }
}

#[test]
fn with_two_paths_bundles_take_the_rings_paths_and_a_dead_fabric_costs_no_more() {
    for (mode, paths) in [(LinkMode::Passive, 1), (LinkMode::Active, 2)] {
        let [without, with] = [false, true].map(|has_nodelist| {
            let mut story = settled(Setup {
                has_nodelist,
                ..corosync_3(two_paths(Roce, 3, mode))
            });
            story.load(100);
            let sent = story.capture(|story| story.run(200));
            let has_bundle = |&path: &usize| {
                let path = story.process(A).path(path);
                sent.iter()
                    .any(|it| it.path == path && it.payload[0] == BUNDLE)
            };
            let used = (0..2).filter(has_bundle).count();
            assert_eq!(used, paths * usize::from(has_nodelist));
            story.suffer(&[SwitchDead(0)], 1000);
            let gap = story.longest_gap();
            story.assert_undisturbed();
            gap
        });
        assert!(
            with <= without + ms(2),
            "{with:?} and {without:?} in {mode:?}"
        );
    }
}

#[test]
fn the_wait_for_a_bundled_token_wakes_no_busy_node() {
    let mut setup = listed(Roce, 2);
    setup.traits.latency = ms(2);
    let mut story = settled(setup);
    story.with_host(A, |host| host.submit(17 * 300, 10));
    story.run(100);
    let path = story.process(A).path(0);
    story.host(A).timers_fired.take();
    let sent = story.capture(|story| story.run(500));
    let is_visit = |it: &&Tapped| it.path == path && it.payload[0] == BUNDLE;
    assert!(sent.iter().filter(is_visit).count() > 100);
    // The heartbeats need the timer once a second.
    assert!(story.host(A).timers_fired.get() <= 1);
}

#[test]
fn an_idle_ring_that_has_lost_its_multicast_wakes_at_once() {
    let mut story = settled(listed(Roce, 3));
    story.inject(DeafToMulticast(story.port(A)));
    for count in 1..=5 {
        story.with_host(B, |host| host.submit(1, 100));
        story.until(20, |it| it.host(A).totem.borrow().deliveries.len() == count);
        story.run(270);
    }
}

#[test]
fn a_late_copy_of_an_earlier_visit_does_not_count_as_the_tokens_arrival() {
    let mut story = settled(scripted(listed(Roce, 2)));
    story.perform(A, Action::SetTarget(2));
    story.run(500);
    story.inject(Dropped(Filter {
        from: Some(story.port(A)),
        above: 600,
        ..Filter::default()
    }));
    let token = Body::Token(Token {
        seq: 2,
        aru: 2,
        ..Token::default()
    });
    story.with_host(A, |host| {
        host.perform(Action::BatchedMulticast(data(A, 1000)));
        host.perform(Action::SendToken(Some(token.clone())));
    });
    story.perform(B, Action::Multicast(data(B, 10)));
    story.run(10);
    assert_eq!(story.received(B), [data(B, 10)]);
    story.run(20);
    assert_eq!(story.received(B), [token]);
}

#[test]
fn a_bundle_takes_the_way_of_the_large_messages_before_it() {
    let mut story = settled(listed(Roce, 3));
    story.with_host(A, |host| host.submit(1, 18_000));
    let sent = outline(&visit(&mut story, 1, 100));
    assert_eq!(sent[5..], [(true, Some((1, 1)))]);
    let sent = outline(&visit(&mut story, 1, 100));
    assert_eq!(sent, [(false, Some((1, 1))); 2]);
}

#[test]
fn a_bundles_data_stays_in_its_slot_and_only_its_bad_messages_are_dropped() {
    let mut story = settled(scripted(Setup {
        has_nodelist: false,
        ..listed(Roce, 2)
    }));
    // The last message is nearer to the slot's end than the host reads.
    let bodies = [3000, 700, 100].map(|bytes| data(A, bytes));
    let [first, second, third] = bodies.clone().map(|body| {
        Message { sender: 1, body }.encode(Family::V3, &|node| story.setup.address(0, node))
    });
    let mut deliveries = |messages: &[&[u8]]| {
        let mut draft = Draft::with_capacity(0);
        messages.iter().for_each(|it| draft.push(it));
        let (port, before) = (story.port(B), story.drops(B, DropCause::Malformed));
        story.send_from_stranger(port, draft.frame(MCASTPORT));
        // A stranger's datagram wakes nobody.
        story.run(1100);
        let slots = story.host(B).slots_held_at_delivery.get();
        let drops = story.drops(B, DropCause::Malformed) - before;
        (story.received(B), slots, drops)
    };
    assert_eq!(
        deliveries(&[&first, &second, &third]),
        (bodies.to_vec(), 1, 0)
    );
    let (received, _, drops) = deliveries(&[&first, &second[..20], &third]);
    assert_eq!((received, drops), (vec![data(A, 3000), data(A, 100)], 1));
}

#[test]
fn the_wait_for_a_lost_token_is_made_up_by_an_earlier_test_of_the_routes() {
    for (flow, above) in [(Flow::Multicast, 0), (Flow::Any, 600)] {
        let [without, with] = [false, true].map(|has_nodelist| {
            let mut setup = listed(InfiniBand, 5);
            (setup.has_nodelist, setup.traits.latency) = (has_nodelist, us(1500));
            let mut story = settled(setup);
            story.load(1000);
            story.run(1110);
            let filter = Filter {
                from: Some(story.port(A)),
                to: None,
                flow,
                above,
            };
            story.suffer(&[Dropped(filter)], 1000);
            story.longest_gap()
        });
        assert!(with <= without, "{with:?} and {without:?} for {flow:?}");
    }
}
