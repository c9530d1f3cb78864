//! Draws a cluster, and what will happen to it, from a seed.

use std::time::Duration;

use fastrand::Rng;
use totemiba::fabric::{Call, PortChange};
use totemiba::ring::{LinkMode, Multicast};
use totemiba::wire::seal::Protection;

use crate::agenda::{Time, ms, us};
use crate::cluster::{Cluster, MemberId};
use crate::fabric::{Fault, Filter, Flow, InterfaceId, Mishap, Personality, QpNumbers, Traits};
use crate::host::Load;
use crate::reloads::Change;
use crate::setup::{Cabling, Layout, LinkId, Setup};
use crate::totem::{Family, Nodes, Tuning};

/// The time in which a fault-free cluster forms its ring and confirms its paths.
pub const SETTLING_TIME: Duration = ms(1000);

pub const FALLIBLE_CALLS: [Call; 26] = {
    use Call::*;
    [
        OpenChannel,
        CreateId,
        Bind,
        QueryPort,
        Listen,
        Join,
        Leave,
        ResolveAddress,
        ResolveRoute,
        Connect,
        Accept,
        GetCmEvent,
        Watch,
        CreateDomain,
        CreateCq,
        Register,
        CreateQp,
        QueryQp,
        ModifyQp,
        Attach,
        CreateAh,
        PostSend,
        PostReceive,
        Poll,
        GetCqEvent,
        Arm,
    ]
};
const BLOCKING_CALLS: [Call; 7] = [
    Call::ModifyQp,
    Call::CreateAh,
    Call::ResolveRoute,
    Call::Join,
    Call::Leave,
    Call::QueryPort,
    Call::Attach,
];
const REFUSALS: [i32; 7] = [
    -libc::EINVAL,
    -libc::EAGAIN,
    -libc::ETIMEDOUT,
    -libc::EIO,
    -libc::EINTR,
    -1,
    0,
];

#[derive(Clone, Debug)]
pub enum Act {
    Inject(Fault),
    Heal(Fault),
    Cause(Mishap),
    Start(MemberId),
    /// The member starts with a different `mcastport` from the rest.
    StartOnWrongPort(MemberId),
    /// The member is added to the other nodes' nodelists (true), or removed from them.
    List(MemberId, bool),
    ShutDown(MemberId),
    Kill(MemberId),
    Stall(MemberId, Duration),
    Load(MemberId, Load),
    /// A frame from outside the cluster, and how many times it comes.
    Stranger(InterfaceId, Vec<u8>, u32),
    /// Beside knet, a reload closes RDMA, and opens it with a key of this byte if there is one.
    Reload(MemberId, Option<u8>),
    /// The member goes to the far side of a partition of knet (true), or comes back.
    CutKnet(MemberId, bool),
    /// A reload of a ring that runs by itself.
    Change(MemberId, Change),
}

