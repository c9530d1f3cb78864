//! Reads the output of `nft --json list ruleset`, whose schema is in libnftables-json(5).

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::slice;

use serde_json::Value;

use super::rules::{Action, Condition, Direction, ROCE_PORT, Rule, Ruleset, network};

/// What a rule's names refer to.
struct Scope<'a> {
    table: String,
    /// The elements of every named set and map.
    sets: &'a HashMap<String, &'a Value>,
    ipv6: bool,
}

pub fn read(text: &str, ipv6: bool) -> serde_json::Result<Ruleset> {
    let dump: Value = serde_json::from_str(text)?;
    let families = ["inet", if ipv6 { "ip6" } else { "ip" }];
    let all = |kind| {
        let objects = list(&dump["nftables"]).iter().map(move |it| &it[kind]);
        objects.filter(|object| families.contains(&word(&object["family"])))
    };
    let table = |object: &Value| format!("{} {}", word(&object["family"]), word(&object["table"]));
    let full_name = |object: &Value, key| format!("{} {}", table(object), word(&object[key]));
    let sets = all("set").chain(all("map"));
    let sets = HashMap::from_iter(sets.map(|set| (full_name(set, "name"), &set["elem"])));
    let is_dormant = |chain: &Value| {
        all("table").any(|it| {
            (&it["family"], &it["name"]) == (&chain["family"], &chain["table"])
                && list(&it["flags"]).iter().any(|flag| flag == "dormant")
        })
    };
    let mut ruleset = Ruleset::default();
    for object in all("chain") {
        let chain = ruleset.0.entry(full_name(object, "name")).or_default();
        chain.hook = Direction::of_hook(word(&object["hook"])).filter(|_| !is_dormant(object));
        chain.drops_by_policy = object["policy"] == "drop";
    }
    for object in all("rule") {
        let scope = Scope {
            table: table(object),
            sets: &sets,
            ipv6,
        };
        let chain = ruleset.0.entry(full_name(object, "chain")).or_default();
        chain.rules.extend(scope.rules(list(&object["expr"])));
    }
    Ok(ruleset)
}

impl Scope<'_> {
    /// A verdict map becomes one rule for each of its elements.
    fn rules(&self, statements: &[Value]) -> Vec<Rule> {
        let mut conditions = Vec::new();
        for statement in statements {
            if let Some(action) = self.action(statement) {
                return vec![Rule { conditions, action }];
            } else if let Some(map) = statement.get("vmap") {
                let rule = |pair: &Value| {
                    let key = self.condition(&map["key"], &pair[0], false);
                    Some(Rule {
                        conditions: [&conditions[..], &[key]].concat(),
                        action: self.action(&pair[1])?,
                    })
                };
                return self.elements(&map["data"]).filter_map(rule).collect();
            } else if let Some(test) = statement.get("match") {
                conditions.push(match word(&test["op"]) {
                    op @ ("==" | "in" | "!=") => {
                        self.condition(&test["left"], &test["right"], op == "!=")
                    }
                    _ => Condition::UNKNOWN,
                });
            } else if statement.get("counter").or(statement.get("log")).is_none() {
                conditions.push(Condition::UNKNOWN);
            }
        }
        Vec::new()
    }

    fn action(&self, statement: &Value) -> Option<Action> {
        let (verb, object) = statement.as_object()?.iter().next()?;
        let target = || format!("{} {}", self.table, word(&object["target"]));
        Some(match verb.as_str() {
            "accept" | "queue" => Action::Accept,
            "drop" | "reject" => Action::Drop,
            "return" => Action::Return,
            "jump" => Action::Jump(target()),
            "goto" => Action::Goto(target()),
            _ => return None,
        })
    }

    fn condition(&self, left: &Value, right: &Value, negated: bool) -> Condition {
        let (ip, other_ip, family) = match self.ipv6 {
            true => ("ip6", "ip", "ipv6"),
            false => ("ip", "ip6", "ipv4"),
        };
        let values = || self.elements(right);
        let has = |name: &str| values().any(|value| value == name);
        let is = |outcome| Condition::Fixed(Some(outcome));
        let ranges = || values().map(addresses).collect::<Option<_>>();
        let interface = |direction| {
            let names = values().map(|name| name.as_str().map(String::from));
            Some(Condition::Interface(
                direction,
                names.collect::<Option<_>>()?,
            ))
        };
        let subject = match left.as_object().and_then(|it| it.iter().next()) {
            Some((kind, it)) if kind == "payload" => (word(&it["protocol"]), word(&it["field"])),
            Some((kind, it)) => (kind.as_str(), word(&it["key"])),
            None => ("", ""),
        };
        let known = match subject {
            // A test of a header also requires that header, even if the test is negated.
            ("tcp" | "sctp" | "dccp" | "icmp" | "icmpv6" | "igmp" | "ah" | "esp" | "gre", _) => {
                return is(false);
            }
            (header, _) if header == other_ip => return is(false),
            (header, "saddr") if header == ip => ranges().map(Condition::Source),
            (header, "daddr") if header == ip => ranges().map(Condition::Destination),
            ("meta", "l4proto") | ("ip", "protocol") | ("ip6", "nexthdr") => {
                Some(is(has("udp") || values().any(|number| number == 17)))
            }
            ("udp" | "th", "dport") => values()
                .try_fold(false, |found, ports| Some(found || has_roce_port(ports)?))
                .map(is),
            ("meta", "nfproto") => Some(is(has(family))),
            ("meta", "iif" | "iifname") => interface(Direction::In),
            ("meta", "oif" | "oifname") => interface(Direction::Out),
            ("ct", "state") => Some(Condition::of_states(values().map(word))),
            ("ct", "status") if right == "dnat" => Some(is(false)),
            _ => None,
        };
        known.unwrap_or(Condition::UNKNOWN).negated_if(negated)
    }

    /// The members of a set, named or not, or else the one value.
    fn elements<'a>(&'a self, value: &'a Value) -> impl Iterator<Item = &'a Value> + Clone {
        let name = word(value).strip_prefix('@');
        let named = name.and_then(|name| self.sets.get(&format!("{} {name}", self.table)));
        let set = named.copied().or(value.get("set")).unwrap_or(value);
        let bare = |element: &'a Value| element.pointer("/elem/val").unwrap_or(element);
        list(set).iter().map(bare)
    }
}

/// nft leaves out an empty list, and may write a list of one without its brackets.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        _ => slice::from_ref(value),
    }
}

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The ends of a range, or one value twice.
fn ends(value: &Value) -> [&Value; 2] {
    let range = value.get("range");
    range.map_or([value; 2], |range| [&range[0], &range[1]])
}

fn addresses(value: &Value) -> Option<RangeInclusive<IpAddr>> {
    let address = |value| word(value).parse().ok();
    if let Some(prefix) = value.get("prefix") {
        let length = prefix["len"].as_u64()?.try_into().ok()?;
        return Some(network(address(&prefix["addr"])?, length));
    }
    let [first, last] = ends(value).map(address);
    Some(first?..=last?)
}

fn has_roce_port(value: &Value) -> Option<bool> {
    let [first, last] = ends(value).map(Value::as_u64);
    Some((first?..=last?).contains(&ROCE_PORT.into()))
}
