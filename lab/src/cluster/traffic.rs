//! Expectations about CPG traffic.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::{Cluster, Count, Load, Node, Report};
use crate::wait::Check;

/// A report costs an emulated guest real time, so they are not asked for back to back.
const REPORT_INTERVAL: Duration = Duration::from_millis(200);

impl Cluster<'_> {
    /// Each of these nodes sends a finite `load`. Expects all of them to receive all of it,
    /// intact and in the same order. They must be in one ring, and idle.
    pub fn exchange(&self, members: &[u8], load: Load) -> Result<Vec<Report>> {
        ensure!(load.is_finite(), "an exchange needs a load that ends");
        let before = self.ask(members, Node::mark)?;
        self.ask(members, |node| node.send(load))?;
        let after = self.expect_drained(members)?;

        for (at, &sender) in members.iter().enumerate() {
            let sent = after[at].sent - before[at].sent;
            ensure!(
                sent.messages == load.count,
                "node {sender} sent only {sent}"
            );
            for (at, receiver) in members.iter().enumerate() {
                let received = after[at].received_from(sender) - before[at].received_from(sender);
                ensure!(
                    received == sent,
                    "node {sender} sent {sent}, but node {receiver} received {received}"
                );
            }
        }
        Ok(after)
    }

    /// Starts `load` on each of these nodes, and returns at once.
    pub fn start_load(&self, senders: &[u8], load: Load) -> Result<()> {
        self.ask(senders, |node| node.send(load)).map(drop)
    }

    /// Has these nodes send [`Load::steady`], and waits until all of them hear each other.
    pub fn start_steady_load(&self, members: &[u8]) -> Result<()> {
        self.start_load(members, Load::steady())?;
        self.expect_delivery(members, members, 10)
    }

    /// Does `action` under the load of these nodes, waits for them to hear each other afterwards,
    /// and returns the longest time for which one of them had no delivery.
    pub fn longest_gap(
        &self,
        members: &[u8],
        action: impl FnOnce() -> Result<()>,
    ) -> Result<Duration> {
        self.ask(members, Node::mark)?;
        action()?;
        self.expect_delivery(members, members, 10)?;
        let gaps = self.ask(members, |node| Ok(node.report()?.longest_gap))?;
        Ok(gaps.into_iter().max().unwrap_or_default())
    }

    /// Stops these nodes' loads, then does as [`Self::expect_drained`].
    pub fn stop_load(&self, members: &[u8]) -> Result<Vec<Report>> {
        self.ask(members, Node::stop_sending)?;
        self.expect_drained(members)
    }

    /// Waits until each receiver has had `messages` more from each sender, all sound.
    pub fn expect_delivery(&self, senders: &[u8], receivers: &[u8], messages: u64) -> Result<()> {
        let before = self.ask(receivers, Node::report)?;
        let what = format!("{receivers:?} to receive {messages} messages from each of {senders:?}");
        self.wait_until(&what, || {
            let after = self.sound_reports(receivers)?;
            let enough = before.iter().zip(&after).all(|(before, after)| {
                senders.iter().all(|&sender| {
                    (after.received_from(sender) - before.received_from(sender)).messages
                        >= messages
                })
            });
            Ok(Check::that(enough, || describe(receivers, &after)))
        })
    }

    /// Waits until these nodes have finished sending and have delivered the same messages in the
    /// same order since their group last changed, with none corrupt, lost or out of sequence.
    pub fn expect_drained(&self, members: &[u8]) -> Result<Vec<Report>> {
        // Only a stall runs out of patience, however long the load is.
        let mut delivered = Count::default();
        loop {
            let (reports, drained) = self.wait_until("CPG traffic to move or end", || {
                let reports = self.sound_reports(members)?;
                let drained = reports.iter().all(|report| {
                    !report.busy && report.order.messages == reports[0].order.messages
                });
                let total = reports.iter().map(Report::received_in_all).sum();
                Ok(
                    if drained || std::mem::replace(&mut delivered, total) != total {
                        Check::Done((reports, drained))
                    } else {
                        Check::Pending(describe(members, &reports))
                    },
                )
            })?;
            if drained {
                ensure!(
                    reports
                        .iter()
                        .all(|report| report.order == reports[0].order),
                    "the nodes delivered in different orders: {}",
                    describe(members, &reports)
                );
                return Ok(reports);
            }
        }
    }

    fn sound_reports(&self, members: &[u8]) -> Result<Vec<Report>> {
        thread::sleep(REPORT_INTERVAL);
        let reports = self.ask(members, Node::report)?;
        ensure!(
            reports.iter().all(Report::is_sound),
            "CPG traffic was damaged: {}",
            describe(members, &reports)
        );
        Ok(reports)
    }
}

fn describe(members: &[u8], reports: &[Report]) -> String {
    let describe = |(node, report)| format!("\n  node {node}: {report:?}");
    members.iter().zip(reports).map(describe).collect()
}