impl Act {
    pub fn perform(self, cluster: &mut Cluster) {
        match self {
            Self::Inject(fault) => cluster.world().inject(fault),
            Self::Heal(fault) => cluster.world().heal(fault),
            Self::Cause(mishap) => cluster.world().cause(mishap),
            Self::Start(id) => cluster.start(id),
            Self::StartOnWrongPort(id) => cluster.start_on_wrong_port(id),
            Self::List(id, listed) => cluster.list(id, listed),
            Self::ShutDown(id) => drop(cluster.shut_down(id)),
            Self::Kill(id) => cluster.kill(id),
            Self::Stall(id, duration) => cluster.stall(id, duration),
            Self::Load(id, load) => cluster.set_load(id, Some(load)),
            Self::Reload(id, key) => cluster.reload(id, key),
            Self::Change(id, change) => cluster.change(id, change),
            Self::CutKnet(id, is_cut) => cluster.cut_knet(id, is_cut),
            Self::Stranger(interface, frame, times) => {
                (0..times).for_each(|_| cluster.send_from_stranger(interface, &frame))
            }
        }
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Draws a cluster. Totem has default timeouts, but a slow, early-held token saves steps.
pub fn draw_setup(rng: &mut Rng) -> Setup {
    use Personality::{InfiniBand, Roce, SoftRoce};
    let personality = pick(rng, &[InfiniBand, InfiniBand, Roce, SoftRoce]);
    let is_hardware = personality != SoftRoce;
    let traits = Traits {
        personality,
        mtu: pick(rng, &[1024, 2048, 4096]),
        latency: us(rng.u64(3000..12_000)),
        switch_lag: ms(pick(rng, &[0, 2, 20, 80])),
        loopback: rng.u8(..4) > 0,
        always_grh: is_hardware && rng.u8(..4) == 0,
        stalls_when_down: is_hardware && rng.bool(),
        reset_purges: is_hardware && rng.bool(),
        qp_numbers: pick(
            rng,
            &[QpNumbers::Equal, QpNumbers::Shifted, QpNumbers::Reused],
        ),
    };
    let nodes = pick(rng, &[1, 2, 2, 2, 3, 3, 3, 3, 4, 5]);
    let layout = match rng.u8(..20) {
        0 => Layout::TwoRings(Cabling::OnePort),
        1 => Layout::TwoRings(Cabling::OneAdapter),
        2..=4 => Layout::TwoPaths(
            pick(
                rng,
                &[Cabling::OneAdapter, Cabling::OneFabric, Cabling::Apart],
            ),
            pick(
                rng,
                &[LinkMode::Passive, LinkMode::Passive, LinkMode::Active],
            ),
        ),
        _ => Layout::OnePath,
    };
    let family = pick(rng, &[Family::V1, Family::V2, Family::V3]);
    let has_upstream = family != Family::V3
        && (nodes > 2 || !matches!(layout, Layout::TwoPaths(..)))
        && rng.u8(..5) == 0;
    let protection = match rng.u8(..20) {
        0 => Protection::Accept,
        1 if !has_upstream => Protection::Send,
        2..=4 if !has_upstream => Protection::Require,
        _ => Protection::Off,
    };
    let is_mixed = rng.u8(..6) == 0;
    let first_release: Nodes = (1..=nodes).filter(|_| is_mixed && rng.bool()).collect();
    let multicast = match rng.u8(..8) {
        0 => Multicast::Yes,
        1 if !has_upstream && !is_mixed => Multicast::No,
        _ => Multicast::Auto,
    };
    Setup {
        first_release,
        multicast,
        knet: None,
        datagram_cost: Duration::ZERO,
        traits,
        nodes,
        layout,
        protection,
        large_frames: !has_upstream && rng.u8(..10) == 0,
        has_nodelist: rng.bool() || multicast == Multicast::No,
        scripted: false,
        failback_delay: ms(pick(rng, &[0, 50, 200])),
        family,
        tuning: Tuning {
            join: ms(200),
            seqno_unchanged_const: 2,
            miss_count_const: 2,
            fail_recv_const: 100,
            recovery: 3 * traits.latency,
            ..Tuning::default()
        },
        ipv6: !has_upstream && (personality == InfiniBand || traits.always_grh) && rng.u8(..5) == 0,
        pin_broadcast: rng.bool(),

        upstream: has_upstream.then(|| rng.u32(1..=nodes)),
    }
}

/// For some clusters with two independent paths, the one path that is to have all the faults.
pub fn draw_only_link(rng: &mut Rng, setup: &Setup) -> Option<LinkId> {
    let has_spare = matches!(setup.layout, Layout::TwoPaths(..)) && setup.upstream.is_none();
    (has_spare && rng.u8(..3) == 0).then(|| pick(rng, &[0, 0, 1]))
}

/// Draws the acts in time order. After the last, every fault is healed and every member runs.
pub fn draw_acts(rng: &mut Rng, cluster: &Cluster, only_link: Option<LinkId>) -> Vec<(Time, Act)> {
    let mut generator = Generator {
        rng,
        cluster,
        only_link,
        acts: Vec::new(),
    };
    generator.draw_starts();
    let mut start = only_link.map_or(Time::ZERO, |_| SETTLING_TIME);
    for _ in 0..generator.rng.u8(1..=4) {
        // Episodes often start close together, to hit the library in the middle of a recovery.
        start += generator.duration(&[0, 3, 30, 300, 600]);
        let end = start + generator.duration(&[5, 100, 600, 1500, 3500]);
        generator.draw_fault(start, end);
    }
    let mut acts = generator.acts;
    acts.sort_by_key(|(time, _)| *time);
    acts
}

struct Generator<'a> {
    rng: &'a mut Rng,
    cluster: &'a Cluster,
    only_link: Option<LinkId>,
    acts: Vec<(Time, Act)>,
}

impl Generator<'_> {
    /// A random duration, up to one of `scales` in milliseconds.
    fn duration(&mut self, scales: &[u64]) -> Duration {
        let scale = pick(self.rng, scales);
        us(self.rng.u64(..=1000 * scale))
    }

    fn draw_starts(&mut self) {
        let busy_percent = pick(self.rng, &[0, 30, 100]);
        for id in self.cluster.everyone() {
            let start = us(1) + self.duration(&[0, 10, 100]);
            self.acts.push((start, Act::Start(id)));
            if self.rng.u8(..100) < busy_percent {
                let load = Load {
                    period: ms(self.rng.u64(300..900)),
                    burst: pick(self.rng, &[1, 1, 1, 2, 2, 3, 4, 20]),
                    payload_bytes: pick(self.rng, &[0, 100, 100, usize::MAX]),
                };
                self.acts.push((start, Act::Load(id, load)));
            }
        }
    }

