use anyhow::{Result, ensure};
use serde_json::json;
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Cluster, Config, Lab, Node, Piece, Transport};

use super::tool::{self, items, says};

const CHECK: &str = "totemiba-ctl check --json --timeout 1 --config $CONF";

/// Waits, since a port follows its interface a moment later.
pub fn expect_failure(node: &Node, prefix: &str, check: &str, remedy: &str) -> Result<()> {
    wait::until(&format!("{check} to fail, advising {remedy:?}"), || {
        let (code, json) = tool::ask(node, &format!("{prefix} {CHECK}"))?;
        let checks = items(&json["checks"]);
        let failed: Vec<_> = checks
            .iter()
            .filter(|each| each["result"] == "failed")
            .collect();
        ensure!(
            code == i32::from(!failed.is_empty()) && checks.len() == 7,
            "{json}"
        );
        let is_so =
            matches!(failed[..], [only] if only["check"] == check && says(&only["remedy"], remedy));
        Ok(Check::that(is_so, || json.to_string()))
    })
}

#[test]
fn check_leads_from_a_bare_machine_to_one_on_which_corosync_starts() -> Result<()> {
    let bare = [Piece::Address, Piece::Module, Piece::Carrier].into_iter();
    let lab = tool::boot(bare.fold(Lab::named("ctl-check"), |lab, piece| lab.without(1, piece)))?;
    let config = Config::new(Transport::Iba).unset("totem.interface");
    let cluster = Cluster::new(&lab, config.clone())?;
    let (guest, node) = (lab.guest(1), cluster.node(1));

    node.write_config(&config)?;
    expect_failure(node, "", "address", "ip address")?;
    guest.supply(Piece::Address)?;
    expect_failure(node, "", "device", "modprobe rdma_ucm")?;
    guest.supply(Piece::Module)?;
    expect_failure(node, "", "device", "the adapter's driver")?;
    guest.supply(Piece::Device)?;
    expect_failure(node, "", "port", "cable")?;
    guest.supply(Piece::Carrier)?;

    guest.run("ip link set eth0 mtu 500")?;
    expect_failure(node, "", "mtu", "Raise the MTU")?;
    guest.run("ip link set eth0 mtu 4500")?;
    let limited = "ulimit -l 1024; setpriv --bounding-set -ipc_lock,-sys_resource";
    expect_failure(node, limited, "memory", "LimitMEMLOCK")?;

    guest.run("ip address add fd77::1/64 dev eth0 nodad")?;
    let on = |address| config.clone().set("nodelist.node.ring0_addr", address);
    let ipv6 = on("fd77::1").set("totem.ip_version", "ipv6");
    node.write_config(&ipv6.clone().set("totem.iba_multicast", "yes"))?;
    expect_failure(node, "", "join", "use IPv4")?;
    for (multicast, result) in [("auto", "warning"), ("no", "skipped")] {
        node.write_config(&ipv6.clone().set("totem.iba_multicast", multicast))?;
        let (code, json) = tool::ask(node, CHECK)?;
        let join = &json["checks"][6];
        assert_eq!(
            json!([code, join["check"], join["result"]]),
            json!([0, "join", result])
        );
    }
    node.write_config(&on("127.0.0.1"))?;
    expect_failure(node, "", "device", "rdma link")?;

    node.write_config(&config)?;
    node.start()?;
    let ring = cluster.expect_ring(&[1])?;
    let (code, checked) = tool::ask(node, CHECK)?;
    let results: Vec<_> = items(&checked["checks"])
        .iter()
        .map(|each| &each["result"])
        .collect();
    assert_eq!(
        (code, json!(results)),
        (0, json!(["ok"; 7].to_vec())),
        "{checked}"
    );

    // The group and the port are the defaults, so this compares our reading with corosync's.
    let (_, status) = tool::ask(node, "totemiba-ctl status --json")?;
    for key in ["mcastaddr", "mcastport"] {
        assert!(!checked["paths"][0][key].is_null());
        assert_eq!(
            checked["paths"][0][key],
            status["rings"][0]["paths"][0][key]
        );
    }
    cluster.expect_unchanged(&ring)
}
