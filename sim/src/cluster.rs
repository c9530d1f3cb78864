//! Machines on a fabric, the processes on them, and the loop that runs them all.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use totemiba::ring::{Alternate, Config, Options};

use totemiba::wire::seal::Protection;

use crate::agenda::Time;
use crate::fabric::{Event, InterfaceId, MachineId, PathId, Shared, World, trace, violation};
use crate::host::{Ledger, Load, SimHost};
use crate::knet::Knet;
use crate::process::Process;
use crate::reloads::Change;
use crate::setup::{Cabling, Setup};
use crate::totem::{NodeId, Nodes, State};

/// Each ring has its own range of ring ids, as it would have its own addresses in them.
pub(crate) const RING_SEQS: u64 = 1 << 32;
const STEPS_PER_MEMBER: u64 = 200_000;

/// One node's place in one ring. Ring 0's come first, in the order of their node ids.
pub type MemberId = usize;

pub struct Member {
    pub ring: usize,
    pub node: NodeId,
    pub machine: MachineId,
    /// One for each path.
    pub interfaces: Vec<InterfaceId>,
    /// These three are read at each start.
    pub config: Config,
    pub options: Options,
    pub alternate: Option<Alternate>,
    pub process: Option<Process>,
    /// What corosync keeps on disk.
    pub(crate) ring_seq: u64,
}

pub struct Cluster {
    pub setup: Setup,
    pub members: Vec<Member>,
    /// A run that takes more steps has a storm in it, and fails instead of hanging.
    pub steps_max: u64,
    pub ledgers: Vec<Rc<RefCell<Ledger>>>,
    world: Shared,
    /// The member that each path was made for.
    owners: Vec<MemberId>,
    steps: u64,
}

impl Cluster {
    /// No process is running yet.
    pub fn new(setup: Setup, seed: u64, tracing: bool) -> Self {
        let mut world = World::new(seed, tracing);
        trace!(world, "{setup:?}");
        let subnets = [(); 2].map(|()| world.add_subnet(setup.traits));
        let mut members = Vec::new();
        for node in 1..=setup.nodes {
            let machine = world.add_machine(setup.upstream == Some(node));
            world.set_first_release(machine, setup.first_release.contains(node));
            let device = world.add_device(machine);
            let first = world.add_interface(device, subnets[0]);
            let second = setup.cabling().map(|cabling| match cabling {
                Cabling::OnePort => first,
                Cabling::OneAdapter => world.add_interface(device, subnets[1]),
                Cabling::OneFabric | Cabling::Apart => {
                    let device = world.add_device(machine);
                    world.add_interface(device, subnets[usize::from(cabling == Cabling::Apart)])
                }
            });
            let links: Vec<_> = [first].into_iter().chain(second).collect();
            for (link, &interface) in links.iter().enumerate() {
                world.add_address(interface, setup.address(link, node));
                trace!(
                    world,
                    "n{node}.{link} is on machine {machine}, interface {interface}"
                );
            }
            let alternate = setup.alternate(node);
            members.extend((0..setup.ring_count()).map(|ring| Member {
                ring,
                node,
                machine,
                interfaces: links[ring..=ring + usize::from(alternate.is_some())].to_vec(),
                config: setup.config(ring, node),
                options: setup.options(node),
                alternate,
                process: None,
                ring_seq: ring as u64 * RING_SEQS,
            }));
        }
        members.sort_by_key(|member| member.ring);
        let ledger = || Ledger {
            unanswered: vec![None; setup.nodes as usize + 1],
            nodelist: (1..=setup.nodes).filter(|_| setup.has_nodelist).collect(),
            knet: Knet::new(setup.knet.unwrap_or_default()),
            ..Ledger::default()
        };
        let ledgers = (0..setup.ring_count())
            .map(|_| Rc::new(RefCell::new(ledger())))
            .collect();
        Self {
            setup,
            steps_max: STEPS_PER_MEMBER * members.len() as u64,
            members,
            ledgers,
            world: Rc::new(RefCell::new(world)),
            owners: Vec::new(),
            steps: 0,
        }
    }

