//! A guest's port on one fabric.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use anyhow::Result;

use crate::network::{Link, PREFIX_LENGTH};
use crate::{Guest, LinkLayer};

#[derive(Clone, Copy)]
pub struct Port<'guest> {
    pub(crate) link: Link,
    pub(crate) guest: &'guest Guest,
}

impl Port<'_> {
    /// The network interface in the guest.
    pub fn interface(self) -> String {
        match self.guest.switch(self.link.fabric) {
            None => self.link.ethernet(),
            Some(_) => format!("ib{}", self.link.fabric),
        }
    }

    /// The RDMA device in the guest.
    pub fn device(self) -> String {
        match self.guest.link_layer() {
            LinkLayer::Roce => format!("rxe{}", self.link.fabric),
            LinkLayer::InfiniBand => "softib0".to_owned(),
        }
    }

    /// The port's number on its RDMA device, from 1.
    pub fn number(self) -> u8 {
        match self.guest.link_layer() {
            LinkLayer::Roce => 1,
            LinkLayer::InfiniBand => self.link.fabric + 1,
        }
    }

    /// The port's GUID, as an InfiniBand partition file spells it.
    pub fn guid(self) -> String {
        format!("{:#x}", self.link.port_guid())
    }

    /// The port's IPv6 address. On RoCE it needs [`Self::add_ipv6_address`].
    pub fn ipv6_address(self) -> Ipv6Addr {
        self.link.ipv6_address()
    }

    pub fn address(self) -> Ipv4Addr {
        self.link.address()
    }

    /// The address as `ip address` takes it.
    pub fn address_with_prefix(self) -> String {
        format!("{}/{PREFIX_LENGTH}", self.address())
    }

    pub fn add_ipv6_address(self) -> Result<()> {
        let (address, interface) = (self.ipv6_address(), self.interface());
        let command = format!("ip address add {address}/64 dev {interface} nodad");
        self.guest.run(&command).map(drop)
    }

    /// Takes the guest's other ports down, and reaches their fabrics through the lab's router.
    /// The port must have both its addresses.
    pub fn route_everything(self) -> Result<()> {
        let is_other = |port: &Port| port.link.fabric != self.link.fabric;
        let others = self.guest.ports().filter(is_other);
        let mut script = Vec::from_iter(others.map(|port| {
            format!(
                "ip address flush dev {0}; ip link set {0} down",
                port.interface()
            )
        }));
        let router = Link::of_router(self.link.fabric);
        script.push(format!("ip route add default via {}", router.address()));
        script.push(format!(
            "ip route add default via {}",
            router.ipv6_address()
        ));
        self.guest.run(&script.join("\n")).map(drop)
    }

    /// The guest loses carrier, and no frame passes either way.
    pub fn pull_cable(self) -> Result<()> {
        self.set_link(false)
    }

    pub fn plug_cable(self) -> Result<()> {
        self.set_link(true)
    }

    /// Makes the IPoIB child interface of a partition, and moves the IPv4 address there.
    pub fn move_to_partition(self, pkey: u16) -> Result<()> {
        let (parent, address) = (self.interface(), self.address_with_prefix());
        let child = format!("{parent}.{pkey:04x}");
        let script = format!(
            "ip link add link {parent} name {child} up type ipoib pkey {pkey:#x}
            ip address del {address} dev {parent}
            ip address add {address} dev {child}"
        );
        self.guest.run(&script).map(drop)
    }

    /// From now on, writes every frame through this port to the returned pcap file.
    pub fn capture(self) -> Result<PathBuf> {
        let file = self.guest.dir().join(format!("{}.pcap", self.interface()));
        self.guest.vm.capture(self.link, &file)?;
        Ok(file)
    }

    fn set_link(self, up: bool) -> Result<()> {
        if let Some(switch) = self.guest.switch(self.link.fabric) {
            let verb = if up { "plug" } else { "pull" };
            return switch
                .command(&format!("{verb} {}", self.link.guest))
                .map(drop);
        }
        self.guest.vm.set_carrier(self.link, up)
    }
}
