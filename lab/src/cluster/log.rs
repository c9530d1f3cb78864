//! Expectations about a daemon's log.

use anyhow::{Result, bail};

use super::{Cluster, Node};
use crate::process::{Process, tail};
use crate::wait::{self, Check};

impl Node<'_> {
    /// What the daemon has logged since it was last started.
    pub fn log(&self) -> Result<String> {
        self.with_daemon(Process::stdout)
    }

    /// How many of its lines contain `text`.
    pub fn times_logged(&self, text: &str) -> Result<usize> {
        Ok(self
            .log()?
            .lines()
            .filter(|line| line.contains(text))
            .count())
    }

    /// Waits until the daemon has logged a line that contains `text`, and returns the line.
    pub fn expect_log(&self, text: &str) -> Result<String> {
        self.expect_nth_log(1, text)
    }

    /// As [`Self::expect_log`], for the `n`th such line, counted from 1.
    pub fn expect_nth_log(&self, n: usize, text: &str) -> Result<String> {
        let what = format!(
            "{} to log {text:?} (line {n} of its kind)",
            self.guest().name()
        );
        wait::until(&what, || {
            let ended = self.with_daemon(Process::status)?;
            let log = self.log()?;
            match (
                log.lines().filter(|line| line.contains(text)).nth(n - 1),
                ended,
            ) {
                (Some(line), _) => Ok(Check::Done(line.to_owned())),
                (None, Some(status)) => bail!("corosync ended with {status}\n{}", tail(&log)),
                (None, None) => Ok(Check::Pending(format!("\n{}", tail(&log)))),
            }
        })
    }

    /// Does `action`, then waits for a line with `text` that was not there before.
    pub fn expect_log_after(
        &self,
        text: &str,
        action: impl FnOnce() -> Result<()>,
    ) -> Result<String> {
        let before = self.times_logged(text)?;
        action()?;
        self.expect_nth_log(before + 1, text)
    }
}

impl Cluster<'_> {
    /// Waits until the last word of every node on each path is that it is armed, and path 0
    /// carries the ring.
    pub fn expect_both_paths_armed(&self) -> Result<()> {
        let is_ready = |log: &str| {
            let later = |good: &str, bad: &str| log.rfind(good) > log.rfind(bad);
            later("path 0: armed", "path 0: failed")
                && later("path 1: armed", "path 1: failed")
                && !later("path 1: now carries", "path 0: now carries")
        };
        let what = "both paths to be armed on every node";
        self.wait_for_logs(what, &self.numbers(), is_ready)
    }

    /// Waits until knet has probed the path MTU since the last peer joined. Each join resets it to
    /// small datagrams.
    pub fn expect_knet_mtu_probed(&self) -> Result<()> {
        let is_ready =
            |log: &str| log.rfind("Global data MTU changed") > log.rfind("Resetting MTU");
        self.wait_for_logs("knet to probe its MTU", &self.numbers(), is_ready)
    }

    /// Waits until the whole log of each of these nodes satisfies `is_ready`.
    pub(super) fn wait_for_logs(
        &self,
        what: &str,
        members: &[u8],
        is_ready: impl Fn(&str) -> bool,
    ) -> Result<()> {
        self.wait_until(what, || {
            let logs = self.ask(members, Node::log)?;
            Ok(match logs.iter().find(|log| !is_ready(log)) {
                Some(log) => Check::Pending(format!("\n{}", tail(log))),
                None => Check::Done(()),
            })
        })
    }
}
