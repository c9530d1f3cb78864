//! corosync.conf, in the dialect of each family.

use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::Result;

use super::Family;
use crate::{Guest, Lab, LinkLayer, Port, choice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Iba,
    Knet,
    Udp,
    Udpu,
    /// knet with link 0 on the lab's Ethernet, and RDMA beside it on link 1.
    BesideKnet,
}

impl Transport {
    /// Names the transport of the scenarios that `cargo xtask bench recovery` compares.
    pub const VARIABLE: &str = "TOTEMIBA_LAB_TRANSPORT";

    /// Ours, unless [`Self::VARIABLE`] names another.
    pub fn from_env() -> Result<Self> {
        let choices = [Self::Iba, Self::Knet, Self::Udp, Self::Udpu];
        choice::from_env(Self::VARIABLE, &choices, Self::name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Iba => "iba",
            Self::Knet => "knet",
            Self::Udp => "udp",
            Self::Udpu => "udpu",
            Self::BesideKnet => "beside-knet",
        }
    }
}

/// A plain configuration that lists every guest, with corosync's own timeouts and no protection.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    transport: Transport,
    links: u8,
    listed: Option<Vec<u8>>,
    /// A guest, and the fabric of its link 0.
    moved: Option<(u8, u8)>,
    by_name: bool,
    ipv6: bool,
    edits: Vec<(String, Option<String>)>,
}

impl Config {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            links: 1 + u8::from(transport == Transport::BesideKnet),
            listed: None,
            moved: None,
            by_name: false,
            ipv6: false,
            edits: Vec::new(),
        }
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Uses the first `links` fabrics, as links on 3.x and as redundant rings before that.
    pub fn links(self, links: u8) -> Self {
        Self { links, ..self }
    }

    /// Puts only these guests in the nodelist. On 1.4 it adds a member list, which that does not need.
    pub fn listing(self, guests: &[u8]) -> Self {
        Self {
            listed: Some(guests.to_vec()),
            ..self
        }
    }

    /// Lists one guest's port on another fabric as its `ring0_addr`. Only for corosync 3.
    pub fn moving(self, guest: u8, fabric: u8) -> Self {
        Self {
            moved: Some((guest, fabric)),
            ..self
        }
    }

    /// Gives each node's host name as its `ring0_addr`.
    pub fn by_name(self) -> Self {
        Self {
            by_name: true,
            ..self
        }
    }

    /// Uses the ports' IPv6 addresses, and an IPv6 group. Only for corosync 3.
    pub fn ipv6(self) -> Self {
        Self { ipv6: true, ..self }.set("totem.ip_version", "ipv6")
    }

    /// Asks for a cipher and a hash. The nodes need a key.
    pub fn protected(self) -> Self {
        self.set("totem.secauth", "on")
    }

    /// Sets a key by its path, such as `totem.token`, in every section that the path matches.
    pub fn set(mut self, path: &str, value: impl Display) -> Self {
        self.edits.push((path.to_owned(), Some(value.to_string())));
        self
    }

    /// Leaves out a key or a whole section, such as `totem.interface.mcastaddr` or `nodelist`.
    pub fn unset(mut self, path: &str) -> Self {
        self.edits.push((path.to_owned(), None));
        self
    }

    pub(super) fn render(&self, family: Family, lab: &Lab, guest: &Guest) -> String {
        let mut file = Section::default();
        file.add("totem", self.totem(family, lab, guest));
        if family != Family::V1 {
            file.add("nodelist", self.nodelist(lab));
            file.set("quorum.provider", "corosync_votequorum");
        }
        if family == Family::V3 && guest.link_layer() == LinkLayer::InfiniBand {
            // On a guest's only CPU, a real-time daemon would starve OpenSM.
            file.set("system.sched_rr", "no");
        }
        file.set("logging.to_stderr", "yes");
        file.set("logging.to_syslog", "no");
        file.set(
            "logging.timestamp",
            if family == Family::V3 { "hires" } else { "on" },
        );
        for (path, value) in &self.edits {
            match value {
                Some(value) => file.set(path, value),
                None => file.unset(path),
            }
        }
        file.text("")
    }

    fn totem(&self, family: Family, lab: &Lab, guest: &Guest) -> Section {
        let mut totem = Section::default();
        totem.set("version", 2);
        if self.transport == Transport::BesideKnet {
            totem.set("transport", "knet");
            totem.set("iba_link", 1);
        } else {
            totem.set("transport", self.transport.name());
        }
        if family == Family::V1 {
            totem.set("nodeid", guest.number());
        } else {
            totem.set("cluster_name", "lab");
        }
        if family != Family::V3 {
            totem.set("secauth", "off");
            if self.links > 1 {
                totem.set("rrp_mode", "passive");
            }
        }
        for link in 0..self.links {
            totem.add("interface", self.interface(family, lab, guest, link));
        }
        totem
    }

    fn interface(&self, family: Family, lab: &Lab, guest: &Guest, link: u8) -> Section {
        let mut interface = Section::default();
        if family == Family::V3 {
            interface.set("linknumber", link);
        } else {
            let [a, b, c, _] = guest.port(link).address().octets();
            interface.set("ringnumber", link);
            interface.set("bindnetaddr", Ipv4Addr::new(a, b, c, 0));
        }
        if matches!(self.transport, Transport::Iba | Transport::Udp) {
            interface.set("mcastaddr", self.group(link));
        }
        interface.set("mcastport", 5405 + 2 * u16::from(link));
        if family == Family::V1 && (self.transport == Transport::Udpu || self.listed.is_some()) {
            for peer in self.listed_guests(lab) {
                let mut member = Section::default();
                member.set("memberaddr", peer.port(link).address());
                interface.add("member", member);
            }
        }
        interface
    }

    fn group(&self, link: u8) -> IpAddr {
        if self.ipv6 {
            Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0x77, link.into(), 1).into()
        } else {
            Ipv4Addr::new(239, 77, link, 1).into()
        }
    }

    fn address(&self, port: Port) -> IpAddr {
        if self.ipv6 {
            port.ipv6_address().into()
        } else {
            port.address().into()
        }
    }

    fn listed_guests<'a>(&self, lab: &'a Lab) -> impl Iterator<Item = &'a Guest> {
        lab.guests().iter().filter(|guest| {
            let listed = self.listed.as_ref();
            listed.is_none_or(|listed| listed.contains(&guest.number()))
        })
    }

    fn nodelist(&self, lab: &Lab) -> Section {
        let mut nodelist = Section::default();
        for guest in self.listed_guests(lab) {
            let mut node = Section::default();
            node.set("name", guest.name());
            node.set("nodeid", guest.number());
            for link in 0..self.links {
                let port = match (self.transport, link) {
                    (Transport::BesideKnet, 0) => guest.ethernet(),
                    (Transport::BesideKnet, _) => guest.port(0),
                    _ => guest.port(link),
                };
                node.set(&format!("ring{link}_addr"), self.address(port));
            }
            if let Some((_, fabric)) = self.moved.filter(|moved| moved.0 == guest.number()) {
                node.set("ring0_addr", self.address(guest.port(fabric)));
            }
            if self.by_name {
                node.set("ring0_addr", guest.name());
            }
            nodelist.add("node", node);
        }
        nodelist
    }
}

