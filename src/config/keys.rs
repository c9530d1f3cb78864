//! What each key of corosync 3's `totem`, `nodelist` and `nozzle` sections does with
//! `transport: iba`. The table decides which reloads are refused, and which keys draw a warning.

use super::setup::{HostConfig, HostLink};
use Rule::{FixedSetting, FixedText, FixedValue, Ignored, Live, Superseded, Unsupported};
use Section::{Interface, Node, Nozzle, Totem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Section {
    Totem,
    Interface,
    Node,
    Nozzle,
}

impl Section {
    /// The section's name in corosync.conf.
    pub fn name(self) -> &'static str {
        match self {
            Self::Totem => "totem",
            Self::Interface => "interface",
            Self::Node => "node",
            Self::Nozzle => "nozzle",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// The keys take effect at start, and a reload applies a change.
    Live,
    /// The keys take effect at start, and a reload that changes them is refused.
    Fixed,
    /// Anything but the default is refused, at start and at a reload.
    Unsupported,
    /// The keys have no effect, and draw a warning.
    Ignored,
}

/// Keys of one section that are treated alike.
pub struct Row {
    pub section: Section,
    /// `ringX_addr` stands for the key of every link.
    pub names: &'static [&'static str],
    pub(super) rule: Rule,
}

#[derive(Clone, Copy)]
pub(super) enum Rule {
    Live,
    /// Fixed, and compared as written. This is the default.
    FixedText(&'static str),
    /// Fixed, and compared as understood. The text names the change.
    FixedValue(&'static str, fn(&HostConfig, &HostConfig) -> bool),
    /// Fixed, and compared with our own settings.
    FixedSetting,
    /// The function tells a value that asks for nothing.
    Unsupported(fn(&str) -> bool),
    /// The text says why.
    Ignored(&'static str),
    /// The nodelist takes the key's place. Corosync says so itself, but only at start.
    Superseded,
}

impl Row {
    pub fn effect(&self) -> Effect {
        match self.rule {
            Live => Effect::Live,
            FixedText(_) | FixedValue(..) | FixedSetting => Effect::Fixed,
            Unsupported(_) => Effect::Unsupported,
            Ignored(_) | Superseded => Effect::Ignored,
        }
    }
}

const fn row(section: Section, names: &'static [&'static str], rule: Rule) -> Row {
    Row {
        section,
        names,
        rule,
    }
}

const FOR_KNET: Rule = Ignored("only knet reads it");

/// Our own `iba_*` keys are in [`settings`](super::settings). All of them are [`Effect::Fixed`].
#[rustfmt::skip]
pub static TABLE: &[Row] = &[
    row(Node, &["ringX_addr"], FixedValue("this node's ring0_addr or ring1_addr",
        |old, new| on_a_kept_link(old, new, |link| link.address))),
    row(Node, &["name", "nodeid", "quorum_votes"], Live),

    row(Interface, &["linknumber", "knet_link_priority"], Live),
    row(Interface, &["mcastaddr"], FixedValue("mcastaddr",
        |old, new| on_a_kept_link(old, new, |link| link.group))),
    row(Interface, &["mcastport"], FixedValue("mcastport",
        |old, new| on_a_kept_link(old, new, |link| link.port))),
    row(Interface, &["broadcast"], Unsupported(|value| value != "yes")),
    row(Interface, &["ttl"], Unsupported(|value| value == "1")),
    row(Interface, &["bindnetaddr", "member"], Superseded),
    row(Interface, &["ringnumber"], Ignored(
        "corosync 3 takes a block without linknumber for link 0, which gets the group and port of \
         the last such block. Write linknumber instead")),
    row(Interface, &["knet_ping_interval", "knet_ping_precision", "knet_ping_timeout",
        "knet_pong_count", "knet_transport"], FOR_KNET),

    row(Totem, &["version"], FixedText("2")),
    row(Totem, &["transport"], FixedText("knet")),
    row(Totem, &["cluster_name"], FixedText("")),
    row(Totem, &["clear_node_high_bit"], FixedText("no")),
    row(Totem, &["ip_version"], FixedText("ipv4")),
    row(Totem, &["netmtu"], FixedText("65536")),
    row(Totem, &["heartbeat_failures_allowed"], FixedText("0")),
    row(Totem, &["max_network_delay"], FixedText("50")),
    row(Totem, &["ip_dscp"], FixedSetting),
    row(Totem, &["link_mode"], FixedValue("link_mode", |old, new| {
        old.second_link.and(new.second_link).is_some() && old.link_mode != new.link_mode
    })),
    row(Totem, &["secauth", "crypto_cipher", "crypto_hash"],
        FixedValue("crypto_cipher, crypto_hash or secauth",
            |old, new| old.protection_requested != new.protection_requested)),
    row(Totem, &["block_unlisted_ips"], FixedValue("block_unlisted_ips",
        |old, new| old.block_unlisted != new.block_unlisted)),
    row(Totem, &["key", "keyfile", "window_size", "max_messages"], Live),
    row(Totem, &["token", "token_coefficient", "token_retransmit", "token_warning",
        "token_retransmits_before_loss_const", "hold", "join", "send_join", "consensus", "merge",
        "fail_recv_const", "seqno_unchanged_const", "miss_count_const",
        "cancel_token_hold_on_retransmit", "config_version", "cluster_uuid"], Live),
    row(Totem, &["nodeid"], Superseded),
    row(Totem, &["crypto_model"], Ignored("protection always uses OpenSSL")),
    row(Totem, &["downcheck"], Ignored("only udp and udpu read it")),
    row(Totem, &["knet_compression_level", "knet_compression_model", "knet_compression_threshold",
        "knet_mtu", "knet_pmtud_interval"], FOR_KNET),
    row(Totem, &["threads", "rrp_mode", "rrp_autorecovery_check_timeout",
        "rrp_problem_count_mcast_threshold", "rrp_problem_count_threshold",
        "rrp_problem_count_timeout", "rrp_token_expired_timeout"],
        Ignored("corosync 3 no longer uses it")),

    row(Nozzle, &["name", "ipaddr", "ipprefix", "macaddr"], FOR_KNET),
];

pub(super) fn find(section: Section, name: &str) -> Option<&'static Row> {
    let is_its = |row: &&Row| row.section == section && row.names.contains(&name);
    TABLE.iter().find(is_its)
}

impl HostConfig {
    /// The keys that differ in `new` and that not even reconfiguring a ring applies.
    pub(crate) fn fixed_changes(&self, new: &Self) -> Vec<&'static str> {
        let changed = TABLE.iter().filter_map(|row| match row.rule {
            FixedValue(name, differs) if differs(self, new) => Some(name),
            _ => None,
        });
        changed
            .chain(self.settings.differences(&new.settings))
            .collect()
    }
}

/// The refusal of a reload that changes these keys.
pub(crate) fn reload_refusal(keys: &[&str]) -> String {
    let keys = keys.join("; ");
    format!("a reload cannot change {keys}: undo that, or restart corosync")
}

/// Whether `part` differs on link 0, or on a link 1 that both configurations have.
fn on_a_kept_link<T: PartialEq>(
    old: &HostConfig,
    new: &HostConfig,
    part: fn(HostLink) -> T,
) -> bool {
    let mut links = [(old.link, new.link)]
        .into_iter()
        .chain(old.second_link.zip(new.second_link));
    links.any(|(old, new)| part(old) != part(new))
}
