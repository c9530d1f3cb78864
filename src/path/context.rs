//! What all of a path's state machines share.

use super::job::{Garbage, Job, Task, Worker};
use crate::config::{Config, Sizes};
use crate::fabric::Port;
use crate::framing::{Protector, SessionKey};
use crate::report::{Counters, LogLimiter, Notice};
use crate::time::Time;
use crate::wire::greeting::Greeting;

pub(crate) struct Context<W> {
    /// With this path's own address, group and port.
    pub config: Config,
    pub sizes: Sizes,
    pub worker: W,
    pub protector: Option<Protector>,
    pub log: LogLimiter,
    pub counters: Counters,
    pub now: Time,
}

impl<W: Worker> Context<W> {
    pub fn new(
        config: Config,
        sizes: Sizes,
        key: Option<SessionKey>,
        worker: W,
        now: Time,
    ) -> Result<Self, String> {
        let protector = key
            .map(|key| Protector::new(key, config.port))
            .transpose()?;
        Ok(Self {
            config,
            sizes,
            worker,
            protector,
            log: LogLimiter::default(),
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
        self.log.report(notice, self.now);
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
