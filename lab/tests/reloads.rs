//! What a reload of `transport: iba` changes under load, with no new membership.

use anyhow::Result;
use totemiba_lab::shell::quote;
use totemiba_lab::wait::Check;
use totemiba_lab::{Cluster, Config, Lab, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];

fn expect_everywhere(cluster: &Cluster, text: &str) -> Result<()> {
    cluster.ask(ALL, |node| node.expect_log(text)).map(drop)
}

/// Reloads, with the higher priority on link 1 if there is one.
fn start_reload(cluster: &Cluster, config: &Config) -> Result<()> {
    cluster.ask(ALL, |node| {
        node.write_config(config)?;
        let file = quote(node.config_file());
        node.run(&format!(
            "sed -i '/linknumber: 1/a knet_link_priority: 5' {file}"
        ))
    })?;
    cluster.node(1).run("corosync-cfgtool -R").map(drop)
}

/// Reloads, waits for each node to log `text`, and prints the longest pause in delivery.
fn reload(cluster: &Cluster, config: &Config, text: &str) -> Result<()> {
    let gap = cluster.longest_gap(ALL, || {
        start_reload(cluster, config)?;
        expect_everywhere(cluster, text)
    })?;
    println!("Until \"{text}\", the longest gap was {gap:?}");
    Ok(())
}

fn keys_of_link_1(node: &Node) -> Result<usize> {
    let keys = node.run("corosync-cmapctl -m stats stats.iba.")?;
    Ok(keys.matches("link1.").count())
}

#[test]
fn the_queues_the_second_link_and_the_authkey_change_in_a_running_ring() -> Result<()> {
    let lab = Lab::named("reloads").guests(3).fabrics(2).boot()?;
    let one_link = Config::new(Transport::Iba).protected();
    let cluster = Cluster::new(&lab, one_link.clone())?;
    cluster.install_key()?;
    cluster.start_all()?;
    cluster.start_steady_load(ALL)?;
    let (ring, node) = (cluster.expect_ring(ALL)?, cluster.node(2));
    let at_first = node.usage()?;

    let one_link = one_link.set("totem.window_size", 150);
    let one_link = one_link.set("totem.max_messages", 51);
    reload(&cluster, &one_link, "opening the port again with queues")?;
    cluster.ask(ALL, |node| node.expect_nth_log(2, " is on "))?;
    let resized = node.usage()?;
    assert!(resized.pinned_kib > 2 * at_first.pinned_kib, "{resized:?}");

    let two_links = one_link.clone().links(2);
    reload(&cluster, &two_links, "path 1: now carries the ring")?;
    assert!(keys_of_link_1(node)? > 20);
    assert!(node.run("corosync-cfgtool -n")?.contains("LINK: 1"));

    cluster.ask(&[1, 2], |node| node.install_key(2))?;
    cluster.node(3).run("rm /etc/corosync/authkey")?;
    start_reload(&cluster, &two_links)?;
    node.expect_log("since node 3 at 10.77.0.3 has not proven the new one")?;
    assert_eq!(node.times_logged("iba: sealing with the new authkey")?, 0);
    cluster.node(3).install_key(2)?;
    reload(&cluster, &two_links, "iba: sealing with the new authkey")?;

    // The ring is on link 1 when that goes.
    reload(&cluster, &one_link, "the old authkey is no longer accepted")?;
    assert_eq!(keys_of_link_1(node)?, 0);
    cluster.wait_until("link 1 to leave nothing behind", || {
        let now = node.usage()?;
        let is_same =
            (now.pinned_kib, now.descriptors) == (resized.pinned_kib, resized.descriptors);
        Ok(Check::that(is_same, || {
            format!("{now:?}, after {resized:?}")
        }))
    })?;
    cluster.expect_no_harm(ALL, &ring)?;

    // A node that starts has only the new key.
    node.restart()?;
    cluster.expect_ring(ALL).map(drop)
}
