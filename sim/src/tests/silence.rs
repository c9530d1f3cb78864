//! Nodes that cannot meet say why.

use super::prelude::*;

const UNHEARD: &str = "has heard none of its listed peers";

/// The first node's only warning, once the trouble has lasted for two minutes.
fn warning(story: &mut Story) -> String {
    story.steps_max *= 10;
    story.run(25_000);
    assert_eq!(story.logged(A, UNHEARD), 0);
    story.run(95_000);
    let mut lines = story.log(A);
    lines.retain(|it| it.contains(UNHEARD));
    assert_eq!(lines.len(), 1, "{:#?}", story.log(A));
    lines.remove(0)
}

fn listed(setup: Setup) -> Setup {
    Setup {
        has_nodelist: true,
        ..corosync_3(setup)
    }
}

#[test]
fn a_filter_is_named_with_its_port_and_its_end_is_logged() {
    let mut story = Story::new(listed(Setup::new(SoftRoce, 2)));
    let faults = [SidrDead, DeafToMulticast]
        .map(|it| story.on_every_port(it))
        .concat();
    faults.iter().for_each(|&it| story.inject(it));
    story.start_all();
    let line = warning(&mut story);
    assert!(
        line.contains("group 239.255.0.1 and SIDR (1 silent)"),
        "{line}"
    );
    assert!(
        line.contains("causes: a firewall blocks RoCE's UDP port 4791"),
        "{line}"
    );

    faults.iter().for_each(|&it| story.heal(it));
    story.until(10_000, |it| it.logged(A, "a listed peer is heard") == 1);
}

#[test]
fn the_first_cause_follows_from_the_evidence() {
    let sealed = Setup {
        protection: Protection::Require,
        ..listed(Setup::new(InfiniBand, 2))
    };
    let mut story = Story::new(sealed);
    story.start(A);
    assert!(warning(&mut story).contains("(1 refused). Likely causes: corosync does not use"));

    let mut story = Story::new(sealed);
    story.change(B, crate::reloads::Change::Key(8));
    story.start_all();
    assert!(warning(&mut story).contains("causes: the authkeys or protection differ"));

    let mut story = Story::new(listed(two_paths(Roce, 2, LinkMode::Passive)));
    story.inject(DeafToUnicast(story.alternate_port(B)));
    story.start_all();
    let line = warning(&mut story);
    assert!(line.starts_with("path 1: "), "{line}");
    assert!(
        line.contains("causes: two links share a subnet, and need arp_ignore=1"),
        "{line}"
    );
}

#[test]
fn a_sound_ring_and_peers_that_were_stopped_cause_no_warning() {
    for setup in [Setup::new(Roce, 2), old_nodes(Setup::new(InfiniBand, 2))] {
        let mut story = Story::idle(listed(setup));
        story.run(40_000);
        if setup.first_release == Nodes::default() {
            story.shut_down(B);
            story.run(40_000);
        }
        assert_eq!(story.logged(A, UNHEARD), 0);
    }
}

#[test]
fn a_node_outside_its_own_nodelist_and_its_peers_name_the_setting() {
    let mut story = Story::new(Setup {
        has_nodelist: true,
        ..Setup::new(InfiniBand, 3)
    });
    story.ledgers[0].borrow_mut().nodelist = (1..=2).collect();
    story.start_all();
    story.run(1000);
    let outside = "10.0.0.3 is not in the nodelist, so other nodes that run totemiba ignore it. Add \
                   it, or set iba_block_unlisted: no";
    let inside = "from 10.0.0.3: the sender is not in the nodelist. Add it, admit all nodes with \
                  iba_block_unlisted: no";
    assert_eq!([story.logged(C, outside), story.logged(A, inside)], [1, 1]);
}
