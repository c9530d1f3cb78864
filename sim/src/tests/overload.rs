//! Nodes whose CPU is too slow for a hurry's heartbeats.

use super::prelude::*;
use crate::fabric::Filter;

fn listed(nodes: u32) -> Setup {
    let mut setup = Setup {
        has_nodelist: true,
        ..corosync_3(Setup::new(Roce, nodes))
    };
    setup.traits.mtu = 4096;
    // The token timeout is corosync's default for this many nodes.
    setup.tuning.token = ms(3000) + ms(650) * (nodes - 2);
    setup.tuning.seqno_unchanged_const = 3;
    setup
}

#[test]
fn slow_nodes_come_out_of_their_first_hurry() {
    for (setup, micros) in [
        (listed(8), 4000),
        (listed(16), 1000),
        (listed(8).beside_knet(ms(1)), 6000),
    ] {
        let mut story = Story::new(Setup {
            datagram_cost: us(micros),
            ..setup
        });
        story.start_all();
        story.run(20_000);
        let sent = story.capture(|story| story.run(4000));
        let heartbeats = sent.iter().filter(|it| it.payload[0] == HEARTBEAT).count();
        // A usual round is an ask and a reply.
        let pairs = (setup.nodes * (setup.nodes - 1)) as usize;
        assert_eq!(heartbeats, 4 * 2 * pairs, "{} nodes", setup.nodes);
        assert!(story.is_whole() && (setup.knet.is_none() || story.is_on_rdma()));
    }
}

#[test]
fn a_peer_that_was_late_once_is_soon_tested_at_full_pace_again() {
    let [prompt, late] = [0, 600].map(|pause| {
        let mut story = Story::busy(listed(3));
        story.run(2000);
        story.cause(Reregister(story.port(A)));
        story.stall(B, ms(pause));
        story.run(900);
        story.begin();
        let filter = Filter {
            from: Some(story.port(A)),
            to: Some(story.port(B)),
            ..Filter::default()
        };
        story.suffer(&[Dropped(filter)], 3000);
        story.longest_gap()
    });
    assert!(late <= prompt + ms(20), "{late:?} and {prompt:?}");
}