    pub fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    pub fn now(&self) -> Time {
        self.world.borrow().now
    }

    pub fn everyone(&self) -> std::ops::Range<MemberId> {
        0..self.members.len()
    }

    /// Does nothing if the member is running.
    pub fn start(&mut self, id: MemberId) {
        let member = &self.members[id];
        if member.process.is_some() {
            return;
        }
        self.announce(id, "STARTS");
        self.owners.extend(member.interfaces.iter().map(|_| id));
        let ledger = self.ledgers[member.ring].clone();
        self.members[id].process = Some(Process::start(&self.world, &self.setup, member, ledger));
    }

    /// Its next start has the right `mcastport` again.
    pub fn start_on_wrong_port(&mut self, id: MemberId) {
        let shift = |member: &mut Member, by: i16| {
            let alternate = member.alternate.as_mut().map(|it| &mut it.port);
            for port in [&mut member.config.port].into_iter().chain(alternate) {
                *port = port.wrapping_add_signed(by);
            }
        };
        self.announce(id, "GETS A WRONG PORT");
        shift(&mut self.members[id], 100);
        self.start(id);
        shift(&mut self.members[id], -100);
    }

    /// A reload on the other nodes takes the member off their nodelists, or puts it back.
    pub fn list(&mut self, id: MemberId, listed: bool) {
        self.announce(id, if listed { "IS LISTED" } else { "IS UNLISTED" });
        let Member { ring, node, .. } = self.members[id];
        let unlisted = self.ledgers[ring].borrow().unlisted;
        self.ledgers[ring].borrow_mut().unlisted = match listed {
            true => unlisted - Nodes::only(node),
            false => unlisted | Nodes::only(node),
        };
        for other in self.everyone() {
            if let Some(process) = &self.members[other].process {
                process.driver.reload();
            }
        }
    }

    /// Beside knet, closes the member's RDMA, and opens it with a key of this byte if there is one.
    pub fn reload(&mut self, id: MemberId, key: Option<u8>) {
        self.announce(id, &format!("RELOADS with key {key:?}"));
        let member = &self.members[id];
        let mut config = member.config.clone();
        let keys = config.keys.iter_mut().zip(key);
        keys.for_each(|(keys, key)| keys.authkey = [key; 128].into());
        let (options, delay) = (member.options, self.setup.failback_delay);
        if let Some(process) = &mut self.members[id].process {
            process.driver.close_rdma();
            if key.is_some() {
                process.open_rdma(config, options, delay);
            }
            process.finish_call();
        }
    }

    /// Changes the member's configuration, and has it reloaded if the member runs.
    pub fn change(&mut self, id: MemberId, change: Change) {
        self.announce(id, &format!("RELOADS with {change:?}"));
        let member = &mut self.members[id];
        let config = &mut member.config;
        match change {
            Change::Key(key) => config
                .keys
                .iter_mut()
                .for_each(|it| it.authkey = [key; 128].into()),
            Change::Queues(window, visit) => {
                (config.window_size, config.max_messages) = (window, visit)
            }
            Change::SecondLink(exists) => {
                member.alternate = self.setup.alternate(member.node).filter(|_| exists);
            }
        }
        if let Some(process) = &mut member.process {
            process.reconfigure(config, member.alternate);
        }
    }

    pub fn cut_knet(&mut self, id: MemberId, is_cut: bool) {
        self.announce(id, if is_cut { "LOSES KNET" } else { "HAS KNET" });
        let (node, knet) = (
            Nodes::only(self.members[id].node),
            &mut self.ledgers[0].borrow_mut().knet,
        );
        knet.cut_off = if is_cut {
            knet.cut_off | node
        } else {
            knet.cut_off - node
        };
    }

    /// Beside knet, whether every running member sends by RDMA.
    pub fn is_on_rdma(&self) -> bool {
        let mut processes = self.members.iter().flat_map(|it| &it.process);
        processes.all(|it| it.driver.carrier().is_some_and(|it| it.on_knet.is_none()))
    }

    pub fn start_all(&mut self) {
        self.everyone().for_each(|id| self.start(id));
    }

