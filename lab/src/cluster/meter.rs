//! Our end of `guest/cpg_bench.c`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Cluster, Node, client};
use crate::Lab;
use crate::dialogue::{Dialogue, Machine};
use crate::shell::quote;

/// A benchmark client on each node of a ring.
pub struct Meter {
    clients: Vec<Box<dyn Dialogue>>,
}

/// What one node saw. Latencies are those of its own messages, from sending to delivery.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Reading {
    /// Messages delivered, from all senders.
    pub per_second: f64,
    pub median_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    members: usize,
}

impl Meter {
    pub fn start(lab: &Lab, cluster: &Cluster, members: &[u8]) -> Result<Self> {
        let clients = cluster.ask(members, |node: &Node| {
            let install = node.launch().install;
            let program = quote(client::compile(lab, &install, &["cpg_bench.c"])?);
            let script = format!(
                "{}\nexec {program} {}",
                install.environment(),
                members.len()
            );
            node.guest().start("cpg-bench", &script)
        })?;
        for client in &clients {
            client.hear()?;
        }
        Ok(Self { clients })
    }

    /// Every node keeps `in_flight` messages on their way.
    pub fn saturate(&self, bytes: usize, in_flight: u32, time: Duration) -> Result<Reading> {
        self.run(bytes, in_flight, in_flight, time)
    }

    /// One node sends one message at a time.
    pub fn ping(&self, bytes: usize, time: Duration) -> Result<Reading> {
        self.run(bytes, 1, 0, time)
    }

    /// The reading is the last node's.
    fn run(&self, bytes: usize, last: u32, others: u32, time: Duration) -> Result<Reading> {
        let count = self.clients.len();
        for (number, client) in (1..).zip(&self.clients) {
            let in_flight = if number == count { last } else { others };
            client.say(&format!("run {bytes} {in_flight} {}", time.as_millis()))?;
        }
        let readings: Result<Vec<Reading>> = self
            .clients
            .iter()
            .map(|client| client.hear_json())
            .collect();
        let reading = readings?[count - 1];
        ensure!(reading.members == count, "the ring fell apart");
        Ok(reading)
    }
}
