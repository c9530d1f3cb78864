//! The tools of a corosync cluster go on working, and ours understand the mode.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use totemiba_lab::shell::quote;
use totemiba_lab::wait::Check;
use totemiba_lab::{Carrier, Cluster, Fault, Lab, Node, debian};

use super::{config, knet_alone};
use crate::ctl::tool;
use crate::pacemaker;

const BOTH: &[u8] = &[1, 2];
/// With the modules and libraries that the lab's own packages do not bring.
const EDITORS: &str = "pcs crmsh python3-cffi-backend python3-cryptography python3-dacite \
    python3-dateutil python3-lxml python3-openssl python3-parallax python3-pkg-resources \
    python3-pycurl python3-pyparsing python3-six python3-yaml libcurl3-gnutls libxslt1.1 libyaml-0-2";

/// A script after which Debian's pcs and crm edit the file that `$CONF` names.
fn editors() -> Result<String> {
    let packages = || Ok(EDITORS.split_whitespace().map(Into::into).collect());
    let root = debian::unpacked("pcs-and-crmsh", packages, |_| Ok(()))
        .context("cannot get pcs and crmsh; try `apt-get update`")?;
    let usr = quote(root.join("usr"));
    Ok(format!(
        "mkdir -p /var/log/crmsh
        pcs() {{ /usr/bin/python3 {usr}/sbin/pcs \"$@\"; }}
        export PATH=$PATH:{usr}/sbin PYTHONPATH={usr}/lib/python3/dist-packages HOME=/tmp
        export LD_LIBRARY_PATH=$LD_LIBRARY_PATH:{usr}/lib/x86_64-linux-gnu
        export COROSYNC_MAIN_CONFIG_FILE=$CONF"
    ))
}

fn check_of_knet(node: &Node) -> Result<Value> {
    let (code, check) = tool::ask(node, "totemiba-ctl check --json --config $CONF")?;
    ensure!(code == 0, "{check}");
    let mut findings = tool::items(&check["checks"]).iter();
    Ok(findings
        .find(|it| it["check"] == "knet")
        .context("no check of knet")?
        .clone())
}

#[test]
fn pcs_crmsh_notifyd_and_pacemaker_work_and_the_key_survives() -> Result<()> {
    let (editors, archive) = (editors()?, pacemaker::install::fetch()?);
    let lab = Lab::named("beside-knet-tools")
        .guests(2)
        .with_ethernet()
        .boot()?;
    let config = knet_alone()
        .set("totem.token", 5000)
        .set("quorum.two_node", 1);
    let cluster = Cluster::new(&lab, config)?;
    cluster.ask(BOTH, |node| pacemaker::install::into(&lab, node, &archive))?;
    let ring = cluster.start_all()?;
    let node = cluster.node(1);
    let notifyd = node.guest().spawn(
        "notifyd",
        &tool::script(node, "exec corosync-notifyd -f -o 2>&1"),
    )?;
    let _daemons = pacemaker::start(&cluster)?;
    let started = pacemaker::expect_events(&lab, 1)?;

    let edit = |command| {
        node.run(&tool::script(node, &format!("{editors}\n{command}")))?;
        fs::copy(node.config_file(), cluster.node(2).config_file())?;
        node.run("corosync-cfgtool -R > /dev/null; corosync-cmapctl -g totem.iba_link totem.token")
    };
    let expected = |token| format!("totem.iba_link (str) = 1\ntotem.token (u32) = {token}\n");
    assert_eq!(edit("crm corosync set totem.iba_link 1")?, expected(5000));
    cluster.expect_carrier(BOTH, Carrier::Rdma)?;
    assert_eq!(
        edit("pcs --corosync_conf $CONF cluster config update totem token=6000")?,
        expected(6000)
    );
    assert_eq!(edit("crm corosync set totem.token 7000")?, expected(7000));
    cluster.expect_carrier(BOTH, Carrier::Rdma)?;
    pacemaker::expect_to_work(&cluster, "on-rdma")?;

    lab.inject(Fault::on_fabric(0))?;
    pacemaker::expect_to_work(&cluster, "on-knet")?;
    cluster.expect_carrier(BOTH, Carrier::Knet)?;
    cluster.wait_until(
        "corosync-notifyd to tell of knet's link on the fabric",
        || {
            let events = notifyd.stdout()?;
            Ok(Check::that(events.contains("disconnected"), || events))
        },
    )?;
    cluster.expect_unchanged(&ring)?;
    assert_eq!(pacemaker::expect_events(&lab, 1)?, started);
    Ok(())
}

#[test]
fn check_and_ping_use_the_named_link_and_check_wants_knet_elsewhere() -> Result<()> {
    let lab = tool::boot(Lab::named("beside-knet-ctl").guests(2).with_ethernet())?;
    let cluster = Cluster::form(&lab, config())?;
    let node = cluster.node(1);
    cluster.expect_carrier(BOTH, Carrier::Rdma)?;
    assert_eq!(tool::ask(node, "totemiba-ctl status --json")?.0, 0);
    assert_eq!(
        check_of_knet(node)?["detail"],
        "falls back on link 0, 10.77.1.1"
    );

    let ping = "totemiba-ctl ping --json --count 3 --config $CONF";
    let pings = cluster.ask(BOTH, |node| {
        node.guest().spawn("ping", &tool::script(node, ping))
    })?;
    for (ping, peer) in pings.iter().zip(["10.77.0.2", "10.77.0.1"]) {
        let (code, result) = tool::parse(&ping.wait()?)?;
        assert_eq!(
            (code, &result["paths"][0]["peers"][0]["address"]),
            (0, &peer.into())
        );
    }

    let text = fs::read_to_string(node.config_file())?;
    let prefers_rdma = text.replace(
        "totem {",
        "totem {\ninterface {\nlinknumber: 1\nknet_link_priority: 2\n}",
    );
    fs::write(node.config_file(), prefers_rdma)?;
    let finding = check_of_knet(node)?;
    assert_eq!(finding["result"], "warning");
    assert!(tool::says(
        &finding["remedy"],
        "Give link 0 the highest knet_link_priority"
    ));
    Ok(())
}
