//! corosync daemons in a lab's guests, and what a scenario can expect of them.

mod carrier;
mod client;
mod config;
mod counters;
mod install;
mod launch;
mod load;
mod log;
mod membership;
mod meter;
mod node;
mod report;
mod traffic;
mod usage;

use anyhow::Result;

pub use carrier::Carrier;
pub use config::{Config, Transport};
pub use counters::{Cost, Counter, Counts};
pub use install::{Family, Install};
pub use launch::Launch;
pub use load::Load;
pub use meter::{Meter, Reading};
pub use node::Node;
pub use report::{Count, Gap, Order, Report, Ring};
pub use usage::Usage;

use crate::Lab;
use crate::wait::{self, Check};

/// A node in each guest of a lab. None runs until it is started.
pub struct Cluster<'lab> {
    nodes: Vec<Node<'lab>>,
}

impl<'lab> Cluster<'lab> {
    /// Nodes that run [`Install::from_env`] with `config`, unless started with something else.
    pub fn new(lab: &'lab Lab, config: Config) -> Result<Self> {
        Ok(Self::of(lab, &Launch::new(Install::from_env()?, config)))
    }

    /// Nodes that start as `launch` says, unless started with something else.
    pub fn of(lab: &'lab Lab, launch: &Launch) -> Self {
        let node = |guest| Node::new(lab, guest, launch.clone());
        Self {
            nodes: lab.guests().iter().map(node).collect(),
        }
    }

    /// Starts every node and waits until they are one ring.
    pub fn form(lab: &'lab Lab, config: Config) -> Result<Self> {
        let cluster = Self::new(lab, config)?;
        cluster.start_all()?;
        Ok(cluster)
    }

    /// Starts every node and waits until they are one ring.
    pub fn start_all(&self) -> Result<Ring> {
        self.nodes.iter().try_for_each(Node::start)?;
        self.expect_ring(&self.numbers())
    }

    /// Gives `members` this configuration, and has node 1's ring reload it.
    pub fn reload(&self, members: &[u8], config: &Config) -> Result<()> {
        self.ask(members, |node| node.write_config(config))?;
        self.node(1).run("corosync-cfgtool -R").map(drop)
    }

    /// The numbers of all nodes.
    pub fn numbers(&self) -> Vec<u8> {
        self.nodes.iter().map(Node::number).collect()
    }

    /// Gives every node the same authkey.
    pub fn install_key(&self) -> Result<()> {
        self.nodes.iter().try_for_each(|node| node.install_key(1))
    }

    /// A node by its guest's number, from 1.
    pub fn node(&self, number: u8) -> &Node<'lab> {
        let node = self.nodes.iter().find(|node| node.number() == number);
        node.expect("the cluster has no such node")
    }

    pub fn nodes(&self) -> &[Node<'lab>] {
        &self.nodes
    }

    /// Like [`wait::until`], but fails at once if a daemon or client that should run has ended.
    pub fn wait_until<T>(
        &self,
        what: &str,
        mut check: impl FnMut() -> Result<Check<T>>,
    ) -> Result<T> {
        wait::until(what, || {
            self.nodes.iter().try_for_each(Node::ensure_alive)?;
            check()
        })
    }

    /// Asks something of each of the numbered nodes.
    pub fn ask<T>(&self, numbers: &[u8], ask: impl Fn(&Node<'lab>) -> Result<T>) -> Result<Vec<T>> {
        numbers
            .iter()
            .map(|&number| ask(self.node(number)))
            .collect()
    }
}
