use anyhow::{Context, Result};
use serde_json::{Value, json};
use totemiba_lab::{Cluster, Config, Fault, Lab, Transport};

use super::tool::{self, items, says};

const ALL: &[u8] = &[1, 2, 3];

/// Runs it on these nodes at once.
pub fn ping(cluster: &Cluster, nodes: &[u8], arguments: &str) -> Result<Vec<(i32, Value)>> {
    let command = format!("exec totemiba-ctl ping --json --count 5 --config $CONF {arguments}");
    let running = cluster.ask(nodes, |node| {
        node.guest().spawn("ping", &tool::script(node, &command))
    })?;
    running
        .iter()
        .map(|ping| tool::parse(&ping.wait()?))
        .collect()
}

/// The exit code, then each peer's address with its answers by unicast and by multicast.
pub fn summary((code, json): &(i32, Value)) -> Value {
    let of_peer = |peer: &Value| {
        json!([
            peer["address"],
            peer["unicast"]["received"],
            peer["multicast"]["received"]
        ])
    };
    let peers: Vec<_> = items(&json["paths"][0]["peers"])
        .iter()
        .map(of_peer)
        .collect();
    json!([code, peers])
}

#[test]
#[ignore = "slow; runs with --full"]
fn ping_finds_who_loses_what_and_a_running_cluster_never_notices() -> Result<()> {
    let lab = tool::boot(Lab::named("ctl-ping").guests(3))?;
    let cluster = Cluster::form(&lab, Config::new(Transport::Iba))?;
    let ring = cluster.expect_ring(ALL)?;
    let [one, two, three] = [1, 2, 3].map(|number| lab.guest(number).port(0).address());

    // A forming ring drops Totem joins as foreign, while it checks their senders.
    let strays = || {
        let (_, status) = tool::ask(cluster.node(1), "totemiba-ctl status --json")?;
        let drops = &status["rings"][0]["paths"][0]["drops"];
        let count = |cause| drops[cause].as_u64().context("no count");
        anyhow::Ok(count("malformed")? + count("foreign")?)
    };
    let strays_at_start = strays()?;

    let results = ping(&cluster, ALL, "")?;
    assert_eq!(
        summary(&results[0]),
        json!([0, [[two, 5, 5], [three, 5, 5]]])
    );
    assert_eq!(summary(&results[2]), json!([0, [[one, 5, 5], [two, 5, 5]]]));
    let peer = &results[1].1["paths"][0]["peers"][0];
    assert_eq!(peer["datagram_bytes"], 4096);
    assert!(peer["multicast"]["round_trip_us"]["min"].as_u64() > Some(0));

    // Even without the configuration, it knows from the daemon what to keep clear of.
    for theirs in ["--port 5405", "--group 239.77.0.1"] {
        let command = format!("totemiba-ctl ping --json {theirs} {one} {two}");
        let (code, json) = tool::ask(cluster.node(1), &command)?;
        assert!(
            code == 2 && says(&json["error"]["detail"], "is corosync's"),
            "{json}"
        );
    }

    cluster.expect_unchanged(&ring)?;
    assert_eq!(strays()?, strays_at_start);
    cluster.ask(ALL, |node| node.stop())?;

    // Node 3 stays away.
    lab.inject(Fault::on_fabric(0).to(2).multicast_only())?;
    let results = ping(&cluster, &[1, 2], "--wait 8")?;
    assert_eq!(
        summary(&results[0]),
        json!([1, [[two, 5, 5], [three, 0, 0]]])
    );
    assert_eq!(
        summary(&results[1]),
        json!([1, [[one, 5, 0], [three, 0, 0]]])
    );
    let peers = &results[1].1["paths"][0]["peers"];
    assert!(
        peers[0]["error"].is_null() && says(&peers[0]["warning"]["remedy"], "IGMP snooping"),
        "{peers}"
    );
    assert!(says(&peers[1]["error"]["detail"], "not reached"), "{peers}");

    let pair = Config::new(Transport::Iba).listing(&[1, 2]);
    let ping_with = |multicast| {
        let config = pair.clone().set("totem.iba_multicast", multicast);
        cluster.ask(&[1, 2], |node| node.write_config(&config))?;
        ping(&cluster, &[1, 2], "")
    };
    assert_eq!(summary(&ping_with("yes")?[1]), json!([1, [[one, 5, 0]]]));

    // Their MTUs now differ, which matters only if data must go by multicast.
    lab.heal()?;
    lab.guest(2).run("ip link set eth0 mtu 1500")?;
    assert_eq!(summary(&ping_with("auto")?[0]), json!([0, [[two, 5, 5]]]));
    assert_eq!(summary(&ping_with("no")?[0]), json!([0, [[two, 5, 0]]]));

    // With no list of nodes, as on corosync 1.4, they find each other.
    let unlisted = Config::new(Transport::Iba)
        .unset("nodelist")
        .set("totem.secauth", "off");
    let unlisted = unlisted.set("totem.interface.bindnetaddr", "10.77.0.0");
    cluster.ask(ALL, |node| node.write_config(&unlisted))?;
    let results = ping(&cluster, &[1, 2], "--corosync 1 --wait 5")?;
    assert_eq!(summary(&results[0]), json!([1, [[two, 5, 5]]]));
    let error = &results[0].1["paths"][0]["peers"][0]["error"];
    assert!(says(&error["remedy"], "iba_mtu: 1024"), "{error}");
    Ok(())
}
