use super::*;
use crate::wire::path_set::PathSet;

fn address(number: u32) -> IpAddr {
    IpAddr::V4(number.into())
}

fn take_join_qpn(peers: &mut Peers, path: usize, address: IpAddr) -> Option<u32> {
    peers.entry_at(path, address).routes[path].take_join_qpn()
}

fn probe(peers: &mut Peers, node: u32, alternate: u32) {
    let probe = Probe {
        path: 0,
        up: PathSet::BOTH,
        round: 1,
        node: NodeKey(node),
        alternate: Some(address(alternate)),
    };
    let from = (Traffic::Multicast, SourceAddress::numbered(node));
    peers.on_probe(&probe, from, None, Time::ZERO);
}

#[test]
fn a_join_leads_to_its_sender_once_and_a_flood_of_joins_displaces_no_probes() {
    let mut peers = Peers::default();
    probe(&mut peers, 5000, 6000);
    for number in 1..=1000 {
        peers.on_join(0, address(number), number + 1);
        assert_eq!(peers.ids.len(), (number as usize - 1) % NODES_MAX + 2);
    }
    let taken = [0, 0].map(|path| take_join_qpn(&mut peers, path, address(1000)));
    assert_eq!((taken, peers.probing_count()), ([Some(1001), None], 1));
}

#[test]
fn a_join_on_path_1_ends_in_the_row_of_the_node_that_claims_its_address() {
    let mut peers = Peers::default();
    peers.on_join(1, address(101), 7);
    probe(&mut peers, 1, 101);
    assert_eq!(peers.ids.len(), 1);
    // Where both paths share a group, path 1 also hears the node's address on path 0.
    peers.on_join(1, address(1), 8);
    let alternate = peers.probing_peer(NodeKey(1)).unwrap().routes[1].address;
    assert_eq!(alternate, Some(address(101)));
    assert_eq!(take_join_qpn(&mut peers, 1, address(101)), Some(7));
}

#[test]
fn a_third_nodes_multicast_is_remembered_however_much_another_sends() {
    let (mut peers, [asker, third]) = (Peers::default(), [1, 2].map(SourceAddress::numbered));
    peers.on_multicast(asker, Time::ZERO);
    assert_eq!(peers.last_multicast_besides(asker), None);
    peers.on_multicast(third, Time::from_secs(1));
    (2..5).for_each(|second| peers.on_multicast(asker, Time::from_secs(second)));
    let heard_at = peers.last_multicast_besides(asker);
    assert_eq!(heard_at, Some(Time::from_secs(1)));
}

#[test]
fn ipv6_nodes_with_the_same_key_keep_a_row_each() {
    let twins = ["fd00::72d0:d5d1:3ad6:33d2", "fd00::7835:da03:aaf0:ca1b"];
    let [first, second] = twins.map(|text| text.parse::<IpAddr>().unwrap());
    assert_eq!(NodeKey::from(first), NodeKey::from(second));
    let mut peers = Peers::default();
    peers.on_join(0, first, 7);
    peers.on_join(0, second, 8);
    let taken = [first, first, second].map(|address| take_join_qpn(&mut peers, 0, address));
    assert_eq!(taken, [Some(7), None, Some(8)]);
}
