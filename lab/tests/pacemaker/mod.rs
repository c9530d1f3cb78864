//! Debian's Pacemaker, a real client, manages a resource on our transport.

pub mod install;

use std::fs;

use anyhow::Result;
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Cluster, Config, Lab, Process, Transport};

const BOTH: &[u8] = &[1, 2];

pub fn start(cluster: &Cluster) -> Result<Vec<Process>> {
    let script = "tail -F /var/log/pacemaker/pacemaker.log & exec pacemakerd";
    cluster.ask(BOTH, |node| node.guest().spawn("pacemaker", script))
}

/// Waits until the resource has been started or stopped `count` times, and returns those events.
pub fn expect_events(lab: &Lab, count: usize) -> Result<Vec<String>> {
    wait::until(&format!("event {count} of the resource"), || {
        let text = fs::read_to_string(lab.dir().join("resource.log")).unwrap_or_default();
        Ok(if text.matches('\n').count() >= count {
            Check::Done(text.lines().map(Into::into).collect())
        } else {
            Check::Pending(text)
        })
    })
}

/// Has a change to the CIB cross the ring, and waits until Pacemaker has done all that it wants to.
pub fn expect_to_work(cluster: &Cluster, marker: &str) -> Result<()> {
    cluster
        .node(1)
        .run(&format!("crm_attribute --name marker --update {marker}"))?;
    cluster.wait_until("the other node to have the change", || {
        let found = cluster
            .node(2)
            .run("crm_attribute --name marker --quiet || true")?;
        Ok(Check::that(found.trim() == marker, || found))
    })?;
    cluster.node(2).run("crm_resource --wait").map(drop)
}

#[test]
fn a_resource_stays_through_fabric_faults_and_moves_when_its_node_dies() -> Result<()> {
    let archive = install::fetch()?;
    let lab = Lab::named("pacemaker")
        .infiniband()
        .guests(2)
        .fabrics(2)
        .boot()?;
    let config = Config::new(Transport::Iba)
        .set("totem.token", 5000)
        .links(2)
        .set("quorum.two_node", 1);
    let cluster = Cluster::new(&lab, config)?;
    cluster.ask(BOTH, |node| install::into(&lab, node, &archive))?;
    let ring = cluster.start_all()?;
    cluster.expect_both_paths_armed()?;
    let _daemons = start(&cluster)?;

    let first = expect_events(&lab, 1)?;
    let (host, other) = if first == ["start node1"] {
        (1, 2)
    } else {
        (2, 1)
    };
    expect_to_work(&cluster, "started")?;

    for subnet in [0, 1] {
        lab.subnet(subnet).restart_master(1)?;
    }
    expect_to_work(&cluster, "rejoined")?;
    cluster.expect_both_paths_armed()?;

    let pull = || lab.guest(host).port(0).pull_cable();
    cluster
        .node(other)
        .expect_log_after("path 1: now carries the ring", pull)?;
    expect_to_work(&cluster, "migrated")?;
    cluster.expect_unchanged(&ring)?;
    assert_eq!(expect_events(&lab, 1)?, [format!("start node{host}")]);

    lab.guest(host).halt()?;
    let moved = [host, other].map(|node| format!("start node{node}"));
    assert_eq!(expect_events(&lab, 2)?, moved);
    Ok(())
}
