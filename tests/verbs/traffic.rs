//! Frames really pass, and stop and start as they should.

use std::thread;

use totemiba::fabric::*;

use crate::guest::{self, GROUP, STEADY};
use crate::path::{ASKER, LISTENER, PORT, Path, SLOTS, frames};

#[test]
fn a_chain_of_multicasts_arrives_whole_and_in_order() {
    let (mut sender, mut receiver) = (Path::open(STEADY), Path::open(STEADY));
    let (ah, group) = sender.join();
    receiver.join();
    // Both sides of the inline limit, the whole MTU, and more frames than one poll returns.
    let frames = frames(
        [1, 255, 256, 257, MTU_MAX]
            .into_iter()
            .cycle()
            .take(POLL_BATCH + 8),
    );

    sender.send(&ah, group, &frames);

    let origin = receiver.expect_frames(&frames);
    assert!(origin.sender.has_grh);
    assert_eq!(origin.sender.qpn, sender.qpn());
}

#[test]
fn sidr_finds_a_queue_pair_and_a_reply_handle_leads_back() {
    let (mut asker, mut listener) = (Path::open(STEADY), Path::open(STEADY));
    let _listening = listener.listen(LISTENER, PORT);

    let _asking = asker.ask(ASKER, (STEADY, PORT).into(), b"question");
    let (
        LISTENER,
        CmEvent::Request {
            request,
            private_data,
        },
    ) = listener.cm_event()
    else {
        panic!("no request came");
    };
    assert!(private_data.starts_with(b"question\0"));
    listener
        .verbs
        .accept(request, listener.qpn(), b"answer")
        .unwrap();
    let (
        ASKER,
        CmEvent::Established {
            remote,
            private_data,
        },
    ) = asker.cm_event()
    else {
        panic!("no reply came");
    };
    assert!(private_data.starts_with(b"answer\0"));
    assert_eq!(remote.qpn, listener.qpn());

    let ah = asker.verbs.create_ah(&asker.domain, &remote.route).unwrap();
    asker.send(&ah, remote, &frames([80]));
    let origin = listener.expect_frames(&frames([80]));

    let back = listener
        .verbs
        .create_reply_ah(&listener.domain, &origin)
        .unwrap();
    listener.send(
        &back,
        Remote {
            qpn: origin.sender.qpn,
            ..remote
        },
        &frames([900]),
    );
    asker.expect_frames(&frames([900]));

    let junk = Origin {
        grh: [0; GRH_BYTES],
        ..origin
    };
    let refusal = listener
        .verbs
        .create_reply_ah(&listener.domain, &junk)
        .err();
    assert_eq!(refusal, Some(Call::CreateAh.failed(libc::EINVAL)));
}

#[test]
fn a_dropped_request_is_refused() {
    let (mut asker, mut listener) = (Path::open(STEADY), Path::open(STEADY));
    let _listening = listener.listen(LISTENER, PORT);
    let _asking = asker.ask(ASKER, (STEADY, PORT).into(), b"");

    assert!(matches!(
        listener.cm_event(),
        (LISTENER, CmEvent::Request { .. })
    ));

    // A timeout would be negative.
    assert!(matches!(
        asker.cm_event(),
        (ASKER, CmEvent::Unresolved { status: 1.. })
    ));
}

#[test]
fn a_queue_pair_revived_from_error_keeps_its_number_and_its_group() {
    let (mut revived, mut other) = (Path::open(STEADY), Path::open(STEADY));
    let ((ah, group), (other_ah, _)) = (revived.join(), other.join());
    let qpn = revived.qpn();

    for round in 1..=3 {
        // Soft-RoCE loops a multicast back to its sender.
        let (out, back) = (frames([round, 2000]), frames([3000, round]));
        revived.send(&ah, group, &out);
        assert_eq!(other.expect_frames(&out).sender.qpn, qpn);
        revived.expect_frames(&out);
        other.send(&other_ah, group, &back);
        revived.expect_frames(&back);
        other.expect_frames(&back);

        revived.move_qp(QpState::Error);
        let flushed = revived.receive_completions(usize::from(SLOTS) - out.len() - back.len());
        assert!(flushed.iter().all(|completion| completion.status != 0));
        revived.move_qp(QpState::Reset);
        revived.start_qp();
    }
}

#[test]
fn a_full_receive_queue_tells_how_much_of_a_chain_it_took() {
    let mut path = Path::open(STEADY);
    let (ah, group) = path.join();
    let fill_up = |path: &mut Path| {
        let endless = (0..SLOTS).cycle().map(|slot| ReceiveRequest {
            wr_id: slot.into(),
            slot,
        });
        let partly = path
            .verbs
            .post_receives(&path.qp, &mut path.slab, endless)
            .unwrap_err();
        assert_eq!(partly.error, Call::PostReceive.failed(libc::ENOMEM));
        partly.posted
    };
    fill_up(&mut path);

    path.send(&ah, group, &frames([1, 2, 3]));
    path.expect_frames(&frames([1, 2, 3]));

    assert_eq!(fill_up(&mut path), 3);
}

#[test]
fn leaving_withdraws_the_join_and_its_event() {
    let mut path = Path::open(STEADY);
    path.verbs.join(&path.id, GROUP).unwrap();
    path.verbs.join(&path.id, GROUP).unwrap();
    assert!(guest::is_in_group());

    assert_eq!(path.verbs.leave(&path.id), Ok(()));

    assert!(!guest::is_in_group());
    assert!(path.verbs.next_cm_event(&path.channel).unwrap().is_none());
    assert_eq!(path.verbs.leave(&path.id), Ok(()));
    let (ah, group) = path.join();
    path.send(&ah, group, &frames([10]));
    path.expect_frames(&frames([10]));
}

#[test]
fn no_event_is_missed_while_another_thread_joins_and_destroys() {
    let mut path = Path::open(STEADY);
    let (verbs, channel) = (path.verbs.clone(), path.channel.clone());
    let helper = thread::spawn(move || {
        let join = |tag| {
            let id = verbs.create_id(&channel, tag, PortSpace::Udp).unwrap();
            verbs.bind(&id, (STEADY, 0).into()).unwrap();
            verbs.join(&id, GROUP).unwrap();
            id
        };
        let mut kept = Vec::new();
        for number in 100..200 {
            let doomed = join(Tag(0));
            kept.push(join(Tag(number)));
            drop(doomed);
        }
        kept
    });

    let mut awaited: Vec<_> = (100..200).map(Tag).collect();
    while !awaited.is_empty() {
        let (tag, CmEvent::Joined(_)) = path.cm_event() else {
            panic!("a join failed")
        };
        awaited.retain(|&awaited| awaited != tag);
    }

    drop(helper.join().unwrap());
    assert!(!guest::is_in_group());
}

#[test]
fn release_in_any_order_leaves_nothing() {
    let usage = || (guest::open_descriptors(), guest::pinned_kib());
    // librdmacm keeps the contexts that it has once opened.
    drop(Path::open(STEADY));
    let before = usage();

    for _ in 0..10 {
        let mut path = Path::open(STEADY);
        let (ah, group) = path.join();
        // Its notification and completion are never read.
        path.send(&ah, group, &frames([100]));
        let slots = path.verbs.receive_slots(&path.slab);
        let during = usage();
        assert!(during.0 > before.0 && during.1 > before.1);

        thread::spawn(|| drop((path, ah))).join().unwrap();

        assert_eq!(usage(), before);
        assert_eq!(slots.slot(SLOTS - 1), [0; SLOT_BYTES]);
    }
    assert!(!guest::is_in_group());
}
