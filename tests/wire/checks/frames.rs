//! The transport's own frames: what is decoded is what the bytes say, and encodes to them again.

use std::sync::Arc;

use totemiba::fabric::MTU_MAX;
use totemiba::wire::bundle::{Bundle, Draft};
use totemiba::wire::fragment::{self, Fragment};
use totemiba::wire::greeting::Greeting;
use totemiba::wire::heartbeat::Heartbeat;
use totemiba::wire::hello::Hello;
use totemiba::wire::own::{self, Kind};
use totemiba::wire::probe::{NodeKey, Probe};
use totemiba::wire::relay::Relayed;
use totemiba::wire::seal::{Envelope, KeyId, OVERHEAD_BYTES, Opener, Scope, Sealer, Stream};
use totemiba::wire::signal::Signal;
use totemiba::wire::{grh, tunnel};

const PORT: u16 = 5405;

/// Tries the input as it is, and with its first bytes replaced by `header`.
fn bare_and_headed(input: &[u8], header: &[u8], check: impl Fn(&[u8]) -> bool) -> bool {
    let headed: Vec<u8> = header
        .iter()
        .chain(input.iter().skip(header.len()))
        .copied()
        .collect();
    check(input) | check(&headed[..input.len()])
}

fn as_kind(input: &[u8], kind: u8, check: impl Fn(&[u8]) -> Option<()>) -> bool {
    bare_and_headed(input, &[kind, 1, 0x1B, 0xA7, 0x15, 0x1D], |frame| {
        let accepted = check(frame).is_some();
        assert!(!accepted || own::is_ours(frame) && frame[4..6] == PORT.to_be_bytes());
        accepted
    })
}

pub fn signal(input: &[u8]) -> bool {
    let check = |frame: &[u8]| {
        let signal = Signal::decode(frame, PORT)?;
        assert_eq!(signal.encode(PORT)[..6], frame[..6]);
        assert_eq!(Signal::decode(&signal.encode(PORT), PORT), Some(signal));
        Some(())
    };
    [Kind::Beacon, Kind::Question, Kind::Answer].map(|kind| as_kind(input, kind as u8, check))
        == [true; 3]
}

pub fn tunnel(input: &[u8]) -> bool {
    as_kind(input, Kind::Tunnel as u8, |frame| {
        let ((target, token), mut again) = (tunnel::unwrap(frame, PORT)?, Vec::new());
        tunnel::wrap(PORT, target, token, &mut again);
        assert_eq!((&again[..10], &again[16..]), (&frame[..10], &frame[16..]));
        Some(())
    })
}

pub fn relay(input: &[u8]) -> bool {
    as_kind(input, 0x49, |frame| {
        let ((header, message), mut again) = (Relayed::unwrap(frame, PORT)?, Vec::new());
        header.wrap(PORT, message, &mut again);
        assert_eq!((again[6], &again[8..]), (frame[6] & 3, &frame[8..]));
        Some(())
    })
}

pub fn bundle(input: &[u8]) -> bool {
    // Random lengths never add up, so these are at most 3.
    let short: Vec<u8> = input
        .iter()
        .zip([0, 3].iter().cycle())
        .map(|(byte, mask)| byte & mask)
        .collect();
    let check = |frame: &[u8]| {
        let (bundle, mut draft) = (Bundle::decode(frame, PORT)?, Draft::with_capacity(0));
        bundle.messages.for_each(|message| draft.push(message));
        if let Some((target, token)) = bundle.token {
            draft.end_with(target, token);
        }
        assert_eq!(draft.bytes(), frame.len());
        assert!(frame.ends_with(draft.frame(PORT).get(12..).unwrap_or_default()));
        Some(())
    };
    as_kind(input, 0x4A, check) | as_kind(&short, 0x4A, check)
}

pub fn heartbeat(input: &[u8]) -> bool {
    let is_path = |at| [7, 86].contains(&at);
    let on_a_path: Vec<u8> = (0..)
        .zip(input)
        .map(|(at, &byte)| if is_path(at) { byte % 3 } else { byte })
        .collect();
    as_kind(&on_a_path, 0x48, |frame| {
        let ((heartbeat, nodes), mut again) = (Heartbeat::decode(frame, PORT)?, Vec::new());
        let nodes = Vec::from_iter(nodes);
        assert_eq!(nodes.len(), usize::from(frame[85]));
        heartbeat.encode(PORT, &nodes, &mut again);
        assert_eq!(again[7..64], frame[7..64]);
        assert_eq!(again[104..], frame[104..again.len()]);
        assert_eq!(
            Heartbeat::decode(&again, PORT).map(|it| it.0),
            Some(heartbeat)
        );
        Some(())
    })
}

pub fn probe(input: &[u8]) -> bool {
    let on_a_path: Vec<u8> = (0..)
        .zip(input)
        .map(|(at, &byte)| if at == 6 { byte % 3 } else { byte })
        .collect();
    as_kind(&on_a_path, Kind::Probe as u8, |frame| {
        let ((probe, reports), mut again) = (Probe::decode(frame, PORT)?, Vec::new());
        let last = frame[32..].as_chunks::<6>().0.last();
        let node = last.map(|&[a, b, c, d, ..]| NodeKey(u32::from_be_bytes([a, b, c, d])));
        let report = node.map(|node| (node, reports.about(node).expect("it has a report")));
        probe.encode(PORT, report.into_iter(), &mut again);
        let (same, reports) = Probe::decode(&again, PORT).expect("it was just encoded");
        assert!(same == probe && probe.path < 2 && again[8..16] == frame[8..16]);
        assert_eq!(
            node.and_then(|node| reports.about(node)),
            report.map(|report| report.1)
        );
        Some(())
    })
}

