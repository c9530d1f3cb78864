//! What a reload changes in a running ring.

use super::prelude::*;
use crate::cluster::MemberId;
use crate::host::Load;
use crate::reloads::Change::{self, Key, Queues, SecondLink};

const SEALING: &str = "sealing with the new authkey";
const DONE: &str = "the old authkey is no longer accepted";

fn sealed(setup: Setup) -> Setup {
    Setup {
        protection: Protection::Require,
        has_nodelist: true,
        ..corosync_3(setup)
    }
}

fn reload(story: &mut Story, members: &[MemberId], change: Change, lag: u64) {
    for &id in members {
        story.change(id, change);
        story.run(lag);
    }
}

fn until_logged(story: &mut Story, limit: u64, members: &[MemberId], text: &str) {
    story.until(limit, |it| {
        members.iter().all(|&id| it.logged(id, text) > 0)
    });
}

#[test]
fn the_authkey_changes_without_a_lost_frame_however_far_apart_the_reloads_are() {
    let setups = [
        Setup::new(InfiniBand, 3),
        two_paths(Roce, 3, LinkMode::Passive),
        Setup {
            multicast: Multicast::No,
            ..Setup::new(Roce, 3)
        },
    ];
    for (setup, lag) in setups.into_iter().zip([0, 2500, 0]) {
        let mut story = Story::busy(sealed(setup));
        story.steps_max *= 10;
        reload(&mut story, &[A, B], Key(8), lag);
        assert_eq!(story.logged(A, SEALING), 0);
        story.change(C, Key(8));
        until_logged(&mut story, 20_000, &[A, B, C], DONE);
        assert!(story.all(|id| story.logged(id, SEALING) == 1));
        assert_ms(story.longest_gap(), ..30);
        if lag == 0 {
            assert_eq!(story.log(A).len(), 3, "{:#?}", story.log(A));
        }
        story.assert_undisturbed();

        for (key, is_member) in [(7, false), (8, true)] {
            story.kill(C);
            story.change(C, Key(key));
            story.start(C);
            story.run(10_000);
            assert_eq!(story.is_whole(), is_member, "with key {key}");
        }
    }
}

#[test]
fn a_member_without_the_new_key_is_named_and_the_ring_keeps_the_old_one() {
    let mut story = Story::idle(sealed(Setup {
        first_release: Nodes::only(3),
        ..Setup::new(InfiniBand, 3)
    }));
    reload(&mut story, &[A, B], Key(8), 0);
    story.run(60_000);
    for id in [A, B] {
        let named = story.logged(id, "since node 3 at 10.0.0.3 has not proven the new one");
        assert_eq!((named, story.logged(id, SEALING)), (1, 0));
    }
    story.assert_undisturbed();

    story.shut_down(C);
    story.change(C, Key(8));
    story.start(C);
    until_logged(&mut story, 20_000, &[A, B], DONE);
    assert!(story.is_whole());
}

#[test]
fn a_node_that_restarts_with_the_new_key_too_early_does_not_disturb_the_others() {
    let mut story = Story::idle(sealed(Setup::new(Roce, 3)));
    reload(&mut story, &[A, B], Key(8), 0);
    story.kill(A);
    story.start(A);
    story.run(10_000);
    let memberships = |it: &Story| it.host(B).totem.borrow().memberships.len();
    let before = memberships(&story);
    story.run(20_000);
    assert!(story.has_ring(B, &[2, 3]) && memberships(&story) == before);

    story.change(C, Key(8));
    story.until_whole(5000);
}

#[test]
fn a_node_that_is_cut_off_during_a_change_of_key_can_come_back() {
    let mut story = Story::idle(sealed(Setup::new(InfiniBand, 3)));
    reload(&mut story, &[A, B], Key(8), 0);
    story.run(1000);
    let port = story.port(A);
    story.suffer(&[Deaf(port), Mute(port)], 30_000);
    assert_eq!(story.logged(A, "too few of the nodes"), 1);
    story.until_whole(10_000);
}

#[test]
fn a_second_reload_goes_on_without_the_members_that_are_lost_for_good() {
    let mut story = Story::idle(sealed(Setup::new(Roce, 4)));
    reload(&mut story, &[A, B], Key(8), 0);
    [B, C, 3].into_iter().for_each(|id| story.kill(id));
    story.start(B);
    story.run(20_000);
    assert!(story.has_ring(A, &[1]));
    story.change(A, Key(8));
    story.until(5000, |it| it.has_ring(A, &[1, 2]));
}

#[test]
fn a_ring_that_still_sends_plaintext_remembers_who_has_proven_the_new_key() {
    let mut story = Story::idle(Setup {
        protection: Protection::Accept,
        ..sealed(Setup::new(Roce, 3))
    });
    story.change(A, Key(8));
    story.shut_down(B);
    story.change(B, Key(8));
    story.start(B);
    story.run(20_000);
    story.shut_down(C);
    until_logged(&mut story, 10_000, &[A], SEALING);
}

