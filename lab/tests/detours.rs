//! One kind of traffic, one direction or one pair of nodes fails, and the ring goes another way.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use totemiba_lab::{Cluster, Config, Fault, Lab, Load, Node, Transport};

use crate::ctl::tool;
use crate::peer_status::{expect_routes, expect_sound, expect_status};
use crate::trials::{ALL, TOKEN_TIMEOUT, Trials};

const SECOND: Duration = Duration::from_secs(1);

fn config() -> Result<Config> {
    Ok(Config::new(Transport::from_env()?))
}

#[test]
fn a_ring_forms_on_a_fabric_without_multicast_plain_and_sealed() -> Result<()> {
    let lab = tool::boot(Lab::named("no-multicast").guests(3))?;
    let cluster = Cluster::new(&lab, config()?)?;
    cluster.install_key()?;
    lab.inject(Fault::on_fabric(0).multicast_only())?;

    for (config, protection) in [(config()?, "off"), (config()?.protected(), "require")] {
        let dropped = lab.dropped_frames()?;
        cluster.ask(ALL, |node| node.write_config(&config))?;
        let ring = cluster.start_all()?;
        cluster.exchange(ALL, Load::messages(50).sizes(1..=100_000))?;
        cluster.expect_unchanged(&ring)?;

        expect_status(&cluster, 1, &json!({"protection": protection}))?;
        expect_routes(&cluster, 1, "carrier", &[(2, "unicast"), (3, "unicast")])?;
        if config.transport() == Transport::Iba {
            lab.expect_drops(dropped)?;
        }
        cluster.ask(ALL, Node::stop)?;
    }
    Ok(())
}

#[test]
fn a_node_that_loses_its_multicast_or_its_unicast_stays_a_member() -> Result<()> {
    let lab = tool::boot(Lab::named("one-kind-lost").guests(3))?;
    let cluster = Cluster::form(&lab, config()?)?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;
    let fabric = Fault::on_fabric(0);
    let carriers =
        |node, routes: [(u8, &str); 2]| expect_routes(&cluster, node, "carrier", &routes);

    trials.ride_out(
        "One node's multicast is dropped",
        SECOND,
        || lab.inject(fabric.from(3).multicast_only()),
        || {
            carriers(3, [(1, "unicast"), (2, "unicast")])?;
            carriers(1, [(2, "multicast"), (3, "multicast")])
        },
    )?;
    trials.ride_out(
        "One node hears no multicast",
        SECOND,
        || lab.inject(fabric.to(3).multicast_only()),
        || {
            carriers(1, [(2, "multicast"), (3, "unicast")])?;
            carriers(3, [(1, "multicast"), (2, "multicast")])
        },
    )?;
    // No node can relay to it, so its tokens can come only by multicast.
    trials.ride_out(
        "One node hears no unicast",
        TOKEN_TIMEOUT,
        || lab.inject(fabric.to(3).unicast_only()),
        || Ok(()),
    )?;
    trials.finish()?;
    expect_sound(&cluster, ALL)
}

#[test]
fn a_third_node_relays_between_two_that_lose_each_other() -> Result<()> {
    let lab = tool::boot(Lab::named("relay").guests(3))?;
    let cluster = Cluster::form(&lab, config()?)?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;
    let cut = |&(from, to): &(u8, u8)| lab.inject(Fault::on_fabric(0).from(from).to(to));
    let expect_relay = |&(from, to): &(u8, u8)| {
        let peers = json!([
            {"nodeid": to, "member": true, "state": "relayed", "relay": "10.77.0.3"},
            {"nodeid": 3, "state": "reachable"},
        ]);
        let status = json!({"health": "degraded", "peers": peers});
        expect_status(&cluster, from, &status)
    };

    // The token goes from node 1 to node 2, so the last cut takes only data.
    for (name, cuts) in [
        ("Nodes 1 and 2 lose each other", &[(1, 2), (2, 1)][..]),
        ("Node 1 no longer reaches node 2", &[(1, 2)]),
        ("Node 2 no longer reaches node 1", &[(2, 1)]),
    ] {
        trials.ride_out(
            name,
            TOKEN_TIMEOUT,
            || cuts.iter().try_for_each(cut),
            || cuts.iter().try_for_each(expect_relay),
        )?;
    }
    trials.finish()?;
    expect_sound(&cluster, ALL)
}
