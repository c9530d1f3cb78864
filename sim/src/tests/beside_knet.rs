//! RDMA beside knet: when the ring changes its carrier, and what that costs.

use totemiba::ring::KnetReason::{self, *};

use super::prelude::*;
use crate::fabric::{Filter, Flow, Personality};

fn beside(personality: Personality) -> Setup {
    Setup::new(personality, 3).beside_knet(us(300))
}

fn on_rdma(mut story: Story) -> Story {
    story.until(1500, |it| it.is_on_rdma());
    story.run(100);
    story.begin();
    story
}

fn reasons(story: &Story) -> [Option<KnetReason>; 3] {
    [A, B, C].map(|id| story.process(id).driver.carrier().unwrap().on_knet)
}

fn knet_frames(story: &Story) -> u64 {
    story.ledgers[0].borrow().knet.frames
}

fn returns(story: &Story) -> usize {
    story.logged(A, "RDMA carries the ring")
}

#[test]
fn a_ring_that_is_never_idle_sends_nothing_by_knet() {
    let mut setup = beside(InfiniBand);
    (setup.traits.latency, setup.tuning.seqno_unchanged_const) = (ms(1), 1000);
    let mut story = on_rdma(Story::busy(setup));
    let before = knet_frames(&story);
    story.run(2000);
    // Only the representative's search for other rings remains, five times a second at most.
    assert!(knet_frames(&story) - before <= 2 * 10);
    story.assert_undisturbed();
}

#[test]
fn a_held_token_or_a_slow_node_is_no_fault() {
    let mut story = on_rdma(Story::idle(beside(Roce)));
    story.run(5000);
    story.load(100);
    story.stall(B, ms(120));
    story.run(1000);
    assert_eq!([A, B, C].map(|id| story.log(id).len()), [0; 3]);
    story.assert_undisturbed();
}

#[test]
fn a_long_turn_does_not_send_its_token_by_knet_at_once() {
    let mut setup = beside(InfiniBand);
    (setup.traits.latency, setup.tuning.seqno_unchanged_const) = (ms(1), 1000);
    let mut story = on_rdma(Story::busy(setup));
    story.host(B).slow_turn.set(ms(70));
    story.run(500);
    assert_eq!([A, B, C].map(|id| story.log(id).len()), [0; 3]);
}

#[test]
fn a_silent_fault_costs_one_copy_delay_and_the_ring_returns_after_the_failback_delay() {
    for personality in FABRICS {
        let mut story = on_rdma(Story::busy(beside(personality)));
        story.suffer(&[Deaf(story.port(B))], 4000);
        assert_eq!(
            reasons(&story),
            [Some(Unreachable(2)), Some(Isolated), Some(Unreachable(2))]
        );
        assert_eq!(
            story.logged(A, "knet carries the ring: node 2 does not answer"),
            1
        );
        assert_ms(story.until(6000, |it| it.is_on_rdma()), 2500..);
        assert_ms(story.longest_gap(), ..80);
        story.assert_undisturbed();
    }
}

#[test]
fn a_fault_that_the_representative_cannot_see_keeps_the_ring_on_knet() {
    let mut story = on_rdma(Story::busy(beside(InfiniBand)));
    story.inject(OneWay(story.port(B), story.port(C)));
    story.run(10_000);
    assert!(matches!(
        reasons(&story),
        [Some(PeerNotReady(2 | 3)), Some(Unreachable(3)), _]
    ));
    assert_eq!(returns(&story), 0);
    story.assert_undisturbed();
}

#[test]
fn a_fabric_that_comes_and_goes_is_not_used() {
    let mut story = on_rdma(Story::busy(beside(InfiniBand)));
    let subnet = story.world().subnet_of(story.port(A));
    for _ in 0..10 {
        story.suffer(&[SwitchDead(subnet)], 300);
        story.run(1700);
    }
    assert_eq!(returns(&story), 0);
    story.until(3000, |it| it.is_on_rdma());
    story.assert_undisturbed();
}

