//! One seed's run: faults, recovery, and a shutdown that leaves nothing.

use fastrand::Rng;

use crate::cluster::Cluster;
use crate::fabric::violation;
use crate::schedule::{self, Act};
use crate::{matrix, recovery};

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
    let is_matrix = seed % 4 == 3;
    let setup = match is_matrix {
        true => matrix::draw_setup(&mut rng),
        false => schedule::draw_setup(&mut rng),
    };
    let mut cluster = Cluster::new(setup, rng.u64(..), tracing);
    cluster.steps_max = STEPS_MAX;
    let verdict = match is_matrix {
        true => matrix::play(&mut cluster, &mut rng)
            .and_then(|()| recovery::verify(&mut cluster, false)),
        false => play(&mut cluster, &mut rng),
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

fn play(cluster: &mut Cluster, rng: &mut Rng) -> Result<(), String> {
    let only_link = schedule::draw_only_link(rng, &cluster.setup);
    let mut settled = None;
    for (time, act) in schedule::draw_acts(rng, cluster, only_link) {
        cluster.run_until(time)?;
        if only_link.is_some() && time >= schedule::SETTLING_TIME && settled.is_none() {
            settled = Some(cluster.is_whole().then(|| memberships(cluster)));
        }
        perform(cluster, act);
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

fn perform(cluster: &mut Cluster, act: Act) {
    match act {
        Act::Inject(fault) => cluster.world().inject(fault),
        Act::Heal(fault) => cluster.world().heal(fault),
        Act::Cause(mishap) => cluster.world().cause(mishap),
        Act::Start(id) => cluster.start(id),
        Act::StartOnWrongPort(id) => cluster.start_on_wrong_port(id),
        Act::List(id, listed) => cluster.list(id, listed),
        Act::ShutDown(id) => drop(cluster.shut_down(id)),
        Act::Kill(id) => cluster.kill(id),
        Act::Stall(id, duration) => cluster.stall(id, duration),
        Act::Load(id, load) => cluster.set_load(id, Some(load)),
        Act::Stranger(interface, frame, times) => {
            (0..times).for_each(|_| cluster.send_from_stranger(interface, &frame))
        }
    }
}
