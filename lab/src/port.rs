//! A guest's port on one fabric.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;

use crate::machine::monitor;
use crate::network::{Link, PREFIX_LENGTH};

#[derive(Clone, Copy)]
pub struct Port<'guest> {
    pub(crate) link: Link,
    pub(crate) guest_dir: &'guest Path,
}

impl Port<'_> {
    /// The network interface in the guest.
    pub fn interface(self) -> String {
        format!("eth{}", self.link.fabric)
    }

    /// The Soft-RoCE device in the guest.
    pub fn device(self) -> String {
        format!("rxe{}", self.link.fabric)
    }

    pub fn address(self) -> Ipv4Addr {
        self.link.address()
    }

    /// The address as `ip address` takes it.
    pub fn address_with_prefix(self) -> String {
        format!("{}/{PREFIX_LENGTH}", self.address())
    }

    /// The guest loses carrier, and no frame passes either way.
    pub fn pull_cable(self) -> Result<()> {
        self.set_link(false)
    }

    pub fn plug_cable(self) -> Result<()> {
        self.set_link(true)
    }

    /// From now on, writes every frame through this port to the returned pcap file.
    pub fn capture(self) -> Result<PathBuf> {
        let file = format!("{}.pcap", self.interface());
        let tap = self.link.tap();
        let filter = json!({
            "qom-type": "filter-dump", "id": format!("capture-{tap}"), "netdev": tap, "file": file,
        });
        monitor::execute(self.guest_dir, "object-add", filter)?;
        Ok(self.guest_dir.join(file))
    }

    fn set_link(self, up: bool) -> Result<()> {
        let arguments = json!({ "name": self.link.tap(), "up": up });
        monitor::execute(self.guest_dir, "set_link", arguments)
    }
}
