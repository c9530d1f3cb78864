//! One seed's run: faults, recovery, and a shutdown that leaves nothing.

use fastrand::Rng;

use crate::cluster::Cluster;
use crate::fabric::violation;
use crate::schedule;
use crate::{beside, matrix, recovery, reloads};

/// Most runs take a few thousand.
const STEPS_MAX: u64 = 200_000;

pub struct Outcome {
    /// The first rule that was broken.
    pub verdict: Result<(), String>,
    pub trace: Option<String>,
    /// A hash of every datagram, delivery and log line with its time, and of each last status.
    pub digest: u64,
}

pub fn run(seed: u64, tracing: bool) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let setup = match seed % 8 {
        3 | 7 => matrix::draw_setup(&mut rng),
        5 => beside::draw_setup(&mut rng),
        _ => schedule::draw_setup(&mut rng),
    };
    let mut cluster = Cluster::new(setup, rng.u64(..), tracing);
    cluster.steps_max = STEPS_MAX;
    let verdict = match seed % 8 {
        3 | 7 => matrix::play(&mut cluster, &mut rng)
            .and_then(|()| recovery::verify(&mut cluster, false)),
        5 => beside::play(&mut cluster, &mut rng),
        kind => play(&mut cluster, &mut rng, kind == 1),
    };
    let verdict = verdict.and_then(|()| {
        cluster
            .everyone()
            .for_each(|id| drop(cluster.shut_down(id)));
        cluster.world().violation.clone().map_or(Ok(()), Err)
    });
    let mut world = cluster.world();
    Outcome {
        verdict,
        trace: world.trace.take(),
        digest: world.digest.value(),
    }
}

fn play(cluster: &mut Cluster, rng: &mut Rng, has_reloads: bool) -> Result<(), String> {
    let only_link = schedule::draw_only_link(rng, &cluster.setup);
    let mut settled = None;
    let mut acts = schedule::draw_acts(rng, cluster, only_link);
    if has_reloads && only_link.is_none() {
        reloads::add_to(&mut acts, rng, cluster);
    }
    for (time, act) in acts {
        cluster.run_until(time)?;
        if only_link.is_some() && time >= schedule::SETTLING_TIME && settled.is_none() {
            settled = Some(cluster.is_whole().then(|| memberships(cluster)));
        }
        act.perform(cluster);
    }
    recovery::verify(cluster, rng.u8(..10) == 0)?;
    if settled
        .flatten()
        .is_some_and(|before| memberships(cluster) != before)
    {
        violation!(
            cluster.world(),
            "faults on one of two paths have changed the membership"
        );
    }
    Ok(())
}

fn memberships(cluster: &Cluster) -> usize {
    let count = |id| cluster.process(id).host().totem.borrow().memberships.len();
    cluster.everyone().map(count).sum()
}
