//! How corosync resolves names, and finds the local node in the nodelist.

use std::net::{IpAddr, ToSocketAddrs};

use totemiba::wire::totem::Dialect;

use super::syntax::{Entry, Section};
use crate::machine::Machine;
use crate::outcome::Problem;

/// The address families that `ip_version` admits, the preferred one first.
#[derive(Clone, Copy)]
pub struct Families(&'static [Family]);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    V4,
    V6,
}

impl Families {
    pub fn of(totem: &Section, dialect: Dialect, is_knet: bool) -> Result<Self, Problem> {
        use Family::{V4, V6};
        let Some(entry) = totem.get("ip_version").filter(|_| dialect != Dialect::V1) else {
            return Ok(Self(if dialect == Dialect::V1 {
                &[V4, V6]
            } else if is_knet {
                &[V6, V4]
            } else {
                &[V4]
            }));
        };
        match (entry.value.as_str(), dialect) {
            ("ipv4", _) => Ok(Self(&[V4])),
            ("ipv6", _) => Ok(Self(&[V6])),
            ("ipv4-6", Dialect::V3) => Ok(Self(&[V4, V6])),
            ("ipv6-4", Dialect::V3) => Ok(Self(&[V6, V4])),
            _ => Err(entry.refuse("ipv4 or ipv6")),
        }
    }

    pub fn resolve(self, entry: &Entry) -> Result<IpAddr, Problem> {
        let found = resolve_any(&entry.value);
        let of_family = |&family| {
            found
                .iter()
                .find(|ip| ip.is_ipv4() == (family == Family::V4))
        };
        self.0.iter().find_map(of_family).copied().ok_or_else(|| {
            entry.refuse(if found.is_empty() {
                "an IP address, or a name that this machine can resolve"
            } else {
                "an address of the family that ip_version names, which by default is ipv4"
            })
        })
    }

    /// Objects to a name that stands for a loopback address.
    pub fn loopback(self, entry: &Entry) -> Option<Problem> {
        let Entry { line, key, value } = entry;
        let ip = self.resolve(entry).ok().filter(IpAddr::is_loopback)?;
        value.parse::<IpAddr>().is_err().then(|| {
            Problem::new(
                format!("line {line}: {key} is {value:?}, which is the loopback address {ip} here"),
                "Give the name its RDMA address in the hosts file, /etc/hosts, or write that \
                 address in its place.",
            )
        })
    }
}

pub fn resolve_any(name: &str) -> Vec<IpAddr> {
    let found = (name, 0).to_socket_addrs().into_iter().flatten();
    found.map(|address| address.ip()).collect()
}

/// Finds the local node. Corosync 3 tries the host name first, so the address may be missing.
pub fn local_node<'a>(
    nodes: &[&'a Section],
    dialect: Dialect,
    machine: &Machine,
) -> Option<&'a Section> {
    let keys: &[&str] = match dialect {
        Dialect::V3 => &["name", "ring0_addr"],
        _ => &["ring0_addr"],
    };
    let find = |matches: &dyn Fn(&str) -> bool| {
        let names_it = |node: &&Section| keys.iter().any(|key| node.text(key).is_some_and(matches));
        nodes.iter().copied().find(names_it)
    };
    let by_host_name = || {
        let whole = machine.name.as_str();
        let mut ever_shorter =
            std::iter::successors(Some(whole), |name| Some(name.rsplit_once('.')?.0));
        ever_shorter
            .find_map(|host| find(&|name| name == host))
            .or_else(|| find(&|name| name.split('.').next() == whole.split('.').next()))
    };
    let is_ours = |ip: &IpAddr| machine.address(*ip).is_some();
    (dialect == Dialect::V3)
        .then(by_host_name)
        .flatten()
        .or_else(|| find(&|name| name.parse().as_ref().is_ok_and(is_ours)))
        .or_else(|| find(&|name| resolve_any(name).iter().any(is_ours)))
}
