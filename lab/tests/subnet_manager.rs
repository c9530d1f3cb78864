//! The ring rides out whatever happens to OpenSM.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use totemiba_lab::{
    Cluster, Config, Counter, Counts, Fault, Lab, LabBuilder, Load, Node, OpenSm, Ring, Transport,
    figure,
};

use crate::trials::{ALL, NEW_RING, TOKEN_TIMEOUT, Trials};

const PAIR: &[u8] = &[1, 2];
const MANAGER: u8 = 4;
const SHORT: Duration = Duration::from_secs(2);
/// As long as IPoIB's longest back-off, which is several token timeouts.
const LONG: Duration = Duration::from_secs(16);
const ABSENCE: Duration = Duration::from_secs(30);
/// A ring that lacks a message passes the token this many times at full speed, and then once in
/// [`PACED_ROTATION`].
const UNPACED_ROTATIONS: u64 = 32;
const PACED_ROTATION: Duration = Duration::from_millis(40);
const NO_MULTICAST: &str = "the other nodes' multicast does not";

fn three_guests(name: &str) -> LabBuilder {
    Lab::named(name).infiniband().guests(3)
}

/// Boots a lab with OpenSM on a guest of its own, so that every node's joins cross the switch.
fn boot_with_manager_apart(name: &str) -> Result<Lab> {
    let lab = Lab::named(name).infiniband().guests(MANAGER);
    let lab = lab.subnet_manager(None).boot()?;
    lab.subnet(0).start_master(MANAGER, OpenSm::default())?;
    lab.subnet(0).expect_ipoib(ALL)?;
    Ok(lab)
}

fn config() -> Result<Config> {
    Ok(Config::new(Transport::from_env()?))
}

/// With this setting, a ring without multicast stalls and waits for it.
fn held_to_multicast() -> Config {
    Config::new(Transport::Iba).set("totem.iba_multicast", "yes")
}

fn loaded_ring(lab: &Lab, config: Config) -> Result<(Cluster<'_>, Ring)> {
    let cluster = Cluster::new(lab, config.listing(ALL))?;
    cluster.ask(ALL, Node::start)?;
    cluster.expect_ring(ALL)?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;
    Ok((cluster, ring))
}

/// Records the figures of what `fault` costs, and returns its counts. A new membership fails a
/// scenario only at its end, so that a transport which has them still gives every figure.
fn measure(cluster: &Cluster, name: &str, fault: impl FnOnce() -> Result<()>) -> Result<Counts> {
    let changes = || cluster.node(2).membership_changes();
    let before = changes()?;
    let cost = cluster.cost(ALL, fault)?;
    figure::time(&format!("{name}: longest gap"), cost.longest_gap)?;
    let changes = (changes()? - before) as f64;
    figure::record(&format!("{name}: new memberships"), changes, "rings")?;
    Ok(cost.counts)
}

/// Expects that no frame was lost, so that nothing can have held up delivery.
fn expect_no_loss(counts: &Counts) -> Result<()> {
    counts.expect_each(Counter::Unroutable, 0..=0)?;
    counts.expect_each(Counter::Retransmits, 0..=0)
}

/// Expects every node to have joined again, and to have sent on its old group record meanwhile.
/// A few frames may still be lost, because OpenSM can give the group another MLID.
fn expect_seamless_rejoin(counts: &Counts) -> Result<()> {
    counts.expect_each(Counter::Rejoins, 1..)?;
    counts.expect_each(Counter::Unroutable, 0..=0)
}

/// OpenSM restarts, and no join reaches it until the lab is healed. It leaves the switch's groups
/// as they were, since it programs none that has fewer than two members.
fn lose_joins(lab: &Lab, length: Duration) -> Result<()> {
    lab.inject(Fault::on_fabric(0).administration_only())?;
    lab.subnet(0).restart_master(MANAGER)?;
    lab.expect_drops(0)?;
    lab.endure(length);
    Ok(())
}

/// As [`lose_joins`], on a switch that forwards no multicast either.
fn black_out(lab: &Lab, length: Duration) -> Result<()> {
    lab.inject(Fault::on_fabric(0).multicast_only())?;
    lose_joins(lab, length)
}

