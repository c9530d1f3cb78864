//! What a firewall does with a RoCE packet, as far as its rules can be understood.
//!
//! A condition that is not understood may go either way. A packet counts as dropped only if it is
//! dropped whichever way they all go, so such a condition can hide a fault but never invent one.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::ops::RangeInclusive;

/// The UDP destination port of RoCEv2. Its source port varies, so no packet is ever a reply.
pub const ROCE_PORT: u16 = 4791;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy)]
pub struct Packet<'a> {
    pub direction: Direction,
    pub interface: &'a str,
    /// An address is `None` if the configuration does not tell it.
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
}

/// The chains of one address family. Each name includes the chain's table.
#[derive(Default)]
pub struct Ruleset(pub BTreeMap<String, Chain>);

#[derive(Default)]
pub struct Chain {
    /// The packets that the kernel hands to the chain, if it is a base chain.
    pub hook: Option<Direction>,
    pub drops_by_policy: bool,
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub conditions: Vec<Condition>,
    pub action: Action,
}

pub enum Action {
    Accept,
    Drop,
    Return,
    Jump(String),
    Goto(String),
}

#[derive(Clone)]
pub enum Condition {
    /// The outcome for every RoCE packet, or `None` if the condition is not understood.
    Fixed(Option<bool>),
    Source(Vec<RangeInclusive<IpAddr>>),
    Destination(Vec<RangeInclusive<IpAddr>>),
    /// Names, of which one that ends in `*` is a prefix.
    Interface(Direction, Vec<String>),
    Not(Box<Self>),
}

/// The ways in which a packet may leave a chain.
#[derive(Clone, Copy, Default)]
struct Exits<'a> {
    accepted: bool,
    returned: bool,
    /// The last chain that may drop it.
    dropped_in: Option<&'a str>,
}

impl Ruleset {
    /// The chain that is certain to drop the packet.
    pub fn dropper(&self, packet: Packet) -> Option<&str> {
        let mut known = HashMap::new();
        let mut bases = (self.0.iter()).filter(|(_, chain)| chain.hook == Some(packet.direction));
        bases.find_map(|(name, chain)| match self.walk(name, packet, &mut known) {
            Exits { accepted: true, .. } => None,
            Exits { returned: true, .. } => chain.drops_by_policy.then_some(name.as_str()),
            Exits { dropped_in, .. } => dropped_in,
        })
    }

    fn walk<'a>(
        &'a self,
        name: &'a str,
        packet: Packet,
        known: &mut HashMap<&'a str, Exits<'a>>,
    ) -> Exits<'a> {
        if let Some(exits) = known.get(name) {
            return *exits;
        }
        let mut exits = Exits::default();
        // A target that is no chain, such as a queue to a program, may accept.
        let Some(chain) = self.0.get(name) else {
            exits.accepted = true;
            return exits;
        };
        let mut goes_on = true;
        for rule in &chain.rules {
            let outcomes = || rule.conditions.iter().map(|each| each.holds(packet));
            if outcomes().any(|outcome| outcome == Some(false)) {
                continue;
            }
            goes_on = outcomes().any(|outcome| outcome.is_none());
            match &rule.action {
                Action::Accept => exits.accepted = true,
                Action::Drop => exits.dropped_in = Some(name),
                Action::Return => exits.returned = true,
                Action::Jump(target) | Action::Goto(target) => {
                    // The kernel refuses chains that form a loop.
                    let inner = self.walk(target, packet, known);
                    exits.accepted |= inner.accepted;
                    exits.dropped_in = inner.dropped_in.or(exits.dropped_in);
                    match rule.action {
                        Action::Goto(_) => exits.returned |= inner.returned,
                        _ => goes_on |= inner.returned,
                    }
                }
            }
            if !goes_on {
                break;
            }
        }
        exits.returned |= goes_on;
        known.insert(name, exits);
        exits
    }
}

impl Condition {
    pub const UNKNOWN: Self = Self::Fixed(None);

    pub fn negated_if(self, negated: bool) -> Self {
        match negated {
            true => Self::Not(Box::new(self)),
            false => self,
        }
    }

    /// A packet is new to connection tracking, unless some rule exempts it.
    pub fn of_states<'a>(states: impl Iterator<Item = &'a str> + Clone) -> Self {
        let has = |state| states.clone().any(|it| it.eq_ignore_ascii_case(state));
        Self::Fixed((has("new") || !has("untracked")).then_some(has("new")))
    }

    fn holds(&self, packet: Packet) -> Option<bool> {
        let within = |ranges: &[RangeInclusive<IpAddr>], address: Option<IpAddr>| {
            address.map(|address| ranges.iter().any(|range| range.contains(&address)))
        };
        let is_named = |name: &String| match name.strip_suffix('*') {
            Some(prefix) => packet.interface.starts_with(prefix),
            None => packet.interface == name,
        };
        match self {
            Self::Fixed(outcome) => *outcome,
            Self::Source(ranges) => within(ranges, packet.source),
            Self::Destination(ranges) => within(ranges, packet.destination),
            Self::Interface(direction, names) => {
                (*direction == packet.direction).then(|| names.iter().any(is_named))
            }
            Self::Not(inner) => inner.holds(packet).map(|outcome| !outcome),
        }
    }
}

impl Direction {
    pub fn of_hook(hook: &str) -> Option<Self> {
        match hook.to_ascii_lowercase().as_str() {
            "prerouting" | "input" => Some(Self::In),
            "output" | "postrouting" => Some(Self::Out),
            _ => None,
        }
    }
}

/// The addresses that share their first `length` bits with `address`.
pub fn network(address: IpAddr, length: u32) -> RangeInclusive<IpAddr> {
    match address {
        IpAddr::V4(ip) => {
            let hosts = u32::MAX.checked_shr(length).unwrap_or(0);
            IpAddr::V4((ip.to_bits() & !hosts).into())..=IpAddr::V4((ip.to_bits() | hosts).into())
        }
        IpAddr::V6(ip) => {
            let hosts = u128::MAX.checked_shr(length).unwrap_or(0);
            IpAddr::V6((ip.to_bits() & !hosts).into())..=IpAddr::V6((ip.to_bits() | hosts).into())
        }
    }
}
