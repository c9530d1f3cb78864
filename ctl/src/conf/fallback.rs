//! What a ring can do on a fabric that is less than ideal.

use totemiba::ring::{Config, Multicast};
use totemiba::wire::seal::Protection;
use totemiba::wire::totem::Dialect;

use crate::outcome::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub multicast: Multicast,
    /// Whether the configuration rules out nodes of the original transport.
    all_run_totemiba: bool,
    has_nodelist: bool,
}

impl Fallback {
    /// What to assume without a configuration.
    pub const UNKNOWN: Self = Self {
        multicast: Multicast::Auto,
        all_run_totemiba: false,
        has_nodelist: true,
    };

    pub(super) fn of(config: &Config, multicast: Multicast, has_nodelist: bool) -> Self {
        Self {
            multicast,
            all_run_totemiba: multicast == Multicast::No
                || config.dialect == Dialect::V3
                || matches!(config.protection, Protection::Send | Protection::Require)
                || config.configured_address.is_ipv6(),
            has_nodelist,
        }
    }

    pub fn joins_a_group(self) -> bool {
        self.multicast != Multicast::No
    }

    pub fn bears_unequal_mtus(self) -> bool {
        self.all_run_totemiba && self.multicast != Multicast::Yes
    }

    /// Judges a fault of multicast: `Ok` is a warning, and `Err` keeps a ring from forming. The
    /// remedy gains what unicast can do about it.
    pub fn without_multicast(self, fault: Problem) -> Result<Problem, Problem> {
        let and = |advice| Problem::new(&fault.detail, format!("{} {advice}", fault.remedy));
        match (self.multicast, self.all_run_totemiba, self.has_nodelist) {
            (Multicast::Yes, ..) => Err(and("Or remove iba_multicast: yes, to allow unicast.")),
            (_, true, true) => Ok(and("Without that, corosync sends its data by unicast.")),
            (_, true, false) => Err(and("Or list every node, to allow unicast.")),
            (_, false, true) => Err(and("Or, if all nodes run totemiba, set iba_multicast: no.")),
            (_, false, false) => Err(and(
                "Or, if all nodes run totemiba, list them and set iba_multicast: no.",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use Dialect::{V1, V2, V3};
    use Multicast::{Auto, No, Yes};
    use Protection::{Accept, Off, Require, Send};

    use super::*;

    #[test]
    fn multicast_is_needed_unless_all_nodes_are_listed_and_known_to_run_totemiba() {
        let (v4, v6) = ("192.0.2.1", "2001:db8::1");
        for (dialect, address, protection, multicast, listed, mtus, advice) in [
            (V3, v4, Off, Auto, true, true, None),
            (V2, v4, Send, Auto, true, true, None),
            (V2, v4, Require, Auto, true, true, None),
            (V2, v6, Off, Auto, true, true, None),
            (V1, v4, Off, No, true, true, None),
            (V3, v4, Off, Yes, true, false, Some("remove iba_multicast")),
            (V2, v4, Accept, Auto, true, false, Some("totemiba, set")),
            (V1, v4, Off, Auto, false, false, Some("list them and set")),
            (V1, v4, Send, Auto, false, true, Some("list every node")),
        ] {
            let address = address.parse().unwrap();
            let config = Config {
                protection,
                ..Config::new(dialect, address, address, 1)
            };
            let fallback = Fallback::of(&config, multicast, listed);
            assert_eq!(fallback.bears_unequal_mtus(), mtus, "{fallback:?}");
            match (fallback.without_multicast(Problem::new("", "")), advice) {
                (Ok(_), None) => {}
                (Err(fault), Some(advice)) if fault.remedy.contains(advice) => {}
                other => panic!("{fallback:?}: {other:?}"),
            }
        }
    }
}
