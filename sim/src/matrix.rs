//! Runs in which one direction, peer, size or kind of traffic fails, on one path or two, at the
//! start or under load. Unlike other runs, these check the ring while the fault lasts.

use fastrand::Rng;
use totemiba::ring::Multicast;
use totemiba::wire::seal::Protection;

use crate::agenda::{Time, ms};
use crate::cluster::{Cluster, MemberId};
use crate::fabric::{Fault, Filter, Flow, violation};
use crate::host::Load;
use crate::schedule::{self, pick};
use crate::setup::{Layout, Setup};
use crate::totem::{Family, Nodes, State};

/// For how long a ring must keep its membership, and deliver, to count as working.
const PROOF: Time = ms(3000);
/// The time for the routes to be found and judged, if the nodes start into the fault.
const START_TIME: Time = ms(4000);

/// Which senders and receivers a fault hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    From(MemberId),
    To(MemberId),
    Around(MemberId),
    OneWay(MemberId, MemberId),
    Between(MemberId, MemberId),
    Everyone,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    scope: Scope,
    flow: Flow,
    above: usize,
    /// The one path that is hit, or `None` for all.
    path: Option<usize>,
    is_at_start: bool,
}

/// A cluster in which every node can use every route.
pub fn draw_setup(rng: &mut Rng) -> Setup {
    loop {
        let setup = schedule::draw_setup(rng);
        if setup.nodes > 1
            && (setup.upstream, setup.first_release) == (None, Nodes::default())
            && setup.multicast != Multicast::Yes
            && !matches!(setup.layout, Layout::TwoRings(_))
        {
            return setup;
        }
    }
}

fn draw_case(rng: &mut Rng, setup: &Setup) -> Case {
    let nodes = setup.nodes as usize;
    let one = rng.usize(..nodes);
    let other = (one + rng.usize(1..nodes)) % nodes;
    let scopes = [
        Scope::From(one),
        Scope::To(one),
        Scope::Around(one),
        Scope::OneWay(one, other),
        Scope::Between(one, other),
        Scope::Everyone,
    ];
    // Nodes that have not met find each other only if they are listed, and may be asked.
    let may_ask = setup.family == Family::V3
        || setup.has_nodelist
            && (setup.protection >= Protection::Send
                || setup.ipv6
                || setup.multicast == Multicast::No);
    let has_two_paths = matches!(setup.layout, Layout::TwoPaths(..));
    Case {
        scope: pick(rng, &scopes),
        flow: pick(rng, &[Flow::Any, Flow::Any, Flow::Unicast, Flow::Multicast]),
        above: pick(rng, &[0, 0, 0, 600, 1500]),
        path: pick(rng, &[None, Some(0), Some(1)]).filter(|_| has_two_paths),
        is_at_start: may_ask && rng.u8(..3) == 0,
    }
}

impl Case {
    fn faults(self, cluster: &Cluster) -> Vec<Fault> {
        let directions = match self.scope {
            Scope::From(it) => vec![(Some(it), None)],
            Scope::To(it) => vec![(None, Some(it))],
            Scope::Around(it) => vec![(Some(it), None), (None, Some(it))],
            Scope::OneWay(from, to) => vec![(Some(from), Some(to))],
            Scope::Between(a, b) => vec![(Some(a), Some(b)), (Some(b), Some(a))],
            Scope::Everyone => cluster.everyone().map(|it| (Some(it), None)).collect(),
        };
        let paths = 0..cluster.members[0].interfaces.len();
        let paths = paths.filter(|&path| self.path.is_none_or(|only| only == path));
        let faults = paths.flat_map(|path| {
            let port = move |id: MemberId| cluster.members[id].interfaces[path];
            directions.iter().map(move |(from, to)| {
                Fault::Dropped(Filter {
                    from: from.map(port),
                    to: to.map(port),
                    flow: self.flow,
                    above: self.above,
                })
            })
        });
        faults.collect()
    }

    /// The members that must go on together, if there are any.
    fn survivors(self, cluster: &Cluster) -> Option<Vec<MemberId>> {
        let has_multicast = cluster.setup.multicast != Multicast::No;
        let leaves_a_way = self.path.is_some()
            || self.above > 0
            || self.flow == Flow::Multicast
            || self.flow == Flow::Unicast && has_multicast;
        let lost = match self.scope {
            _ if leaves_a_way => None,
            _ if cluster.setup.nodes == 2 => return None,
            Scope::OneWay(..) | Scope::Between(..) => None,
            Scope::From(it) | Scope::To(it) | Scope::Around(it) => Some(it),
            Scope::Everyone => return None,
        };
        Some(cluster.everyone().filter(|&id| Some(id) != lost).collect())
    }
}

/// Plays one case, and heals it.
pub fn play(cluster: &mut Cluster, rng: &mut Rng) -> Result<(), String> {
    let case = draw_case(rng, &cluster.setup);
    let (faults, tuning) = (case.faults(cluster), cluster.setup.tuning);
    let round = tuning.token + tuning.consensus();
    if !case.is_at_start {
        cluster.start_all();
        cluster.run_until_true(3 * round, ms(100), Cluster::is_whole)?;
        cluster.run_for(ms(1000 + rng.u64(..1000)))?;
    }
    let began = cluster.now();
    faults.iter().for_each(|it| cluster.world().inject(*it));
    cluster.start_all();
    let load = Load {
        period: ms(rng.u64(200..400)),
        burst: pick(rng, &[1, 3]),
        payload_bytes: usize::MAX,
    };
    for id in cluster.everyone() {
        cluster.set_load(id, Some(load));
    }
    let survivors = case.survivors(cluster);
    let settled = match &survivors {
        _ if case.is_at_start => START_TIME + round,
        Some(all) if all.len() == cluster.members.len() => Time::ZERO,
        _ => began + round + ms(1000),
    };
    cluster.run_until(began.max(settled))?;
    let since = cluster.now();
    cluster.run_for(PROOF)?;
    for &id in survivors.iter().flatten() {
        if let Err(complaint) = check(cluster, id, survivors.as_deref().unwrap_or(&[]), since) {
            violation!(cluster.world(), "n{} {complaint} in {case:?}", id + 1);
        }
    }
    faults.iter().for_each(|it| cluster.world().heal(*it));
    Ok(())
}

fn check(cluster: &Cluster, id: MemberId, ring: &[MemberId], since: Time) -> Result<(), String> {
    let expected: Nodes = ring.iter().map(|&id| cluster.members[id].node).collect();
    let totem = cluster.process(id).host().totem.borrow();
    if totem.state != State::Operational || totem.members != expected {
        return Err(format!("has no ring of {expected:?}"));
    }
    if totem.memberships.last().is_some_and(|it| it.0 > since) {
        return Err("has a new membership".into());
    }
    let late = totem
        .deliveries
        .iter()
        .filter(|it| it.time > since + PROOF / 2);
    let origins: Nodes = late.map(|it| it.origin).collect();
    match origins == expected {
        true => Ok(()),
        false => Err(format!("delivers only from {origins:?}")),
    }
}
