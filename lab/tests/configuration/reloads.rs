//! What one node makes of a changed file: it applies it, refuses it, or warns of it.

use anyhow::Result;
use totemiba_lab::{Cluster, Config, Lab, Load, Node, Transport};

const ONLY: &[u8] = &[1];

/// Two links whose groups and ports are derived.
fn plain() -> Config {
    super::iba().links(2).protected().unset("totem.interface")
}

fn running() -> Config {
    plain().set("totem.knet_pmtud_interval", 5)
}

#[test]
fn a_refusal_changes_nothing_and_an_idle_key_draws_one_warning() -> Result<()> {
    let lab = Lab::named("refused-reloads").fabrics(2).boot()?;
    let cluster = Cluster::new(&lab, running())?;
    cluster.install_key()?;
    let (ring, node) = (cluster.start_all()?, cluster.node(1));
    link_1_comes_back_as_it_started(&cluster)?;
    refusals_leave_cmap_alone(&cluster)?;

    let idle = running()
        .set("totem.IBA_MTU", 1024)
        .set("totem.interface.knet_link_priority", 5);
    cluster.reload(ONLY, &idle)?;
    cluster.reload(ONLY, &idle)?;
    raise_window(node, "opening the port again with queues")?;
    cluster.exchange(ONLY, Load::messages(20))?;
    cluster.expect_unchanged(&ring)?;
    node.stop()?;
    let warnings = ["write it as iba_mtu", "knet_pmtud_interval", "no effect"];
    let counts = warnings.map(|text| node.times_logged(text).ok());
    assert_eq!(counts, [1, 1, 2].map(Some));

    assert!(tested(node, &idle)?.ends_with("passed"));
    let loopback = Config::new(Transport::Iba).set("nodelist.node.ring0_addr", "127.0.1.1");
    assert!(tested(node, &loopback)?.contains("127.0.1.1 is a loopback address"));
    let verdict = tested(node, &idle.set("totem.iba_mtu", 1500))?;
    assert!(verdict.contains("must be 512") && verdict.ends_with("failed"));
    beside_knet_mistakes_are_only_logged(&cluster)
}

fn link_1_comes_back_as_it_started(cluster: &Cluster) -> Result<()> {
    let keys = || cluster.node(1).run("corosync-cmapctl totem. nodelist.");
    let at_start = keys()?;
    assert!(at_start.contains("totem.interface.1.mcastaddr"));
    cluster.reload(ONLY, &running().links(1))?;
    assert!(!keys()?.contains("totem.interface.1."));
    cluster.reload(ONLY, &running())?;
    assert_eq!(keys()?, at_start);
    Ok(())
}

fn refusals_leave_cmap_alone(cluster: &Cluster) -> Result<()> {
    let node = cluster.node(1);
    let cmap = || node.run(r"corosync-cmapctl | grep -Ev '^(config.reload_|runtime.services)'");
    let before = cmap()?;
    // Each file also drops a key and adds one, neither of which may reach cmap.
    let with = |key, value| {
        let other_keys = plain().set("totem.interface.knet_ping_timeout", 777);
        other_keys.set(key, value)
    };
    let stranger = with("nodelist.node.name", "stranger")
        .set("nodelist.node.nodeid", 9)
        .set("nodelist.node.ring0_addr", "10.77.0.9")
        .links(1);
    for (config, cause) in [
        (with("totem.interface.mcastaddr", "239.1.2.3"), "mcastaddr:"),
        (with("totem.interface.mcastport", "6000"), "mcastport:"),
        (with("totem.link_mode", "active"), "change link_mode:"),
        (with("totem.cluster_name", "other"), "change cluster_name:"),
        (with("totem.iba_mtu", "1024"), "change iba_mtu:"),
        (with("totem.ip_dscp", "ef"), "change ip_dscp:"),
        (with("totem.secauth", "off"), "crypt"),
        (with("nodelist.node.nodeid", "9"), "this node's nodeid"),
        (stranger, "no name or address of this node"),
        (with("totem.keyfile", "/missing"), "Could not open /missing"),
        (with("totem.token", "1"), "may not be less than"),
        (with("totem.token", "soon"), "Unable to reload config file"),
    ] {
        node.expect_log_after(cause, || {
            assert!(cluster.reload(ONLY, &config).is_err(), "{cause}");
            Ok(())
        })?;
        assert_eq!(cmap()?, before, "{cause}");
    }
    Ok(())
}

fn beside_knet_mistakes_are_only_logged(cluster: &Cluster) -> Result<()> {
    let node = cluster.node(1);
    let on_link = |link| {
        Config::new(Transport::Knet)
            .protected()
            .set("totem.iba_link", link)
    };
    let verdict = tested(node, &on_link(3))?;
    assert!(verdict.contains("no ring3_addr") && verdict.ends_with("passed"));

    node.write_config(&on_link(0))?;
    cluster.start_all()?;
    node.expect_log("joined multicast group")?;
    raise_window(node, "joined multicast group")?;
    cluster.reload(ONLY, &on_link(0).set("totem.interface.mcastport", 6000))?;
    node.expect_log("mcastport from 5405 to 6000").map(drop)
}

/// Writes to cmap, and expects the transport to log `effect`.
fn raise_window(node: &Node, effect: &str) -> Result<()> {
    let raise = || node.run("corosync-cmapctl -s totem.window_size u32 100");
    node.expect_log_after(effect, || raise().map(drop))
        .map(drop)
}

/// What `corosync -t` says of this file, and then `passed` or `failed`.
fn tested(node: &Node, config: &Config) -> Result<String> {
    node.write_config(config)?;
    let test = format!("corosync -t -c {}", node.config_file().display());
    node.run(&format!("{test} 2>&1 && printf passed || printf failed"))
}
