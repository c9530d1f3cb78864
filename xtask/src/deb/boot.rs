//! A boot under real systemd, with the packages' units and Pacemaker's, while the fabric is dead.

use anyhow::{Result, ensure};
use totemiba_lab::wait::{self, Check};
use totemiba_lab::{Cluster, Guest, debian, shell};

use crate::progress;
use crate::trial::Root;

/// Restarts node 1 of the running `cluster` that way.
pub fn on_a_dead_fabric(cluster: &Cluster, root: &Root) -> Result<()> {
    progress::step("Booting a node whose cable is pulled");
    let pacemaker = debian::unpacked(
        "pacemaker-unit",
        || Ok(vec!["pacemaker".into()]),
        |_| Ok(()),
    )?;
    let node = cluster.node(1);
    let guest = node.guest();
    node.stop()?;
    cluster.expect_ring(&[2])?;
    guest.port(0).pull_cable()?;

    let arguments = shell::join([root.path(), pacemaker, node.config_file()]);
    let script = format!("set -- {arguments}\n{}", include_str!("boot.sh"));
    let _init = guest.spawn("systemd", &script)?;
    // In the order: the boot, corosync, Pacemaker, a unit that requires it, a disabled one, and one
    // that is disabled while it waits.
    expect_states(
        guest,
        "running activating inactive inactive inactive inactive",
    )?;
    let waiting = systemctl(guest, "show --value --property=MainPID corosync")?;
    progress::note("the boot has finished, and corosync waits");

    systemctl(guest, "disable --runtime withdrawn")?;
    guest.port(0).plug_cable()?;
    expect_states(guest, "running active active active inactive inactive")?;
    let ready = systemctl(guest, "show --value --property=MainPID corosync")?;
    ensure!(ready == waiting, "corosync was restarted");
    cluster.wait_until("node 1 to join", || {
        let rings = cluster.node(2).rings()?;
        let has_joined = rings.last().is_some_and(|ring| ring.members == [1, 2]);
        Ok(Check::that(has_joined, || format!("{rings:?}")))
    })?;
    progress::note("with the cable back, the node has joined, and Pacemaker's unit has started");
    Ok(())
}

fn expect_states(guest: &Guest, wanted: &str) -> Result<()> {
    wait::until(&format!("the states \"{wanted}\""), || {
        let states = systemctl(guest, "is-system-running")?
            + &systemctl(
                guest,
                "is-active corosync pacemaker above disabled withdrawn",
            )?;
        let states = Vec::from_iter(states.split_whitespace()).join(" ");
        Ok(Check::that(states == wanted, || states))
    })
}

fn systemctl(guest: &Guest, arguments: &str) -> Result<String> {
    let init = "$(cat /tmp/init.pid)";
    let script = format!("nsenter --target {init} --mount --pid --root systemctl {arguments}");
    Ok(guest.output(&script)?.stdout)
}
