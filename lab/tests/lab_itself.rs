//! The lab's faults and switches do what they say. Other scenarios prove nothing if they do not.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{
    Adapter, Cluster, Config, Fault, Guest, Kernel, Lab, Load, Piece, Speed, Transport,
};

/// Whether a ping from `from` to `to` is answered.
fn pings(from: &Guest, to: &Guest, fabric: u8, seconds: u32) -> Result<bool> {
    let address = to.port(fabric).address();
    let ping = from.output(&format!("busybox ping -c 1 -W {seconds} {address}"))?;
    Ok(ping.status.success())
}

fn expect_only_large_packets_to_be_dropped(lab: &Lab) -> Result<()> {
    let ping = |bytes, seconds| format!("busybox ping -c 1 -s {bytes} -W {seconds} 10.77.0.2");
    lab.inject(Fault::on_fabric(0).larger_than(1500))?;
    lab.guest(1).run(&ping(1300, 60))?;
    assert!(!lab.guest(1).output(&ping(1501, 1))?.status.success());
    lab.expect_drops(0)?;
    lab.heal()
}

fn expect_output(guest: &Guest, script: &str, wanted: &str) -> Result<()> {
    wait::until(&format!("`{script}` to print {wanted:?}"), || {
        let output = guest.run(script)?;
        Ok(Check::that(output.contains(wanted), || output))
    })
}

#[test]
fn faults_hit_only_what_they_name() -> Result<()> {
    let lab = Lab::named("lab-faults").guests(2).fabrics(2).boot()?;
    let (one, two) = (lab.guest(1), lab.guest(2));
    let capture = one.port(0).capture()?;
    let empty_capture = fs::metadata(&capture)?.len();
    assert!(pings(one, two, 0, 60)?);
    assert!(fs::metadata(&capture)?.len() > empty_capture);

    lab.inject(Fault::on_fabric(0).from(1).to(2))?;
    assert!(!pings(one, two, 0, 1)?);
    assert!(pings(one, two, 1, 60)?);
    lab.expect_drops(0)?;
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).multicast_only())?;
    assert!(pings(one, two, 0, 60)?);
    assert_eq!(lab.dropped_frames()?, 0);
    let _sender = one.spawn("mckey", "exec mckey -s -m 239.77.9.9 -b 10.77.0.1 -C 10")?;
    lab.expect_drops(9)?;
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).unicast_only())?;
    one.run("mckey -s -m 239.77.9.9 -b 10.77.0.1 -C 10")?;
    assert_eq!(lab.dropped_frames()?, 0);
    one.run("bash -c 'echo > /dev/udp/10.77.0.2/9'")?;
    lab.expect_drops(0)?;
    lab.heal()?;

    expect_only_large_packets_to_be_dropped(&lab)?;

    lab.inject(Fault::on_fabric(0).from(1).percent(50))?;
    one.run("busybox ping -q -c 100 -i 0.01 -W 1 10.77.0.2")?;
    assert!((10..90).contains(&lab.dropped_frames()?));
    lab.heal()?;

    two.port(1).pull_cable()?;
    expect_output(two, "cat /sys/class/net/eth1/carrier", "0")?;
    assert!(pings(one, two, 0, 60)?);

    two.halt()?;
    assert!(!pings(one, two, 0, 1)?);
    Ok(())
}

#[test]
fn infiniband_adapters_differ_as_asked_and_faults_hit_only_what_they_name() -> Result<()> {
    let adapter = Adapter {
        speed: Speed::Sdr,
        mtu: Some(2048),
        first_queue_pair: Some(5000),
    };
    let lab = Lab::named("lab-infiniband").infiniband().guests(2);
    let lab = lab.adapter(2, adapter).boot()?;
    let (one, two) = (lab.guest(1), lab.guest(2));
    let is_administered = || lab.subnet(0).diagnose(2, "saquery", "-g").is_ok();
    expect_output(one, "cat /sys/class/infiniband/*/ports/1/rate", "QDR")?;
    expect_output(two, "cat /sys/class/infiniband/*/ports/1/rate", "SDR")?;
    expect_output(one, "ibv_devinfo | grep active_mtu", "4096")?;
    expect_output(two, "ibv_devinfo | grep active_mtu", "2048")?;
    expect_output(two, "rdma resource show qp", "lqpn 5000 ")?;

    lab.inject(Fault::on_fabric(0).multicast_only())?;
    assert!(pings(one, two, 0, 60)? && is_administered());
    let all_nodes = one.output("busybox ping6 -c 2 -W 1 -I ib0 ff02::1")?.stdout;
    assert!(
        !all_nodes.contains("DUP"),
        "guest 2 has answered: {all_nodes}"
    );
    lab.expect_drops(0)?;
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).administration_only())?;
    assert!(pings(one, two, 0, 60)? && !is_administered());
    lab.heal()?;

    expect_only_large_packets_to_be_dropped(&lab)?;

    lab.inject(Fault::on_fabric(0).to(2).unicast_only())?;
    assert!(!pings(one, two, 0, 1)?);
    let echoes = || two.run("grep Icmp6InEchos /proc/net/snmp6");
    let before = echoes()?;
    one.run("busybox ping6 -c 2 -I ib0 ff02::1")?;
    assert_ne!(echoes()?, before);
    lab.heal()?;

    lab.inject(Fault::on_fabric(0).from(1).to(2))?;
    assert!(!pings(one, two, 0, 1)?);
    lab.expect_drops(0)
}

