//! What a fault costs a ring, in Totem's and the transport's own counters.
//!
//! Scenarios assert on these counts, because a time would depend on how busy the machine is.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Cluster, Family, Node, Transport, client};
use crate::dialogue::Machine;
use crate::shell::quote;

/// A statistic of one daemon. Those of the transport are path 0's unless they name a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// Rings that it has entered, even with the same members as before.
    Memberships,
    /// Membership rounds that have failed because the commit token did not come back.
    LostCommitTokens,
    /// Messages that it has sent again, because another node lacked them.
    Retransmits,
    /// Regular tokens that it has received.
    Tokens,
    /// Joins of the multicast group after the first.
    Rejoins,
    /// Frames that it has dropped because it had no address handle or no active port.
    Unroutable,
    /// Datagrams that it has sent on this path.
    DatagramsSent(u8),
}

impl Counter {
    const ALL: [Self; 8] = [
        Self::Memberships,
        Self::LostCommitTokens,
        Self::Retransmits,
        Self::Tokens,
        Self::Rejoins,
        Self::Unroutable,
        Self::DatagramsSent(0),
        Self::DatagramsSent(1),
    ];

    fn key(self) -> String {
        match self {
            Self::Memberships => "stats.srp.operational_entered".into(),
            Self::LostCommitTokens => "stats.srp.commit_token_lost".into(),
            Self::Retransmits => "stats.srp.mcast_retx".into(),
            Self::Tokens => "stats.srp.orf_token_rx".into(),
            Self::Rejoins => "stats.iba.link0.rejoins".into(),
            Self::Unroutable => "stats.iba.link0.drops.no_route".into(),
            Self::DatagramsSent(path) => format!("stats.iba.link{path}.frames_sent"),
        }
    }
}

/// Some nodes' counters, or the growth of those counters.
///
/// Only corosync 3 on our transport has them. It is empty for the other transports, which
/// `cargo xtask bench` runs through the same scenarios for their figures alone.
#[derive(Clone, Debug)]
pub struct Counts(BTreeMap<u8, BTreeMap<Counter, u64>>);

impl Counts {
    /// Fails unless `counter` is within `range` on every node.
    pub fn expect_each(
        &self,
        counter: Counter,
        range: impl RangeBounds<u64> + Debug,
    ) -> Result<()> {
        let values = self.values(counter)?;
        ensure!(
            values.iter().all(|value| range.contains(value)),
            "{counter:?} must be in {range:?} on each node, but is {values:?}"
        );
        Ok(())
    }

    /// Fails if `counter` is zero on every node.
    pub fn expect_some(&self, counter: Counter) -> Result<()> {
        let values = self.values(counter)?;
        ensure!(
            values.is_empty() || values.iter().any(|&value| value > 0),
            "no node has counted any {counter:?}"
        );
        Ok(())
    }

    /// One value for each node, in the order of their numbers.
    pub fn values(&self, counter: Counter) -> Result<Vec<u64>> {
        let of_node = |counts: &BTreeMap<_, _>| counts.get(&counter).copied();
        let values: Option<_> = self.0.values().map(of_node).collect();
        values.with_context(|| format!("a daemon has no statistic {}", counter.key()))
    }
}

/// What an action cost the nodes that were watched.
pub struct Cost {
    /// The longest time for which one of them had no delivery.
    pub longest_gap: Duration,
    pub counts: Counts,
}

impl Cluster<'_> {
    /// Does `action`, and returns how far the counters of these nodes have grown meanwhile.
    ///
    /// The first count opens an IPC connection to each daemon, which shows in [`Node::usage`].
    pub fn count(&self, members: &[u8], action: impl FnOnce() -> Result<()>) -> Result<Counts> {
        let before = self.read_counters(members)?;
        action()?;
        let mut growth = self.read_counters(members)?;
        for (node, counts) in &mut growth.0 {
            for (counter, value) in counts {
                *value -= before.0[node][counter];
            }
        }
        println!("{growth:?}");
        Ok(growth)
    }

    /// Does as both [`Self::longest_gap`] and [`Self::count`].
    pub fn cost(&self, members: &[u8], action: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let mut longest_gap = Duration::ZERO;
        let counts = self.count(members, || {
            longest_gap = self.longest_gap(members, action)?;
            Ok(())
        })?;
        Ok(Cost {
            longest_gap,
            counts,
        })
    }

    fn read_counters(&self, members: &[u8]) -> Result<Counts> {
        let mut members = members.to_vec();
        members.retain(|&number| self.node(number).has_counters());
        // All are asked before any is heard, so that they read at nearly the same moment.
        self.ask(&members, Node::request_counters)?;
        let counts = self.ask(&members, Node::receive_counters)?;
        Ok(Counts(members.into_iter().zip(counts).collect()))
    }
}

impl Node<'_> {
    /// Whether it is corosync 3 on our transport.
    pub fn has_counters(&self) -> bool {
        let launch = self.launch();
        launch.install.family() == Family::V3 && launch.config.transport() == Transport::Iba
    }

    fn request_counters(&self) -> Result<()> {
        let reader = match self.stats_reader.take() {
            Some(reader) => reader,
            None => {
                let install = self.launch().install;
                let program = client::compile(self.lab, &install, &["stats_reader.c"], "cmap")?;
                let script = format!("{}\nexec {}", install.environment(), quote(program));
                self.guest().start("counters", &script)?
            }
        };
        reader.say(&Counter::ALL.map(Counter::key).join(" "))?;
        self.stats_reader.replace(Some(reader));
        Ok(())
    }

    /// A ring with one path has no counters for path 1.
    fn receive_counters(&self) -> Result<BTreeMap<Counter, u64>> {
        let reader = self.stats_reader.borrow();
        let values: Vec<Option<u64>> = reader.as_ref().context("nothing was asked")?.hear_json()?;
        let present = |(counter, value): (_, Option<_>)| Some((counter, value?));
        Ok(Counter::ALL
            .into_iter()
            .zip(values)
            .filter_map(present)
            .collect())
    }
}
