//! Set-ups in which every port works and nodes still cannot meet: `check` and the log name each,
//! and the cure that they name works.

use anyhow::{Result, ensure};
use totemiba_lab::shell::quote;
use totemiba_lab::{Cluster, Config, Lab, Node, Transport, debian};

use super::tool::{self, items};

/// A firewall that opens only corosync's usual ports.
const FIREWALL: &str = "modprobe --all nf_tables nft_ct
    nft 'table inet host { chain input {
        type filter hook input priority 0; policy drop
        ct state established,related accept; iif lo accept; udp dport 5404-5412 accept
    }; }'";

const IPTABLES: &str = "iptables libip4tc2 libip6tc2";

/// The findings that are not `ok`, one to a line.
fn objections(node: &Node) -> Result<String> {
    let (code, json) = tool::ask(node, "totemiba-ctl check --json --config $CONF")?;
    let findings = items(&json["checks"]).iter();
    let lines = findings.filter(|it| it["result"] != "ok").map(|it| {
        let parts = ["result", "check", "detail", "remedy"].map(|key| it[key].as_str());
        parts.map(Option::unwrap_or_default).join(" ") + "\n"
    });
    let text: String = lines.collect();
    ensure!(code == i32::from(text.contains("failed ")), "{json}");
    Ok(text)
}

fn expect_objection(node: &Node, parts: &[&str]) -> Result<String> {
    let text = objections(node)?;
    let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
    let line = text.lines().find(has_all);
    ensure!(line.is_some(), "no finding has {parts:?}:\n{text}");
    Ok(line.unwrap_or_default().into())
}

fn expect_no_objection(node: &Node) -> Result<()> {
    let text = objections(node)?;
    ensure!(text.is_empty(), "{text}");
    Ok(())
}

/// Runs the commands that a remedy quotes.
fn follow(node: &Node, remedy: &str) -> Result<()> {
    let commands: Vec<_> = remedy.split('`').skip(1).step_by(2).collect();
    node.run(&commands.join("\n")).map(drop)
}

fn frames_received(node: &Node) -> Result<Option<u64>> {
    let (_, status) = tool::ask(node, "totemiba-ctl status --json")?;
    Ok(status["rings"][0]["paths"][0]["frames_received"].as_u64())
}

#[test]
fn a_firewall_and_a_bridge_are_named_and_their_cures_work() -> Result<()> {
    let lab = tool::boot(Lab::named("ctl-firewall-and-bridge").guests(2))?;
    let packages = || Ok(IPTABLES.split(' ').map(String::from).collect());
    let iptables = quote(debian::unpacked("iptables", packages, |_| Ok(()))?);
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba))?;
    let (walled, bridged) = (cluster.node(1), cluster.node(2));
    walled.run(FIREWALL)?;
    bridged.run(
        "modprobe --all bridge bonding 8021q
        ip link add vmbr0 up type bridge; ip link set eth0 master vmbr0
        ip address flush dev eth0; ip address add 10.77.0.2/24 dev vmbr0",
    )?;
    cluster.nodes().iter().try_for_each(Node::start)?;

    let port = "the firewall drops UDP port 4791 from 10.77.0.2";
    expect_objection(walled, &["failed", port, "inet host input"])?;
    let cure = expect_objection(bridged, &["failed", "the bridge vmbr0", "belongs on vmbr0"])?;
    for node in cluster.nodes() {
        let line = node.expect_log("has heard none of")?;
        assert!(line.contains("4791") && line.contains("bridge"), "{line}");
        assert_eq!(frames_received(node)?, Some(0));
    }

    walled.run("nft add rule inet host input udp dport 4791 accept")?;
    follow(bridged, &cure)?;
    cluster.expect_ring(&[1, 2])?;
    cluster.nodes().iter().try_for_each(expect_no_objection)?;
    for node in cluster.nodes() {
        assert_eq!(node.times_logged("has heard none of")?, 1);
        node.kill()?;
    }

    walled.run(&format!(
        "ln -sfn {iptables}/usr/lib/*/* /usr/lib/x86_64-linux-gnu
        ln -sf {iptables}/usr/sbin/iptables-legacy* /usr/sbin
        modprobe --all iptable_filter xt_tcpudp
        iptables-legacy -P INPUT DROP"
    ))?;
    expect_objection(walled, &["failed", port, "iptables", "filter INPUT"])?;
    walled.run("iptables-legacy -A INPUT -d 10.77.0.1 -p udp --dport 4791 -j ACCEPT")?;
    expect_objection(walled, &["warning firewall", "to 239.77.0.1"])?;
    // A rule would hold the module, and the next lab would have to boot new guests.
    walled.run("iptables-legacy -F")?;

    bridged.run(
        "ip link delete vmbr0; rdma link add rxe0 type rxe netdev eth0
        ip link add bond0 up type bond; ip link set eth0 down; ip link set eth0 master bond0
        ip link add vlan5 up link bond0 type vlan id 5; ip address add 10.77.0.2/24 dev vlan5",
    )?;
    let parts = ["failed", "a VLAN of the bond bond0", "belongs on bond0"];
    follow(bridged, &expect_objection(bridged, &parts)?)?;
    expect_no_objection(bridged)
}