#[derive(Default)]
struct Section {
    keys: Vec<(String, String)>,
    sections: Vec<(String, Section)>,
}

impl Section {
    fn add(&mut self, name: &str, section: Self) {
        self.sections.push((name.to_owned(), section));
    }

    fn named(&mut self, name: &str) -> impl Iterator<Item = &mut Self> {
        let matching = self
            .sections
            .iter_mut()
            .filter(move |(found, _)| found == name);
        matching.map(|(_, section)| section)
    }

    fn set(&mut self, path: &str, value: impl Display) {
        let value = value.to_string();
        let Some((name, rest)) = path.split_once('.') else {
            self.unset(path);
            return self.keys.push((path.to_owned(), value));
        };
        if self.named(name).next().is_none() {
            self.add(name, Self::default());
        }
        self.named(name)
            .for_each(|section| section.set(rest, &value));
    }

    fn unset(&mut self, path: &str) {
        if let Some((name, rest)) = path.split_once('.') {
            self.named(name).for_each(|section| section.unset(rest));
        } else {
            self.keys.retain(|(key, _)| key != path);
            self.sections.retain(|(name, _)| name != path);
        }
    }

    fn text(&self, indent: &str) -> String {
        let keys = self
            .keys
            .iter()
            .map(|(key, value)| format!("{indent}{key}: {value}\n"));
        let sections = self.sections.iter().map(|(name, section)| {
            let body = section.text(&format!("{indent}\t"));
            format!("{indent}{name} {{\n{body}{indent}}}\n")
        });
        keys.chain(sections).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reaches_every_matching_section_and_creates_a_missing_one() {
        let mut file = Section::default();
        file.set("interface.port", 1);
        file.add("interface", Section::default());
        file.set("interface.port", 2);
        file.set("quorum.two_node", 1);
        file.unset("quorum.two_node");
        assert_eq!(
            file.text(""),
            "interface {\n\tport: 2\n}\ninterface {\n\tport: 2\n}\nquorum {\n}\n"
        );
    }
}