/// As [`black_out`], and expects a loaded ring to stall and then to pass its token slowly. At full
/// speed it would soon reach the count of rotations at which Totem gives up.
fn black_out_under_load(
    lab: &Lab,
    cluster: &Cluster,
    members: &[u8],
    length: Duration,
) -> Result<()> {
    black_out(lab, Duration::ZERO)?;
    let start = Instant::now();
    let counts = cluster.count(members, || {
        lab.endure(length.saturating_sub(start.elapsed()));
        Ok(())
    })?;
    let paced = start.elapsed().div_duration_f64(PACED_ROTATION) as u64;
    counts.expect_some(Counter::Retransmits)?;
    counts.expect_each(Counter::Tokens, ..=2 * UNPACED_ROTATIONS + paced)
}

#[test]
fn nodes_wait_for_a_late_manager_and_ride_out_its_restart() -> Result<()> {
    let lab = three_guests("manager-late").subnet_manager(None).boot()?;
    let (subnet, cluster) = (
        lab.subnet(0),
        Cluster::new(&lab, Config::new(Transport::Iba))?,
    );

    cluster.ask(ALL, Node::start)?;
    cluster.ask(ALL, |node| node.expect_log("the subnet manager"))?;
    assert_eq!(subnet.lids()?, [0, 0, 0]);
    subnet.start_master(1, OpenSm::default())?;
    cluster.expect_ring(ALL)?;
    cluster.start_steady_load(ALL)?;
    let ring = cluster.expect_ring(ALL)?;

    let counts = cluster.cost(ALL, || subnet.restart_master(1))?.counts;
    expect_seamless_rejoin(&counts)?;
    cluster.expect_no_harm(ALL, &ring)?;
    cluster
        .ask(ALL, |node| {
            node.expect_log("pinned the IPoIB broadcast record")
        })
        .map(drop)
}

#[test]
fn an_absent_manager_and_a_handover_change_no_membership() -> Result<()> {
    let [low, high] = [1, 2].map(|priority| OpenSm::default().priority(priority));
    let lab = three_guests("manager-absent")
        .subnet_manager(Some(high.clone()))
        .boot()?;
    let (subnet, (cluster, ring)) = (lab.subnet(0), loaded_ring(&lab, config()?)?);
    let lids = subnet.lids()?;

    let counts = measure(&cluster, "OpenSM absent for 30 s", || {
        subnet.kill_manager(1).map(drop)?;
        lab.endure(ABSENCE);
        assert!(
            subnet.diagnose(2, "sminfo", "").is_err(),
            "a manager answers"
        );
        Ok(())
    })?;
    expect_no_loss(&counts)?;
    let counts = measure(&cluster, "OpenSM returns", || {
        subnet.expect_reregistration(|| subnet.start_master(1, high.clone()))
    })?;
    expect_seamless_rejoin(&counts)?;

    subnet.start_manager(2, low)?;
    subnet.expect_standby(2)?;
    let counts = measure(&cluster, "A standby takes over", || {
        subnet.expect_reregistration(|| subnet.kill_manager(1).map(drop))?;
        subnet.expect_master(2)
    })?;
    expect_seamless_rejoin(&counts)?;
    assert_eq!(subnet.manager_lids()?, [lids[1]; 3]);

    let counts = measure(&cluster, "The standby hands back", || {
        subnet.expect_reregistration(|| subnet.start_master(1, high))?;
        subnet.expect_standby(2)
    })?;
    expect_seamless_rejoin(&counts)?;
    assert_eq!(subnet.manager_lids()?, [lids[0]; 3]);
    cluster.expect_no_harm(ALL, &ring)
}

