//! Three nodes on a fabric that loses, replays and alters frames as a byte string scripts. The
//! seeded tests and the fuzzer share this driver.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::fabric::MTU_MAX;
use crate::framing::protection::{Opened, Protector, SessionSource};
use crate::time::Time;
use crate::wire::seal::{EPOCH_FRAMES, Scope, Sealer, Stream};

const SCOPE: Scope = Scope {
    port: 5405,
    path: 0,
};
const AUTHKEY: [u8; 16] = [7; 16];
const NODES: u8 = 3;

struct Recording {
    frame: Vec<u8>,
    sender: u8,
    stream: Stream,
}

struct Fabric {
    protectors: Vec<Protector>,
    starts: u128,
    /// Seals scripted bytes, as a faulty node that has the authkey would.
    insider: Sealer,
    recordings: Vec<Recording>,
    /// Which node has taken which recording, across the node's restarts.
    taken: BTreeSet<(u8, usize)>,
    now: Time,
}

/// Returns how many frames were taken. `inspect` sees each protector after each step.
pub fn run(script: &[u8], inspect: impl Fn(&Protector)) -> usize {
    let mut fabric = Fabric {
        protectors: (0..NODES).map(|node| start(node.into())).collect(),
        starts: NODES.into(),
        insider: Sealer::new(AUTHKEY.into(), SCOPE, [0xFF; 16]).unwrap(),
        recordings: Vec::new(),
        taken: BTreeSet::new(),
        now: Time::ZERO,
    };
    for (index, &step) in script.as_chunks().0.iter().enumerate() {
        fabric.step(step, &script[4 * index + 4..]);
        fabric.protectors.iter().for_each(&inspect);
    }
    fabric.taken.len()
}

fn start(number: u128) -> Protector {
    let (authkey, session) = (AUTHKEY.into(), number.to_le_bytes());
    let [key, _] = SessionSource::new(session, 0).start_session(&authkey);
    Protector::new(key, SCOPE.port).unwrap()
}

fn address(node: u8) -> IpAddr {
    [10, 0, 0, node].into()
}

/// Multicast, or unicast to a node.
fn stream(choice: u8, node: u8) -> Stream {
    match choice % 2 {
        0 => Stream::Multicast,
        _ => Stream::Unicast {
            to: address(node % NODES),
        },
    }
}

impl Fabric {
    fn step(&mut self, [action, sender, first, second]: [u8; 4], rest: &[u8]) {
        let (node, newest) = (sender % NODES, self.recordings.len());
        let protector = &mut self.protectors[usize::from(node)];
        let earlier = newest.checked_sub(1 + usize::from(first));
        match action % 16 {
            0..=3 => {
                let stream = stream(first, first / 2);
                let frame = protector.seal(stream, [b"#", &newest.to_le_bytes()]);
                let frame = frame.unwrap().to_vec();
                self.send(frame, node, stream, second);
            }
            4..=8 => {
                if let Some(frame) = protector.hello(address(node), self.now).map(<[u8]>::to_vec) {
                    self.send(frame, node, Stream::Multicast, second);
                }
            }
            9 | 10 => self.now += Time::from_millis(u64::from(first) << (second % 8) >> 3),
            11 | 12 => earlier
                .into_iter()
                .for_each(|index| self.deliver(index, node, stream(second, node))),
            13 => earlier
                .into_iter()
                .for_each(|index| self.alter(index, node, second, rest)),
            14 if first < 32 => {
                *protector = start(self.starts);
                self.starts += 1;
            }
            14 => protector.announce(self.now),
            _ => self.send_bogus_hello(node, first, second, rest),
        }
    }

    /// The frame reaches each node, its sender too, unless `losses` has two bits set for it.
    fn send(&mut self, frame: Vec<u8>, sender: u8, sent_on: Stream, losses: u8) {
        let index = self.recordings.len();
        self.recordings.push(Recording {
            frame,
            sender,
            stream: sent_on,
        });
        for node in (0..NODES).filter(|node| losses >> (2 * node) & 3 != 3) {
            self.deliver(index, node, stream(sent_on.index() as u8, node));
        }
    }

    fn deliver(&mut self, index: usize, node: u8, stream: Stream) {
        let (recording, mut out) = (&self.recordings[index], [0; MTU_MAX]);
        let opened =
            self.protectors[usize::from(node)].open(&recording.frame, stream, &mut out, self.now);
        let Ok(opened) = opened else {
            return;
        };
        assert!(recording.stream == stream, "a frame was redirected");
        assert!(recording.sender != node, "a frame was reflected");
        assert!(self.taken.insert((node, index)), "a frame was replayed");
        if let Opened::Content { envelope, sender } = opened {
            assert_eq!(sender, address(recording.sender));
            assert_eq!(out[1..envelope.content_len], index.to_le_bytes());
        }
    }

    fn alter(&mut self, index: usize, node: u8, offset: u8, changes: &[u8]) {
        let Recording { frame, stream, .. } = &self.recordings[index];
        let (mut altered, offset) = (frame.clone(), usize::from(offset) % frame.len());
        match changes.first() {
            None | Some(0) => altered.truncate(offset),
            Some(change) => altered[offset] ^= change,
        }
        let opened =
            self.protectors[usize::from(node)].open(&altered, *stream, &mut [0; MTU_MAX], self.now);
        assert!(opened.is_err(), "an altered frame was taken");
    }

    /// Sends an authentic hello with any counter, address and notes. Its echoes are higher than any
    /// challenge, so it must be refused.
    fn send_bogus_hello(&mut self, node: u8, len: u8, epochs: u8, bytes: &[u8]) {
        let mut body = bytes[..bytes.len().min(len.into())].to_vec();
        body.iter_mut()
            .skip(26 + 24)
            .step_by(32)
            .for_each(|echo| *echo |= 0x80);
        if let Some(to) = body.get_mut(26..42) {
            to.copy_from_slice(&u128::from(node).to_le_bytes());
        }
        let skipped = u32::from(epochs / 64) * EPOCH_FRAMES as u32;
        self.insider.skip(Stream::Multicast, skipped);
        let (mut frame, mut out) = ([0; MTU_MAX], [0; MTU_MAX]);
        let parts: [&[u8]; 2] = [b"\x47\x01\x1B\xA7\x15\x1D", &body];
        let frame = self.insider.seal(Stream::Multicast, parts, &mut frame);
        let protector = &mut self.protectors[usize::from(node)];
        let opened = protector.open(frame.unwrap(), Stream::Multicast, &mut out, self.now);
        assert!(opened.is_err(), "a session was taken without an echo");
    }
}
