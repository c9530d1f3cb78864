//! Whether the host's firewall keeps packets from Soft-RoCE. An adapter bypasses the firewall.

mod iptables;
mod nftables;
mod rules;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::net::IpAddr;

use nix::unistd::geteuid;

use self::rules::{Direction, Packet, ROCE_PORT, Ruleset};
use super::findings::{Findings, Verdict};
use crate::conf::Path;
use crate::machine::Address;
use crate::outcome::Problem;
use crate::program::{self, Stream};

const CHECK: &str = "firewall";

pub fn check(local: &Address, path: &Path, findings: &mut Findings) {
    let mut skip = |why| findings.skip(CHECK, format!("UDP port {ROCE_PORT} not tried: {why}"));
    if !geteuid().is_root() {
        return skip("only root may read the rules".into());
    }
    let mut firewalls = Vec::new();
    let iptables = ["iptables", "ip6tables"][usize::from(local.ip.is_ipv6())];
    // `iptables` may be a front end to nftables, and the legacy tables then filter as well.
    for tool in [iptables, &format!("{iptables}-legacy"), "nftables"] {
        match read(tool, local.ip.is_ipv6()) {
            Ok(ruleset) => firewalls.push((tool.to_owned(), ruleset)),
            Err(reason) => skip(format!("cannot read the rules of {tool} ({reason})")),
        }
    }
    let drops = |direction, source, destination| {
        let packet = Packet {
            direction,
            interface: local.device(),
            source,
            destination,
        };
        let mut firewalls = firewalls.iter();
        firewalls.find_map(|(tool, rules)| Some(problem(tool, rules.dropper(packet)?, packet)))
    };
    let peers = path.nodes.iter().copied().filter(|&node| node != local.ip);
    let mut peers: Vec<_> = peers.map(Some).collect();
    if peers.is_empty() {
        peers.push(None);
    }
    let (local, group) = (Some(local.ip), Some(path.config.group));
    let of_unicast =
        |&peer| drops(Direction::In, peer, local).or_else(|| drops(Direction::Out, local, peer));
    if let Some(problem) = peers.iter().find_map(of_unicast) {
        return findings.complain(CHECK, Verdict::Failed, problem);
    }
    let of_multicast =
        |&peer| drops(Direction::In, peer, group).or_else(|| drops(Direction::Out, local, group));
    if path.fallback.joins_a_group()
        && let Some(problem) = peers.iter().find_map(of_multicast)
    {
        findings.lack_multicast(CHECK, path.fallback, problem);
    }
}

/// There are no rules if the tool is missing, or fails because the kernel lacks its part.
fn read(tool: &str, ipv6: bool) -> Result<Ruleset, String> {
    let is_nftables = tool == "nftables";
    let mut command = match is_nftables {
        true => program::command("nft"),
        false => program::command(&format!("{tool}-save")),
    };
    if is_nftables {
        command.args(["--json", "list", "ruleset"]);
    }
    match program::run(&mut command, Stream::Output) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ruleset::default()),
        Err(error) => Err(error.to_string()),
        Ok(output) if output.text.trim().is_empty() => Ok(Ruleset::default()),
        Ok(output) if !output.status.success() => Err(output.status.to_string()),
        Ok(output) if is_nftables => nftables::read(&output.text, ipv6).map_err(|e| e.to_string()),
        Ok(output) => Ok(iptables::read(&output.text)),
    }
}

fn problem(tool: &str, chain: &str, packet: Packet) -> Problem {
    let name = |address: Option<IpAddr>| address.map_or("any peer".into(), |it| it.to_string());
    let (source, destination) = (name(packet.source), name(packet.destination));
    let way = match packet.direction {
        Direction::In => "incoming",
        Direction::Out => "outgoing",
    };
    Problem::new(
        format!(
            "the firewall drops UDP port {ROCE_PORT} from {source} to {destination}, in the \
             {tool} chain \"{chain}\""
        ),
        format!(
            "Soft-RoCE sends everything to that port, whatever mcastport says. Allow {way} UDP \
             port {ROCE_PORT} on {}, by unicast and multicast.",
            packet.interface
        ),
    )
}
