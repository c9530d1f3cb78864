//! Takes one loaded ring of three through several faults, with a repair after each.
//!
//! A fault that is handled badly fails the scenario only at its end. So one run shows all of them,
//! and a transport that does badly still gives every figure.

use std::time::Duration;

use anyhow::{Result, ensure};
use totemiba_lab::{Cluster, Counter, Fault, Lab, Load, Node, Ring, figure};

pub const ALL: &[u8] = &[1, 2, 3];
const MAJORITY: &[u8] = &[1, 2];
/// Of a ring of three, by corosync's defaults.
pub const TOKEN_TIMEOUT: Duration = Duration::from_millis(3650);
/// What it may take to go on without a node: the token and consensus timeouts, and a second.
pub const NEW_RING: Duration = Duration::from_millis(3650 + 4380 + 1000);
/// A ring that a fault has stopped has changed its membership by then.
const WATCH: Duration = Duration::from_secs(9);

#[must_use = "only `finish` fails the scenario"]
pub struct Trials<'a> {
    lab: &'a Lab,
    cluster: &'a Cluster<'a>,
    failures: Vec<String>,
}

impl<'a> Trials<'a> {
    pub fn under(load: Load, lab: &'a Lab, cluster: &'a Cluster<'a>) -> Result<Self> {
        cluster.start_load(ALL, load)?;
        Ok(Self {
            lab,
            cluster,
            failures: Vec::new(),
        })
    }

    /// Expects no gap as long as `limit` and no new membership, under `fault` or at its repair.
    /// `meanwhile` runs before the repair, if all has gone well so far.
    pub fn ride_out(
        &mut self,
        name: &str,
        limit: Duration,
        fault: impl FnOnce() -> Result<()>,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (lab, cluster) = (self.lab, self.cluster);
        let ring = self.expect_whole_ring()?;
        let changes = || cluster.ask(ALL, Node::membership_changes);
        let before = changes()?;

        cluster.ask(ALL, Node::mark)?;
        fault()?;
        lab.endure(WATCH);
        let gaps = cluster.ask(ALL, |node| Ok(node.report()?.longest_gap))?;
        let gap = gaps.into_iter().max().unwrap_or_default();
        let new_rings = changes()?
            .into_iter()
            .zip(before)
            .map(|(now, was)| now - was);
        let new_rings = new_rings.max().unwrap_or_default() as f64;
        figure::time(&format!("{name}: longest gap"), gap)?;
        figure::record(&format!("{name}: new memberships"), new_rings, "rings")?;

        let verdict = (|| {
            ensure!(gap < limit, "nothing was delivered for {gap:?}");
            cluster.expect_unchanged(&ring)?;
            cluster.expect_delivery(ALL, ALL, 10)?;
            // knet sends nothing that a multicast fault could strike.
            if cluster.node(1).has_counters() {
                lab.expect_drops(0)?;
            }
            meanwhile()?;
            lab.heal()?;
            cluster.expect_delivery(ALL, ALL, 10)?;
            cluster.expect_unchanged(&ring)
        })();
        self.note(name, verdict)
    }

    /// Expects nodes 1 and 2 to go on in time and in one step, and to stay so while `fault` lasts.
    /// `lasting` is injected again with the repair.
    pub fn leave_node_3_behind(
        &mut self,
        name: &str,
        fault: Fault,
        lasting: Option<Fault>,
    ) -> Result<()> {
        let (lab, cluster) = (self.lab, self.cluster);
        self.expect_whole_ring()?;
        let verdict = (|| {
            let cost = cluster.cost(MAJORITY, || {
                lab.inject(fault)?;
                cluster.expect_ring(MAJORITY).map(drop)
            })?;
            let gap = cost.longest_gap;
            figure::time(&format!("{name}: the others' longest gap"), gap)?;
            ensure!(gap < NEW_RING, "nothing was delivered for {gap:?}");
            // Node 3 may still send, and must not draw the others into more membership rounds.
            cost.counts.expect_each(Counter::Memberships, 1..=1)?;
            cost.counts.expect_each(Counter::LostCommitTokens, 0..=0)?;
            let pair = cluster.expect_ring(MAJORITY)?;
            lab.endure(WATCH);
            cluster.expect_unchanged(&pair)
        })();
        self.note(name, verdict)?;
        lasting.map_or(Ok(()), |fault| lab.inject(fault))
    }

    /// Expects all that was sent to have arrived in one order, and reports what has gone wrong.
    pub fn finish(self) -> Result<()> {
        ensure!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        self.expect_whole_ring()?;
        self.cluster.stop_load(ALL).map(drop)
    }

    fn expect_whole_ring(&self) -> Result<Ring> {
        self.cluster.expect_ring(ALL)?;
        self.cluster.expect_delivery(ALL, ALL, 10)?;
        self.cluster.expect_ring(ALL)
    }

    fn note(&mut self, name: &str, verdict: Result<()>) -> Result<()> {
        if let Err(error) = verdict {
            println!("{name}: {error:#}");
            self.failures.push(format!("{name}: {error:#}"));
        }
        self.lab.heal()
    }
}