#[test]
fn a_guest_can_be_given_its_pieces_one_by_one() -> Result<()> {
    let lab = Lab::named("lab-pieces")
        .kernel(Kernel::V6_12)
        .link_mtu(1500)
        .without(1, Piece::Module)
        .without(1, Piece::Address)
        .without(1, Piece::Carrier)
        .boot()?;
    let guest = lab.guest(1);
    assert!(guest.run("uname -r")?.starts_with("6.12."));
    assert!(!guest.output("ibv_devinfo")?.status.success());
    assert!(!guest.run("cat /proc/modules")?.contains("ib_core"));

    guest.supply(Piece::Module)?;
    assert_eq!(guest.run("ls /sys/class/infiniband")?, "");
    guest.supply(Piece::Device)?;
    expect_output(guest, "ibv_devinfo", "PORT_DOWN")?;
    guest.supply(Piece::Carrier)?;
    expect_output(guest, "ibv_devinfo", "PORT_ACTIVE")?;
    expect_output(guest, "ibv_devinfo | grep active_mtu", "1024")?;
    assert!(!guest.run("ibv_devinfo -v")?.contains("10.77.0.1"));
    guest.supply(Piece::Address)?;
    expect_output(guest, "ibv_devinfo -v", "10.77.0.1")?;

    guest.write_file("/etc/lab/greeting", "hello")?;
    let output = guest.output("cat /etc/lab/greeting; echo sorry >&2; exit 3")?;
    assert_eq!(output.status.code(), Some(3));
    assert_eq!((&*output.stdout, &*output.stderr), ("hello", "sorry\n"));
    Ok(())
}

#[test]
fn a_cluster_is_started_as_asked_and_its_troubles_are_noticed() -> Result<()> {
    const BOTH: &[u8] = &[1, 2];
    let lab = Lab::named("lab-cluster").guests(2).fabrics(2).boot()?;
    let cluster = Cluster::new(&lab, Config::new(Transport::Knet).links(2))?;
    let ring = cluster.start_all()?;
    let (one, two) = (cluster.node(1), cluster.node(2));
    assert!(one.run("corosync-cfgtool -s")?.contains("10.77.1.1"));
    cluster.start_load(BOTH, Load::continuous().paced(Duration::from_millis(10)))?;
    cluster.expect_delivery(BOTH, BOTH, 20)?;

    // Totem delivers nothing until the token has timed out, which is a gap.
    let (changes, mark) = (one.membership_changes()?, one.mark()?);
    two.kill()?;
    cluster.expect_ring(&[1])?;
    cluster.expect_delivery(&[1], &[1], 20)?;
    assert!(one.membership_changes()? > changes);
    let complaint = cluster.expect_unchanged(&ring).unwrap_err().to_string();
    assert!(complaint.starts_with("node 1 has left"), "{complaint}");
    let gaps = one
        .gaps()?
        .into_iter()
        .filter(|gap| gap.start + gap.length >= mark.at);
    let longest = gaps.map(|gap| gap.length).max();
    assert!(longest.is_some() && longest <= Some(one.report()?.longest_gap));

    let usual = two.launch();
    let mut refused = usual.clone();
    refused.config = refused.config.set("totem.version", 7);
    two.start_with(refused)?;
    assert!(cluster.expect_ring(BOTH).is_err());
    assert!(!two.expect_exit()?.status.success());
    two.expect_log("version")?;

    two.start_with(
        usual
            .env("GREETING", "two words")
            .after("ulimit -n 999")
            .through("env WRAPPED=yes"),
    )?;
    cluster.expect_ring(BOTH)?;
    let process = two.run(&format!("cd /proc/{}; cat comm environ limits", two.pid()?))?;
    for expected in ["corosync\n", "GREETING=two words", "WRAPPED=yes", " 999 "] {
        assert!(process.contains(expected), "no {expected:?} in {process}");
    }
    cluster.expect_delivery(&[1], BOTH, 20)?;
    cluster.stop_load(BOTH)?;
    Ok(())
}
