//! What one peer's probes tell of the two paths.
//!
//! A path is judged only against the other one: it has failed when the peer's probes on it have
//! fallen behind. A peer that is dead, or busy, is late on both paths, and counts against neither.

use std::time::Duration;

use crate::fabric::Traffic;
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::probe::{Probe, Reception};

/// How many rounds a path may fall behind. The path counts as failed one round after that.
const MISSED_ROUNDS: i32 = 3;
/// A probe this far behind an earlier one on its own path is from a peer that has restarted.
const RESTART_ROUNDS: i32 = 16;
const RESTART_SILENCE: Duration = Duration::from_millis(100);
/// A silent path's lag is capped, or the round counter's wrap would put it ahead in three years.
const MAX_LAG: i32 = 1 << 20;

pub(crate) struct ProbeRecord {
    pub heard_at: Time,
    /// The paths that the peer itself finds usable.
    up: PathSet,
    latest_round: u32,
    /// `latest_round` at the last judgement. Paths are read one after the other, so a newer round
    /// may simply not have been looked for yet.
    reference_round: u32,
    /// The latest round that came as unicast, and as multicast, on each path.
    rounds: [[u32; PATHS]; 2],
    /// The paths on which the peer's probes arrive here.
    pub(super) ours: Reception,
    /// The paths on which the peer reports that our probes arrive.
    theirs: Reception,
}

impl ProbeRecord {
    pub(super) fn new(probe: &Probe, now: Time) -> Self {
        let long_ago = probe.round.wrapping_sub(MISSED_ROUNDS.cast_unsigned());
        Self {
            heard_at: now,
            up: probe.up,
            latest_round: probe.round,
            reference_round: probe.round,
            // One path's probe is always first, which says nothing against the other path.
            rounds: [[long_ago; PATHS], [probe.round; PATHS]],
            ours: Reception::default(),
            theirs: Reception::default(),
        }
    }

    /// The paths on which we hear the peer's multicast.
    pub fn heard_on(&self) -> PathSet {
        self.ours.multicast & self.up
    }

    /// The paths on which the peer hears our multicast.
    pub fn reached_on(&self) -> PathSet {
        self.theirs.multicast & self.up
    }

    /// The paths that carry multicast in both directions.
    pub fn works_on(&self) -> PathSet {
        self.heard_on() & self.reached_on()
    }

    /// The paths on which the peer hears our unicast.
    pub fn unicast_on(&self) -> PathSet {
        self.theirs.unicast & self.up
    }

    /// Compares multicast with multicast on one path. A path can hold probes back for seconds, and
    /// the kernel keeps a unicast until the neighbour answers, so other lags show no restart. A copy
    /// is kept in the same way but passes for multicast, so the later rounds must also have stopped.
    pub(super) fn shows_restart(&self, probe: &Probe, traffic: Traffic, now: Time) -> bool {
        let latest = self.rounds[traffic as usize][probe.path];
        traffic == Traffic::Multicast
            && lead(latest, probe.round) > RESTART_ROUNDS
            && now >= self.heard_at + RESTART_SILENCE
    }

    /// `report` is what the probe says of us. Returns whether the probe is of the latest round.
    pub(super) fn update(
        &mut self,
        probe: &Probe,
        traffic: Traffic,
        report: Option<Reception>,
        now: Time,
    ) -> bool {
        let round = &mut self.rounds[traffic as usize][probe.path];
        if lead(probe.round, *round) > 0 {
            *round = probe.round;
        }
        let is_latest = lead(probe.round, self.latest_round) >= 0;
        if is_latest {
            (self.latest_round, self.heard_at, self.up) = (probe.round, now, probe.up);
            self.theirs = report.unwrap_or(self.theirs);
        }
        is_latest
    }

    /// Works out on which paths the peer's probes keep up. Call it once in a round.
    pub(super) fn judge(&mut self) {
        let keeps_up = |traffic: Traffic| {
            let rounds = self.rounds[traffic as usize];
            PathSet::matching(|path| lead(self.reference_round, rounds[path]) < MISSED_ROUNDS)
        };
        self.ours = Reception {
            multicast: keeps_up(Traffic::Multicast),
            unicast: keeps_up(Traffic::Unicast),
        };
        self.reference_round = self.latest_round;
        for round in self.rounds.as_flattened_mut() {
            if lead(self.latest_round, *round) > MAX_LAG {
                *round = self.latest_round.wrapping_sub(MAX_LAG.cast_unsigned());
            }
        }
    }
}

/// How many rounds `round` is ahead of `other`, across the counter's wrap.
fn lead(round: u32, other: u32) -> i32 {
    round.wrapping_sub(other).cast_signed()
}
