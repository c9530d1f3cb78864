//! Starts a large cluster at once, under the whole simulated Totem.

use std::time::Duration;

use totemiba::fabric::Call;

use crate::agenda::ms;
use crate::cluster::Cluster;
use crate::fabric::Personality;
use crate::setup::Setup;
use crate::totem::{Family, NodeId};

/// Corosync 3 on InfiniBand, with the token timeout that it derives from the size of the cluster.
pub fn setup(nodes: NodeId) -> Setup {
    let mut setup = Setup::new(Personality::InfiniBand, nodes);
    (setup.family, setup.pin_broadcast) = (Family::V3, true);
    setup.tuning.token = ms(3000 + 650 * u64::from(nodes.saturating_sub(2)));
    setup
}

/// How many joins and path queries the subnet administrator has had since `since`.
pub fn administrator_requests(cluster: &Cluster, since: Duration) -> usize {
    let world = cluster.world();
    let calls = world.paths.iter().flat_map(|path| &path.history);
    let is_request = |call| [Call::Join, Call::ResolveRoute].contains(&call);
    calls.filter(|it| it.0 >= since && is_request(it.1)).count()
}

/// Returns the time to a ring of all nodes, and the administrator's requests until then.
pub fn measure(nodes: NodeId) -> Result<(Duration, usize), String> {
    let mut cluster = Cluster::new(setup(nodes), 0, false);
    cluster.steps_max = u64::MAX;
    cluster.start_all();
    let limit = cluster.setup.tuning.token;
    match cluster.run_until_true(limit, ms(10), Cluster::is_whole)? {
        true => Ok((
            cluster.now(),
            administrator_requests(&cluster, Duration::ZERO),
        )),
        false => Err("the nodes form no ring within a token timeout".into()),
    }
}
