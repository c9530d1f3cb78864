//! An older corosync on our library, alone and beside the same version on its own C transport.
//! `cargo xtask compat` names the two installations; nothing runs these tests unasked.

use anyhow::{Context, Result, ensure};
use totemiba_lab::{Cluster, Config, Install, Lab, Launch, Load, Transport};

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
    launch("TOTEMIBA_COMPAT_UPSTREAM")
}

fn expect_a_working_ring(cluster: &Cluster, members: &[u8]) -> Result<()> {
    cluster.expect_ring(members)?;
    cluster.exchange(members, Load::messages(200).sizes(1..=100_000))?;
    Ok(())
}

#[test]
fn three_nodes_form_a_ring_on_our_library() -> Result<()> {
    let ours = ours()?;
    let name = format!("compat-{}-ours", ours.install.version());
    let lab = Lab::named(&name).guests(3).boot()?;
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
    let lab = Lab::named(&format!("compat-{version}-{name}"))
        .guests(2)
        .boot()?;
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
