//! What all of a path's state machines share.

use super::guard::Guard;
use super::job::{Garbage, Job, Task, Worker};
use super::journal::Journal;
use super::notice::Notice;
use super::sizes::Sizes;
use super::{Config, Counters, Time};
use crate::fabric::Port;
use crate::wire::greeting::Greeting;
use crate::wire::seal::{Protection, Scope};

pub(super) struct Context<W> {
    /// With this path's own address, group and port.
    pub config: Config,
    pub sizes: Sizes,
    pub worker: W,
    pub guard: Option<Guard>,
    pub journal: Journal,
    pub counters: Counters,
    pub now: Time,
}

impl<W: Worker> Context<W> {
    /// `path` is the host's ring number, or 1 for our alternate.
    pub fn new(
        config: Config,
        sizes: Sizes,
        path: u8,
        worker: W,
        now: Time,
    ) -> Result<Self, String> {
        let guard = match (config.protection, &config.keys) {
            (Protection::Off, _) => None,
            (_, Some(keys)) => Some(Guard::new(
                keys.clone(),
                Scope {
                    port: config.port,
                    path,
                },
            )?),
            (_, None) => return Err("protection needs a key".into()),
        };
        Ok(Self {
            config,
            sizes,
            worker,
            guard,
            journal: Journal::default(),
            counters: Counters::default(),
            now,
        })
    }

    pub fn fabric(&self) -> &W::Fabric {
        self.worker.fabric()
    }

    pub fn submit(&mut self, task: Task<W::Fabric>) {
        self.worker.submit(Job(task));
    }

    /// Destroys objects off the loop, after every job that is using them.
    pub fn release(&mut self, garbage: Garbage<W::Fabric>) {
        self.submit(Task::Release(garbage));
    }

    pub fn report(&mut self, notice: Notice) {
        self.journal.report(notice, self.now);
    }

    /// The largest datagram that this node sends on the port.
    pub fn mtu(&self, port: &Port) -> u16 {
        port.mtu.min(self.config.mtu_limit)
    }

    pub fn greeting(&self, port: &Port) -> Greeting {
        Greeting {
            protection: self.config.protection,
            mtu: self.mtu(port),
        }
    }
}
