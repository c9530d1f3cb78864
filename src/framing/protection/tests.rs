use super::*;
use crate::config::Keys;
use crate::wire::seal::EPOCH_FRAMES;

const PORT: u16 = 5405;

struct Node {
    protector: Protector,
    address: IpAddr,
}

fn node(host: u8, start: u16) -> Node {
    let mut session = [host; 16];
    session[..2].copy_from_slice(&start.to_be_bytes());
    with_keys(
        host,
        Keys {
            authkey: [7; 128].into(),
            session,
        },
    )
}

fn with_keys(host: u8, keys: Keys) -> Node {
    let [key, _] = SessionSource::new(keys.session, 0).start_session(&keys.authkey);
    Node {
        protector: Protector::new(key, PORT).unwrap(),
        address: [10, 0, 0, host].into(),
    }
}

fn at(ms: u64) -> Time {
    Time::from_millis(ms)
}

impl Node {
    fn seal(&mut self, stream: Stream) -> Vec<u8> {
        let frame = self.protector.seal(stream, [b"", b"data"]);
        frame.unwrap().to_vec()
    }

    fn hello(&mut self, ms: u64) -> Vec<u8> {
        let hello = self.protector.hello(self.address, at(ms));
        hello.expect("a hello is due").to_vec()
    }

    fn unicast(&self) -> Stream {
        Stream::Unicast { to: self.address }
    }

    /// The sender, or `None` for a hello.
    fn open(&mut self, frame: &[u8], stream: Stream, ms: u64) -> Result<Option<IpAddr>, DropCause> {
        let mut out = [0; MTU_MAX];
        match self.protector.open(frame, stream, &mut out, at(ms))? {
            Opened::Content { envelope, sender } => {
                assert_eq!(&out[..envelope.content_len], b"data");
                Ok(Some(sender))
            }
            Opened::Hello => Ok(None),
        }
    }

    fn hear(&mut self, frame: &[u8], ms: u64) -> Result<Option<IpAddr>, DropCause> {
        self.open(frame, Stream::Multicast, ms)
    }

    /// Makes `sender` prove itself, and returns its echo.
    fn handshake(&mut self, sender: &mut Node, ms: u64) -> Vec<u8> {
        let first = sender.seal(Stream::Multicast);
        assert_eq!(self.hear(&first, ms), Err(DropCause::Unproven));
        let _ = sender.hear(&self.hello(ms), ms);
        let echo = sender.hello(ms);
        assert_eq!(self.hear(&echo, ms), Ok(None));
        echo
    }
}

#[test]
fn only_frames_from_after_the_echo_pass_and_each_once() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    let early = [Stream::Multicast, a.unicast()].map(|stream| (b.seal(stream), stream));
    a.handshake(&mut b, 0);
    for (frame, stream) in early {
        assert_eq!(a.open(&frame, stream, 1), Err(DropCause::Replayed));
        let frame = b.seal(stream);
        assert_eq!(a.open(&frame, stream, 1), Ok(Some(b.address)));
        assert_eq!(a.open(&frame, stream, 1), Err(DropCause::Replayed));
    }
}

#[test]
fn two_new_sessions_prove_each_other_in_three_hellos_and_fall_silent() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    a.handshake(&mut b, 0);
    assert_eq!(a.protector.deadline(), Some(HELLO_INTERVAL));
    assert!(a.protector.hello(a.address, at(4)).is_none());
    assert_eq!(b.hear(&a.hello(5), 5), Ok(None));
    assert_eq!(a.protector.deadline(), None);
    assert_eq!(b.protector.deadline(), None);
}

#[test]
fn a_reflected_or_redirected_frame_is_dropped() {
    let (mut a, mut b, mut c) = (node(1, 0), node(2, 0), node(3, 0));
    c.handshake(&mut b, 0);
    let own = a.seal(Stream::Multicast);
    assert_eq!(a.hear(&own, 0), Err(DropCause::Replayed));
    for frame in [b.seal(a.unicast()), b.seal(Stream::Multicast)] {
        assert_eq!(c.open(&frame, c.unicast(), 0), Err(DropCause::Forged));
    }
}

#[test]
fn a_recording_cannot_prove_itself_to_a_restarted_node() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    let echo = a.handshake(&mut b, 0);
    let data = b.seal(Stream::Multicast);
    let mut restarted = node(1, 1);
    for ms in [100, 200] {
        assert_eq!(restarted.hear(&echo, ms), Err(DropCause::Unproven));
        assert_eq!(restarted.hear(&data, ms), Err(DropCause::Unproven));
        restarted.hello(ms);
    }
}

#[test]
fn a_restart_replaces_the_old_session_whose_echo_is_then_void() {
    let (mut a, mut old, mut new) = (node(1, 0), node(2, 0), node(2, 1));
    let old_echo = a.handshake(&mut old, 0);
    a.handshake(&mut new, 100);
    assert_eq!(a.protector.sessions.len(), 1);
    for ms in [200, 300] {
        assert_eq!(a.hear(&old_echo, ms), Err(DropCause::Unproven));
        a.hello(ms);
    }
    let frame = new.seal(Stream::Multicast);
    assert_eq!(a.hear(&frame, 300), Ok(Some(new.address)));
}

#[test]
fn an_echo_that_was_held_back_proves_nothing() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    let _ = a.hear(&b.seal(Stream::Multicast), 0);
    let _ = b.hear(&a.hello(0), 0);
    assert_eq!(a.hear(&b.hello(0), 2000), Err(DropCause::Unproven));
}

