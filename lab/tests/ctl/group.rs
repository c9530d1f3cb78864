//! A port that the cluster's group does not admit, as `check` and the daemon see it.

use anyhow::{Context, Result};
use serde_json::Value;
use totemiba_lab::{Adapter, Cluster, Config, Lab, Load, Node, OpenSm, Speed, Transport};

use super::tool::{self, items, says};

const ALL: &[u8] = &[1, 2, 3];
const FAST: &[u8] = &[1, 2];
const MGID: &str = "ff12:4001:ffff::f4d:1";

fn expect_group(node: &Node, code: i32, result: &str, detail: &str) -> Result<Value> {
    let (exit, json) = tool::ask(node, "totemiba-ctl check --json --config $CONF")?;
    let found = items(&json["checks"]).last().context("no checks")?;
    assert!(
        exit == code
            && found["check"] == "group"
            && found["result"] == result
            && says(&found["detail"], detail),
        "{exit}: {json}"
    );
    Ok(found.clone())
}

#[test]
fn a_port_that_the_group_refuses_is_told_the_entry_that_lets_it_in() -> Result<()> {
    let slow = Adapter {
        speed: Speed::Ddr,
        ..Adapter::default()
    };
    let lab = Lab::named("group-check").infiniband().link_mtu(2500);
    let lab = tool::boot(lab.guests(3).adapter(3, slow))?;
    let config = Config::new(Transport::Iba).set("totem.iba_multicast", "yes");
    let (subnet, cluster) = (lab.subnet(0), Cluster::new(&lab, config.clone())?);
    let (member, weak) = (cluster.node(2), cluster.node(3));
    weak.write_config(&config)?;

    expect_group(weak, 0, "skipped", "does not exist yet")?;

    cluster.ask(FAST, Node::start)?;
    let ring = cluster.expect_ring(FAST)?;
    expect_group(member, 0, "ok", "joined 239.77.0.1")?;
    let obstacle = "rate of 40 Gb/s is above the port's 20";
    expect_group(weak, 1, "failed", obstacle)?;
    for (multicast, result, detail) in [
        ("auto", "warning", obstacle),
        ("no", "skipped", "not needed"),
    ] {
        weak.write_config(&config.clone().set("totem.iba_multicast", multicast))?;
        expect_group(weak, 0, result, detail)?;
    }
    weak.write_config(&config)?;
    cluster.exchange(FAST, Load::messages(10))?;
    cluster.expect_unchanged(&ring)?;
    let (_, status) = tool::ask(member, "totemiba-ctl status --json")?;
    assert_eq!(status["rings"][0]["paths"][0]["rejoins"], 0, "{status}");

    let make_group = |entry: &str| {
        subnet.replace_master(1, 1, OpenSm::default().group(entry))?;
        subnet.expect_ipoib(&[1, 3])
    };
    weak.start()?;
    subnet.expect_manager_log(1, "ERR 1B12")?;
    weak.run("busybox ping -c 1 -W 60 10.77.0.1")?;
    let line = weak.expect_log("refuses this port")?;
    let entry = line.split(' ').find(|word| word.contains("mgid="));
    make_group(entry.context(line.clone())?.trim_matches('`'))?;
    cluster.expect_ring(ALL)?;
    cluster.exchange(ALL, Load::messages(20).sizes(1..=100_000))?;
    cluster.ask(ALL, Node::stop)?;

    make_group(&format!("mgid={MGID},Q_Key=0x01234567,rate=2,mtu=5"))?;
    let found = expect_group(weak, 1, "failed", "MTU of 4096 is above the port's 2048")?;
    let remedy = found["remedy"].as_str().unwrap_or_default();
    make_group(remedy.split('`').nth(1).context("no entry")?)?;
    expect_group(weak, 0, "ok", "joined")?;

    weak.run("rmmod ib_umad")?;
    expect_group(weak, 0, "warning", "not tried").map(drop)
}
