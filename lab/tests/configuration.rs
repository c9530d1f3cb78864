//! Configurations as people write them either work, or are refused with the key and the fix.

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

#[test]
fn a_refused_reload_changes_nothing_and_an_idle_key_draws_one_warning() -> Result<()> {
    let lab = Lab::named("refused-reloads").fabrics(2).boot()?;
    let plain = iba().links(2).protected().unset("totem.interface");
    let running = plain.clone().set("totem.knet_pmtud_interval", 5);
    let cluster = Cluster::new(&lab, running.clone())?;
    cluster.install_key()?;
    let ring = cluster.start_all()?;
    let node = cluster.node(1);
    let cmap = || {
        node.run(
            "corosync-cmapctl | grep -Ev '^(config\\.[a-z_]*reload|runtime\\.services)'; \
             corosync-cmapctl -g config.totemconfig_reload_in_progress",
        )
    };
    let at_start = node.run("corosync-cmapctl totem.")?;
    cluster.reload(&[1], &running)?;
    assert_eq!(node.run("corosync-cmapctl totem.")?, at_start);
    let before = cmap()?;

    // Each of these files also drops a key and changes another, which must not reach cmap.
    let changed = plain.set("totem.interface.knet_ping_timeout", 777);
    for (key, value, cause) in [
        (
            "totem.interface.mcastaddr",
            "239.1.2.3",
            "change mcastaddr:",
        ),
        ("totem.interface.mcastport", "6000", "change mcastport:"),
        ("totem.link_mode", "active", "change link_mode:"),
        ("totem.cluster_name", "other", "change cluster_name:"),
        ("totem.iba_mtu", "1024", "change iba_mtu:"),
        ("totem.ip_dscp", "ef", "change ip_dscp:"),
        ("totem.secauth", "off", "crypt"),
        ("nodelist.node.nodeid", "9", "change this node's nodeid"),
        ("totem.keyfile", "/missing", "Could not open /missing"),
        ("totem.token", "1", "may not be less than"),
        ("totem.token", "soon", "Unable to reload config file"),
    ] {
        node.expect_log_after(cause, || {
            let reloaded = cluster.reload(&[1], &changed.clone().set(key, value));
            assert!(reloaded.is_err(), "{key}: {value} was taken");
            Ok(())
        })?;
        assert_eq!(cmap()?, before, "{key}: {value}");
    }

    let idle = running
        .set("totem.IBA_MTU", 1024)
        .set("totem.interface.knet_link_priority", 5);
    cluster.reload(&[1], &idle)?;
    cluster.reload(&[1], &idle)?;
    cluster.exchange(&[1], Load::messages(20))?;
    node.expect_log("write it as iba_mtu")?;
    node.run("corosync-cmapctl -s totem.window_size u32 100")?;
    node.expect_log("opening the port again with queues")?;
    cluster.expect_unchanged(&ring)?;
    node.stop()?;
    assert_eq!(
        node.times_logged("\"knet_pmtud_interval\" in the totem")?,
        1
    );
    assert_eq!(node.times_logged("has no effect")?, 2);

    let test = |config: Config| {
        node.write_config(&config)?;
        let file = node.config_file();
        node.run(&format!(
            "corosync -t -c {} 2>&1 && echo status 0 || echo status $?",
            file.display()
        ))
    };
    assert!(test(idle.clone())?.contains("status 0"));
    let refused = test(idle.set("totem.iba_mtu", 1500))?;
    assert!(
        refused.contains("must be 512") && refused.contains("status 8"),
        "{refused}"
    );
    let beside = test(
        Config::new(Transport::Knet)
            .protected()
            .set("totem.iba_link", 3),
    )?;
    assert!(
        beside.contains("no ring3_addr") && beside.contains("status 0"),
        "{beside}"
    );
    Ok(())
}
