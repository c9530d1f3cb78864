//! Reads the output of `iptables-save`.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::rules::{Action, Condition, Direction, ROCE_PORT, Rule, Ruleset, network};

/// The targets after which a packet goes on to the next rule.
const PASSIVE_TARGETS: [&str; 12] = [
    "AUDIT", "CHECKSUM", "CLASSIFY", "CONNMARK", "CT", "DSCP", "LOG", "MARK", "NFLOG", "NOTRACK",
    "SET", "TRACE",
];

pub fn read(text: &str) -> Ruleset {
    let (mut ruleset, mut table) = (Ruleset::default(), "");
    for line in text.lines() {
        if let Some(name) = line.strip_prefix('*') {
            table = name;
            continue;
        }
        let full_name = |chain: &str| format!("{table} {chain}");
        let words = shell_words::split(line).unwrap_or_default();
        match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["-A", chain, options @ ..] => {
                let chain = ruleset.0.entry(full_name(chain)).or_default();
                chain.rules.extend(rule(options, full_name));
            }
            [name, policy, ..] if name.starts_with(':') => {
                let chain = ruleset.0.entry(full_name(&name[1..])).or_default();
                chain.hook = Direction::of_hook(&name[1..]).filter(|_| *policy != "-");
                chain.drops_by_policy = *policy == "DROP";
            }
            _ => {}
        }
    }
    ruleset
}

fn rule(mut words: &[&str], full_name: impl Fn(&str) -> String) -> Option<Rule> {
    let mut conditions = Vec::new();
    let action = loop {
        let negated = words.first() == Some(&"!");
        words = &words[usize::from(negated)..];
        match *words {
            ["-j", "ACCEPT", ..] => break Action::Accept,
            ["-j", "DROP" | "REJECT", ..] => break Action::Drop,
            ["-j", "RETURN", ..] => break Action::Return,
            ["-j", target, ..] if PASSIVE_TARGETS.contains(&target) => return None,
            ["-j", target, ..] => break Action::Jump(full_name(target)),
            ["-g", target, ..] => break Action::Goto(full_name(target)),
            [option, value, ..] => {
                let known = condition(option, value);
                words = &words[if known.is_some() { 2 } else { 1 }..];
                conditions.push(known.unwrap_or(Condition::UNKNOWN).negated_if(negated));
            }
            _ => return None,
        }
    };
    Some(Rule { conditions, action })
}

fn condition(option: &str, value: &str) -> Option<Condition> {
    let is = |outcome| Condition::Fixed(Some(outcome));
    let interface = |direction| Condition::Interface(direction, vec![value.replace('+', "*")]);
    Some(match (option, value) {
        ("--comment", _) | ("-m", "comment" | "conntrack" | "multiport" | "state" | "udp") => {
            is(true)
        }
        ("-p", _) => is(matches!(value, "udp" | "17")),
        ("-s", _) => Condition::Source(vec![addresses(value)?]),
        ("-d", _) => Condition::Destination(vec![addresses(value)?]),
        ("-i", _) => interface(Direction::In),
        ("-o", _) => interface(Direction::Out),
        ("--dport" | "--dports", _) => is(has_roce_port(value)?),
        ("--state" | "--ctstate", _) => Condition::of_states(value.split(',')),
        _ => return None,
    })
}

fn addresses(text: &str) -> Option<RangeInclusive<IpAddr>> {
    let (address, length) = text.split_once('/')?;
    Some(network(address.parse().ok()?, length.parse().ok()?))
}

fn has_roce_port(list: &str) -> Option<bool> {
    list.split(',').try_fold(false, |found, ports| {
        let (first, last) = ports.split_once(':').unwrap_or((ports, ports));
        Some(found || (first.parse().ok()?..=last.parse().ok()?).contains(&ROCE_PORT))
    })
}