    fn draw_fault(&mut self, start: Time, end: Time) {
        let victim = self.rng.usize(self.cluster.everyone());
        let ring = self.cluster.members[victim].ring;
        let hits_all = self.rng.u8(..4) == 0;
        // Each victim gets the same fault.
        let mut kind = self.rng.u64(..);
        while self.only_link.is_some() && !self.stays_on_its_path(kind, victim) {
            kind = self.rng.u64(..);
        }
        for id in self.cluster.everyone() {
            if id == victim || hits_all && self.cluster.members[id].ring == ring {
                let (begin, finish) = self.draw_episode(&mut Rng::with_seed(kind), id, end - start);
                self.acts.extend(begin.into_iter().map(|act| (start, act)));
                self.acts.extend(finish.into_iter().map(|act| (end, act)));
            }
        }
    }

    fn stays_on_its_path(&self, kind: u64, id: MemberId) -> bool {
        let cabling = self.cluster.setup.cabling();
        let (begin, _) = self.draw_episode(&mut Rng::with_seed(kind), id, Duration::ZERO);
        begin.iter().all(|act| match act {
            Act::Inject(Fault::DeviceRemoved(_)) => cabling != Some(Cabling::OneAdapter),
            Act::Inject(
                Fault::Loss(..)
                | Fault::Duplication(_)
                | Fault::Reordering(_)
                | Fault::SwitchDead(_)
                | Fault::SubnetManagerDown(_)
                | Fault::SidrDelayed(..),
            )
            | Act::Cause(Mishap::NewSubnetManager(_) | Mishap::LidsReassigned(..)) => {
                cabling != Some(Cabling::OneFabric)
            }
            Act::Inject(
                Fault::ModuleMissing(_)
                | Fault::LockedMemoryLimit(..)
                | Fault::CallFails(..)
                | Fault::CallBlocks(..),
            ) => false,
            Act::Inject(_) | Act::Cause(_) => true,
            _ => false,
        })
    }

