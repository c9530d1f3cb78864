//! The random runs.

use std::collections::BTreeSet;

use crate::random_run::run;

#[test]
fn the_first_2000_seeds_pass() {
    for seed in 0..2000 {
        assert_eq!(
            run(seed, false).verdict,
            Ok(()),
            "replay it with --seed {seed}"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let trace = run(seed, true).trace.unwrap();
        assert!(trace.contains("THE LAST DEADLINE") && trace.contains("SHUTS DOWN"));
        assert!(run(seed, true).trace == Some(trace), "seed {seed} differs");
    }
}

#[test]
fn a_digest_depends_on_the_run_and_not_on_its_trace() {
    let digests = |tracing| Vec::from_iter((0..10).map(|seed| run(seed, tracing).digest));
    let untraced = digests(false);
    assert_eq!(untraced, digests(true));
    assert_eq!(BTreeSet::from_iter(untraced).len(), 10);
}
