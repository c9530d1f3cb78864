//! What must happen once the faults have stopped. docs/simulator.md gives the definition in words.

use std::time::Duration;

use totemiba::ring::{Multicast, PathState};

use crate::agenda::{Time, ms};
use crate::cluster::{Cluster, MemberId};
use crate::fabric::{trace, violation};
use crate::host::{Load, SimHost};
use crate::totem::Nodes;

/// The time allowed from the last deadline or back-off until all nodes exchange frames again.
pub const GRACE: Duration = ms(500);
/// The longest time limit or back-off that the library may report.
const RING_WAIT_MAX: Duration = ms(4000);
/// Twice IPoIB's longest back-off. A ring that keeps the fabric busy for longer is at fault.
const FABRIC_WAIT_MAX: Duration = ms(32_000);
/// The time for the last events and job results to reach the library.
const REPORTING_TIME: Duration = ms(10);
const STEP: Duration = ms(100);
/// Totem may need a round to give up the old ring, one to drop its failed list, and one to merge.
const TOTEM_ROUNDS: u32 = 3;

/// The time for a retry, its confirmation and the longest failback delay.
fn rearming_limit(cluster: &Cluster) -> Duration {
    ms(3000) + 8 * cluster.setup.failback_delay
}

/// Verifies recovery. An `unaided` run sends no test multicasts, which could wake a stuck ring.
///
/// Every fault must have been healed, and every member must be running.
pub fn verify(cluster: &mut Cluster, unaided: bool) -> Result<(), String> {
    wait_for_the_fabric(cluster)?;
    wait_for_silent_losses(cluster)?;
    let deadline = last_deadline(cluster)?;
    {
        let mut world = cluster.world();
        trace!(world, "THE LAST DEADLINE is at {deadline:?}");
    }
    cluster
        .ledgers
        .iter()
        .for_each(|ledger| ledger.borrow_mut().token_limit = Some((deadline, GRACE)));
    if !unaided {
        verify_multicast(cluster, deadline + GRACE)?;
    }
    verify_totem(cluster, deadline + GRACE)?;
    verify_rearming(cluster, deadline + GRACE)?;
    if cluster.setup.knet.is_some() {
        let limit = cluster.now().max(deadline + GRACE) + rearming_limit(cluster);
        verify_carrier(cluster, limit)?;
    }
    Ok(())
}

/// Beside knet, the whole ring is on RDMA by `limit`.
pub fn verify_carrier(cluster: &mut Cluster, limit: Time) -> Result<(), String> {
    if cluster.run_until_true(limit, STEP, |it| it.is_whole() && it.is_on_rdma())? {
        return Ok(());
    }
    let carriers = Vec::from_iter(
        cluster
            .everyone()
            .map(|id| cluster.process(id).driver.carrier()),
    );
    fail(
        cluster,
        &format!("the ring does not move to RDMA: {carriers:?}"),
    )
}

/// No membership has changed after `since`, and each ring delivers all its messages in one order.
pub fn verify_undisturbed(cluster: &mut Cluster, since: Time) -> Result<(), String> {
    for id in cluster.everyone() {
        cluster.set_load(id, None);
        cluster.with_host(id, |host| host.submit(1, usize::MAX));
    }
    let has_all = |cluster: &Cluster, id: MemberId| {
        let totem = |id| cluster.process(id).host().totem.borrow();
        let ring = cluster.members[id].ring;
        let in_ring = cluster
            .everyone()
            .filter(|&it| cluster.members[it].ring == ring);
        totem(id).deliveries.len() == in_ring.map(|it| totem(it).submitted()).sum()
    };
    let limit = cluster.now() + ms(1000);
    let is_complete =
        cluster.run_until_true(limit, ms(1), |it| it.everyone().all(|id| has_all(it, id)))?;
    let totem = |id| cluster.process(id).host().totem.borrow();
    let order = |id| Vec::from_iter(totem(id).deliveries.iter().map(|it| (it.origin, it.number)));
    for id in cluster.everyone() {
        let memberships = totem(id).memberships.clone();
        if memberships.iter().any(|it| it.0 >= since) {
            return fail(
                cluster,
                &format!("the membership has changed: {memberships:?}"),
            );
        }
        if !is_complete {
            return fail(cluster, "not every message is delivered");
        }
        if order(id) != order(cluster.members[id].ring * cluster.setup.nodes as usize) {
            return fail(cluster, "the order of delivery differs");
        }
    }
    Ok(())
}

fn fail(cluster: &Cluster, complaint: &str) -> Result<(), String> {
    let mut world = cluster.world();
    violation!(world, "{complaint}");
    Err(world.violation.clone().unwrap_or_default())
}

/// Waits out IPoIB's back-off, queries that are timing out, blocked calls and stalled loops.
fn wait_for_the_fabric(cluster: &mut Cluster) -> Result<(), String> {
    let limit = cluster.now() + FABRIC_WAIT_MAX;
    loop {
        let quiet = cluster.now().max(cluster.world().busy_until);
        cluster.run_until(quiet + REPORTING_TIME)?;
        if cluster.now() >= cluster.world().busy_until {
            return Ok(());
        }
        if quiet > limit {
            return fail(cluster, "the ring keeps the fabric waiting");
        }
    }
}