/// With equal queue pair numbers, a token that is sent to a stale LID reaches the wrong node.
#[test]
fn ports_that_swap_lids_under_equal_queue_pair_numbers_change_no_membership() -> Result<()> {
    let lab = three_guests("lids-swapped").boot()?;
    let (subnet, (cluster, ring)) = (lab.subnet(0), loaded_ring(&lab, config()?)?);
    let queue_pairs = cluster.ask(ALL, |node| {
        node.run("rdma resource show qp | grep -o 'lqpn [0-9]*'")
    })?;
    assert_eq!(
        BTreeSet::from_iter(&queue_pairs).len(),
        1,
        "{queue_pairs:?}"
    );

    for (old, new) in [(1, 2), (2, 3), (3, 1), (1, 3), (3, 2), (2, 1)] {
        let before = subnet.lids()?;
        let counts = measure(&cluster, "OpenSM reassigns LIDs", || {
            subnet.replace_master(old, new, OpenSm::default().reassigning_lids())
        })?;
        counts.expect_each(Counter::Rejoins, 1..)?;
        let after = subnet.lids()?;
        let has_moved = |(was, is): (&u16, &u16)| was != is && before.contains(is);
        assert!(
            before.iter().zip(&after).any(has_moved),
            "{before:?}, then {after:?}"
        );
    }
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn lost_joins_go_unnoticed_while_the_switch_forwards() -> Result<()> {
    let lab = boot_with_manager_apart("joins-lost")?;
    let (cluster, ring) = loaded_ring(&lab, config()?)?;

    for length in [SHORT, LONG] {
        let counts = measure(&cluster, &format!("Joins lost for {length:?}"), || {
            lose_joins(&lab, length)?;
            cluster.expect_delivery(ALL, ALL, 10)
        })?;
        expect_no_loss(&counts)?;
        let counts = measure(
            &cluster,
            &format!("Joins work again after {length:?}"),
            || {
                lab.heal()?;
                lab.subnet(0).expect_ipoib(ALL)
            },
        )?;
        counts.expect_each(Counter::Unroutable, 0..=0)?;
    }
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
fn a_ring_that_is_held_to_multicast_waits_out_a_blackout_under_load() -> Result<()> {
    let lab = boot_with_manager_apart("blackout")?;
    let (cluster, ring) = loaded_ring(&lab, held_to_multicast())?;
    let mut usage = Vec::new();

    for length in [SHORT, LONG] {
        let before = cluster.node(2).membership_changes()?;
        black_out_under_load(&lab, &cluster, ALL, length)?;
        let name = |figure| format!("Blackout of {length:?}, with iba_multicast: yes: {figure}");
        let delay = cluster.longest_gap(ALL, || lab.heal())?;
        figure::time(&name("longest gap once joins work"), delay)?;
        let changes = cluster.node(2).membership_changes()? - before;
        figure::record(&name("new memberships"), changes as f64, "rings")?;
        usage.push(cluster.node(2).usage()?);
    }

    // Totem keeps what is in flight in either outage. A leak would grow with its length.
    let (before, after) = (usage[0], usage[1]);
    figure::record(
        "Blackout of 16s, with iba_multicast: yes: memory growth",
        after.growth_kib_since(&before),
        "KiB",
    )?;
    cluster.expect_no_harm(ALL, &ring)?;
    assert!(cluster.node(2).times_logged(NO_MULTICAST)? > 0);
    after.expect_flat_since(&before)
}

#[test]
fn a_ring_that_is_held_to_multicast_waits_out_a_blackout_idle_with_one_sender_or_as_a_pair()
-> Result<()> {
    let lab = boot_with_manager_apart("blackout-quiet")?;
    let (cluster, ring) = loaded_ring(&lab, held_to_multicast())?;
    let blackout = |members| {
        black_out_under_load(&lab, &cluster, members, LONG)?;
        lab.heal()
    };

    cluster.stop_load(ALL)?;
    black_out(&lab, LONG)?;
    lab.heal()?;
    cluster.exchange(ALL, Load::messages(10))?;
    cluster.expect_unchanged(&ring)?;

    cluster.start_load(&[2], Load::steady())?;
    blackout(ALL)?;
    cluster.expect_delivery(&[2], ALL, 10)?;
    cluster.stop_load(ALL)?;
    cluster.expect_unchanged(&ring)?;

    cluster.node(3).stop()?;
    let pair = cluster.expect_ring(PAIR)?;
    cluster.start_steady_load(PAIR)?;
    let complaints = || cluster.ask(PAIR, |node| node.times_logged(NO_MULTICAST));
    let before = complaints()?;
    blackout(PAIR)?;
    cluster.expect_no_harm(PAIR, &pair)?;
    assert_eq!(complaints()?, [before[0] + 1, before[1] + 1]);
    Ok(())
}

#[test]
fn delivery_goes_on_when_one_node_or_all_cannot_rejoin() -> Result<()> {
    let lab = boot_with_manager_apart("cannot-rejoin")?;
    let (cluster, _) = loaded_ring(&lab, config()?)?;
    let mut trials = Trials::under(Load::steady(), &lab, &cluster)?;
    trials.ride_out(
        "One node's joins are lost",
        TOKEN_TIMEOUT,
        || {
            // OpenSM makes the group anew, of the two whose joins reach it.
            lab.inject(Fault::on_fabric(0).from(3).administration_only())?;
            lab.subnet(0).restart_master(MANAGER)
        },
        || Ok(()),
    )?;
    lab.subnet(0).expect_ipoib(ALL)?;
    let before = Cell::new(cluster.node(3).usage()?);
    trials.ride_out(
        "Blackout",
        TOKEN_TIMEOUT,
        || {
            black_out(&lab, Duration::ZERO)?;
            // Totem keeps a buffer for each message of the gap, so only later growth is a leak.
            cluster.expect_delivery(ALL, ALL, 10)?;
            cluster.node(3).usage().map(|usage| before.set(usage))
        },
        || cluster.node(3).usage()?.expect_flat_since(&before.get()),
    )?;
    trials.finish()
}

#[test]
fn the_survivors_form_a_ring_when_the_node_with_the_only_manager_dies() -> Result<()> {
    const SURVIVORS: &[u8] = &[2, 3];
    let lab = three_guests("manager-dies").boot()?;
    let cluster = Cluster::new(&lab, config()?)?;
    // In this order, node 3 has passed tokens only to node 1, and will have to pass them to node 2.
    for number in 1..=3 {
        cluster.node(number).start()?;
        cluster.expect_ring(&ALL[..number.into()])?;
    }
    cluster.start_steady_load(ALL)?;
    let rings = cluster.node(2).rings()?;
    assert!(rings.iter().all(|ring| ring.members != [2, 3]), "{rings:?}");

    let cost = cluster.cost(SURVIVORS, || {
        lab.guest(1).halt()?;
        lab.guest(1).port(0).pull_cable()?;
        cluster.expect_ring(SURVIVORS).map(drop)
    })?;
    let gap = cost.longest_gap;
    figure::time("The only manager's node dies: the others' longest gap", gap)?;
    assert!(gap < NEW_RING, "nothing was delivered for {gap:?}");
    cost.counts.expect_each(Counter::Memberships, 1..=1)?;

    // Their routes outlast a time in which they do not work.
    lab.isolate(3, 0)?;
    cluster.expect_ring(&[2])?;
    cluster.expect_ring(&[3])?;
    lab.heal()?;
    let ring = cluster.expect_ring(SURVIVORS)?;
    cluster.expect_no_harm(SURVIVORS, &ring)
}

fn restart_forty_times(name: &str, config: Config) -> Result<()> {
    let lab = three_guests("manager-restarts").boot()?;
    let (cluster, ring) = loaded_ring(&lab, config)?;
    for _ in 0..40 {
        let counts = measure(&cluster, name, || lab.subnet(0).restart_master(1))?;
        counts.expect_each(Counter::Unroutable, 0..=0)?;
    }
    cluster.expect_no_harm(ALL, &ring)
}

#[test]
#[ignore = "a soak"]
fn forty_restarts_change_no_membership() -> Result<()> {
    restart_forty_times("OpenSM restarts", config()?)
}

#[test]
#[ignore = "a soak"]
fn forty_restarts_without_the_pin_change_no_membership() -> Result<()> {
    let config = Config::new(Transport::Iba).set("totem.iba_pin_broadcast", "no");
    restart_forty_times("OpenSM restarts, without the pin", config)
}
