//! Feeds reassembly with honest and made-up fragments, in an order that a byte string scripts. The
//! seeded tests and the fuzzer share this driver.

use crate::framing::pool::Pool;
use crate::framing::reassembly::{MAX_PARTIALS, Origin, Reassembly};
use crate::time::Time;
use crate::wire::fragment::{self, Fragment};

const PORT: u16 = 5405;
const MESSAGE_BYTES_MAX: usize = 2000;
const ROOM: usize = fragment::HEADER_BYTES + 100;
/// The source address of the made-up fragments, which no honest node has.
const STRANGER: u8 = 255;

/// The kind of traffic (0 for unicast, 1 for multicast), and the fragment's sender.
type Source = (usize, Origin<u8>);

struct Receiver {
    reassembly: Reassembly<u8>,
    pool: Pool,
    now: Time,
}

impl Receiver {
    fn take(&mut self, from: Source, frame: &[u8]) -> Option<Vec<u8>> {
        let fragment = Fragment::decode(frame, PORT)?;
        let (reassembly, pool) = (&mut self.reassembly, &mut self.pool);
        let whole = reassembly
            .add(from, &fragment, pool, || (), self.now)
            .ok()??;
        assert!(whole.len() <= MESSAGE_BYTES_MAX);
        let message = whole[..fragment.message_len].to_vec();
        self.pool.give_back(whole);
        Some(message)
    }
}

/// Each of an honest message's bytes follows from its number.
fn message(number: u8) -> Vec<u8> {
    let len = [101, 200, 333, 1000][usize::from(number / 64)];
    let bytes = (0..=250_u8).cycle().take(len);
    bytes.map(|byte| byte.wrapping_add(number)).collect()
}

/// Sealed messages all bear one number on the wire, as after a sender has rebuilt its queues.
fn datagrams(number: u8) -> Vec<(Source, Vec<u8>)> {
    let (message, is_sealed) = (message(number), number % 2 == 1);
    let fragments = fragment::split(&message, if is_sealed { 0 } else { number.into() }, ROOM);
    let datagram = |fragment: Fragment<'_>| {
        let session = [number % 4; 16];
        let counter = u64::from(number / 4) * 10 + u64::from(fragment.index);
        let origin = match is_sealed {
            true => Origin::Sealed { session, counter },
            false => Origin::Plain(number % 64),
        };
        let frame = [&fragment.header(PORT), fragment.piece].concat();
        ((usize::from(number % 16 > 1), origin), frame)
    };
    fragments.unwrap().map(datagram).collect()
}

/// Returns how many honest messages were put together.
pub fn run(script: &[u8]) -> usize {
    let max_partials: usize = MAX_PARTIALS.iter().sum();
    let mut receiver = Receiver {
        reassembly: Reassembly::new(MESSAGE_BYTES_MAX),
        pool: Pool::new(0, 2 * max_partials, 0),
        now: Time::ZERO,
    };
    let mut finished = 0;
    for &[action, first, second, third] in script.as_chunks().0 {
        match action % 8 {
            0 => receiver.now += Time::from_millis(u64::from(first) * u64::from(second) / 128),
            1 | 2 => {
                let (count, message_len) = (first, usize::from(second) * usize::from(third));
                let mut made_up = Fragment {
                    index: action / 8,
                    count,
                    number: 0,
                    message_len,
                    piece: &[],
                };
                let piece = message_len.div_ceil(usize::from(count).max(1));
                let rest = message_len.saturating_sub(usize::from(made_up.index) * piece);
                let bytes = vec![third; piece.min(rest)];
                made_up.piece = &bytes;
                let from = (usize::from(action % 2), Origin::Plain(STRANGER));
                receiver.take(from, &[&made_up.header(PORT), made_up.piece].concat());
            }
            _ => {
                let datagrams = datagrams(first);
                let rotated = datagrams.iter().cycle().skip(second.into());
                let some = rotated.take(usize::from(third % 12));
                for whole in some.filter_map(|(from, frame)| receiver.take(*from, frame)) {
                    assert_eq!(whole, message(first));
                    finished += 1;
                }
            }
        }
    }

    receiver.now += Time::from_secs(1);
    for number in [0, 3] {
        let datagrams = datagrams(number);
        let whole = datagrams
            .iter()
            .find_map(|(from, frame)| receiver.take(*from, frame));
        assert_eq!(whole, Some(message(number)), "reassembly stays blocked");
    }
    let spare = std::iter::from_fn(|| receiver.pool.take(0)).count();
    assert!(spare >= max_partials, "too many buffers are held");
    finished
}
