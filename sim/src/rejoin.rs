//! Measures how long a rejoin takes after a subnet manager has restarted.

use std::time::Duration;

use crate::agenda::ms;
use crate::cluster::Cluster;
use crate::fabric::{Fault, Mishap, Personality};
use crate::setup::Setup;

/// Three InfiniBand nodes are told to register again by a subnet manager that then refuses all
/// joins for `busy`. Returns the time from the end of that until all three have joined.
pub fn measure(busy: Duration, pin_broadcast: bool) -> Result<Duration, String> {
    let setup = Setup {
        pin_broadcast,
        ..Setup::new(Personality::InfiniBand, 3)
    };
    let mut cluster = Cluster::new(setup, 0, false);
    cluster.start_all();
    cluster.run_for(ms(1000))?;
    let interfaces: Vec<_> = cluster
        .members
        .iter()
        .map(|member| member.interfaces[0])
        .collect();
    let refusal = |interface| Fault::JoinsRefused(interface, -libc::EINVAL);
    for &interface in &interfaces {
        cluster.world().inject(refusal(interface));
        cluster.world().cause(Mishap::Reregister(interface));
    }
    cluster.run_for(busy)?;
    interfaces
        .iter()
        .for_each(|&interface| cluster.world().heal(refusal(interface)));
    let healed = cluster.now();
    let all_joined = |cluster: &Cluster| {
        cluster
            .everyone()
            .all(|id| cluster.process(id).status(0).joined())
    };
    match cluster.run_until_true(healed + ms(60_000), ms(1), all_joined)? {
        true => Ok(cluster.now() - healed),
        false => Err("the nodes never join again".into()),
    }
}
