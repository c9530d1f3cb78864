//! Reads each value from corosync.conf's sections, with the defaults of each version.

use std::net::IpAddr;

use totemiba::ring::Config;
use totemiba::settings::{self, AllSettings, Settings};
use totemiba::setup::{HostConfig, HostLink};
use totemiba::wire::totem::{Dialect, Limits};

use super::names::Families;
use super::syntax::{Entry, Section};
use super::{knet, protection};
use crate::machine::Machine;
use crate::outcome::Problem;

const DEFAULT_PORT: u16 = 5405;
/// Corosync 3's `INTERFACE_MAX`.
const LINKS_MAX: u16 = 8;

pub struct Reader<'a> {
    pub dialect: Dialect,
    pub default_secauth: bool,
    pub totem: &'a Section,
    pub nodes: Vec<&'a Section>,
    pub local_node: Option<&'a Section>,
    pub families: Families,
}

impl Reader<'_> {
    pub fn transport(&self) -> Result<(), Problem> {
        match self.totem.get("transport") {
            Some(entry) if entry.value == "iba" => Ok(()),
            Some(entry) if self.dialect == Dialect::V3 && entry.value == "knet" => {
                Err(lacks_iba_link())
            }
            Some(entry) => Err(entry.refuse("iba")),
            None => Err(Problem::new(
                "transport is not set, so corosync would not use RDMA",
                match self.dialect {
                    Dialect::V3 => "Add `iba_link: N` or `transport: iba` to the totem section.",
                    _ => "Add `transport: iba` to the totem section.",
                },
            )),
        }
    }

    /// Link 0, and link 1 if there is one.
    pub fn links(&self, machine: &Machine) -> Result<Vec<HostLink>, Problem> {
        let first = self.link(0)?;
        let is_listed = self.local_node.is_some();
        if !is_listed && (self.dialect == Dialect::V3 || first.is_none() && !self.nodes.is_empty())
        {
            return Err(self.not_listed(machine));
        }
        let first = first.ok_or(Problem::new(
            "this node has no address",
            "Set ring0_addr in its nodelist entry, or bindnetaddr in an interface section.",
        ))?;
        for link in 2..LINKS_MAX {
            if self.link(link)?.is_some() {
                let detail = format!("link {link} is configured");
                return Err(Problem::new(detail, "Use only links 0 and 1."));
            }
        }
        let second = self.link(1)?;
        let rrp_mode = self.totem.text("rrp_mode").unwrap_or("none");
        if second.is_some() && self.dialect != Dialect::V3 && rrp_mode == "none" {
            return Err(Problem::new(
                "there are two rings, but rrp_mode is none",
                "Set rrp_mode, or keep one ring and set iba_alternate_addr.",
            ));
        }
        Ok([first].into_iter().chain(second).collect())
    }

    fn link(&self, number: u16) -> Result<Option<HostLink>, Problem> {
        let interfaces = self.interfaces(number)?;
        let entry = |key| last_with(&interfaces, key).and_then(|interface| interface.get(key));
        let listed = self
            .local_node
            .and_then(|node| node.get(&address_key(number)));
        let bound = entry("bindnetaddr").filter(|_| self.dialect != Dialect::V3);
        let Some(address) = listed.or(bound) else {
            return Ok(None);
        };
        let address = self.families.resolve(address)?;
        if let Some(broadcast) = entry("broadcast").filter(|entry| entry.value == "yes") {
            return Err(broadcast.refuse("no"));
        }
        if let Some(ttl) = entry("ttl").filter(|entry| entry.value.parse() != Ok(1)) {
            return Err(ttl.refuse("1"));
        }
        let cluster_name = self.totem.text("cluster_name");
        let derived = cluster_name
            .filter(|_| self.dialect != Dialect::V1)
            .map(|name| totemiba::derived_group(name.as_bytes(), number, address.is_ipv6()));
        let group = entry("mcastaddr").map(|entry| self.families.resolve(entry));
        Ok(Some(HostLink {
            address: Some(address),
            group: group.transpose()?.or(derived),
            port: self.port(number)?,
        }))
    }

    pub fn knet_links(&self) -> Result<Vec<knet::Link>, Problem> {
        let mut links = Vec::new();
        for number in 0..LINKS_MAX {
            if let Some(entry) = self.local_node.and_then(|it| it.get(&address_key(number))) {
                links.push(knet::Link {
                    number,
                    address: self.families.resolve(entry)?,
                    priority: self.priority(number)?,
                });
            }
        }
        Ok(links)
    }

    pub fn port(&self, link: u16) -> Result<u16, Problem> {
        let key = "mcastport";
        let port = self.of_interface(link, key)?.map(|it| it.number(key));
        Ok(match (self.dialect, port.transpose()?.flatten()) {
            (Dialect::V3, None | Some(0)) => DEFAULT_PORT + link,
            (_, Some(port)) => port,
            (Dialect::V2, None) => DEFAULT_PORT,
            (Dialect::V1, None) => 0,
        })
    }

    pub fn priority(&self, link: u16) -> Result<u8, Problem> {
        let key = "knet_link_priority";
        let priority = self.of_interface(link, key)?.map(|it| it.number(key));
        Ok(priority.transpose()?.flatten().unwrap_or(1))
    }

    /// The link's interface section whose value for the key counts.
    pub fn of_interface(&self, link: u16, key: &str) -> Result<Option<&Section>, Problem> {
        Ok(last_with(&self.interfaces(link)?, key))
    }

    fn interfaces(&self, number: u16) -> Result<Vec<&Section>, Problem> {
        let mut found = Vec::new();
        for interface in self.totem.all("interface") {
            if self.link_of(interface)? == number {
                found.push(interface);
            }
        }
        Ok(found)
    }

    /// Each version ignores the other's key, and gives link 0 a section that lacks its own.
    fn link_of(&self, interface: &Section) -> Result<u16, Problem> {
        let key = match self.dialect {
            Dialect::V3 => "linknumber",
            _ => "ringnumber",
        };
        Ok(interface.number(key)?.unwrap_or(0))
    }

    pub fn listed(&self, link: u16) -> Result<Vec<IpAddr>, Problem> {
        let entries = self.address_entries(link)?.into_iter();
        entries.map(|entry| self.families.resolve(entry)).collect()
    }

    pub fn loopback_names(&self, link: u16) -> Vec<Problem> {
        let entries = self.address_entries(link).unwrap_or_default().into_iter();
        entries
            .filter_map(|it| self.families.loopback(it))
            .collect()
    }

    /// A name that stands for a loopback address is the usual reason.
    pub fn not_listed(&self, machine: &Machine) -> Problem {
        let loopback = self.loopback_names(0).into_iter().next();
        loopback.unwrap_or(Problem::new(
            format!("this machine, {}, is not in the nodelist", machine.name),
            "Add a node with its name and ring0_addr, or bring up the interface that has that \
             address.",
        ))
    }

    fn address_entries(&self, link: u16) -> Result<Vec<&Entry>, Problem> {
        let key = address_key(link);
        let entries: Vec<_> = self
            .nodes
            .iter()
            .filter_map(|node| node.get(&key))
            .collect();
        if self.dialect == Dialect::V3 && entries.len() < self.nodes.len() {
            let detail = format!("some nodes have no {key}");
            return Err(Problem::new(detail, "Give every node the same links."));
        }
        let interfaces = self.interfaces(link)?;
        let members = interfaces.into_iter().flat_map(|each| each.all("member"));
        let members = members.filter_map(|member| member.get("memberaddr"));
        let members = members.filter(|_| self.nodes.is_empty());
        let all: Vec<_> = entries.into_iter().chain(members).collect();
        within_node_limit(all.len(), self.dialect)?;
        Ok(all)
    }

    pub fn host_config(
        &self,
        links: &[HostLink],
        settings: Settings,
        faults: &mut Vec<Problem>,
    ) -> Result<HostConfig, Problem> {
        let (dialect, totem) = (self.dialect, self.totem);
        let is_v3 = dialect == Dialect::V3;
        let usual = usual_config(dialect);
        let (net_mtu, headers) = if is_v3 { (65_536, 2) } else { (1500, 1) };
        let net_mtu: u32 = totem
            .number("netmtu")?
            .filter(|&mtu| mtu != 0)
            .unwrap_or(net_mtu);
        let protection_requested = protection::is_requested(totem, dialect, self.default_secauth)?;
        // A stand-in for a key that is missing, so that the fabric can still be tested.
        let authkey = protection_requested.then(|| {
            protection::authkey(totem, dialect).unwrap_or_else(|problem| {
                faults.push(problem);
                vec![1; protection::KEY_BYTES_MIN]
            })
        });
        Ok(HostConfig {
            dialect,
            limits: Limits {
                redundant: !is_v3 && links.len() > 1,
                ..usual.limits
            },
            ring_number: 0,
            link: links[0],
            second_link: links.get(1).copied().filter(|_| is_v3),
            link_mode: totem.text("link_mode").unwrap_or("passive").into(),
            net_mtu: net_mtu.wrapping_sub(headers * dialect.data_header_bytes()),
            window_size: totem.number("window_size")?.unwrap_or(usual.window_size),
            max_messages: totem.number("max_messages")?.unwrap_or(usual.max_messages),
            protection_requested,
            authkey: authkey.unwrap_or_default().into(),
            block_unlisted: totem.text("block_unlisted_ips") != Some("no"),
            settings,
        })
    }

    pub fn settings(&self, warnings: &mut Vec<Problem>) -> Result<AllSettings, Problem> {
        let is_ours = |key: &str| {
            key.starts_with("iba_") || key == settings::IP_DSCP && self.dialect == Dialect::V3
        };
        let mut ours = self.totem.entries.iter().filter(|each| is_ours(&each.key));
        let correct = |reason| Problem::new(reason, "Correct it, or remove it.");
        if self.dialect != Dialect::V3 {
            warnings.extend(ours.map(|entry| {
                Problem::new(
                    format!("line {}: this corosync ignores {}", entry.line, entry.key),
                    format!("Move it to {}.", settings::FILE),
                )
            }));
            return AllSettings::load(settings::FILE.as_ref()).map_err(correct);
        }
        let mut settings = AllSettings::default();
        ours.try_for_each(|entry| {
            let result = settings.set_from_host(&entry.key, &entry.value);
            result.map_err(|reason| correct(format!("line {}: {reason}", entry.line)))
        })?;
        Ok(settings)
    }
}

fn address_key(link: u16) -> String {
    format!("ring{link}_addr")
}

fn last_with<'a>(sections: &[&'a Section], key: &str) -> Option<&'a Section> {
    sections.iter().copied().rfind(|it| it.get(key).is_some())
}

pub fn within_node_limit(nodes: usize, dialect: Dialect) -> Result<(), Problem> {
    let most = usual_config(dialect).limits.nodes;
    if nodes <= most {
        return Ok(());
    }
    let detail = format!("{nodes} nodes are listed, which overruns corosync's limit of {most}");
    Err(Problem::new(detail, "List fewer."))
}

fn usual_config(dialect: Dialect) -> Config {
    Config::new(dialect, [0; 4].into(), [0; 4].into(), 0)
}

pub fn lacks_iba_link() -> Problem {
    Problem::new(
        "the transport is knet and iba_link is not set, so corosync would not use RDMA",
        "Add `iba_link: N` to the totem section, where link N has the IPoIB or RoCE addresses.",
    )
}