#[test]
fn recordings_of_many_sessions_push_out_no_proven_one() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    a.handshake(&mut b, 0);
    for start in 0..MAX_SESSIONS as u16 + 5 {
        let recording = node(3, start).seal(Stream::Multicast);
        assert_eq!(a.hear(&recording, 10), Err(DropCause::Unproven));
    }
    assert_eq!(a.protector.sessions.len(), MAX_SESSIONS);
    assert_eq!(a.protector.queue.len(), MAX_SESSIONS);
    assert_eq!(a.hear(&b.seal(Stream::Multicast), 10), Ok(Some(b.address)));
}

#[test]
fn a_flood_of_one_recording_is_answered_once_and_challenged_rarely() {
    let (mut a, mut dead, mut bystander) = (node(1, 0), node(2, 0), node(3, 0));
    bystander.handshake(&mut a, 0);
    a.hear(&bystander.hello(5), 5).unwrap();
    let _ = dead.hear(&a.seal(Stream::Multicast), 5);
    let recorded_challenge = dead.hello(5);
    let mut hellos = Vec::new();
    for ms in 10..700 {
        assert_eq!(a.hear(&recorded_challenge, ms), Err(DropCause::Unproven));
        if let Some(hello) = a.protector.hello(a.address, at(ms)) {
            assert_eq!(bystander.hear(hello, ms), Ok(None));
            hellos.push(ms);
        }
    }
    assert_eq!(hellos, [10, 50, 130, 290, 450, 610]);
    assert_eq!(bystander.protector.deadline(), None);
}

#[test]
fn nodes_that_restart_together_are_proven_by_one_hello() {
    let mut a = node(1, 0);
    for (start, ms) in [(0, 0), (1, 100)] {
        let mut peers: Vec<_> = (2..)
            .take(MAX_NOTES)
            .map(|host| node(host, start))
            .collect();
        for peer in &mut peers {
            let _ = a.hear(&peer.seal(Stream::Multicast), ms);
        }
        let challenges = a.hello(ms);
        for peer in &mut peers {
            let _ = peer.hear(&challenges, ms);
            assert_eq!(a.hear(&peer.hello(ms), ms), Ok(None));
        }
        a.hello(ms + 5);
        assert_eq!(a.protector.sessions.len(), MAX_NOTES);
        assert_eq!(a.protector.deadline(), None);
    }
}

#[test]
fn frames_pass_in_any_order_across_a_change_of_key_and_old_ones_never_again() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    a.handshake(&mut b, 0);
    for stream in [Stream::Multicast, a.unicast()] {
        let first = b.seal(stream);
        assert_eq!(a.open(&first, stream, 1), Ok(Some(b.address)));
        for _ in 0..3 {
            b.protector.sealer.skip(stream, EPOCH_FRAMES as u32 - 8);
            let frames: Vec<_> = (0..8).map(|_| b.seal(stream)).collect();
            for index in [7, 0, 6, 1, 5, 2, 4, 3] {
                assert_eq!(a.open(&frames[index], stream, 1), Ok(Some(b.address)));
            }
        }
        assert_eq!(a.open(&first, stream, 1), Err(DropCause::Replayed));
    }
}

#[test]
fn forged_sessions_and_epochs_displace_no_key_and_take_bounded_memory() {
    let (mut a, mut b) = (node(1, 0), node(2, 0));
    a.handshake(&mut b, 0);
    let frame = b.seal(Stream::Multicast);
    for offset in [8, 27] {
        for change in 1..=100 {
            let mut forged = frame.clone();
            forged[offset] ^= change;
            assert_eq!(a.hear(&forged, 1), Err(DropCause::Forged));
        }
    }
    assert_eq!(a.protector.sessions.len(), 1);
    assert_eq!(a.protector.unconfirmed.len(), MAX_UNCONFIRMED_KEYS);
    assert_eq!(a.hear(&frame, 1), Ok(Some(b.address)));
    assert_eq!(a.protector.unconfirmed.len(), MAX_UNCONFIRMED_KEYS);
}

#[test]
fn a_node_with_another_authkey_costs_one_key_and_is_not_answered() {
    let mut a = node(1, 0);
    let (authkey, session) = ([8; 128].into(), [9; 16]);
    let mut stranger = with_keys(1, Keys { authkey, session });
    for _ in 0..3 {
        let frame = stranger.seal(Stream::Multicast);
        assert_eq!(a.hear(&frame, 0), Err(DropCause::Forged));
    }
    assert_eq!(a.protector.unconfirmed.len(), 1);
    assert_eq!(a.protector.sessions.len(), 0);
    assert_eq!(a.protector.deadline(), None);
}

#[test]
fn whatever_the_fabric_does_a_frame_is_taken_once_unchanged_and_where_it_was_sent() {
    let tables_agree = |protector: &Protector| {
        let waiting = protector.sessions.iter().filter(|(_, it)| it.queued);
        let in_queue = waiting.filter(|(id, _)| protector.queue.contains(id));
        assert_eq!(in_queue.count(), protector.queue.len());
        let proven = protector.sessions.values().filter_map(Session::address);
        assert!(proven.count() <= 3 && protector.unconfirmed.len() <= MAX_UNCONFIRMED_KEYS);
    };
    for seed in 0..40 {
        let mut steps = [0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut steps);
        assert!(script::run(&steps, tables_agree) > 20, "seed {seed}");
    }
}

#[test]
fn a_join_is_followed_by_three_hellos_each_of_which_draws_a_challenge() {
    let mut a = node(1, 0);
    a.protector.announce(at(1000));
    for due in [1030, 1090, 1210] {
        assert_eq!(a.protector.deadline(), Some(at(due)));
        assert!(a.protector.hello(a.address, at(due - 1)).is_none());
        let mut b = node(2, 0);
        assert_eq!(b.hear(&a.hello(due), due), Err(DropCause::Unproven));
        assert!(b.protector.deadline().is_some());
    }
    assert_eq!(a.protector.deadline(), None);
}