#[test]
fn a_loopback_name_and_a_shared_subnet_are_named_and_their_cures_work() -> Result<()> {
    let lab = tool::boot(Lab::named("ctl-hosts-and-subnet").guests(2).fabrics(2))?;
    lab.merge_fabrics()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Iba).links(2).by_name())?;
    let (first, second) = (cluster.node(1), cluster.node(2));
    let on_both = |script: &str| cluster.ask(&[1, 2], |node| node.run(script));
    let hosts = |first| format!("printf '{first} node1\\n10.77.0.2 node2\\n' > /etc/hosts");

    on_both(&hosts("127.0.1.1"))?;
    first.start()?;
    second.write_config(&second.launch().config)?;
    for node in cluster.nodes() {
        let parts = [
            "failed",
            "node1",
            "loopback address 127.0.1.1",
            "/etc/hosts",
        ];
        expect_objection(node, &parts)?;
    }
    first.expect_log("127.0.1.1 is a loopback address")?;
    first.kill()?;
    on_both(&hosts("10.77.0.1"))?;

    on_both(
        "for n in 0 1; do
            ip address flush dev eth$n; ip address add 10.77.$n.$(hostname | tr -d a-z)/16 dev eth$n
        done",
    )?;
    // The first answer to ARP counts. Without its cable, the right port cannot win that race.
    let wrong_port = second.run("cat /sys/class/net/eth0/address")?;
    let learns_the_wrong_port = || {
        second.guest().port(1).pull_cable()?;
        let ask = "ip neigh flush all; busybox ping -c 1 -W 3 -I eth1 10.77.1.2 || true
            ip neigh show dev eth1";
        let neighbours = first.run(ask)?;
        second.guest().port(1).plug_cable()?;
        anyhow::Ok(neighbours.contains(&format!("10.77.1.2 lladdr {}", wrong_port.trim())))
    };
    assert!(learns_the_wrong_port()?);
    let parts = ["warning", "eth1 and eth0", "arp_ignore=1", "arp_announce=2"];
    let cure = expect_objection(second, &parts)?;

    // The interfaces' own settings, unlike those for all, go with the guest's reset.
    let set = |name, value| {
        on_both(&format!(
            "for n in 0 1; do echo {value} > /proc/sys/net/ipv4/conf/eth$n/{name}; done"
        ))
    };
    set("arp_ignore", 1)?;
    set("arp_announce", 2)?;
    cluster.ask(&[1, 2], |node| follow(node, &cure))?;
    assert!(!learns_the_wrong_port()?);
    cluster.start_all()?;
    cluster.expect_both_paths_armed()?;
    expect_no_objection(second)?;

    set("rp_filter", 1)?;
    let line = first.expect_log("has heard none of")?;
    assert!(
        line.contains("path 1") && line.contains("arp_ignore=1"),
        "{line}"
    );
    expect_objection(first, &["warning", "eth1 and eth0", "rp_filter=2"])?;
    set("rp_filter", 2)?;
    cluster.expect_both_paths_armed()
}
