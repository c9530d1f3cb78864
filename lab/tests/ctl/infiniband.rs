use anyhow::Result;
use serde_json::{Value, json};
use totemiba_lab::{Cluster, Config, Lab, Load, Node, OpenSm, Transport};

use super::ping::{ping, summary};
use super::status::{expect_peers, statistic};
use super::tool::{self, items, says};

const BOTH: &[u8] = &[1, 2];

/// The exit code, and the checks that failed.
fn check(node: &Node) -> Result<(i32, Vec<Value>)> {
    let (code, json) = tool::ask(node, "totemiba-ctl check --json --config $CONF")?;
    let mut failed = items(&json["checks"]).to_vec();
    failed.retain(|check| check["result"] == "failed");
    Ok((code, failed))
}

#[test]
fn check_ping_and_status_work_on_infiniband() -> Result<()> {
    let lab = Lab::named("ctl-infiniband").infiniband().guests(2);
    let lab = tool::boot(lab.subnet_manager(None))?;
    let config = Config::new(Transport::Iba);
    let cluster = Cluster::new(&lab, config.clone())?;
    let node = cluster.node(2);

    node.write_config(&config)?;
    let (code, failed) = check(node)?;
    assert!(
        code == 1 && says(&failed[0]["remedy"], "subnet manager"),
        "{failed:?}"
    );
    lab.subnet(0).start_master(1, OpenSm::default())?;
    lab.subnet(0).expect_ipoib(BOTH)?;
    assert_eq!(check(node)?, (0, vec![]));

    let ring = cluster.start_all()?;
    let results = ping(&cluster, BOTH, "")?;
    assert_eq!(summary(&results[0]), json!([0, [["10.77.0.2", 5, 5]]]));
    assert_eq!(summary(&results[1]), json!([0, [["10.77.0.1", 5, 5]]]));
    assert_eq!(check(node)?, (0, vec![]));

    lab.subnet(0).restart_master(1)?;
    cluster.exchange(BOTH, Load::messages(10))?;
    let (code, status) = tool::ask(node, "totemiba-ctl status --json")?;
    let path = &status["rings"][0]["paths"][0];
    assert_eq!(
        json!([code, path["device"], path["link_layer"], path["mtu"]]),
        json!([0, "softib0", "infiniband", 4096])
    );
    assert!(path["rejoins"].as_u64() > Some(0), "{path}");
    cluster.expect_unchanged(&ring)?;

    // Without a group, and with a peer that takes only small datagrams.
    let unicast = config.set("totem.iba_multicast", "no");
    cluster.ask(BOTH, Node::stop)?;
    node.write_config(&unicast)?;
    cluster
        .node(1)
        .write_config(&unicast.set("totem.iba_mtu", 1024))?;
    cluster.start_all()?;
    let ring = expect_peers(&cluster, 2, "ok", json!([[1, "reachable", ["unicast"]]]))?;
    let path = &ring["paths"][0];
    assert_eq!(
        json!([ring["multicast"], path["state"], path["unicast_data"]]),
        json!(["no", "unicast", true])
    );
    let of_route = |name| statistic(node, &format!("node1.link0.{name}"));
    assert_eq!(
        [of_route("unicast")?, of_route("datagram_limit")?],
        [1, 1024]
    );
    let nodes = node.run("corosync-cfgtool -n")?;
    assert!(nodes.contains("enabled connected mtu: 1024"), "{nodes}");

    cluster.node(1).stop()?;
    cluster.expect_ring(&[2])?;
    let ring = expect_peers(&cluster, 2, "ok", json!([[1, "unreachable", [null]]]))?;
    assert_eq!(ring["peers"][0]["running"], false, "{ring}");
    Ok(())
}
