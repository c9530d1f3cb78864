//! Decisions from probes alone. We are node 5, and rounds are 40 ms apart.

use super::*;
use crate::report::PathState;
use crate::wire::probe::Reception;

const US: NodeKey = NodeKey(5);
const NONE: PathSet = PathSet::NONE;
const BOTH: PathSet = PathSet::BOTH;
const ROUND: Duration = Duration::from_millis(40);

fn only(path: usize) -> PathSet {
    PathSet::only(path)
}

fn source(node: u32, path: usize) -> SourceAddress {
    SourceAddress::numbered(2 * node + path as u32)
}

#[derive(Clone, Copy)]
struct FakePeer {
    node: u32,
    up: PathSet,
    /// The paths on which its probes arrive here.
    heard: PathSet,
    /// The paths on which it reports our multicast, and our unicast, to arrive.
    hears: PathSet,
    hears_unicast: PathSet,
    /// Another node on which it reports.
    knows: u32,
}

fn healthy(node: u32) -> FakePeer {
    FakePeer {
        node,
        up: BOTH,
        heard: BOTH,
        hears: BOTH,
        hears_unicast: BOTH,
        knows: 0,
    }
}

fn only_on(node: u32, path: usize) -> FakePeer {
    let path = only(path);
    FakePeer {
        node,
        up: path,
        heard: path,
        hears: path,
        hears_unicast: path,
        knows: 0,
    }
}

fn heard_on(node: u32, path: usize) -> FakePeer {
    FakePeer {
        heard: only(path),
        ..healthy(node)
    }
}

fn hearing_us_on(node: u32, hears: PathSet) -> FakePeer {
    FakePeer {
        hears,
        ..healthy(node)
    }
}

struct Fixture {
    failover: Failover,
    peers: Peers,
    up: PathSet,
    now: Time,
    round: u32,
}

impl Fixture {
    fn new() -> Self {
        let config = FailoverConfig {
            mode: LinkMode::Passive,
            failback_delay: Duration::from_secs(2),
        };
        let now = Time::from_secs(10);
        Self {
            failover: Failover::new(config, 0, US, now),
            peers: Peers::default(),
            up: BOTH,
            now,
            round: 100,
        }
    }

    fn after(rounds: usize, others: &[FakePeer]) -> Self {
        let mut fixture = Self::new();
        fixture.rounds(rounds, others);
        fixture
    }

    fn hear(&mut self, other: FakePeer, path: usize) -> bool {
        self.hear_by(Traffic::Multicast, other, path)
    }

    fn hear_by(&mut self, traffic: Traffic, other: FakePeer, path: usize) -> bool {
        let probe = Probe {
            path,
            up: other.up,
            round: self.round,
            node: NodeKey(other.node),
            alternate: None,
        };
        let reception = Reception {
            multicast: other.hears,
            unicast: other.hears_unicast,
        };
        let reports = [US, NodeKey(other.knows)].map(|node| (node, reception));
        let mut frame = Vec::new();
        probe.encode(1, reports.into_iter(), &mut frame);
        let probe = Probe::decode(&frame, 1).unwrap();
        let (peers, from) = (&mut self.peers, (traffic, source(other.node, path)));
        self.failover.on_probe(peers, path, from, probe, self.now)
    }

    fn tick(&mut self) -> Actions {
        self.failover.tick(&mut self.peers, self.up, self.now)
    }

    /// Returns the actions of the last round.
    fn rounds(&mut self, count: usize, others: &[FakePeer]) -> Actions {
        let mut actions = Actions::default();
        for _ in 0..count {
            (self.now, self.round) = (self.now + ROUND, self.round + 1);
            for &other in others {
                for path in (0..PATHS).filter(|&path| other.heard.contains(path)) {
                    self.hear(other, path);
                }
            }
            actions = self.tick();
        }
        actions
    }

    fn set_target(&mut self, node: u32) {
        self.failover
            .set_target(&self.peers, Some(NodeKey(node)), self.now);
    }

