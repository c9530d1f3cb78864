//! Corosync can start before anything that it needs is there.

use super::prelude::*;

#[test]
fn the_log_names_what_is_missing_once_and_the_node_joins_when_it_comes() {
    for (fault, text) in [
        (ModuleMissing(0), "load module rdma_ucm"),
        (DeviceRemoved(0), "there is no RDMA device"),
        (
            AddressRemoved(0),
            "no interface has an address that matches 10.0.0.1",
        ),
        (CableOut(0), "the RDMA port of 10.0.0.1 is down"),
        (InterfaceDown(0), "the RDMA port of 10.0.0.1 is down"),
        (
            LockedMemoryLimit(0, 64 << 10),
            "lock at least 2421 KiB; the locked-memory limit is 64 KiB: raise it",
        ),
        (
            CallFails(0, Call::CreateQp),
            "the locked-memory limit is unlimited",
        ),
    ] {
        let mut story = Story::new(Setup::new(Roce, 2));
        story.inject(fault);
        story.start_all();
        story.run(3100);
        assert!(
            matches!(&story.log(A)[..], [line] if line.contains(text)),
            "{:?}",
            story.log(A)
        );
        assert_eq!(story.host(A).joined_at.get(), None);
        story.heal(fault);
        assert_ms(story.until(2000, |it| it.status(A).joined()), 400..450);
        story.until_whole(1000);
    }
}

#[test]
fn an_interface_without_a_device_is_named() {
    let mut story = Story::new(two_paths(Roce, 1, LinkMode::Passive));
    story.inject(DeviceRemoved(story.alternate_port(A)));
    story.start(A);
    story.run(10);
    assert_eq!(
        story.logged(A, "path 1: the interface of 10.1.0.1 has no RDMA device"),
        1
    );
}

#[test]
fn an_address_that_goes_is_named() {
    let mut story = Story::idle(Setup::new(Roce, 1));
    story.suffer(&[AddressRemoved(story.port(A))], 100);
    assert_eq!(
        story.logged(A, "no interface has the address 10.0.0.1: restore it"),
        1
    );
}

#[test]
fn a_second_listener_on_mcastport_is_named() {
    let mut story = Story::new(Setup {
        layout: Layout::TwoRings(Cabling::OnePort),
        ..Setup::new(Roce, 1)
    });
    story.members[1].ring = 0;
    story.members[1].config = story.members[0].config.clone();
    story.start(0);
    story.run(10);
    story.start(1);
    story.run(10);
    assert_eq!(
        story.logged(1, "another RDMA program listens on mcastport"),
        1
    );
}

#[test]
fn ipv6_works_on_infiniband_and_by_unicast_on_rocev2() {
    let ipv6 = |personality| Setup {
        ipv6: true,
        ..Setup::new(personality, 2)
    };
    Story::busy(ipv6(InfiniBand)).assert_undisturbed();
    let mut story = Story::new(Setup {
        has_nodelist: true,
        ..ipv6(Roce)
    });
    story.start_all();
    story.until_whole(1000);
    story.run(5000);
    assert_eq!(
        (
            story.logged(A, "cannot have multicast group"),
            story.log(A).len()
        ),
        (1, 2)
    );
    assert_eq!(story.calls(A, Call::Join).len(), 1);
    story.begin();
    story.assert_undisturbed();
}

#[test]
fn a_healthy_start_logs_the_port_and_the_group() {
    let mut story = Story::idle(Setup::new(InfiniBand, 3));
    story.since = Time::ZERO;
    assert_eq!(
        story.log(A),
        [
            "10.0.0.1 is on sim0 port 1, MTU 2048",
            "joined multicast group 239.255.0.1"
        ]
    );
    let status = story.status(A);
    assert_eq!((status.port_mtu(), status.last_error), (Some(2048), None));
}

#[test]
fn a_port_that_breaks_at_once_is_opened_at_most_every_100_ms() {
    let mut story = Story::new(Setup::new(Roce, 1));
    story.start(A);
    story.suffer(&[CallFails(0, Call::Arm)], 350);
    assert_pauses(&story.calls(A, Call::Register), &[100; 3], 10);
}

#[test]
fn a_port_that_was_just_lost_is_looked_for_once_more_before_the_usual_pause() {
    let mut story = Story::idle(scripted(Setup::new(Roce, 1)));
    story.suffer(&[DeviceRemoved(story.port(A))], 1200);
    assert_pauses(&story.calls(A, Call::OpenChannel), &[100, 500, 500], 5);
}

#[test]
fn a_lone_node_looks_at_its_port_every_second_and_one_in_a_ring_never() {
    let mut story = Story::idle(scripted(Setup::new(InfiniBand, 2)));
    story.perform(A, Action::SetRingSize(2));
    story.run(3000);
    assert_eq!(story.calls(A, Call::QueryPort), []);
    story.perform(A, Action::SetRingSize(1));
    story.run(3500);
    assert_pauses(&story.calls(A, Call::QueryPort), &[1000; 3], 2);
}

#[test]
fn a_shortage_while_looking_at_the_port_costs_no_working_queue() {
    for call in [Call::CreateId, Call::QueryPort] {
        let mut story = Story::busy(Setup::new(Roce, 2));
        story.cause(FalseAlarm(story.port(A), PortChange::Gid));
        story.suffer(&[CallFails(0, call)], 100);
        story.begin();
        story.run(1000);
        assert_eq!(
            (
                story.calls(A, Call::QueryPort).len(),
                story.status(A).counters.ports_opened
            ),
            (1, 1)
        );
        story.assert_undisturbed();
    }
}
