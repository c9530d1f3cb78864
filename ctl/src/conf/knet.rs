//! Whether knet would outlive the RDMA fabric, and so can take the ring over at once.

use std::cmp::Reverse;
use std::net::IpAddr;

use crate::machine::{Address, Machine};
use crate::outcome::Problem;

/// One of this node's knet links.
pub struct Link {
    pub number: u16,
    pub address: IpAddr,
    pub priority: u8,
}

/// Says what knet falls back on, or why that would fail together with the link `rdma`.
pub fn judge(
    links: &[Link],
    rdma: &Link,
    link_mode: &str,
    machine: &Machine,
) -> Result<String, Problem> {
    let is_apart = |link: &&Link| !share_a_network(link.address, rdma.address, machine);
    // Of links with the same priority, knet takes the first.
    let rank = |link: &&Link| (link.priority, Reverse(link.number));
    let Some(apart) = links.iter().filter(is_apart).max_by_key(rank) else {
        return Err(Problem::new(
            "every knet link is on the RDMA network, so knet fails together with the fabric",
            "Give every node a link on another network, such as Ethernet.",
        ));
    };
    let (number, active) = (apart.number, links.iter().max_by_key(rank).unwrap_or(apart));
    let late = "so the ring stops until knet has noticed a fault of the fabric";
    match link_mode {
        "rr" => Err(Problem::new(
            format!("with link_mode: rr knet also uses the RDMA network, {late}"),
            "Set link_mode to passive or active.",
        )),
        "passive" if active.number != number => Err(Problem::new(
            format!(
                "knet's active link {} is on the RDMA network, {late}",
                active.number
            ),
            format!("Give link {number} the highest knet_link_priority, in an interface section."),
        )),
        _ => Ok(format!("falls back on link {number}, {}", apart.address)),
    }
}

/// A VLAN, a partition and an alias are named after the interface that they are on.
fn share_a_network(one: IpAddr, other: IpAddr, machine: &Machine) -> bool {
    let port = |it: &Address| it.interface.split(['.', ':']).next().map(str::to_owned);
    match (machine.address(one), machine.address(other)) {
        (Some(first), Some(second)) => {
            port(first) == port(second) || first.network_of(one) == first.network_of(other)
        }
        _ => one == other,
    }
}