    fn paths_to(&self, node: u32) -> PathSet {
        self.failover.paths_to(&self.peers, NodeKey(node))
    }

    fn reports(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        self.failover
            .write_probe(&self.peers, 0, 1, None, &mut frame);
        frame
    }
}

#[test]
fn our_own_probe_does_not_count() {
    let mut fixture = Fixture::new();
    let counts = [5, 6].map(|node| fixture.hear(healthy(node), 0));
    assert_eq!(counts, [false, true]);
}

#[test]
fn only_a_change_is_acted_on_before_the_next_round_and_only_a_local_one_sends_a_probe() {
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    let next_round = fixture.now + ROUND;
    fixture.hear(healthy(1), 0);
    assert_eq!(fixture.failover.deadline(BOTH), next_round);
    fixture.hear(only_on(1, 1), 1);
    fixture.hear(only_on(1, 1), 1);
    assert_eq!(fixture.failover.deadline(BOTH), Time::ZERO);
    let actions = fixture.tick();
    assert!(actions.migration.is_some() && !actions.probe);
    fixture.up = only(1);
    assert!(fixture.tick().probe);
    assert_eq!(fixture.failover.deadline(fixture.up), next_round);
}

#[test]
fn a_path_fails_when_it_is_three_rounds_behind_and_one_more_has_passed() {
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    let half_heard = [heard_on(1, 1)];
    fixture.rounds(3, &half_heard);
    assert_eq!(fixture.paths_to(1), BOTH);
    fixture.rounds(1, &half_heard);
    assert_eq!(fixture.paths_to(1), only(1));
}

#[test]
fn a_path_is_armed_only_when_both_directions_are_confirmed() {
    for (hears, state) in [(BOTH, PathState::Armed), (NONE, PathState::Rearming)] {
        let fixture = Fixture::after(20, &[hearing_us_on(1, hears)]);
        assert_eq!(fixture.failover.status().states, [state; 2]);
        assert_eq!(fixture.paths_to(1), hears);
    }
}

#[test]
fn a_path_that_a_peer_calls_down_is_not_believed_to_work_in_any_way() {
    let mut fixture = Fixture::new();
    fixture.set_target(1);
    let mut other = healthy(1);
    other.up = only(1);
    fixture.rounds(2, &[other]);
    let peer = fixture.peers.probing_peer(NodeKey(1)).unwrap().probes;
    let believed = [peer.heard_on(), peer.reached_on(), peer.unicast_on()];
    assert_eq!(believed, [only(1); 3]);
}

#[test]
fn a_late_probe_changes_nothing_but_a_restarted_peers_does() {
    for (behind, silent_rounds, paths) in
        [(1, 3, BOTH), (16, 3, BOTH), (17, 3, only(1)), (17, 0, BOTH)]
    {
        let mut fixture = Fixture::after(5, &[healthy(1)]);
        fixture.now += silent_rounds * ROUND;
        fixture.round -= behind;
        fixture.hear(only_on(1, 1), 1);
        fixture
            .peers
            .judge_probes(fixture.now, FORGET_ROUNDS * ROUND);
        assert_eq!(fixture.paths_to(1), paths, "{behind}, {silent_rounds}");
    }
}

#[test]
fn probes_that_a_path_has_held_back_are_no_restart() {
    let half_heard = heard_on(1, 0);
    for traffic in Traffic::BOTH {
        let mut fixture = Fixture::after(5, &[healthy(1)]);
        fixture.rounds(25, &[half_heard]);
        let before = fixture.reports();
        fixture.round -= 24;
        fixture.hear_by(traffic, only_on(1, 1), 1);
        assert_eq!(fixture.reports(), before, "{traffic:?}");
        assert_eq!(fixture.paths_to(1), only(0), "{traffic:?}");
    }
}

#[test]
fn unicast_from_before_a_peer_was_known_is_no_restart() {
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    fixture.round -= 50;
    fixture.hear_by(Traffic::Unicast, only_on(1, 1), 1);
    assert_eq!(fixture.paths_to(1), BOTH);
}

