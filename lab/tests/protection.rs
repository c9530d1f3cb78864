//! With a key, frames are sealed and strangers are kept out.

use std::fs;

use anyhow::Result;
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Family, Lab, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];
const BOTH: &[u8] = &[1, 2];

/// Corosync 1.4 and 2.x have our setting say what `secauth` says on 3.x.
fn protected_cluster(lab: &Lab) -> Result<Cluster<'_>> {
    let cluster = Cluster::new(lab, Config::new(Transport::Iba).protected())?;
    cluster.install_key()?;
    if cluster.node(1).launch().install.family() != Family::V3 {
        cluster.ask(&cluster.numbers(), |node| {
            node.set_ours("iba_protection", "require")
        })?;
    }
    Ok(cluster)
}

/// The client's CPG group is named in the header of every message.
pub fn count_readable(capture: &[u8]) -> usize {
    const GROUP: &[u8] = b"totemiba-lab";
    capture
        .windows(GROUP.len())
        .filter(|bytes| *bytes == GROUP)
        .count()
}

#[test]
fn a_live_ring_switches_to_protection_node_by_node_and_becomes_unreadable() -> Result<()> {
    let lab = Lab::named("rolling-protection").guests(3).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    cluster.install_key()?;
    cluster.start_all()?;
    let capture = lab.guest(1).port(0).capture()?;
    cluster.start_steady_load(ALL)?;
    assert!(count_readable(&fs::read(&capture)?) >= 10);

    for level in ["accept", "send", "require"] {
        for node in cluster.nodes() {
            node.stop()?;
            node.write_config(&node.launch().config.protected())?;
            node.set_ours("iba_protection", level)?;
            node.start()?;
            cluster.expect_ring(ALL)?;
            cluster.start_steady_load(ALL)?;
            let warned = node.times_logged("asks for protection")?;
            assert_eq!(warned, usize::from(level != "require"));
            // Each node is restarted every third time, and never saw the other two apart.
            for other in cluster.nodes() {
                let rings = other.rings()?;
                let mut since_joining = rings.iter().skip_while(|ring| ring.members.len() < 3);
                assert!(
                    since_joining.all(|ring| ring.members.len() >= 2),
                    "{rings:?}"
                );
            }
        }
    }

    cluster.stop_load(ALL)?;
    let start = fs::read(&capture)?.len();
    cluster.exchange(ALL, Load::messages(100).size(10_000))?;
    let sealed = &fs::read(&capture)?[start..];
    assert!(
        sealed.len() > 2_000_000,
        "the capture has only {} bytes",
        sealed.len()
    );
    assert_eq!(count_readable(sealed), 0);
    Ok(())
}

#[test]
fn a_node_with_the_wrong_key_is_kept_out_and_both_sides_say_why() -> Result<()> {
    const COMPLAINT: &str = "Give every node the same authkey";
    let lab = Lab::named("wrong-key").guests(3).boot()?;
    let cluster = protected_cluster(&lab)?;
    cluster.ask(BOTH, Node::start)?;
    let ring = cluster.expect_ring(BOTH)?;

    cluster.node(3).install_key(2)?;
    cluster.node(3).start()?;
    cluster.expect_ring(&[3])?;
    cluster.exchange(BOTH, Load::messages(500))?;

    cluster.ask(ALL, |node| node.expect_log(COMPLAINT))?;
    cluster.expect_unchanged(&ring)?;
    let lines = cluster.ask(ALL, |node| node.times_logged(COMPLAINT))?;
    assert!(lines.iter().all(|&count| count <= 12), "{lines:?}");

    cluster.node(3).install_key(1)?;
    cluster.node(3).restart()?;
    cluster.expect_ring(ALL)?;
    cluster
        .exchange(ALL, Load::messages(50).sizes(1..=200_000))
        .map(drop)
}

/// Nodes 1 and 2 are one cluster, and 3 and 4 another with the same group.
fn two_clusters_keep_apart(
    cluster: &Cluster,
    edit: impl Fn(Config, &[u8]) -> Config,
) -> Result<()> {
    let (first, second): (&[u8], &[u8]) = (&[1, 2], &[3, 4]);
    let mut rings = Vec::new();
    for (members, port) in [(first, 5405), (second, 5505)] {
        cluster.ask(members, |node| {
            let config = node.launch().config.set("totem.interface.mcastport", port);
            node.write_config(&edit(config, members))?;
            node.start()
        })?;
        cluster.expect_ring(members)?;
        cluster.start_steady_load(members)?;
        rings.push(cluster.expect_ring(members)?);
    }

    cluster.wait_until("each cluster to notice the other", || {
        let lines = cluster.ask(&[1, 3], |node| node.times_logged("dropping frames from"))?;
        Ok(Check::that(!lines.contains(&0), || format!("{lines:?}")))
    })?;
    for (members, ring) in [first, second].into_iter().zip(rings) {
        cluster.expect_delivery(members, members, 50)?;
        cluster.expect_unchanged(&ring)?;
    }
    cluster.nodes().iter().try_for_each(Node::stop)
}

#[test]
fn clusters_that_share_a_group_are_kept_apart_by_protection_or_by_their_nodelists() -> Result<()> {
    let lab = Lab::named("shared-group").guests(4).boot()?;

    // The same key, and every node in both nodelists: only the port differs.
    two_clusters_keep_apart(&protected_cluster(&lab)?, |config, _| config)?;

    let plain = Cluster::new(&lab, Config::new(Transport::Iba))?;
    two_clusters_keep_apart(&plain, Config::listing)
}
