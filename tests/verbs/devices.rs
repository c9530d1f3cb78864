//! Addresses, ports and devices that are missing, change or come back.

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use totemiba::fabric::*;

use crate::driver;
use crate::guest::{self, SPARE, STEADY, wait_for};
use crate::path::{LAYOUT, OWN_ID, Path, frames, probe};

fn bind_error(local: &str) -> Option<Error> {
    probe(local.parse::<IpAddr>().unwrap()).err()
}

#[test]
fn a_port_is_described_as_it_is_configured() {
    let port = probe(STEADY).unwrap();

    assert_eq!((port.link_layer, port.active), (LinkLayer::Ethernet, true));
    assert_eq!((port.mtu, port.lid), (4096, 0));
    let binding = port.binding;
    assert_eq!(
        (&*binding.device_name, binding.port, binding.pkey),
        ("rxe0", 1, 0xffff)
    );
    assert_eq!(IpAddr::from(binding.gid).to_canonical(), STEADY);
    let group = Path::open(STEADY).join().1;
    assert_eq!(binding.gid_index, group.route.sgid_index.into());
}

#[test]
fn a_failed_bind_says_what_is_missing() {
    let failed = |errno| Some(Call::Bind.failed(errno));
    assert_eq!(bind_error("10.77.0.99"), failed(libc::EADDRNOTAVAIL));
    assert_eq!(bind_error("fd77::99"), failed(libc::EADDRNOTAVAIL));
    assert_eq!(bind_error("127.0.0.1"), failed(libc::ENODEV));

    guest::run(
        "modprobe dummy numdummies=0
        ip link add plain up type dummy
        ip address add 10.77.9.1/24 dev plain",
    );
    assert_eq!(bind_error("10.77.9.1"), failed(libc::ENODEV));
    guest::run("ip link set plain down");
    assert_eq!(bind_error("10.77.9.1"), failed(libc::ENETDOWN));
    guest::run("ip link delete plain");
}

#[test]
fn a_link_local_address_needs_no_scope() {
    guest::run("ip address add fe80::77/64 dev eth1 nodad");
    let port = wait_for("the GID", || probe("fe80::77".parse().unwrap()).ok());
    assert_eq!(port.binding.device_name, "rxe1");
    guest::run("ip address delete fe80::77/64 dev eth1");
}

#[test]
fn ethernet_has_no_broadcast_record_to_join() {
    let path = Path::open(STEADY);
    let refusal = path.verbs.join_broadcast(&path.id, STEADY);
    assert_eq!(refusal, Err(Call::Join.failed(libc::EOPNOTSUPP)));
}

#[test]
fn both_watchers_of_a_device_get_each_port_event() {
    let mut paths = [Path::open(SPARE), Path::open(SPARE)];

    for (state, change) in [("down", PortChange::Error), ("up", PortChange::Active)] {
        guest::run(&format!("ip link set eth1 {state}"));
        // The first takes the event from the kernel, so only the first can wake the second.
        for path in &mut paths {
            path.expect_async_event(AsyncEvent::Port { port: 1, change });
        }
    }

    wait_for("the port to return", || {
        probe(SPARE).ok().filter(|port| port.active)
    });
}

#[test]
fn a_device_that_is_deleted_and_added_again_works_as_a_new_one() {
    let old = probe(SPARE).unwrap().binding;
    let descriptors = guest::open_descriptors();
    let mut path = Path::open(SPARE);
    let ah = path.join();

    let mut deletion = guest::shell("rdma link delete rxe1").spawn().unwrap();
    assert!(matches!(path.cm_event(), (OWN_ID, CmEvent::DeviceRemoval)));
    drop((path, ah));
    // Soft-RoCE cannot revoke a context, so the deletion waits until a rescan closes it.
    let status = wait_for("the deletion", || {
        assert_eq!(probe(SPARE).err(), Some(Call::Bind.failed(libc::ENODEV)));
        deletion.try_wait().unwrap()
    });
    assert!(status.success());
    guest::run("rdma link add rxe1 type rxe netdev eth1");

    let new = wait_for("the new device", || probe(SPARE).ok()).binding;
    assert_eq!(new.device_name, old.device_name);
    assert_ne!(new.device_key, old.device_key);
    assert_eq!(guest::open_descriptors(), descriptors);
    let mut path = Path::open(SPARE);
    let (ah, group) = path.join();
    path.send(&ah, group, &frames([500]));
    path.expect_frames(&frames([500]));
}

/// The old entry of the GID table is kept for as long as an id or an address handle refers to it.
#[test]
fn an_address_that_is_deleted_and_added_again_has_a_new_binding() {
    let path = Path::open(SPARE);
    let old = path.verbs.query_port(&path.id).unwrap().binding;

    guest::run(&format!("ip address delete {SPARE}/24 dev eth1"));
    wait_for("the GID to go", || path.verbs.query_port(&path.id).err());
    guest::run(&format!("ip address add {SPARE}/24 dev eth1"));

    let new = wait_for("the GID", || probe(SPARE).ok()).binding;
    assert_eq!(new.gid, old.gid);
    assert_ne!(new.gid_index, old.gid_index);
}

#[test]
fn the_objects_of_a_removed_adapter_are_freed() {
    let usage = || (guest::open_descriptors(), guest::mapped_queues());
    probe(SPARE).unwrap();
    let before = usage();
    let path = Path::open(SPARE);
    assert!(usage().1 > before.1);
    assert_eq!(guest::mappings_of(LAYOUT.bytes()), 1);

    driver::as_if_removed(|| drop(path));

    assert_eq!((usage(), guest::mappings_of(LAYOUT.bytes())), (before, 0));
}

#[test]
fn the_objects_of_two_devices_cannot_be_mixed() {
    let (mut steady, spare) = (Path::open(STEADY), Path::open(SPARE));
    let parts = QpParts {
        send_cq: &steady.send_cq,
        receive_cq: &spare.receive_cq,
        slab: &steady.slab,
        send_depth: 1,
        receive_depth: 1,
    };
    let refusal = steady.verbs.create_qp(&steady.domain, parts).err();
    assert_eq!(refusal, Some(Call::CreateQp.failed(libc::EINVAL)));

    let (ah, group) = { spare }.join();
    let send = AssertUnwindSafe(|| steady.send(&ah, group, &[vec![1]]));
    let panic = catch_unwind(send).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"a foreign handle"));
}