pub fn hello(input: &[u8]) -> bool {
    as_kind(input, Kind::Hello as u8, |frame| {
        let hello = Hello::decode(frame, PORT)?;
        let (head, notes) = hello.encode(PORT);
        assert!(frame[8..].starts_with(&[&head[8..], notes].concat()));
        if let Some(last) = hello.notes.last() {
            let note = hello.note_to(last.first_chunk().expect("a note names a session"));
            assert!(note.is_some_and(|note| hello.notes.contains(&note.encode())));
        }
        Some(())
    })
}

pub fn fragment(input: &[u8]) -> bool {
    let decode = |frame: &[u8]| {
        let fragment = Fragment::decode(frame, PORT)?;
        assert!(fragment.offset() + fragment.piece.len() <= fragment.message_len);
        assert_eq!([&fragment.header(PORT), fragment.piece].concat(), frame);
        Some(())
    };
    as_kind(input, Kind::Fragment as u8, decode);
    let room = input.first().map_or(0, |&room| usize::from(room));
    fragment::split(input, 1, room).is_some_and(|fragments| {
        let mut message = Vec::<u8>::new();
        for fragment in fragments {
            let frame = [&fragment.header(PORT), fragment.piece].concat();
            assert!(frame.len() <= room && fragment.offset() == message.len());
            decode(&frame).expect("it was just encoded");
            message.extend(fragment.piece);
        }
        assert_eq!(message, input);
        true
    })
}

pub fn greeting(input: &[u8]) -> bool {
    bare_and_headed(input, b"TIBA", |data| {
        Greeting::decode(data).is_some_and(|greeting| {
            let again = greeting.encode();
            assert_eq!(
                (&again[..4], again[5], &again[6..]),
                (&data[..4], data[5].min(3), &data[6..8])
            );
            true
        })
    })
}

/// Returns whether the header was read as IPv4's.
pub fn route_header(input: &[u8]) -> bool {
    let Some(mut header) = input.first_chunk::<40>().copied() else {
        return false;
    };
    assert_eq!(grh::source_gid(&header, false), header[8..24]);
    let gid = grh::source_gid(&header, true);
    assert!(gid == header[8..24] || header[20] == 0x45 && gid[12..] == header[32..36]);

    (header[20], header[30], header[31]) = (0x45, 0, 0);
    let words = header[20..]
        .as_chunks()
        .0
        .iter()
        .map(|&word| u16::from_be_bytes(word));
    let sum = words.fold(0_u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    header[30..32].copy_from_slice(&(!sum).to_be_bytes());
    let source = std::net::Ipv6Addr::from(grh::source_gid(&header, true)).to_ipv4_mapped();
    assert_eq!(
        source.map(|source| source.octets()),
        header[32..].first_chunk().copied()
    );
    true
}

/// The input is no authentic frame. Sealed, it opens, but not after it has changed itself.
pub fn seal(input: &[u8]) -> bool {
    const SCOPE: Scope = Scope {
        port: PORT,
        path: 0,
    };
    let authkey: Arc<[u8]> = Arc::new([7; 128]);
    let stream = match input.last() {
        Some(&host @ 128..) => Stream::Unicast {
            to: [10, 0, 0, host].into(),
        },
        _ => Stream::Multicast,
    };
    let open = |frame: &[u8]| {
        let envelope = Envelope::read(frame, SCOPE)?;
        let key = KeyId::new(envelope.session, stream, envelope.counter);
        let mut content = vec![0; envelope.content_len];
        let mut opener = Opener::new(&authkey, SCOPE, key).expect("OpenSSL has the cipher");
        opener.open(frame, stream, &mut content).then_some(content)
    };
    let header = [
        Kind::Sealed as u8,
        1,
        0x1B,
        0xA7,
        0x15,
        0x1D,
        stream.index() as u8,
        0,
    ];
    assert!(!bare_and_headed(input, &header, |frame| open(frame).is_some()));

    let content = &input[..input.len().min(MTU_MAX - OVERHEAD_BYTES)];
    let [low, high, change, epochs] = input.first_chunk().copied().unwrap_or_default();
    let mut sealer = Sealer::new(authkey.clone(), SCOPE, [9; 16]).expect("OpenSSL has the cipher");
    sealer.skip(stream, u32::from(epochs) << 23);
    let parts = content.split_at(usize::from(low).min(content.len()));
    let mut frame = sealer
        .seal(stream, parts.into(), &mut [0; MTU_MAX])
        .expect("it fits")
        .to_vec();
    assert_eq!(open(&frame).as_deref(), Some(content));
    let offset = usize::from(u16::from_le_bytes([low, high])) % frame.len();
    match change {
        0 => frame.truncate(offset),
        _ => frame[offset] ^= change,
    }
    assert_eq!(open(&frame), None);
    true
}
