//! Configurations as people write them either work, or are refused with the key and the fix.

mod reloads;

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Node, Transport};

const ALL: &[u8] = &[1, 2, 3];
const BOTH: &[u8] = &[1, 2];

fn iba() -> Config {
    Config::new(Transport::Iba)
}

#[test]
fn the_usual_forms_of_a_configuration_work() -> Result<()> {
    let lab = Lab::named("configuration-forms").guests(2).boot()?;
    let cluster = Cluster::new(&lab, iba())?;
    let hosts = "10.77.0.1 node1\n10.77.0.2 node2\n";
    cluster.ask(BOTH, |node| node.guest().write_file("/etc/hosts", hosts))?;
    let forms: [fn(&Node) -> Config; 4] = [
        |_| iba().by_name().unset("totem.interface"),
        |_| {
            iba()
                .unset("nodelist.node.nodeid")
                .set("totem.interface.bindnetaddr", "10.77.0.0")
        },
        |node| {
            iba().set(
                "totem.interface.bindnetaddr",
                node.guest().port(0).address(),
            )
        },
        |_| {
            iba()
                .set("totem.netmtu", 1500)
                .set("totem.iba_large_frames", " OFF \r")
        },
    ];

    for form in forms {
        cluster.ask(BOTH, |node| node.write_config(&form(node)))?;
        cluster.start_all()?;
        cluster.exchange(BOTH, Load::messages(10).sizes(1..=100_000))?;
        cluster.ask(BOTH, Node::stop)?;
    }
    Ok(())
}

#[test]
fn a_mistake_gets_one_message_with_the_key_and_the_fix() -> Result<()> {
    let lab = Lab::named("configuration-mistakes").boot()?;
    let cluster = Cluster::new(&lab, iba())?;
    let node = cluster.node(1);
    node.guest().write_file("/etc/corosync/authkey", [0; 128])?;
    let group = |address| iba().set("totem.interface.mcastaddr", address);

    for (config, message) in [
        (
            group("10.77.0.9"),
            "mcastaddr 10.77.0.9 is not a multicast address: use one such as",
        ),
        (
            group("255.255.255.255"),
            "mcastaddr 255.255.255.255 is not a multicast address",
        ),
        (
            iba().set("totem.iba_mut", 1024),
            "there is no setting \"iba_mut\"; the settings are:",
        ),
        (
            iba().set("totem.iba_mtu", 1500),
            "iba_mtu is \"1500\", but must be 512, 1024, 2048 or 4096",
        ),
        (
            iba().set("totem.iba_multicast", "never"),
            "iba_multicast is \"never\", but must be auto, no or yes",
        ),
        (
            iba().set("totem.ip_dscp", "cs8"),
            "ip_dscp is \"cs8\", but must be a number from 0 to 63",
        ),
        (iba().set("totem.iba_protection", "require"), "needs a key"),
        (iba().protected(), "it is all zeros"),
    ] {
        node.write_config(&config)?;
        node.start()?;
        let output = node.expect_exit()?;
        assert!(!output.status.success());
        assert_eq!(
            output.stdout.matches(message).count(),
            1,
            "{message}:\n{}",
            output.stdout
        );
    }
    Ok(())
}

#[test]
fn an_address_that_the_fabric_cannot_serve_is_explained() -> Result<()> {
    let lab = Lab::named("unusable-addresses").fabrics(2).boot()?;
    let cluster = Cluster::new(&lab, iba())?;
    let node = cluster.node(1);
    node.run("rdma link delete rxe1; ip address add fd77::1/64 dev eth0 nodad")?;
    let at = |address| {
        iba()
            .unset("totem.interface")
            .set("nodelist.node.ring0_addr", address)
    };

    for (config, message) in [
        (
            at("10.77.1.1"),
            "the interface of 10.77.1.1 has no RDMA device",
        ),
        (
            at("fd77::1").set("totem.ip_version", "ipv6"),
            "this port cannot have multicast group",
        ),
    ] {
        node.write_config(&config)?;
        node.start()?;
        node.expect_log(message)?;
        node.kill()?;
        assert_eq!(node.times_logged(message)?, 1);
    }
    Ok(())
}

#[test]
fn a_reload_adds_and_removes_a_node() -> Result<()> {
    let lab = Lab::named("reload").guests(3).boot()?;
    let [pair, three] = [BOTH, ALL].map(|members| iba().protected().listing(members));
    let cluster = Cluster::new(&lab, pair.clone())?;
    cluster.install_key()?;
    cluster.ask(BOTH, Node::start)?;
    cluster.expect_ring(BOTH)?;
    let reload = |config: &Config| cluster.reload(ALL, config);
    let have_statistics = || {
        let keys = cluster
            .node(1)
            .run("corosync-cmapctl -m stats stats.iba.node");
        keys.map(|keys| ["node2.", "node3."].map(|node| keys.contains(node)))
    };

    assert_eq!(have_statistics()?, [true, false]);
    reload(&three)?;
    assert_eq!(have_statistics()?, [true, true]);
    cluster.node(3).start()?;
    cluster.expect_ring(ALL)?;
    cluster.exchange(ALL, Load::messages(20))?;

    cluster.node(3).stop()?;
    let ring = cluster.expect_ring(BOTH)?;
    reload(&pair)?;
    assert_eq!(have_statistics()?, [true, false]);
    cluster.node(3).write_config(&three)?;
    cluster.node(3).start()?;
    cluster
        .node(1)
        .expect_log("the sender is not in the nodelist")?;
    cluster.node(3).stop()?;

    cluster.exchange(BOTH, Load::messages(20))?;
    cluster.expect_unchanged(&ring)
}
