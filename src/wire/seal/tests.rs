use super::*;

const SCOPE: Scope = Scope {
    port: 5405,
    path: 1,
};
const SESSION: SessionId = *b"0123456789abcdef";
const TO_NODE_2: Stream = Stream::Unicast {
    to: IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2)),
};

fn authkey() -> Arc<[u8]> {
    (0..128).collect()
}

fn sealer() -> Sealer {
    Sealer::new(authkey(), SCOPE, SESSION).unwrap()
}

fn seal(sealer: &mut Sealer, stream: Stream) -> Vec<u8> {
    sealer
        .seal(stream, [b"hello, ", b"ring"], &mut [0; 100])
        .unwrap()
        .to_vec()
}

fn open(frame: &[u8], stream: Stream) -> Option<Vec<u8>> {
    open_with(&authkey(), frame, stream)
}

fn open_with(key: &[u8], frame: &[u8], stream: Stream) -> Option<Vec<u8>> {
    let envelope = Envelope::read(frame, SCOPE)?;
    let mut content = vec![0; envelope.content_len];
    let id = KeyId::new(envelope.session, stream, envelope.counter);
    let mut opener = Opener::new(key, SCOPE, id).unwrap();
    opener.open(frame, stream, &mut content).then_some(content)
}

/// The vectors come from Python's `cryptography`. The last two straddle a change of key.
#[test]
fn the_test_vectors_hold() {
    let mut sealer = sealer();
    for (stream, skipped, expected) in [
        (
            Stream::Multicast,
            0,
            "46011ba7151d0001303132333435363738396162636465660000000000000000\
             7e50cc909ec9f3b4037242b844a83822094f1a7d6d2a47a8e0bfc7",
        ),
        (
            Stream::Multicast,
            0,
            "46011ba7151d0001303132333435363738396162636465660000000000000001\
             68f2498f5d606f7b906aa7c16a1073159c5e25a924d036b69839a1",
        ),
        (
            TO_NODE_2,
            0,
            "46011ba7151d0101303132333435363738396162636465660000000000000000\
             099ac8a7e884017b8b8e6180d587db46f096fd5cd446b3f52676ef",
        ),
        (
            Stream::Multicast,
            (1 << 24) - 3,
            "46011ba7151d0001303132333435363738396162636465660000000000ffffff\
             e780eeec6d50b34fcb1958f143c2a35415a155078618b8dbaf0678",
        ),
        (
            Stream::Multicast,
            0,
            "46011ba7151d0001303132333435363738396162636465660000000001000000\
             0e5b736cedeec9aaf04b6bb30ba4b62c3dfbad7130581f7ad78bea",
        ),
    ] {
        sealer.skip(stream, skipped);
        let frame = seal(&mut sealer, stream);
        let hex: String = frame.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, expected);
        assert_eq!(open(&frame, stream).unwrap(), b"hello, ring");
    }
    assert_eq!(sealer.unicast_counter(), 1);
}

#[test]
fn no_bit_can_be_changed_and_no_byte_cut_or_added() {
    let frame = seal(&mut sealer(), TO_NODE_2);
    for bit in 0..frame.len() * 8 {
        let mut altered = frame.clone();
        altered[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(open(&altered, TO_NODE_2), None, "bit {bit}");
    }
    for len in 0..frame.len() {
        assert_eq!(open(&frame[..len], TO_NODE_2), None);
    }
    assert_eq!(open(&[&frame[..], &[0]].concat(), TO_NODE_2), None);
}

#[test]
fn a_frame_opens_only_with_its_key_and_for_its_recipient() {
    let frame = seal(&mut sealer(), TO_NODE_2);
    assert_eq!(open_with(&[1; 128], &frame, TO_NODE_2), None);
    assert_eq!(open(&frame, Stream::Multicast), None);
    let to = [10, 0, 0, 3].into();
    assert_eq!(open(&frame, Stream::Unicast { to }), None);
}

#[test]
fn an_opener_works_again_after_a_forgery() {
    let frame = seal(&mut sealer(), Stream::Multicast);
    let mut opener =
        Opener::new(&authkey(), SCOPE, KeyId::new(SESSION, Stream::Multicast, 0)).unwrap();
    assert!(!opener.open(&frame[..frame.len() - 1], Stream::Multicast, &mut [0; 11]));
    assert!(!opener.open(&frame, Stream::Multicast, &mut [0; 10]));
    assert!(opener.open(&frame, Stream::Multicast, &mut [0; 11]));
}
