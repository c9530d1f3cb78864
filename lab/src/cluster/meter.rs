//! Our end of `guest/cpg_bench.c`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Cluster, Node, client};
use crate::dialogue::{Dialogue, Machine};
use crate::shell::quote;
use crate::{Fault, Lab};

/// The load runs for this long for each node before a measurement, until the ring is full.
const LEAD: Duration = Duration::from_millis(20);
/// The load runs for this long after a measurement, since the nodes start apart.
const TAIL: Duration = Duration::from_millis(40);

/// Long beside the time that it takes to halt a guest, and short beside changes in the machine's speed.
const SLICE: Duration = Duration::from_millis(100);

/// A benchmark client on each node of a ring.
pub struct Meter {
    clients: Vec<Box<dyn Dialogue>>,
}

/// What one node saw. Latencies are those of its own messages, from sending to delivery.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Reading {
    /// Messages delivered, from all senders.
    pub per_second: f64,
    /// All that were delivered, also before and after the measurement.
    pub total: u32,
    pub median_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    members: usize,
}

impl Meter {
    pub fn start(lab: &Lab, cluster: &Cluster, members: &[u8]) -> Result<Self> {
        let clients = cluster.ask(members, |node: &Node| {
            let install = node.launch().install;
            let program = quote(client::compile(lab, &install, &["cpg_bench.c"], "cpg")?);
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
        self.begin(bytes, in_flight, in_flight, time)?;
        self.finish()
    }

    /// The fault ends with the measurement, as the last messages might never get through it.
    pub fn saturate_under(
        &self,
        lab: &Lab,
        fault: Fault,
        bytes: usize,
        in_flight: u32,
        time: Duration,
    ) -> Result<Reading> {
        lab.inject(fault)?;
        self.begin(bytes, in_flight, in_flight, time)?;
        lab.endure(self.lead() + time + TAIL);
        lab.heal()?;
        self.finish()
    }

    /// Saturates the rings of halted labs, which run in alternate slices of time. Each measures by its
    /// own clock, which stands still between its slices, so a machine whose speed drifts slows all alike.
    pub fn saturate_in_slices(
        rings: &[(&Lab, &Self)],
        bytes: usize,
        in_flight: u32,
        time: Duration,
    ) -> Result<Vec<Reading>> {
        let length = rings[0].1.lead() + time;
        for slice in 0..length.div_duration_f64(SLICE).ceil() as u32 {
            for (lab, meter) in rings {
                lab.running(|| {
                    if slice == 0 {
                        meter.begin(bytes, in_flight, in_flight, time)?;
                    }
                    lab.endure(SLICE);
                    Ok(())
                })?;
            }
        }
        let finish = |(lab, meter): &(&Lab, &Self)| lab.running(|| meter.finish());
        rings.iter().map(finish).collect()
    }

    /// One node sends one message at a time.
    pub fn ping(&self, bytes: usize, time: Duration) -> Result<Reading> {
        self.begin(bytes, 1, 0, time)?;
        self.finish()
    }

    fn lead(&self) -> Duration {
        LEAD * self.clients.len() as u32
    }

    fn begin(&self, bytes: usize, last: u32, others: u32, time: Duration) -> Result<()> {
        let count = self.clients.len();
        let [lead, ms, tail] = [self.lead(), time, TAIL].map(|time| time.as_millis());
        for (number, client) in (1..).zip(&self.clients) {
            let in_flight = if number == count { last } else { others };
            client.say(&format!("run {bytes} {in_flight} {lead} {ms} {tail}"))?;
        }
        Ok(())
    }

    /// The reading is the last node's.
    fn finish(&self) -> Result<Reading> {
        let count = self.clients.len();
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