#[test]
fn a_path_that_is_silent_for_years_stays_failed_until_it_is_heard() {
    let half_heard = heard_on(1, 0);
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    for _ in 0..6 {
        fixture.round += 1 << 29;
        fixture.rounds(2, &[half_heard]);
        assert_eq!(fixture.paths_to(1), only(0), "in round {}", fixture.round);
    }
    fixture.rounds(1, &[healthy(1)]);
    assert_eq!(fixture.paths_to(1), BOTH);
}

#[test]
fn a_silent_peer_is_forgotten_after_25_rounds() {
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    fixture.rounds(24, &[]);
    assert_eq!(fixture.paths_to(1), BOTH);
    fixture.rounds(1, &[]);
    assert_eq!(fixture.paths_to(1), NONE);
}

#[test]
fn at_most_384_peers_are_kept_and_reported_on_in_turn() {
    let mut fixture = Fixture::after(1, &[]);
    (10..400).for_each(|node| _ = fixture.hear(healthy(node), 0));
    fixture.hear(only_on(10, 1), 1);
    assert_eq!(fixture.peers.probing_count(), 384);
    for first in [MAX_REPORTS, 2 * MAX_REPORTS, 3 * MAX_REPORTS - 384] {
        fixture.now += round_time(&fixture.peers);
        fixture.tick();
        let frame = fixture.reports();
        let reports = Probe::decode(&frame, 1).unwrap().1;
        let is_reported = |index: usize| reports.about(NodeKey(10 + index as u32)).is_some();
        assert!(is_reported(first) && !is_reported(first - 1));
    }
    assert_eq!(fixture.paths_to(10), only(1));
}

#[test]
fn multicast_takes_one_path_that_reaches_all_or_else_both() {
    let deaf_on_0 = hearing_us_on(2, only(1));
    for (others, up, ring_size, paths) in [
        ([healthy(1), healthy(2)], BOTH, 3, only(0)),
        ([healthy(1), deaf_on_0], BOTH, 3, only(1)),
        ([healthy(1), deaf_on_0], BOTH, 4, BOTH),
        ([only_on(1, 0), deaf_on_0], BOTH, 3, BOTH),
        ([healthy(1), deaf_on_0], only(0), 3, only(0)),
    ] {
        let mut fixture = Fixture::new();
        (fixture.up, fixture.failover.ring_size) = (up, ring_size);
        fixture.rounds(5, &others);
        assert_eq!(fixture.failover.multicast, paths);
    }
}

#[test]
fn the_token_is_sent_again_only_on_a_route_that_it_has_not_taken() {
    let mut fixture = Fixture::new();
    fixture.set_target(1);
    assert!(!fixture.rounds(1, &[healthy(1)]).resend_token);
    assert_eq!(fixture.failover.token.paths, only(0));
    let unreached = |hears_unicast| {
        [FakePeer {
            hears_unicast,
            ..healthy(1)
        }]
    };
    assert!(fixture.rounds(1, &unreached(only(1))).resend_token);
    assert!(fixture.rounds(1, &unreached(NONE)).resend_token);
    assert!(!fixture.rounds(2, &unreached(NONE)).resend_token);
    let unicast = |paths| TokenRoute {
        paths,
        tunnel: None,
    };
    assert_eq!(fixture.failover.token, unicast(BOTH));
    assert!(fixture.rounds(1, &unreached(NONE)).resend_token);
    assert_eq!(fixture.failover.token.tunnel, Some(NodeKey(1)));
    assert!(!fixture.rounds(1, &unreached(NONE)).resend_token);
    fixture.rounds(1, &[healthy(1)]);
    assert_eq!(fixture.failover.token, unicast(only(0)));
}

#[test]
fn a_targets_report_on_our_unicast_holds_for_six_rounds() {
    let mut fixture = Fixture::new();
    fixture.set_target(1);
    fixture.rounds(1, &[healthy(1)]);
    fixture.rounds(5, &[]);
    assert_eq!(fixture.failover.token.paths, only(0));
    fixture.rounds(1, &[]);
    assert_eq!(fixture.failover.token.paths, BOTH);
}

