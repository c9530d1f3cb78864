//! The rings that are compared with each other, each in a lab of its own.
//!
//! A machine's speed drifts by 30% within seconds, so the labs run in short turns and are halted in
//! between. One set of guests can be faster than another, so the rings change labs in each round.

use std::fmt::Display;
use std::time::Duration;

use anyhow::Result;
use totemiba_lab::{Carrier, Cluster, Config, Install, Lab, Launch, Meter, Node, Transport};

use crate::progress;

/// On each node. An open loop would starve the client and measure nothing.
pub const IN_FLIGHT: u32 = 4;

pub struct Entrant {
    name: String,
    is_rival: bool,
    launch: Launch,
}

impl Entrant {
    pub fn new(install: &Install, transport: Transport) -> Self {
        let name = match transport {
            Transport::Iba => "ours",
            Transport::BesideKnet => "ours, beside knet",
            rival => rival.name(),
        };
        Self {
            name: name.into(),
            is_rival: !matches!(transport, Transport::Iba | Transport::BesideKnet),
            launch: Launch::new(install.clone(), Config::new(transport)),
        }
    }

    /// A corosync 2.x with its own C transport.
    pub fn upstream(install: &Install) -> Self {
        Self {
            is_rival: true,
            ..Self::new(install, Transport::Iba).named("upstream's C")
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.launch.config = self.launch.config.set(key, value);
        self
    }

    pub fn encrypted(self) -> Self {
        self.set("totem.crypto_cipher", "aes256")
            .set("totem.crypto_hash", "sha256")
    }

    /// Starts a ring of all the lab's guests, and waits until it is as it will stay.
    fn start<'a>(&'a self, lab: &'a Lab) -> Result<Ring<'a>> {
        let cluster = Cluster::of(lab, &self.launch);
        let members = &cluster.numbers();
        cluster.install_key()?;
        // corosync on udp can abort while a ring forms. A failure of ours gets no second try.
        match cluster.start_all() {
            Err(error) if self.is_rival => {
                let name = &self.name;
                progress::note(format!("{name} formed no ring, and tries again: {error:#}"));
                cluster.ask(members, Node::kill)?;
                cluster.start_all()?
            }
            outcome => outcome?,
        };
        match self.launch.config.transport() {
            Transport::Knet => cluster.expect_knet_mtu_probed()?,
            Transport::BesideKnet => cluster.expect_carrier(members, Carrier::Rdma)?,
            _ => {}
        }
        Ok(Ring {
            name: &self.name,
            meter: Meter::start(lab, &cluster, members)?,
            cluster,
            lab,
        })
    }
}

pub struct Ring<'a> {
    pub name: &'a str,
    pub meter: Meter,
    pub cluster: Cluster<'a>,
    pub lab: &'a Lab,
}

pub struct Heat<'a> {
    rings: Vec<Ring<'a>>,
}

impl Heat<'_> {
    /// In each round, starts the entrants' rings, has them measured, and stops them. There must be a
    /// halted lab for each entrant.
    pub fn run(
        labs: &[Lab],
        entrants: &[Entrant],
        rounds: u32,
        mut measure: impl FnMut(&Heat) -> Result<()>,
    ) -> Result<()> {
        let (labs, names) = (&labs[..entrants.len()], entrants.iter().map(|it| &it.name));
        let title = format!(
            "{} nodes: {:?}",
            labs[0].guests().len(),
            Vec::from_iter(names)
        );
        for round in 0..rounds as usize {
            progress::note(&title);
            let places = entrants.iter().zip(labs.iter().cycle().skip(round));
            let rings = places.map(|(entrant, lab)| lab.running(|| entrant.start(lab)));
            let heat = Heat {
                rings: rings.collect::<Result<_>>()?,
            };
            measure(&heat)?;
            for Ring {
                meter,
                cluster,
                lab,
                ..
            } in heat.rings
            {
                lab.running(|| {
                    drop(meter);
                    cluster.ask(&cluster.numbers(), Node::kill)
                })?;
            }
        }
        Ok(())
    }

    pub fn nodes(&self) -> u32 {
        self.rings[0].cluster.nodes().len() as u32
    }

    /// Gives each ring `turns` turns, for which its lab runs without a break.
    pub fn take_turns(
        &self,
        turns: u32,
        mut measure: impl FnMut(&Ring) -> Result<()>,
    ) -> Result<()> {
        let mut order = (0..turns).flat_map(|_| &self.rings);
        order.try_for_each(|ring| ring.lab.running(|| measure(ring)))
    }

    /// Each ring's name and throughput in one turn, which is cut into alternate slices.
    pub fn saturate(&self, bytes: usize, time: Duration) -> Result<Vec<(&str, f64)>> {
        let rings = Vec::from_iter(self.rings.iter().map(|it| (it.lab, &it.meter)));
        let readings = Meter::saturate_in_slices(&rings, bytes, IN_FLIGHT, time)?;
        let rates = self.rings.iter().zip(readings);
        Ok(rates.map(|(ring, it)| (ring.name, it.per_second)).collect())
    }
}
