//! Whether a move from corosync's original transport, which ignores the list of nodes, would shut
//! a member out.

use std::collections::BTreeMap;
use std::net::IpAddr;

use totemiba::settings;

use super::findings::Verdict;
use crate::outcome::Problem;
use crate::program::{self, Stream};

/// Without the last dot, `corosync-objctl` would print other names.
const PREFIX: &str = "runtime.totem.pg.mrp.srp.members.";

/// For corosync 1.4 and 2.x. `block_unlisted` is the value of our setting, if it has one.
pub fn judge(
    listed: &[IpAddr],
    block_unlisted: Option<bool>,
    major: u8,
) -> Option<(Verdict, Problem)> {
    if listed.is_empty() || block_unlisted == Some(false) {
        return None;
    }
    let mut tool =
        program::command(["corosync-objctl", "corosync-cmapctl"][usize::from(major > 1)]);
    let keys = program::run(tool.arg(PREFIX), Stream::Output);
    let members = keys.map(|keys| members(&keys.text)).unwrap_or_default();
    let unlisted = Vec::from_iter(unlisted(&members, listed).map(IpAddr::to_string));
    let why = "totemiba ignores unlisted nodes, which corosync's original iba transport admits";
    let remedy = format!(
        "List every node, or set `iba_block_unlisted: no` in {}.",
        settings::FILE
    );
    if !unlisted.is_empty() {
        let unlisted = unlisted.join(", ");
        let detail =
            format!("the running ring has members that are not listed ({unlisted}): {why}");
        return Some((Verdict::Failed, Problem::new(detail, remedy)));
    }
    let remedy = format!("{remedy} With `yes` there, this warning goes.");
    let detail = format!("{why}, so an upgrade can shut a member out");
    let warning = (Verdict::Warning, Problem::new(detail, remedy));
    block_unlisted.is_none().then_some(warning)
}

/// A ring without any listed member is on another network, as before a move from udp.
fn unlisted<'a>(members: &'a [IpAddr], listed: &'a [IpAddr]) -> impl Iterator<Item = &'a IpAddr> {
    let is_same_ring = members.iter().any(|it| listed.contains(it));
    members
        .iter()
        .filter(move |it| is_same_ring && !listed.contains(it))
}

/// The first address of each present member. Those that have left keep their keys.
fn members(keys: &str) -> Vec<IpAddr> {
    let values: BTreeMap<_, _> = (keys.lines())
        .filter_map(|line| {
            let (key, value) = line.strip_prefix(PREFIX)?.split_once('=')?;
            Some((key.split(' ').next()?.split_once('.')?, value.trim()))
        })
        .collect();
    let address = |(&(node, key), &value): (&(&str, &str), &&str)| {
        let is_present = key == "status" && value == "joined";
        let addresses = values.get(&(node, "ip")).filter(|_| is_present)?;
        let (first, _) = addresses.split_once("ip(")?.1.split_once(')')?;
        first.parse().ok()
    };
    values.iter().filter_map(address).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_on_another_network_shuts_nobody_out() {
        let [one, two, elsewhere] = [1, 2, 3].map(|host| IpAddr::from([192, 0, 2, host]));
        assert!(unlisted(&[one, two], &[one]).eq([&two]));
        assert_eq!(unlisted(&[one, two], &[elsewhere]).count(), 0);
    }

    #[test]
    fn both_tools_tell_who_is_a_member_now() {
        let keys = [
            ("1.ip", "r(0) ip(192.0.2.1) r(1) ip(198.51.100.1) "),
            ("1.status", "joined"),
            ("2.ip", "r(0) ip(192.0.2.2) "),
            ("2.status", "left"),
        ];
        for equals in ["=", " (str) = "] {
            let lines = keys.map(|(key, value)| format!("{PREFIX}{key}{equals}{value}\n"));
            assert_eq!(members(&lines.concat()), [IpAddr::from([192, 0, 2, 1])]);
        }
    }
}