/// A membership that was lost without an event has no deadline: only traffic reveals it. The
/// ring's pause between attempts doubles, so it is at most as long as the run has been so far.
fn wait_for_silent_losses(cluster: &mut Cluster) -> Result<(), String> {
    if cluster.setup.nodes == 1 || has_no_silent_loss(cluster) {
        return Ok(());
    }
    // Upstream's transport never notices, so its operator restarts it.
    for id in cluster.everyone() {
        if cluster.setup.upstream == Some(cluster.members[id].node) && has_silent_loss(cluster, id)
        {
            cluster.kill(id);
            cluster.run_for(REPORTING_TIME)?;
            cluster.start(id);
        }
    }
    let load = Load {
        period: ms(400),
        burst: 1,
        payload_bytes: 10,
    };
    cluster
        .everyone()
        .for_each(|id| cluster.set_load(id, Some(load)));
    let tuning = cluster.setup.tuning;
    let limit = 2 * cluster.now() + TOTEM_ROUNDS * (tuning.token + tuning.consensus());
    if !cluster.run_until_true(limit, STEP, has_no_silent_loss)? {
        return fail(
            cluster,
            "a node never notices that the fabric has forgotten it",
        );
    }
    wait_for_the_fabric(cluster)
}

fn has_silent_loss(cluster: &Cluster, id: MemberId) -> bool {
    let mut interfaces = cluster.members[id].interfaces.iter();
    interfaces.any(|it| cluster.world().has_silent_loss(*it))
}

fn has_no_silent_loss(cluster: &Cluster) -> bool {
    !cluster.everyone().any(|id| has_silent_loss(cluster, id))
}

fn last_deadline(cluster: &Cluster) -> Result<Time, String> {
    let waits = cluster
        .everyone()
        .flat_map(|id| cluster.process(id).statuses())
        .filter_map(|status| status.last_deadline);
    let deadline = waits.fold(cluster.now(), Time::max);
    if deadline > cluster.now() + RING_WAIT_MAX {
        fail(cluster, "a ring waits for too long")?;
    }
    Ok(deadline)
}

/// Every path is joined, and every host is given a multicast of the largest size from every node.
fn verify_multicast(cluster: &mut Cluster, limit: Time) -> Result<(), String> {
    let flight = cluster.setup.traits.latency + ms(1);
    loop {
        for id in cluster.everyone() {
            cluster.process(id).host().heard.take();
            cluster.with_host(id, SimHost::send_test_multicast);
        }
        cluster.run_for(flight)?;
        let complaint = cluster.everyone().find_map(|id| {
            let (process, node) = (cluster.process(id), cluster.members[id].node);
            let heard = process.host().heard.get();
            let wants_group = cluster.members[id].options.multicast != Multicast::No;
            if !process
                .statuses()
                .all(|status| status.joined() == wants_group)
            {
                return Some(format!("node {node} is not joined in time"));
            }
            (heard.count() != cluster.setup.nodes as usize)
                .then(|| format!("node {node} hears only {heard:?} in time"))
        });
        match complaint {
            None => return Ok(()),
            Some(complaint) if cluster.now() + flight >= limit => return fail(cluster, &complaint),
            Some(_) => cluster.run_until((cluster.now() + STEP).min(limit - flight))?,
        }
    }
}

/// Nodes with two paths have both armed, and are back on the preferred one.
fn verify_rearming(cluster: &mut Cluster, start: Time) -> Result<(), String> {
    let is_rearmed = |cluster: &Cluster| {
        let statuses = cluster
            .everyone()
            .filter_map(|id| cluster.process(id).driver.failover_status());
        let mut lagging = statuses
            .clone()
            .filter(|it| (it.active, it.states) != (0, [PathState::Armed; 2]));
        // A lone node cannot arm a path, because only a peer can confirm it.
        statuses.count() < 2 || lagging.next().is_none()
    };
    match cluster.run_until_true(
        start.max(cluster.now()) + rearming_limit(cluster),
        STEP,
        is_rearmed,
    )? {
        true => Ok(()),
        false => fail(
            cluster,
            "the paths are not armed again, or there is no failback",
        ),
    }
}

/// Totem forms whole rings, and every node delivers a message from every other.
fn verify_totem(cluster: &mut Cluster, start: Time) -> Result<(), String> {
    cluster.everyone().for_each(|id| cluster.set_load(id, None));
    let tuning = cluster.setup.tuning;
    let limit = start + TOTEM_ROUNDS * (tuning.token + tuning.consensus());
    while cluster.now() < limit && cluster.run_until_true(limit, STEP, Cluster::is_whole)? {
        let since = cluster.now();
        cluster
            .everyone()
            .for_each(|id| cluster.with_host(id, |host| host.submit(1, usize::MAX)));
        let is_over = |cluster: &Cluster| !cluster.is_whole() || all_heard_all(cluster, since);
        cluster.run_until_true(since + tuning.token, STEP / 4, is_over)?;
        if all_heard_all(cluster, since) {
            return Ok(());
        }
    }
    fail(cluster, "Totem does not get a whole ring to deliver")
}

fn all_heard_all(cluster: &Cluster, since: Time) -> bool {
    cluster.everyone().all(|id| {
        let totem = cluster.process(id).host().totem.borrow();
        let recent = totem
            .deliveries
            .iter()
            .rev()
            .take_while(|delivery| delivery.time >= since);
        let origins: Nodes = recent.map(|delivery| delivery.origin).collect();
        origins.count() == cluster.setup.nodes as usize
    })
}
