//! Runs with RDMA beside knet. In most of them only RDMA fails, and knet is merely disorderly, so
//! the ring must lose nothing and keep its membership.

use fastrand::Rng;
use totemiba::wire::seal::Protection;

use crate::agenda::{Time, ms, us};
use crate::cluster::Cluster;
use crate::fabric::Fault;
use crate::recovery;
use crate::schedule::{self, Act, pick};
use crate::setup::{Layout, Setup};
use crate::totem::Nodes;

pub fn draw_setup(rng: &mut Rng) -> Setup {
    let (mut drawn, latency) = (schedule::draw_setup(rng), us(rng.u64(1000..15_000)));
    // Totem forms its rings on knet.
    drawn.tuning.recovery = 3 * latency;
    Setup {
        nodes: drawn.nodes.max(2),
        layout: Layout::OnePath,
        upstream: None,
        first_release: Nodes::default(),
        protection: pick(
            rng,
            &[Protection::Off, Protection::Off, Protection::Require],
        ),
        ..drawn
    }
    .beside_knet(latency)
}

/// Whether knet alone would go through the act with its membership.
fn spares_knet(act: &Act) -> bool {
    match act {
        Act::ShutDown(_) | Act::Kill(_) | Act::StartOnWrongPort(_) | Act::CutKnet(..) => false,
        Act::Stall(_, length) => *length < ms(200),
        _ => true,
    }
}

/// The acts that only this mode has: reloads, and trouble with both carriers at once.
fn draw_own_acts(rng: &mut Rng, cluster: &Cluster) -> Vec<(Time, Act)> {
    let mut acts = Vec::new();
    for _ in 0..rng.u8(..3) {
        let (start, length) = (ms(rng.u64(..1500)), ms(pick(rng, &[1, 100, 2500])));
        let (id, key) = (rng.usize(cluster.everyone()), rng.u8(..));
        let subnet = cluster.world().subnet_of(cluster.members[id].interfaces[0]);
        let lasting = |fault| [Act::Inject(fault), Act::Heal(fault)];
        let episode = match rng.u8(..7) {
            0 => [Act::Reload(id, None), Act::Reload(id, Some(7))],
            1 => [Act::Reload(id, Some(key)), Act::Reload(id, Some(7))],
            2 => [Act::CutKnet(id, true), Act::CutKnet(id, false)],
            3 => lasting(Fault::UnicastHeld(cluster.members[id].interfaces[0])),
            4 => lasting(Fault::Duplication(subnet)),
            5 => lasting(Fault::Reordering(subnet)),
            _ => lasting(Fault::SwitchDead(subnet)),
        };
        acts.extend([start, start + length].into_iter().zip(episode));
    }
    acts
}

pub fn play(cluster: &mut Cluster, rng: &mut Rng) -> Result<(), String> {
    cluster.start_all();
    recovery::verify_carrier(cluster, ms(4000))?;
    let (since, is_steady) = (cluster.now(), rng.u8(..4) > 0);
    let mut acts = schedule::draw_acts(rng, cluster, None);
    acts.extend(draw_own_acts(rng, cluster));
    acts.retain(|(_, act)| !is_steady || spares_knet(act));
    acts.sort_by_key(|(time, _)| *time);
    // In a ring that changes, knet's own late frames would change it again.
    cluster.ledgers[0].borrow_mut().knet.disorder = pick(rng, &[0, 5, 20]) * u8::from(is_steady);
    for (time, act) in acts {
        cluster.run_until(since + time)?;
        act.perform(cluster);
    }
    cluster.ledgers[0].borrow_mut().knet.disorder = 0;
    recovery::verify(cluster, true)?;
    match is_steady {
        true => recovery::verify_undisturbed(cluster, since),
        false => Ok(()),
    }
}
