//! Whether a path can work while another interface is in its IPv4 subnet.
//!
//! By default Linux answers ARP for any of its addresses on any interface. A peer may then send a
//! path's frames to the wrong port, whose RDMA device does not know them.

use std::fs;
use std::net::IpAddr;

use crate::machine::{Address, Machine};
use crate::outcome::Problem;
use crate::program::{self, Stream};

pub fn judge(local: &Address, nodes: &[IpAddr], machine: &Machine) -> Vec<Problem> {
    let shares_the_subnet = |other: &&Address| {
        other.up
            && other.device() != local.device()
            && other.network_of(other.ip) == other.network_of(local.ip)
            && local.network_of(other.ip) == local.network_of(local.ip)
    };
    let others = machine.addresses.iter().filter(shares_the_subnet);
    let mut others = others.filter(|other| other.ip.is_ipv4()).peekable();
    let Some(&first) = others.peek() else {
        return Vec::new();
    };
    let both = |other: &Address| {
        let (one, other) = (local.device(), other.device());
        format!("{one} and {other} are in one subnet")
    };
    let mut problems = Vec::new();
    if let Some(other) = others.find(|it| !keeps_to_itself(it) || !keeps_to_itself(local)) {
        problems.push(Problem::new(
            format!("{}, and either may answer ARP for the other", both(other)),
            "Give each its own subnet. Or set net.ipv4.conf.all.arp_ignore=1 and \
             net.ipv4.conf.all.arp_announce=2, and run `ip neigh flush all`, on every node.",
        ));
    }
    let filters = [("rp_filter", 2), ("arp_filter", 0)];
    if let Some((filter, cure)) = filters.iter().find(|(name, _)| setting(local, name) == 1)
        && let Some(&peer) = nodes.iter().find(|&&node| node != local.ip)
        && let Some(way) = way_to(peer, local.ip).filter(|way| way != local.device())
    {
        problems.push(Problem::new(
            format!(
                "{}, and the route to {peer} is by {way}, so {filter}=1 shuts that node out here",
                both(first)
            ),
            format!(
                "Give each its own subnet. Or route by source address, or set {filter}={cure} for \
                 `all` and {}.",
                local.device()
            ),
        ));
    }
    problems
}

/// `arp_filter` with routes by source address is the other usual cure.
fn keeps_to_itself(address: &Address) -> bool {
    let of = |name| setting(address, name);
    matches!(of("arp_ignore"), 1 | 2 | 8) && of("arp_announce") == 2 || of("arp_filter") == 1
}

/// The kernel takes the higher of the interface's value and the one for all.
fn setting(address: &Address, name: &str) -> u8 {
    let read = |scope| {
        let text = fs::read_to_string(format!("/proc/sys/net/ipv4/conf/{scope}/{name}")).ok()?;
        text.trim().parse().ok()
    };
    read("all").max(read(address.device())).unwrap_or(0)
}

/// The interface that the routes choose.
fn way_to(peer: IpAddr, local: IpAddr) -> Option<String> {
    let arguments = format!("route get {peer} from {local}");
    let mut ip = program::command("ip");
    let route = program::run(ip.args(arguments.split(' ')), Stream::Output).ok()?;
    let mut words = route.text.split_whitespace();
    words.find(|&word| word == "dev")?;
    words.next().map(String::from)
}