#[test]
fn data_that_only_knet_brings_never_uses_up_totems_rotations() {
    let mut setup = beside(InfiniBand).beside_knet(ms(40));
    (setup.tuning.fail_recv_const, setup.tuning.miss_count_const) = (50, 40);
    (setup.tuning.seqno_unchanged_const, setup.multicast) = (1000, Multicast::Yes);
    setup.tuning.join = ms(200);
    let mut story = on_rdma(Story::idle(setup));
    story.inject(Dropped(Filter {
        flow: Flow::Multicast,
        ..Filter::default()
    }));
    story.with_host(B, |host| host.submit(1, 100));
    story.run(7000);
    assert_eq!(story.logged(A, "knet carries the ring: RDMA loses data"), 1);
    story.assert_undisturbed();
}

#[test]
fn without_knet_a_node_is_lost_as_soon_as_rdma_is_in_doubt() {
    let mut story = on_rdma(Story::busy(beside(Roce)));
    story.cut_knet(C, true);
    story.run(3000);
    assert!(story.is_whole() && story.is_on_rdma());
    story.suffer(&[Deaf(story.port(B))], 100);
    story.until(2500, |it| {
        it.has_ring(A, &[1, 2]) && it.has_ring(B, &[1, 2])
    });
}

#[test]
fn two_busy_rings_on_rdma_find_each_other_when_knet_is_whole_again() {
    let mut story = Story::new(Setup::new(Roce, 4).beside_knet(us(300)));
    [2, 3].into_iter().for_each(|id| story.cut_knet(id, true));
    story.start_all();
    story.load(100);
    story.until(3000, |it| {
        it.has_ring(A, &[1, 2]) && it.has_ring(C, &[3, 4]) && it.is_on_rdma()
    });
    story.run(1000);
    [2, 3].into_iter().for_each(|id| story.cut_knet(id, false));
    story.until_whole(200);
}

#[test]
fn a_late_request_for_the_held_token_does_not_make_the_next_message_wait() {
    let mut story = on_rdma(Story::idle(beside(InfiniBand).beside_knet(ms(10))));
    let delivered = |story: &Story| story.host(C).totem.borrow().deliveries.len();
    for id in [A, B, C].repeat(3) {
        let before = delivered(&story);
        story.with_host(id, |host| host.submit(1, 100));
        assert_ms(story.until(1000, |it| delivered(it) > before), ..15);
        story.run(250);
    }
}

#[test]
fn a_node_without_rdma_keeps_the_ring_on_knet_until_it_has_it_or_leaves() {
    let mut story = on_rdma(Story::busy(beside(InfiniBand)));
    story.reload(C, None);
    story.run(5000);
    assert_eq!(
        reasons(&story),
        [Some(Unreachable(3)), Some(Unreachable(3)), Some(Settings)]
    );
    story.reload(C, Some(7));
    story.until(4000, |it| it.is_on_rdma());
    assert_ms(story.longest_gap(), ..80);
    story.assert_undisturbed();

    story.inject(CableOut(story.port(C)));
    story.run(100);
    story.shut_down(C);
    assert_ms(story.until(1500, |it| it.is_on_rdma()), 500..);
}

#[test]
fn with_another_key_a_node_gets_no_data_by_rdma() {
    let setup = Setup {
        protection: Protection::Require,
        ..beside(Roce)
    };
    let mut story = on_rdma(Story::busy(setup));
    story.reload(A, Some(8));
    story.run(5000);
    assert_eq!((returns(&story), reasons(&story)[A]), (0, Some(Isolated)));
    [B, C].into_iter().for_each(|id| story.reload(id, Some(8)));
    story.until(3000, |it| it.is_on_rdma());
    story.assert_undisturbed();
}

#[test]
fn another_clusters_plaintext_is_not_taken_even_if_its_ring_has_the_same_id() {
    let mut story = on_rdma(Story::idle(beside(InfiniBand)));
    let ring = story.host(A).totem.borrow().ring;
    let Body::Data(data) = data(B, 100) else {
        unreachable!()
    };
    let message = crate::totem::Message {
        sender: 2,
        body: Body::Data(crate::totem::Data { ring, ..data }),
    };
    let frame = message.encode(Family::V3, &|node| story.setup.address(0, node));
    let (port, before) = (story.port(A), story.drops(A, DropCause::Foreign));
    story.send_from_stranger(port, &frame);
    story.run(1500);
    assert!(story.drops(A, DropCause::Foreign) > before);
    story.assert_undisturbed();
}
