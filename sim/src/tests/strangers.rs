//! Frames from outside the cluster.

use super::prelude::*;

#[test]
fn two_clusters_on_one_group_neither_merge_nor_harm_each_other() {
    for (personality, protection, has_nodelist, text) in [
        (
            InfiniBand,
            Protection::Require,
            false,
            "they have another mcastport",
        ),
        (
            InfiniBand,
            Protection::Off,
            true,
            "dropping frames from 10.1.0.1: the sender is not in the nodelist",
        ),
        (
            Roce,
            Protection::Off,
            true,
            "dropping frames from 10.1.0.1: the sender is not in the nodelist",
        ),
    ] {
        let mut story = Story::new(Setup {
            protection,
            has_nodelist,
            layout: Layout::TwoRings(Cabling::OnePort),
            ..Setup::new(personality, 2)
        });
        let group = story.setup.group(0);
        story
            .members
            .iter_mut()
            .for_each(|member| member.config.group = group);

        story.settle();
        story.load(100);
        story.run(1000);
        story.assert_undisturbed();
        story.since = Time::ZERO;
        assert!(
            (1..=11).contains(&story.logged(B, text)),
            "{:#?}",
            story.log(B)
        );
    }
}

/// Both clusters have nodes 1 to 3, and their plaintext names nothing else.
#[test]
fn clusters_with_the_same_node_ids_keep_apart_on_one_group_and_say_that_they_share_it() {
    let plain = |personality| Setup {
        has_nodelist: true,
        layout: Layout::TwoRings(Cabling::OnePort),
        ..corosync_3(Setup::new(personality, 3))
    };
    for setup in [plain(InfiniBand), old_nodes(plain(InfiniBand)), plain(Roce)] {
        let mut story = Story::new(setup);
        let group = story.setup.group(0);
        for member in &mut story.members {
            member.config.group = group;
        }
        story.settle();
        story.load(100);
        story.run(3000);
        // The second cluster loses a node, and takes it back.
        let memberships = |it: &Story| it.host(A).totem.borrow().memberships.len();
        let before = memberships(&story);
        story.kill(4);
        story.run(8000);
        assert!(story.has_ring(3, &[1, 3]));
        story.start(4);
        story.until_whole(2000);
        assert_eq!(memberships(&story), before);
        assert_ms(story.longest_gap_among(&[A, B, C]), ..30);
        let shared = "multicast group 239.255.0.1 is shared";
        assert_eq!([A, 3].map(|id| story.logged(id, shared)), [1, 1]);
    }
}

#[test]
fn a_node_that_a_reload_unlists_is_named_once_by_all_its_frames() {
    let two = two_paths(InfiniBand, 3, LinkMode::Passive);
    for setup in [Setup::new(InfiniBand, 3), two] {
        let mut story = Story::busy(Setup {
            has_nodelist: true,
            ..corosync_3(setup)
        });
        story.list(C, false);
        story.run(20_000);
        let named = "dropping frames from 10.0.0.3: the sender is not in the nodelist";
        assert_eq!(
            story.logged(A, "not in the nodelist"),
            story.logged(A, named)
        );
        assert_eq!(story.logged(A, named), story.members[A].interfaces.len());
    }
}

#[test]
fn nodes_that_no_unicast_links_still_meet_by_multicast_on_infiniband() {
    let mut story = Story::new(Setup {
        has_nodelist: true,
        ..corosync_3(Setup::new(InfiniBand, 2))
    });
    for fault in [
        story.on_every_port(DeafToUnicast),
        story.on_every_port(SidrDead),
    ]
    .concat()
    {
        story.inject(fault);
    }
    story.start_all();
    story.until_whole(10_000);
}

#[test]
fn a_node_that_a_reload_adds_is_let_in_without_a_complaint() {
    for (family, told) in [(Family::V2, false), (Family::V3, true)] {
        let mut story = Story::idle(scripted(Setup {
            family,
            has_nodelist: true,
            ..Setup::new(InfiniBand, 3)
        }));
        let list = |story: &mut Story, nodes, told: bool| {
            story.ledgers[0].borrow_mut().nodelist = (1..=nodes).collect();
            assert!(!told || story.process(A).driver.reload());
        };
        let is_heard = |story: &mut Story| {
            story.perform(C, Action::Multicast(join(3)));
            story.run(5);
            story.received(A).len() == 1
        };
        list(&mut story, 2, true);
        story.perform(B, Action::Multicast(data(B, 10)));
        story.run(5);
        story.received(A);
        assert!(!is_heard(&mut story));
        assert_eq!(story.logged(A, "not in the nodelist"), 1);

        story.run(if told { 1 } else { 200 });
        story.begin();
        list(&mut story, 3, told);
        assert_eq!([is_heard(&mut story), is_heard(&mut story)], [told, true]);
        assert_eq!(story.log(A), [""; 0]);
    }
}

#[test]
fn noise_of_every_length_is_counted_and_logged_once() {
    let mut story = Story::busy(Setup::new(Roce, 2));
    let port = story.port(B);
    for len in 0..=1024 {
        story.send_from_stranger(port, &vec![0xee; len]);
        story.run_for(us(100)).unwrap();
    }
    // Each frame arrives once on each queue pair.
    assert!(story.status(B).counters.frames_received >= 2 * 1025);
    assert_eq!(story.drops(B, DropCause::Malformed), 2 * 1025);
    assert!(
        matches!(&story.log(B)[..], [line] if line.starts_with("dropping frames from 192.0.2.99: they are not messages"))
    );
    story.assert_undisturbed();
}

#[test]
fn frames_that_wake_nobody_cannot_use_up_the_tokens_buffers() {
    let mut story = Story::idle(Setup {
        family: Family::V3,
        ..Setup::new(Roce, 3)
    });
    for port in [A, B, C].map(|id| story.port(id)) {
        (0..1000).for_each(|_| story.send_from_stranger(port, b"noise"));
    }
    story.run(3000);
    story.assert_undisturbed();
}

#[test]
fn the_host_is_told_the_source_where_the_fabric_or_a_seal_tells_it() {
    for (personality, protection, source) in [
        (Roce, Protection::Off, [10, 0, 0, 1]),
        (InfiniBand, Protection::Require, [10, 0, 0, 1]),
        (InfiniBand, Protection::Off, [239, 255, 0, 1]),
    ] {
        let story = Story::idle(Setup {
            protection,
            ..Setup::new(personality, 2)
        });
        assert_eq!(story.host(B).last_source.get(), Some(source.into()));
    }
}

#[test]
fn a_node_with_the_key_stays_out_of_a_protected_ring_that_does_not_list_it() {
    let mut story = Story::new(Setup {
        protection: Protection::Require,
        has_nodelist: true,
        ..Setup::new(InfiniBand, 3)
    });
    story.ledgers[0].borrow_mut().nodelist = (1..=2).collect();
    story.start_all();
    story.run(10_000);
    assert!(story.has_ring(A, &[1, 2]));
    assert!(story.drops(A, DropCause::Unlisted) > 0);
}
