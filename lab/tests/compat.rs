//! An older corosync on our library, alone and beside the same version on its own C transport.
//! `cargo xtask compat` names the two installations; nothing runs these tests unasked.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use totemiba_lab::shell::quote;
use totemiba_lab::{
    Cluster, Config, Fault, Install, Lab, Launch, Load, Node, Transport, compile_c,
};

const BOTH: &[u8] = &[1, 2];

fn launch(variable: &str) -> Result<Launch> {
    let install = Install::named_by(variable)
        .context("run these tests with `cargo xtask compat --ours PREFIX --upstream PREFIX`")?;
    Ok(Launch::new(install, Config::new(Transport::Iba)))
}

fn ours() -> Result<Launch> {
    launch("TOTEMIBA_COMPAT_OURS")
}

fn upstream() -> Result<Launch> {
    // Before 1.4.7 it reads a descriptor from freed memory, which glibc's thread cache overwrites.
    let launch = launch("TOTEMIBA_COMPAT_UPSTREAM")?;
    Ok(launch.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0"))
}

fn boot(name: &str, launch: &Launch, guests: u8, fabrics: u8) -> Result<Lab> {
    let name = format!("compat-{}-{name}", launch.install.version());
    Lab::named(&name).guests(guests).fabrics(fabrics).boot()
}

fn expect_a_working_ring(cluster: &Cluster, members: &[u8]) -> Result<()> {
    cluster.expect_ring(members)?;
    cluster.exchange(members, Load::messages(50).sizes(1..=100_000))?;
    Ok(())
}

#[test]
fn three_nodes_form_a_ring_on_our_library() -> Result<()> {
    let ours = ours()?;
    let lab = boot("ours", &ours, 3, 1)?;
    let cluster = Cluster::of(&lab, &ours);

    cluster.start_all()?;
    expect_a_working_ring(&cluster, &[1, 2, 3])?;

    cluster.node(3).stop()?;
    expect_a_working_ring(&cluster, BOTH)
}

#[test]
fn upstream_joins_ours_and_either_restarts() -> Result<()> {
    mixed_ring("ours-first", ours()?, upstream()?)
}

#[test]
fn ours_joins_upstream_and_either_restarts() -> Result<()> {
    mixed_ring("upstream-first", upstream()?, ours()?)
}

fn mixed_ring(name: &str, first: Launch, second: Launch) -> Result<()> {
    let version = first.install.version();
    ensure!(
        version == second.install.version() && first.install.prefix() != second.install.prefix(),
        "a mixed ring needs two builds of one version, not {:?} and {:?}",
        first.install,
        second.install
    );
    let lab = boot(name, &first, 2, 1)?;
    let cluster = Cluster::of(&lab, &first);

    cluster.node(1).start()?;
    cluster.expect_ring(&[1])?;
    cluster.node(2).start_with(second)?;
    expect_a_working_ring(&cluster, BOTH)?;

    for (restarted, survivor) in [(1, 2), (2, 1)] {
        cluster.node(restarted).stop()?;
        cluster.expect_ring(&[survivor])?;
        cluster.node(restarted).start()?;
        expect_a_working_ring(&cluster, BOTH)?;
    }
    Ok(())
}

/// Node 2 has its token from one of ours, so it sleeps through upstream's unmarked frames.
#[test]
fn upstream_joins_a_busy_ring_of_ours_and_is_heard_in_it() -> Result<()> {
    let ours = ours()?;
    let lab = boot("busy", &ours, 3, 1)?;
    let cluster = Cluster::of(&lab, &ours);
    let (all, bursts) = (&[1, 2, 3], Load::steady().size(20_000));
    cluster.ask(BOTH, Node::start)?;
    cluster.expect_ring(BOTH)?;
    cluster.start_load(BOTH, bursts)?;

    cluster.node(3).start_with(upstream()?)?;
    cluster.expect_ring(all)?;
    cluster.stop_load(BOTH)?;
    let changes = cluster.ask(all, Node::membership_changes)?;
    cluster.exchange(all, Load::messages(200).size(20_000))?;

    assert_eq!(cluster.ask(all, Node::membership_changes)?, changes);
    Ok(())
}

#[test]
fn upstream_is_unharmed_by_every_kind_of_our_frames() -> Result<()> {
    let (ours, upstream) = (ours()?, upstream()?);
    let lab = boot("unharmed", &ours, 3, 2)?;
    let cluster = Cluster::of(&lab, &ours);
    cluster.install_key()?;
    let mut protected = ours;
    protected.config = protected.config.protected();

    // A member that sends hellos and probes.
    let settings = "iba_protection: accept\niba_alternate_addr: 10.77.1.0\n";
    lab.guest(2)
        .write_file("/etc/corosync/totemiba.conf", settings)?;
    cluster.node(1).start_with(upstream)?;
    cluster.expect_ring(&[1])?;
    cluster.node(2).start_with(protected.clone())?;
    cluster.expect_ring(BOTH)?;
    cluster.start_steady_load(BOTH)?;
    let ring = cluster.expect_ring(BOTH)?;

    let program = lab.dir().join("every-kind");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("guest/every_kind.c");
    compile_c(
        &[source],
        &program,
        &["-lrdmacm".into(), "-libverbs".into()],
    )?;
    lab.guest(3)
        .run(&format!("{} 10.77.0.3 239.77.0.1", quote(program)))?;
    cluster.node(1).expect_log("ignoring 111")?;

    // A stranger to both, which seals all that it sends.
    lab.inject(Fault::on_fabric(0).from(3).to(2))?;
    cluster.node(3).set_ours("iba_protection", "require")?;
    cluster.node(3).start_with(protected)?;
    cluster.expect_ring(&[3])?;
    cluster.exchange(&[3], Load::messages(50).sizes(1..=100_000))?;

    cluster.expect_delivery(BOTH, BOTH, 50)?;
    cluster.stop_load(BOTH)?;
    cluster.expect_unchanged(&ring)
}

#[test]
fn secauth_alone_warns_and_our_setting_protects() -> Result<()> {
    let mut ours = ours()?;
    ours.config = ours.config.protected();
    let lab = boot("protected", &ours, 2, 1)?;
    let cluster = Cluster::of(&lab, &ours);
    cluster.install_key()?;
    cluster.node(1).start()?;
    cluster
        .node(1)
        .expect_log("frames are sent and taken in plaintext")?;
    cluster.node(2).set_ours("iba_protection", "require")?;
    cluster.node(2).start()?;
    cluster
        .node(2)
        .expect_log("this node requires protection")?;

    cluster.node(1).set_ours("iba_protection", "require")?;
    cluster.node(1).restart()?;
    expect_a_working_ring(&cluster, BOTH)
}

/// Plaintext nodes cannot tell a peer of ours from upstream's, so the setting must say so.
#[test]
fn a_plaintext_ring_needs_no_multicast_once_told_so() -> Result<()> {
    let (mut ours, all) = (ours()?, &[1, 2, 3]);
    ours.config = ours.config.listing(all);
    let lab = boot("unicast", &ours, 3, 1)?;
    lab.inject(Fault::on_fabric(0).multicast_only())?;
    let cluster = Cluster::of(&lab, &ours);
    cluster.ask(all, |node| node.set_ours("iba_multicast", "no"))?;

    cluster.start_all()?;
    expect_a_working_ring(&cluster, all)?;

    cluster.node(3).stop()?;
    expect_a_working_ring(&cluster, BOTH)?;
    cluster.node(3).start()?;
    expect_a_working_ring(&cluster, all)
}

/// Node 2 loses all of one fabric's traffic, and the ring does not notice.
fn expect_to_outlive(lab: &Lab, cluster: &Cluster, fault: Fault, sign: &str) -> Result<()> {
    cluster.start_steady_load(BOTH)?;
    let ring = cluster.expect_ring(BOTH)?;
    cluster
        .node(2)
        .expect_log_after(sign, || lab.inject(fault))?;
    cluster.expect_delivery(BOTH, BOTH, 20)?;
    cluster.stop_load(BOTH)?;
    cluster.expect_unchanged(&ring)?;
    lab.heal()
}

#[test]
fn one_setting_gives_an_alternate_path_but_not_beside_a_redundant_ring() -> Result<()> {
    let ours = ours()?;
    let lab = boot("alternate", &ours, 2, 2)?;
    let cluster = Cluster::of(&lab, &ours);
    cluster.ask(BOTH, |node| {
        node.set_ours("iba_alternate_addr", "10.77.1.0")
    })?;
    cluster.start_all()?;
    cluster.expect_both_paths_armed()?;
    expect_to_outlive(
        &lab,
        &cluster,
        Fault::on_fabric(0),
        "path 1: now carries the ring",
    )?;

    let node = cluster.node(1);
    node.stop()?;
    node.write_config(&ours.config.links(2))?;
    node.start()?;
    let log = node.expect_exit()?.stdout;
    assert!(
        log.contains("cannot be combined with the host's redundant ring"),
        "{log}"
    );
    Ok(())
}

#[test]
fn the_hosts_redundant_ring_works_on_two_adapters_or_one() -> Result<()> {
    let ours = ours()?;
    let lab = boot("redundant", &ours, 2, 2)?;
    let cluster = Cluster::of(&lab, &ours);
    let in_each_mode = |check: &dyn Fn() -> Result<()>| {
        ["active", "passive"].into_iter().try_for_each(|mode| {
            let config = ours.config.clone().links(2).set("totem.rrp_mode", mode);
            cluster.ask(BOTH, |node| node.write_config(&config))?;
            cluster.start_all()?;
            expect_a_working_ring(&cluster, BOTH)?;
            check()?;
            cluster.ask(BOTH, Node::stop).map(drop)
        })
    };

    in_each_mode(&|| expect_to_outlive(&lab, &cluster, Fault::on_fabric(0), "FAULTY"))?;

    cluster.ask(BOTH, |node| {
        let [to, from] = [0, 1].map(|fabric| node.guest().port(fabric).interface());
        let address = node.guest().port(1).address_with_prefix();
        node.run(&format!(
            "ip address del {address} dev {from}; ip address add {address} dev {to}"
        ))
    })?;
    let on_one_port = format!("is on {} port 1", lab.guest(1).port(0).device());
    in_each_mode(&|| cluster.node(1).expect_nth_log(2, &on_one_port).map(drop))
}