    /// Draws one episode: the acts at its start, and those at its end.
    fn draw_episode(&self, rng: &mut Rng, id: MemberId, length: Duration) -> (Vec<Act>, Vec<Act>) {
        let (member, setup) = (&self.cluster.members[id], &self.cluster.setup);
        let path = self.only_link.unwrap_or(rng.usize(..2));
        let on_path = |id: MemberId| {
            let interfaces = &self.cluster.members[id].interfaces;
            interfaces[path % interfaces.len()]
        };
        let (it, machine) = (on_path(id), member.machine);
        let other = on_path(rng.usize(self.cluster.everyone()));
        let subnet = self.cluster.world().subnet_of(it);
        let lasting = |fault| (vec![Act::Inject(fault)], vec![Act::Heal(fault)]);
        let once = |mishap| (vec![Act::Cause(mishap)], vec![]);
        // Some faults have no effect until a mishap makes the library call the fabric.
        let provoked = |fault, mishap| {
            (
                vec![Act::Inject(fault), Act::Cause(mishap)],
                vec![Act::Heal(fault)],
            )
        };
        let provocation = pick(
            rng,
            &[
                Mishap::Reregister(it),
                Mishap::NewLinkAddress(it),
                Mishap::CqError(it),
                Mishap::QpFatal(it),
            ],
        );
        match rng.u8(..60) {
            0 | 1 => lasting(Fault::CableOut(it)),
            2 => lasting(Fault::InterfaceDown(it)),
            3 => lasting(Fault::AddressRemoved(it)),
            4 => lasting(Fault::DeviceRemoved(it)),
            5 => lasting(Fault::BondFailover(it)),
            6 => lasting(Fault::PkeyRemoved(it)),
            7 => lasting(Fault::MtuHalved(it)),
            8 => lasting(Fault::Deaf(it)),
            9 | 10 => lasting(Fault::DeafToMulticast(it)),
            11 => lasting(Fault::Mute(it)),
            12 => lasting(Fault::SendsFail(it)),
            13 => lasting(Fault::SendsStalled(it)),
            14 => lasting(Fault::Loss(subnet, pick(rng, &[5, 20, 60]))),
            15 => lasting(Fault::Duplication(subnet)),
            16 => lasting(Fault::Reordering(subnet)),
            17 => provoked(
                Fault::JoinsRefused(it, pick(rng, &REFUSALS)),
                Mishap::Reregister(it),
            ),
            18 => provoked(Fault::JoinsUnanswered(it), provocation),
            19 => provoked(Fault::SubnetManagerDown(subnet), provocation),
            20 => provoked(Fault::SidrDelayed(subnet, ms(rng.u64(..1500))), provocation),
            21 => provoked(Fault::ModuleMissing(machine), provocation),
            22 => provoked(Fault::LockedMemoryLimit(machine, 64 << 10), provocation),
            23..=27 => provoked(
                Fault::CallFails(machine, pick(rng, &FALLIBLE_CALLS)),
                provocation,
            ),
            28 => provoked(
                Fault::CallBlocks(machine, pick(rng, &BLOCKING_CALLS), length),
                provocation,
            ),
            29 | 30 => once(provocation),
            31 => once(Mishap::Eviction(it)),
            32 => (
                vec![
                    Act::Cause(Mishap::Eviction(it)),
                    Act::Cause(Mishap::Reregister(it)),
                ],
                vec![],
            ),
            33 => once(Mishap::NewSubnetManager(subnet)),
            34 => once(Mishap::PkeyMoved(it)),
            35 => once(Mishap::GidMoved(it)),
            36 => once(Mishap::FalseAlarm(it, draw_port_change(rng))),
            37 | 38 => (vec![Act::ShutDown(id)], vec![Act::Start(id)]),
            39 => (vec![Act::Kill(id)], vec![Act::Start(id)]),
            40 => (vec![Act::Stall(id, length)], vec![]),
            41 => lasting(Fault::DeafToUnicast(it)),
            42 => lasting(Fault::OneWay(it, other)),
            43 => lasting(Fault::SwitchDead(subnet)),
            // On other old hosts a forged reply can cost a membership, as it passes for an upstream node's.
            44 if setup.protection >= Protection::Send && setup.multicast != Multicast::No
                || setup.family == Family::V3 =>
            {
                provoked(Fault::SidrForged(it), provocation)
            }
            47 => provoked(Fault::SidrDead(it), provocation),
            46 => once(Mishap::BroadcastError(it, pick(rng, &REFUSALS))),
            48 | 49 => once(Mishap::LidsReassigned(subnet, rng.usize(1..5))),
            50 => once(Mishap::GidReplaced(it)),
            51 => provoked(Fault::SlowLink(it), provocation),
            52 | 53 => (
                vec![Act::Kill(id), Act::StartOnWrongPort(id)],
                vec![Act::Kill(id), Act::Start(id)],
            ),
            54 => (vec![Act::List(id, false)], vec![Act::List(id, true)]),
            55..=58 => {
                let (from, to) = pick(
                    rng,
                    &[(Some(it), None), (None, Some(it)), (Some(it), Some(other))],
                );
                let flow = pick(rng, &[Flow::Any, Flow::Unicast, Flow::Multicast]);
                let above = pick(rng, &[0, 0, 600, 1500]);
                lasting(Fault::Dropped(Filter {
                    from,
                    to,
                    flow,
                    above,
                }))
            }
            45 => once(Mishap::StrangerAsks(it)),
            _ => (
                vec![Act::Stranger(
                    it,
                    draw_frame(rng),
                    pick(rng, &[1, 1, 10, 300]),
                )],
                vec![],
            ),
        }
    }
}

fn draw_port_change(rng: &mut Rng) -> PortChange {
    use PortChange::{Active, Error, Gid, Lid, Pkey, Reregister, SubnetManager};
    pick(
        rng,
        &[Active, Error, Gid, Lid, Pkey, Reregister, SubnetManager],
    )
}

/// Draws random bytes behind the start of a Totem message or of one of totemiba's frames.
fn draw_frame(rng: &mut Rng) -> Vec<u8> {
    let starts: [&[u8]; 15] = [
        &[],
        &[1, 0, 0x22, 0xff],
        &[0x70, 0xc0, 3, 1],
        &[0, 0, 0x22, 0xff],
        &[3, 0, 0xff, 0x22],
        &[0x70, 0xc0, 3, 0],
        &[0x41, 1, 0x1b, 0xa7, 0x15, 0x1d],
        &[0x42, 1, 0x1b, 0xa7, 0x15, 0x1d],
        &[0x43, 1, 0x1b, 0xa7, 0x15, 0x1d, 0],
        &[0x44, 1, 0x1b, 0xa7, 0x15, 0x1d],
        &[0x45, 1, 0x1b, 0xa7, 0x15, 0x1d],
        &[0x46, 1, 0x1b, 0xa7, 0x15, 0x1d, 0, 0],
        &[0x48, 1, 0x1b, 0xa7, 0x15, 0x1d, 1, 0],
        &[0x49, 1, 0x1b, 0xa7, 0x15, 0x1d],
        &[0x4a, 1, 0x1b, 0xa7, 0x15, 0x1d, 0, 0],
    ];
    let mut frame = vec![0; pick(rng, &[0, 3, 12, 16, 70, 1024])];
    rng.fill(&mut frame);
    frame
        .iter_mut()
        .zip(pick(rng, &starts))
        .for_each(|(byte, start)| *byte = *start);
    frame
}
