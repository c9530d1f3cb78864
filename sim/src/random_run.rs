//! One seed's run: faults, recovery, and a shutdown that leaves nothing.

use fastrand::Rng;

use crate::cluster::Cluster;
use crate::recovery;
use crate::schedule::{self, Act};

/// Most runs take about a thousand.
const STEPS_MAX: u64 = 50_000;

pub struct Outcome {
    /// The first rule that was broken.
    pub verdict: Result<(), String>,
    pub trace: Option<String>,
}

pub fn run(seed: u64, tracing: bool) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let mut cluster = Cluster::new(schedule::draw_setup(&mut rng), rng.u64(..), tracing);
    cluster.steps_max = STEPS_MAX;
    let verdict = play(&mut cluster, &mut rng);
    let trace = cluster.world().trace.take();
    Outcome { verdict, trace }
}

fn play(cluster: &mut Cluster, rng: &mut Rng) -> Result<(), String> {
    for (time, act) in schedule::draw_acts(rng, cluster) {
        cluster.run_until(time)?;
        perform(cluster, act);
    }
    recovery::verify(cluster)?;
    for id in cluster.everyone() {
        cluster.shut_down(id);
    }
    cluster.world().violation.clone().map_or(Ok(()), Err)
}

fn perform(cluster: &mut Cluster, act: Act) {
    match act {
        Act::Inject(fault) => cluster.world().inject(fault),
        Act::Heal(fault) => cluster.world().heal(fault),
        Act::Cause(mishap) => cluster.world().cause(mishap),
        Act::Start(id) => cluster.start(id),
        Act::ShutDown(id) => drop(cluster.shut_down(id)),
        Act::Kill(id) => cluster.kill(id),
        Act::Stall(id, duration) => cluster.stall(id, duration),
        Act::Load(id, load) => cluster.set_load(id, Some(load)),
        Act::Stranger(id, frame, times) => {
            (0..times).for_each(|_| cluster.send_from_stranger(id, &frame))
        }
    }
}