#[test]
fn a_change_of_key_can_be_undone_or_replaced_at_any_point() {
    for (pause, next) in (0..4000).step_by(450).zip([7, 9].into_iter().cycle()) {
        let mut story = Story::idle(sealed(Setup::new(Roce, 3)));
        reload(&mut story, &[A, B, C], Key(8), 0);
        story.run(pause);
        // The last node fails this reload, and gets it much later.
        reload(&mut story, &[A, B], Key(next), 0);
        story.run(40_000);
        story.change(C, Key(next));
        story.run(20_000);
        let last_step = |id| {
            story
                .log(id)
                .into_iter()
                .rfind(|it| !it.contains("dropping"))
        };
        let is_done = |id| last_step(id).is_some_and(|it| it.contains(DONE));
        assert!(story.all(is_done), "{:#?}", story.log(A));
        story.assert_undisturbed();
    }
}

#[test]
fn larger_queues_take_a_larger_window_and_need_no_subnet_manager() {
    let drops_in_a_burst = |is_resized: bool| {
        let mut setup = corosync_3(Setup::new(InfiniBand, 3));
        (setup.tuning.window_size, setup.tuning.max_messages) = (900, 600);
        let mut story = Story::new(setup);
        reload(&mut story, &[A, B, C], Queues(50, 17), 0);
        story.settle();
        story.load(100);
        story.run(2000);
        let subnet = story.world().subnet_of(story.port(A));
        story.inject(SubnetManagerDown(subnet));
        if is_resized {
            reload(&mut story, &[A, B, C], Queues(900, 600), 0);
        }
        story.run(2000);
        story.heal(SubnetManagerDown(subnet));
        assert_ms(story.longest_gap(), ..150);
        assert!(story.all(|id| story.logged(id, "opening the port again") == is_resized.into()));
        story.run(3000);

        let before = story.drops(A, DropCause::SendQueue);
        story.with_host(A, |host| host.submit(600, 100));
        story.run(500);
        story.assert_undisturbed();
        story.drops(A, DropCause::SendQueue) - before
    };
    assert!(drops_in_a_burst(false) > 0);
    assert_eq!(drops_in_a_burst(true), 0);
}

#[test]
fn queues_that_cannot_grow_stay_and_smaller_ones_cost_no_pause() {
    let mut story = Story::busy(corosync_3(Setup::new(Roce, 2)));
    let slots = |it: &Story| {
        let buffers = it.status(A).buffers;
        buffers.send_free + buffers.send_staged + buffers.send_posted
    };
    let before = slots(&story);
    story.inject(LockedMemoryLimit(story.members[A].machine, 8 << 20));
    story.change(A, Queues(9000, 3000));
    story.run(2000);
    assert_eq!(story.logged(A, "cannot have queues of"), 1);
    assert_eq!(slots(&story), before);

    story.change(A, Queues(10, 5));
    story.run(2000);
    assert_eq!(story.status(A).counters.ports_opened, 2);
    story.assert_undisturbed();
}

#[test]
fn a_second_link_is_added_carries_the_ring_and_is_removed() {
    for (personality, protection, mode, lag) in [
        (InfiniBand, Protection::Off, LinkMode::Passive, 0),
        (Roce, Protection::Require, LinkMode::Passive, 0),
        (Roce, Protection::Off, LinkMode::Active, 300),
        (SoftRoce, Protection::Off, LinkMode::Passive, 3000),
    ] {
        let mut story = Story::new(Setup {
            protection,
            has_nodelist: true,
            ..corosync_3(two_paths(personality, 3, mode))
        });
        story.steps_max *= 10;
        reload(&mut story, &[A, B, C], SecondLink(false), 0);
        story.settle();
        story.load(100);
        for _ in 0..2 {
            reload(&mut story, &[A, B, C], SecondLink(true), lag);
            story.until(3000, Story::is_armed);
            assert!(lag > 0 || story.logged(A, "failed") == 0);
            let faults = story.on_every_port(CableOut);
            story.suffer(&faults, 1000);
            assert!(story.all(|id| story.failover(id).active == 1));
            story.until(5000, |it| it.all(|id| it.status(id).joined()));
            story.run(1500);

            reload(&mut story, &[A, B, C], SecondLink(false), lag);
            assert!(story.all(|id| story.process(id).driver.status(1).is_none()));
            story.run(500);
            assert_ms(story.longest_gap(), ..300);
            story.assert_undisturbed();
            story.load(100);
            story.begin();
        }
    }
}

#[test]
fn the_link_with_the_higher_priority_carries_the_ring_whenever_it_works() {
    let mut story = Story::new(corosync_3(two_paths(Roce, 2, LinkMode::Passive)));
    for member in &mut story.members {
        member.options.preferred_path = 1;
    }
    story.start_all();
    story.run(5000);
    story.begin();
    let load = Load {
        period: ms(20),
        burst: 1,
        payload_bytes: 100,
    };
    story.set_load(A, Some(load));
    let is_on = |path| move |it: &Story| it.all(|id| it.failover(id).active == path);
    assert!(is_on(1)(&story));
    story.suffer(&[CableOut(story.alternate_port(A))], 1000);
    assert!(is_on(0)(&story));
    story.until(6000, is_on(1));

    for id in [A, B] {
        story.process(id).driver.set_preferred_path(0);
    }
    story.until(100, is_on(0));
    story.assert_undisturbed();
}
