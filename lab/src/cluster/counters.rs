//! What a fault costs a ring, in Totem's and the transport's own counters.
//!
//! Scenarios assert on these counts, because a time would depend on how busy the machine is.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeBounds;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Cluster, Family, Node, Transport};
use crate::Process;

/// A statistic of one daemon. Those of the transport are path 0's unless they name a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// Rings that it has entered, even with the same members as before.
    Memberships,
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
    const ALL: [Self; 7] = [
        Self::Memberships,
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
    /// A daemon's heap keeps a buffer of the IPC connection that reads them. So compare two
    /// readings of [`Node::usage`] only if no count starts or ends between them.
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
        let readers = self.ask(&members, Node::start_reading_counters)?;
        let read = |(&number, reader): (&u8, Process)| Ok((number, parse(&reader.wait()?.stdout)));
        let counts: Result<_> = members.iter().zip(readers).map(read).collect();
        counts.map(Counts)
    }
}

impl Node<'_> {
    /// Whether it is corosync 3 on our transport.
    pub fn has_counters(&self) -> bool {
        let launch = self.launch();
        launch.install.family() == Family::V3 && launch.config.transport() == Transport::Iba
    }

    fn start_reading_counters(&self) -> Result<Process> {
        let keys = Counter::ALL.map(Counter::key).join(" ");
        let environment = self.launch().install.environment();
        let script = format!("{environment}\nexec corosync-cmapctl -m stats -g {keys}");
        self.guest().spawn("commands", &script)
    }
}

/// Reads lines such as `stats.srp.mcast_retx (u64) = 3`. A ring with one path has none for path 1.
fn parse(listing: &str) -> BTreeMap<Counter, u64> {
    let find = |counter: Counter| {
        let start = counter.key() + " ";
        let line = listing.lines().find(|line| line.starts_with(&start))?;
        Some((counter, line.rsplit(' ').next()?.parse().ok()?))
    };
    Counter::ALL.into_iter().filter_map(find).collect()
}
