//! The loop goes on while a worker is held up, and misses no event for it.

use totemiba::fabric::*;

use crate::driver::Stalled;
use crate::guest::{self, SPARE, STEADY, wait_for};
use crate::path::{ASKER, LISTENER, PORT, Path, frames, new_fabric, probe};

/// Has a SIDR request arrive while `stall` holds a thread up, and answers it. Returns whether that
/// was possible during the stall, or `None` if there was no stall.
fn is_answered_during(stall: impl FnOnce() -> Option<Stalled>) -> Option<bool> {
    let (mut asker, mut listener) = (Path::open(STEADY), Path::open(STEADY));
    let _listening = listener.listen(LISTENER, PORT);
    let asking = asker.find_route(ASKER, (STEADY, PORT).into());
    listener.poller.ready();

    let stalled = stall()?;
    asker.verbs.connect(&asking, b"").unwrap();
    listener.expect_wake_up();
    let early = listener.verbs.next_cm_event(&listener.channel).unwrap();
    let answer = |listener: &Path, event| match event {
        CmEvent::Request { request, .. } => listener.verbs.answer(request, listener.qpn(), b""),
        _ => panic!("no request came"),
    };
    let answered = early.map(|early| answer(&listener, early.event));
    stalled.finish();
    if answered.is_none() {
        let (_, late) = listener.cm_event();
        answer(&listener, late);
    }
    let reply = asker.cm_event();
    assert!(matches!(reply, (ASKER, CmEvent::Established { .. })));
    Some(answered.is_some())
}

/// The first id on a device and the last one each make a command under librdmacm's lock.
#[test]
fn a_request_is_put_off_while_another_thread_holds_the_lock_of_librdmacm() {
    let stall = |index| Stalled::at(index, || drop(probe(SPARE).unwrap()));
    let answered: Vec<_> = (0..)
        .map_while(|index| is_answered_during(|| stall(index)))
        .collect();

    // Querying the port takes no lock.
    assert!(answered.contains(&false) && answered.contains(&true));
}

#[test]
fn a_request_is_answered_while_an_address_handle_is_being_made() {
    let mut path = Path::open(STEADY);
    let (_, group) = path.join();
    let create = move || drop(path.verbs.create_ah(&path.domain, &group.route).unwrap());

    assert_eq!(is_answered_during(|| Stalled::at(0, create)), Some(true));
}

/// On a removed adapter, libibverbs frees a queue without waiting for events that name it.
#[test]
fn a_devices_events_are_put_off_while_one_of_its_queues_is_destroyed() {
    let mut watcher = Path::open(SPARE);
    let (one, other) = (Path::open(SPARE), Path::open(SPARE));
    let cq = other.verbs.create_cq(&other.domain, 1, false).unwrap();
    let queues: [Box<dyn Send>; 2] = [Box::new(one.qp), Box::new(cq)];
    let changes = [("down", PortChange::Error), ("up", PortChange::Active)];

    for (queue, (state, change)) in queues.into_iter().zip(changes) {
        while watcher.verbs.next_async_event(&watcher.watch).is_some() {}
        watcher.poller.ready();
        let stalled = Stalled::at(0, || drop(queue)).unwrap();
        guest::run(&format!("ip link set eth1 {state}"));
        watcher.expect_wake_up();
        assert_eq!(watcher.verbs.next_async_event(&watcher.watch), None);
        stalled.finish();
        watcher.expect_async_event(AsyncEvent::Port { port: 1, change });
    }

    wait_for("the port to return", || {
        probe(SPARE).ok().filter(|port| port.active)
    });
}

/// Some providers clean a completion queue under the spin lock that polling takes.
#[test]
fn a_completion_queue_is_not_polled_while_its_queue_pair_is_being_reset() {
    let (mut sender, mut receiver) = (Path::open(STEADY), Path::open(STEADY));
    let (ah, group) = sender.join();
    receiver.join();
    receiver.verbs.arm(&receiver.receive_cq, Wake::Any).unwrap();
    sender.send(&ah, group, &frames([80]));
    wait_for("the frame", || {
        receiver.verbs.next_cq_event(&receiver.receive_cq).unwrap()
    });
    let polled = || {
        let mut completions = Vec::new();
        receiver
            .verbs
            .poll(&receiver.receive_cq, &mut completions)
            .unwrap();
        completions.len()
    };

    let qp = receiver.qp.clone();
    let reset = move || {
        new_fabric()
            .0
            .modify_qp(&qp, QpState::ReadyToSend, QpState::Reset)
            .unwrap()
    };
    let stalled = Stalled::at(0, reset).unwrap();
    assert_eq!(polled(), 0);
    stalled.finish();
    assert!(polled() > 0);
}
