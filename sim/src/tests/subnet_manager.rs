//! What OpenSM does: it moves LIDs, and lets a group's first member fix the group's attributes.

use super::prelude::*;
use crate::fabric::{QpNumbers, Rate, Tapped};
use crate::totem::{Commit, Data};

const STRAY: &str = "they are tokens for another node";
const REFUSED: &str = "multicast group 239.255.0.1 refuses this port";

#[test]
fn a_token_for_a_lid_that_has_moved_is_taken_by_nobody_else() {
    for family in [Family::V1, Family::V2, Family::V3] {
        // Rotating LIDs by one or two sends each token past its target or back to its sender.
        for (qp_numbers, steps) in [
            (QpNumbers::Equal, 1),
            (QpNumbers::Equal, 2),
            (QpNumbers::Shifted, 1),
            (QpNumbers::Shifted, 2),
        ] {
            let mut setup = Setup {
                family,
                pin_broadcast: true,
                ..Setup::new(InfiniBand, 3)
            };
            setup.traits.qp_numbers = qp_numbers;
            let mut story = Story::busy(setup);
            // Long enough for a node to repeat its token before it has the new address.
            story.inject(SidrDelayed(0, ms(80)));
            story.cause(LidsReassigned(0, steps));
            story.run(2000);
            story.assert_undisturbed();
            if qp_numbers == QpNumbers::Equal {
                assert!(!story.all(|id| story.logged(id, STRAY) == 0));
            }
        }
    }
}

#[test]
fn a_commit_token_is_taken_only_at_its_next_stop() {
    let commit = |nodes: &[u32], visited| {
        Body::Commit(Commit {
            members: nodes.iter().copied().collect(),
            visited,
            ..Default::default()
        })
    };
    for (family, sender, sent, is_taken) in [
        (Family::V3, B, commit(&[1, 2, 3, 4], 2), true),
        (Family::V3, B, commit(&[1, 2, 3, 4], 4), true),
        (Family::V3, A, commit(&[1, 2, 3, 4], 1), false),
        (Family::V3, A, commit(&[1, 2, 3, 4], 4), false),
        (Family::V3, B, commit(&[1, 2, 4], 3), false),
        (Family::V2, 3, commit(&[1, 2, 3, 4], 4), false),
        // Before 1.4.3 the second rotation does not name its sender.
        (Family::V1, B, commit(&[1, 2, 3, 4], 4), true),
        (Family::V1, A, commit(&[1, 2, 3, 4], 1), false),
    ] {
        let mut story = Story::idle(scripted(Setup {
            family,
            ..Setup::new(InfiniBand, 4)
        }));
        story.perform(C, Action::Multicast(join(4)));
        story.perform(sender, Action::SetTarget(3));
        story.perform(sender, Action::SendToken(Some(sent.clone())));
        story.run(50);
        assert_eq!(story.received(C).contains(&sent), is_taken, "{sent:?}");
        assert_eq!(story.drops(C, DropCause::Foreign), u64::from(!is_taken));
    }
}

#[test]
fn a_port_that_is_too_slow_for_the_group_names_the_cause_and_the_remedy_works() {
    let mut story = Story::new(Setup::new(InfiniBand, 3));
    story.inject(SlowLink(story.port(C)));
    [A, B].into_iter().for_each(|id| story.start(id));
    story.run(1000);
    story.start(C);
    story.run(30_000);
    assert_eq!(story.logged(C, REFUSED), 1, "{:#?}", story.log(C));
    let (error, _) = story.status(C).last_error.unwrap();
    assert!(
        error.contains("mgid=ff12:4001:ffff::fff:1,Q_Key=0x01234567,rate=2"),
        "{error}"
    );

    story.world().predefine_groups(0, Rate::Ddr);
    story.cause(NewSubnetManager(0));
    story.until_whole(3000);
}

#[test]
fn a_slow_port_that_joins_first_makes_a_group_that_all_can_join() {
    let mut story = Story::new(Setup::new(InfiniBand, 3));
    story.inject(SlowLink(story.port(C)));
    story.start(C);
    story.run(1000);
    story.settle();
    story.assert_undisturbed();
}

#[test]
fn joins_that_fail_for_want_of_a_subnet_manager_are_not_blamed_on_the_port() {
    let mut story = Story::idle(Setup::new(InfiniBand, 2));
    story.inject(SubnetManagerDown(0));
    story.cause(Reregister(story.port(B)));
    story.run(60_000);
    assert!(story.logged(B, "Invalid argument") > 0);
    assert_eq!(story.logged(B, REFUSED), 0);
}

#[test]
fn multicast_takes_the_service_level_that_the_first_member_fixed() {
    let mut story = Story::new(Setup::new(InfiniBand, 2));
    story.inject(ServiceLevel(story.port(A), 5));
    story.start(A);
    story.run(1000);
    story.settle();
    story.load(100);
    let of_b = story.process(B).path(0);
    let sent = story.capture(|story| story.run(100));
    let multicasts = sent.iter().filter(|it| it.multicast && it.path == of_b);
    let levels: Vec<_> = multicasts.map(|it| it.service_level).collect();
    assert!(!levels.is_empty() && levels.iter().all(|level| *level == 5));
}

#[test]
fn a_pin_request_that_gets_no_answer_is_made_again() {
    let mut story = Story::idle(scripted(Setup {
        pin_broadcast: true,
        ..Setup::new(InfiniBand, 1)
    }));
    story.inject(JoinsUnanswered(story.port(A)));
    story.cause(FalseAlarm(story.port(A), PortChange::Pkey));
    story.run(2100);
    story.heal(JoinsUnanswered(story.port(A)));
    assert_ms(story.until(7000, |it| it.status(A).pinned), 5800..6000);
    assert_eq!(story.logged(A, "is not pinned (no answer)"), 1);
}

#[test]
fn fragments_from_two_holders_of_one_lid_are_not_put_together() {
    let mut story = Story::idle(scripted(Setup {
        family: Family::V3,
        large_frames: true,
        ..Setup::new(InfiniBand, 3)
    }));
    let [of_a, of_b] = [A, B].map(|id| match data(id, 30_000) {
        Body::Data(data) => Body::Data(Data {
            seq: data.origin,
            ..data
        }),
        _ => unreachable!(),
    });
    // Late copies of some fragments start a message that never ends.
    story.inject(Duplication(0));
    story.perform(A, Action::Multicast(of_a.clone()));
    story.run(10);
    story.heal(Duplication(0));
    // B gets the LID that A had.
    story.cause(LidsReassigned(0, 2));
    story.run(500);
    story.perform(B, Action::Multicast(of_b.clone()));
    story.run(10);
    assert!(story.received(C) == [of_a, of_b]);
}

#[test]
fn no_copy_goes_to_a_lid_that_may_be_another_clusters_by_now() {
    let mut story = Story::idle(scripted(Setup {
        multicast: Multicast::No,
        ..corosync_3(Setup::new(InfiniBand, 3))
    }));
    story.cause(LidsReassigned(0, 1));
    story.run(1);
    let copies = |story: &mut Story| {
        let sent = story.capture(|story| {
            story.perform(A, Action::Multicast(data(A, 700)));
            story.run(1);
        });
        let is_copy = |it: &&Tapped| ![HEARTBEAT, RELAY].contains(&it.payload[0]);
        sent.iter().filter(is_copy).count()
    };
    assert_eq!(copies(&mut story), 0);
    story.run(200);
    assert_eq!(copies(&mut story), 2);
}