#[test]
fn a_token_is_tunnelled_only_to_a_node_that_someone_has_heard_probe() {
    for (knows, tunnel) in [(1, Some(NodeKey(1))), (3, None)] {
        let mut fixture = Fixture::new();
        fixture.set_target(1);
        let mut reporter = healthy(2);
        reporter.knows = knows;
        fixture.rounds(10, &[reporter, healthy(4)]);
        assert_eq!(fixture.failover.token.tunnel, tunnel);
    }
}

#[test]
fn the_lowest_node_with_both_paths_relays_between_nodes_that_have_one() {
    let (left, right) = (only_on(1, 0), only_on(2, 1));
    let half_deaf = hearing_us_on(4, only(0));
    for (others, up, relays) in [
        (&[left, right, healthy(6)][..], BOTH, true),
        (&[left, right, half_deaf], BOTH, true),
        (&[left, right, healthy(4)], BOTH, false),
        (&[left, right], only(0), false),
        (&[left, healthy(6)], BOTH, false),
    ] {
        let mut fixture = Fixture::new();
        fixture.up = up;
        fixture.rounds(5, others);
        let relayed = |node, path| fixture.failover.relays(path, source(node, path));
        assert_eq!([relayed(1, 0), relayed(2, 1)], [relays; 2]);
        assert!(!relayed(6, 0));
    }
}

#[test]
fn a_failed_path_rejoins_its_group_only_if_no_peer_works_on_it() {
    let deaf_on_0 = |node| hearing_us_on(node, only(1));
    for (second, rejoin) in [(deaf_on_0(2), only(0)), (healthy(2), NONE)] {
        let mut fixture = Fixture::after(20, &[healthy(1), healthy(2)]);
        assert_eq!(fixture.rounds(50, &[deaf_on_0(1), second]).retry, NONE);
        let actions = fixture.rounds(1, &[deaf_on_0(1), second]);
        assert_eq!((actions.retry, actions.rejoin), (only(0), rejoin));
    }
}

#[test]
fn an_asker_is_no_third_node_on_either_of_its_paths() {
    let mut fixture = Fixture::after(5, &[healthy(1)]);
    assert!(!hears_third_node(&fixture.peers, source(1, 0)));
    assert!(!hears_third_node(&fixture.peers, source(1, 1)));
    fixture.rounds(5, &[healthy(1), healthy(2)]);
    assert!(hears_third_node(&fixture.peers, source(1, 0)));
}

#[test]
fn a_path_is_armed_after_500_ms_and_stays_so_until_it_fails() {
    let mut fixture = Fixture::after(30, &[healthy(1)]);
    assert_eq!(fixture.rounds(1, &[healthy(1)]).notices, [None, None]);
    let mut states = |rounds, other| {
        fixture.rounds(rounds, &[other]);
        fixture.failover.status().states[1]
    };
    assert_eq!(states(1, healthy(1)), PathState::Armed);
    assert_eq!(states(50, only_on(1, 0)), PathState::Migrated);
    assert_eq!(states(1, only_on(1, 0)), PathState::Rearming);
    assert_eq!(states(13, healthy(1)), PathState::Rearming);
    assert_eq!(states(1, healthy(1)), PathState::Armed);
}

#[test]
fn a_relapse_within_a_minute_doubles_the_failback_delay() {
    let mut fixture = Fixture::after(20, &[healthy(1)]);
    // In rounds, `rest` is the time since the last failback, and `delay` from arming to the next.
    for (rest, delay) in [(0, 50), (0, 100), (1398, 200), (1299, 50)] {
        fixture.rounds(rest, &[healthy(1)]);
        fixture.rounds(1, &[only_on(1, 1)]);
        fixture.rounds(13 + delay, &[healthy(1)]);
        assert_eq!(fixture.failover.status().active, 1, "after {rest}");
        fixture.rounds(1, &[healthy(1)]);
        assert_eq!(fixture.failover.status().active, 0, "after {rest}");
    }
    assert_eq!(fixture.failover.status().migrations, 8);
}
