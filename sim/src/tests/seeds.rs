//! The random runs.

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
