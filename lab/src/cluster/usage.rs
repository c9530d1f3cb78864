//! What a daemon takes of its guest, as `/proc` tells it.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Cluster, Node, Transport};

/// The host's own heap moves by less than this when nothing leaks.
const HEAP_NOISE_KIB: u64 = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub descriptors: u64,
    pub heap_kib: u64,
    pub pinned_kib: u64,
    /// How often any of its threads has slept and been woken.
    pub wake_ups: u64,
    /// The CPU time of all its threads, in user space and in the kernel.
    pub cpu_nanoseconds: u64,
    uptime_seconds: f64,
}

impl Node<'_> {
    pub fn usage(&self) -> Result<Usage> {
        let text = self.guest().run(&format!(
            "cd /proc/{}; set -- fd/*; echo Descriptors: $#
             read up _ </proc/uptime; echo Uptime: $up
             busybox awk '{{ n += $1 }} END {{ printf \"Running: %.0f\\n\", n }}' task/*/schedstat
             busybox awk '/^voluntary/ {{ n += $2 }} END {{ print \"Sleeps:\", n }}' task/*/status
             exec cat status",
            self.pid()?
        ))?;
        let field = |name: &str| {
            let value = text
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
            number.with_context(|| format!("no {name} in {text}"))
        };
        let whole = |name| field(name).map(|number: f64| number as u64);
        Ok(Usage {
            descriptors: whole("Descriptors")?,
            heap_kib: whole("RssAnon")?,
            pinned_kib: whole("VmPin")?,
            wake_ups: whole("Sleeps")?,
            cpu_nanoseconds: whole("Running")?,
            uptime_seconds: field("Uptime")?,
        })
    }
}

impl Cluster<'_> {
    /// Counts each daemon's wake-ups over `time`, after a pause in which Totem starts to hold the
    /// token.
    pub fn idle_wake_ups_per_second(&self, time: Duration) -> Result<Vec<f64>> {
        // knet is busier until it has probed the path's MTU.
        if self.node(1).launch().config.transport() == Transport::Knet {
            self.expect_knet_mtu_probed()?;
        }
        thread::sleep(Duration::from_secs(2));
        let before = self.ask(&self.numbers(), Node::usage)?;
        thread::sleep(time);
        let after = self.ask(&self.numbers(), Node::usage)?;
        let rate = |(after, before)| Usage::wake_ups_per_second_since(after, before);
        Ok(after.iter().zip(&before).map(rate).collect())
    }
}

impl Usage {
    pub fn wake_ups_per_second_since(&self, before: &Self) -> f64 {
        (self.wake_ups - before.wake_ups) as f64 / (self.uptime_seconds - before.uptime_seconds)
    }

    pub fn cpu_percent_since(&self, before: &Self) -> f64 {
        1e-7 * (self.cpu_nanoseconds as f64 - before.cpu_nanoseconds as f64)
            / (self.uptime_seconds - before.uptime_seconds)
    }

    pub fn growth_kib_since(&self, before: &Self) -> f64 {
        (self.heap_kib + self.pinned_kib) as f64 - (before.heap_kib + before.pinned_kib) as f64
    }

    /// Fails if descriptors, heap or pinned memory have grown.
    pub fn expect_flat_since(&self, before: &Self) -> Result<()> {
        ensure!(
            self.descriptors <= before.descriptors
                && self.pinned_kib <= before.pinned_kib
                && self.heap_kib <= before.heap_kib + HEAP_NOISE_KIB,
            "the daemon has grown from {before:?} to {self:?}"
        );
        Ok(())
    }
}