    /// Returns the process, for its log.
    pub fn shut_down(&mut self, id: MemberId) -> Option<Process> {
        self.announce(id, "SHUTS DOWN");
        self.remove(id).inspect(Process::shut_down)
    }

    pub fn kill(&mut self, id: MemberId) {
        self.announce(id, "IS KILLED");
        if let Some(process) = self.remove(id) {
            process.kill();
        }
    }

    fn remove(&mut self, id: MemberId) -> Option<Process> {
        let member = &mut self.members[id];
        let process = member.process.take()?;
        member.ring_seq = process.host().totem.borrow().ring.seq;
        Some(process)
    }

    /// The member's loop does not run for a while. Its worker and its adapter do.
    pub fn stall(&mut self, id: MemberId, duration: Duration) {
        self.announce(id, "STALLS");
        self.world().impose(duration);
        if let Some(process) = &mut self.members[id].process {
            process.stall(duration);
        }
    }

    fn announce(&self, id: MemberId, what: &str) {
        let (mut world, Member { node, ring, .. }) = (self.world(), &self.members[id]);
        trace!(world, "n{node}.{ring} {what}");
    }

    /// Calls into the member's host from outside, if it is running.
    pub fn with_host(&mut self, id: MemberId, action: impl FnOnce(&SimHost)) {
        let now = self.now();
        if let Some(process) = self.members[id]
            .process
            .as_mut()
            .filter(|it| it.stalled_until <= now)
        {
            action(process.host());
            process.finish_call();
        }
    }

    pub fn set_load(&mut self, id: MemberId, load: Option<Load>) {
        self.with_host(id, |host| host.set_load(load));
    }

    /// Frames from a stranger may be anything, so the hosts stop asking that they be intact, unless
    /// every node requires protection.
    pub fn send_from_stranger(&mut self, interface: InterfaceId, frame: &[u8]) {
        let is_open = |member: &Member| member.config.protection != Protection::Require;
        for ledger in &self.ledgers {
            ledger.borrow_mut().has_strangers |= self.members.iter().any(is_open);
        }
        self.world().send_from_stranger(interface, frame);
    }

    /// The member's process. It must be running.
    pub fn process(&self, id: MemberId) -> &Process {
        self.members[id]
            .process
            .as_ref()
            .expect("the member is running")
    }

    /// Stops early if a rule is broken.
    pub fn run_until(&mut self, limit: Time) -> Result<(), String> {
        loop {
            let mut world = self.world.borrow_mut();
            if let Some(violation) = &world.violation {
                return Err(violation.clone());
            }
            let Some(event) = world.advance(limit) else {
                return world.violation.clone().map_or(Ok(()), Err);
            };
            self.steps += 1;
            if self.steps > self.steps_max {
                violation!(world, "the run takes too many steps");
            }
            drop(world);
            if let Event::Ready(path) | Event::Work(path) | Event::Alarm(path) = event
                && let Some(process) = self.process_on(path)
            {
                process.handle(event);
            }
        }
    }

    pub fn run_for(&mut self, duration: Duration) -> Result<(), String> {
        self.run_until(self.now() + duration)
    }

    /// Looks every `step`, and returns whether the condition came true by `limit`.
    pub fn run_until_true(
        &mut self,
        limit: Time,
        step: Duration,
        condition: impl Fn(&Self) -> bool,
    ) -> Result<bool, String> {
        while !condition(self) {
            if self.now() >= limit {
                return Ok(false);
            }
            self.run_until(limit.min(self.now() + step))?;
        }
        Ok(true)
    }

    fn process_on(&mut self, path: PathId) -> Option<&mut Process> {
        self.members[self.owners[path]]
            .process
            .as_mut()
            .filter(|process| process.has_path(path))
    }

    /// Whether every ring has all its nodes.
    pub fn is_whole(&self) -> bool {
        self.members.iter().all(|member| {
            member.process.as_ref().is_some_and(|process| {
                let totem = process.host().totem.borrow();
                totem.state == State::Operational
                    && totem.members.count() == self.setup.nodes as usize
            })
        })
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.members
            .iter_mut()
            .filter_map(|member| member.process.take())
            .for_each(Process::kill);
    }
}
