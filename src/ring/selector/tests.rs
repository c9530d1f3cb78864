use super::*;

const RING: [u32; 3] = [1, 4, 0];

/// A message of corosync 3 from `sender`.
fn message(kind: u8, sender: u32, body: &[&[u32]]) -> Vec<u8> {
    let words = [&[sender, 0], &body.concat()[..]].concat();
    let words = words.into_iter().flat_map(u32::to_le_bytes);
    [0x70, 0xC0, 3, kind, 0].into_iter().chain(words).collect()
}

fn token(sender: u32, hop: u32) -> Vec<u8> {
    message(0, sender, &[&[10, hop, 10, 0], &RING, &[0; 4]])
}

fn data(seq: u32) -> Vec<u8> {
    message(1, 2, &[&[2, seq, 0], &RING])
}

fn ms(milliseconds: u64) -> Time {
    Time::from_millis(milliseconds)
}

/// Node `id` in the ring of 1 and 2, with no obstacle from time zero on.
fn node(id: u32) -> Selector {
    let mut selector = Selector::new(Time::ZERO);
    selector.set_failback_delay(ms(2000));
    selector.route(Outgoing::Multicast, &message(3, id, &[&[id]]), Time::ZERO);
    let commit = message(4, id, &[&[0], &RING, &[0, 1, 2, 1, 2]]);
    for token in [commit, token(id, 0)] {
        assert_eq!(selector.route_token(&token), Via::Knet);
    }
    selector.set_obstacles(None, None, Time::ZERO);
    selector
}

/// Gives the representative a token, and returns the carrier by which it passes that on.
fn visit(selector: &mut Selector, via: Via, now: Time) -> Via {
    let hop = selector.visit.map_or(1, |it| it.hop + 2);
    assert!(selector.admit_token(&token(2, hop), via, now));
    let via = selector.route_token(&token(1, hop + 1));
    selector.on_token_posted(now);
    via
}

#[test]
fn the_representative_waits_longer_after_each_relapse() {
    let (mut selector, mut now) = (node(1), Time::ZERO);
    for wait in [500, 2500, 4500, 8500, 16_500, 16_500] {
        now += ms(wait);
        assert_eq!(visit(&mut selector, Via::Knet, now - ms(1)), Via::Knet);
        assert_eq!(visit(&mut selector, Via::Knet, now), Via::Rdma);
        assert_eq!(visit(&mut selector, Via::Rdma, now), Via::Rdma);
        assert_eq!(visit(&mut selector, Via::Knet, now), Via::Knet);
        assert_eq!(selector.status.on_knet, Some(KnetReason::TokenByKnet(2)));
    }
    assert_eq!(selector.status.changes, 12);
}

#[test]
fn another_node_follows_the_token_however_long_rdma_has_worked() {
    let mut selector = node(2);
    for (hop, via) in [
        (1, Via::Knet),
        (3, Via::Rdma),
        (5, Via::Knet),
        (7, Via::Rdma),
    ] {
        assert!(selector.admit_token(&token(1, hop), via, ms(60_000)));
        assert_eq!(selector.route_data(&data(11), ms(60_000)), via);
        assert_eq!(selector.route_token(&token(2, hop + 1)), via);
    }
}

#[test]
fn a_token_is_copied_to_knet_once_and_only_later_repeats_take_both_carriers() {
    let mut selector = node(1);
    assert_eq!(visit(&mut selector, Via::Knet, ms(1000)), Via::Rdma);
    assert_eq!(selector.route_token(&token(1, 2)), Via::Rdma);
    let copies = [1049, 1050, 1051].map(|now| selector.take_due_copy(ms(now)));
    assert_eq!(copies, [false, true, false]);
    assert_eq!(selector.route_token(&token(1, 2)), Via::Both);

    visit(&mut selector, Via::Rdma, ms(2000));
    selector.set_obstacles(Some(KnetReason::Port), None, ms(2001));
    assert_eq!(selector.deadline(), Some(ms(2001)));
    assert_eq!(selector.route_token(&token(1, 4)), Via::Knet);
}

#[test]
fn only_knets_own_repeats_reach_the_host_even_after_the_hop_count_has_wrapped() {
    let mut selector = node(2);
    for (hop, via, is_admitted) in [
        (1, Via::Knet, true),
        (1, Via::Knet, true),
        (1, Via::Rdma, false),
        (3, Via::Rdma, true),
        (3, Via::Rdma, false),
        (3, Via::Knet, false),
        (1, Via::Knet, false),
        (3 << 29, Via::Knet, true),
        (6 << 29, Via::Knet, true),
        (6 << 29, Via::Knet, true),
        (3, Via::Knet, true),
        (3, Via::Knet, true),
    ] {
        let verdict = selector.admit_token(&token(1, hop), via, Time::ZERO);
        assert_eq!(verdict, is_admitted, "hop {hop} via {via:?}");
    }
}

#[test]
fn knet_gets_each_repeated_message_once_until_that_should_have_arrived() {
    let mut selector = node(1);
    assert_eq!(visit(&mut selector, Via::Knet, ms(500)), Via::Rdma);
    for (seq, now, via) in [
        (8, 500, Via::Both),
        (9, 500, Via::Both),
        (8, 501, Via::Rdma),
        (9, 549, Via::Rdma),
        (8, 550, Via::Both),
        (9, 550, Via::Both),
    ] {
        assert_eq!(selector.route_data(&data(seq), ms(now)), via);
    }
}

#[test]
fn repeated_data_ends_rdma_only_if_it_is_frequent() {
    for (period, carrier) in [(10, None), (8, Some(KnetReason::DataLost))] {
        let mut selector = node(1);
        assert_eq!(visit(&mut selector, Via::Knet, ms(500)), Via::Rdma);
        for count in 0..2000 {
            if visit(&mut selector, Via::Rdma, ms(500)) == Via::Rdma && count % period == 0 {
                assert_ne!(selector.route_data(&data(10), ms(500)), Via::Knet);
            }
        }
        assert_eq!(selector.status.on_knet, carrier);
    }
}
