use super::*;

/// A reassembly, its pool, and the count of lost messages.
struct Fixture(Reassembly<u8>, Pool, u32);

impl Fixture {
    fn new() -> Self {
        Self(Reassembly::new(100), Pool::new(0, 100, 0), 0)
    }

    /// Adds one of a two-byte message's two pieces.
    fn add(
        &mut self,
        from: (usize, Origin<u8>),
        index: u8,
        byte: u8,
        ms: u64,
    ) -> Result<Option<[u8; 2]>, DropCause> {
        let fragment = Fragment {
            index,
            count: 2,
            number: 1,
            message_len: 2,
            piece: &[byte],
        };
        let Self(reassembly, pool, losses) = self;
        let now = Time::from_millis(ms);
        let whole = reassembly.add(from, &fragment, pool, || *losses += 1, now)?;
        Ok(whole.map(|whole| [whole[0], whole[1]]))
    }
}

fn sealed(session: u8, counter: u64) -> (usize, Origin<u8>) {
    let session = [session; 16];
    (1, Origin::Sealed { session, counter })
}

#[test]
fn authentic_pieces_of_different_messages_are_never_joined() {
    let mut fixture = Fixture::new();
    assert_eq!(fixture.add(sealed(1, 10), 0, b'o', 0), Ok(None));
    assert_eq!(fixture.add(sealed(2, 11), 1, b'x', 0), Ok(None));
    assert_eq!(fixture.add(sealed(1, 13), 1, b'y', 0), Ok(None));
    assert_eq!(fixture.add((1, Origin::Plain(1)), 1, b'z', 0), Ok(None));
    assert_eq!(fixture.add(sealed(1, 11), 1, b'k', 0), Ok(Some(*b"ok")));
}

#[test]
fn full_multicast_reassembly_refuses_messages_until_one_times_out_but_takes_unicast() {
    let mut fixture = Fixture::new();
    for source in 0..MAX_PARTIALS[1] as u8 {
        assert_eq!(fixture.add((1, Origin::Plain(source)), 0, 0, 0), Ok(None));
    }
    let refused = fixture.add((1, Origin::Plain(99)), 0, 0, 49);
    assert_eq!(refused, Err(DropCause::NoBuffer));
    assert_eq!(fixture.add((0, Origin::Plain(99)), 0, 0, 49), Ok(None));
    assert_eq!(fixture.add((1, Origin::Plain(99)), 0, 0, 50), Ok(None));
    assert_eq!(fixture.2, 1);
}

#[test]
fn an_overtaken_piece_is_waited_for_briefly() {
    for (ms, whole) in [(1, Some(*b"ok")), (2, None)] {
        let mut fixture = Fixture::new();
        assert_eq!(fixture.add(sealed(1, 11), 1, b'k', 0), Ok(None));
        assert_eq!(fixture.add(sealed(1, 12), 0, b'x', ms), Ok(None));
        assert_eq!(fixture.add(sealed(1, 10), 0, b'o', ms), Ok(whole));
    }
}

#[test]
fn a_message_is_not_finished_after_its_time() {
    for (ms, whole) in [(999, Some(*b"ok")), (1000, None)] {
        let mut fixture = Fixture::new();
        assert_eq!(fixture.add((0, Origin::Plain(1)), 0, b'o', 0), Ok(None));
        assert_eq!(fixture.add((0, Origin::Plain(1)), 1, b'k', ms), Ok(whole));
    }
}

#[test]
fn whatever_comes_messages_are_whole_and_memory_is_bounded() {
    for seed in 0..40 {
        let mut steps = [0; 2000];
        fastrand::Rng::with_seed(seed).fill(&mut steps);
        assert!(script::run(&steps) > 20, "seed {seed}");
    }
}
