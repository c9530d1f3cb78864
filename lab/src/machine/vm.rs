//! One running QEMU, which serves as a guest of one lab after another.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::json;

use super::agent::Agent;
use super::monitor::Monitor;
use super::qemu::{CONSOLE_DEVICE, CONSOLE_LOG, Template};
use crate::mutex::lock;
use crate::network::{self, Link};
use crate::sandbox::Sandbox;

pub struct Vm {
    number: u8,
    pub agent: Arc<Agent>,
    monitor: Monitor,
    /// QEMU's names for the packet captures that are running.
    captures: Mutex<Vec<String>>,
}

impl Vm {
    /// Boots guest `number`, with its logs in `dir`.
    pub fn boot(sandbox: &Sandbox, template: &Template, number: u8, dir: &Path) -> Result<Self> {
        let links = Vec::from_iter(Link::all_of(number));
        network::add_taps(sandbox, &links)?;
        let agent = Agent::attach(template.launch(sandbox, dir, &links)?, dir)?;
        agent.wait_until_ready()?;
        Ok(Self {
            number,
            agent: Arc::new(agent),
            monitor: Monitor::connect(dir)?,
            captures: Mutex::default(),
        })
    }

    /// Resumes a paused guest and puts it back as it was after its boot, with its kernel's messages
    /// now in `dir`. `guest/init` does the guest's part, and checks the result.
    pub fn reset(&self, dir: &Path) -> Result<()> {
        let console = dir.join(CONSOLE_LOG);
        let backend = json!({ "type": "file", "data": { "out": console } });
        let change = json!({ "id": CONSOLE_DEVICE, "backend": backend });
        self.monitor.execute("chardev-change", change)?;
        let mut captures = lock(&self.captures);
        for id in captures.drain(..) {
            self.monitor.execute("object-del", json!({ "id": id }))?;
        }
        Link::all_of(self.number).try_for_each(|link| self.set_carrier(link, true))?;
        self.resume()?;
        self.agent.restart(console)
    }

    /// Stops the guest's CPU and clock.
    pub fn pause(&self) -> Result<()> {
        self.monitor.execute("stop", json!({}))
    }

    pub fn resume(&self) -> Result<()> {
        self.monitor.execute("cont", json!({}))
    }

    pub fn set_carrier(&self, link: Link, up: bool) -> Result<()> {
        let arguments = json!({ "name": link.tap(), "up": up });
        self.monitor.execute("set_link", arguments)
    }

    /// Writes every frame on `link` to the pcap file `file`, until the next reset.
    pub fn capture(&self, link: Link, file: &Path) -> Result<()> {
        let (tap, id) = (link.tap(), format!("capture-{}", link.tap()));
        let filter = json!({ "qom-type": "filter-dump", "id": id, "netdev": tap, "file": file });
        self.monitor.execute("object-add", filter)?;
        let mut captures = lock(&self.captures);
        captures.push(id);
        Ok(())
    }
}
