//! Two clusters whose multicast group is the same.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Transport};

const OURS: &[u8] = &[1, 2];

/// On InfiniBand, plaintext tells its sender only by node id, and both clusters have a node 2.
#[test]
fn clusters_with_the_same_node_ids_share_a_group_without_harm() -> Result<()> {
    let lab = Lab::named("shared-group").guests(3).infiniband().boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba).listing(OURS))?;
    let other = cluster.node(3);
    let config = Config::new(Transport::Iba).listing(&[3]);
    let config = config.set("nodelist.node.nodeid", 2);
    other.write_config(&config.set("totem.interface.mcastport", 5406))?;
    cluster.ask(OURS, |node| node.start())?;
    cluster.expect_ring(OURS)?;
    cluster.start_steady_load(OURS)?;
    let ring = cluster.expect_ring(OURS)?;

    other.start()?;
    other.send(Load::steady())?;
    let line = "multicast group 239.77.0.1 is shared";
    cluster.ask(&[1, 2, 3], |node| node.expect_log(line))?;
    cluster.expect_no_harm(OURS, &ring)?;
    assert_eq!(other.times_logged("A new membership")?, 1);
    Ok(())
}
