use super::*;
use crate::config::keys::Effect;

const NODES: &str = "nodelist.node.0.ring0_addr=a nodelist.node.0.name=a \
                     nodelist.node.1.ring0_addr=b nodelist.node.1.nodeid=2 logging.x=1";
const LINK_1: &str = "nodelist.node.0.ring1_addr=c";

/// A plain file, with these further `key=value` words.
fn file(words: &str) -> FileKeys {
    let words = NODES.split(' ').chain(words.split_whitespace());
    let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "")));
    FileKeys(
        pairs
            .map(|(key, value)| (key.into(), value.into()))
            .collect(),
    )
}

#[test]
fn each_key_without_effect_draws_one_warning_and_beside_knet_only_ours_do() {
    let in_totem = "write it as iba_mtu, directly in the totem section";
    for (keys, words, is_ours) in [
        ("totem.knet_mtu", "\"knet_mtu\" in the totem section", false),
        ("totem.tokn", "corosync has no such key", false),
        ("nodelist.nodeid", "in the nodelist section", false),
        ("nodelist.node.0.x nodelist.node.1.x", "in the node", false),
        ("nozzle.name nozzle.ipaddr", "the nozzle section", false),
        ("totem.interface.ringnumber", "Write linknumber", false),
        ("totem.interface.0.knet_pong_count", "only knet", false),
        ("totem.interface.1.mcastport", "has a ring1_addr", false),
        ("totem.IBA_MTU", in_totem, true),
        ("totem.iba-mtu", in_totem, true),
        ("totem.interface.iba_mtu", in_totem, true),
        ("nodelist.node.0.iba_mut", "no such setting", true),
    ] {
        let found = file(keys).warnings(Transport::Iba, None);
        assert!(found.len() == 1 && found[0].contains(words), "{found:?}");
        let beside = file(keys).warnings(Transport::Knet, None);
        assert_eq!(beside, found[..usize::from(is_ours)]);
    }
}

#[test]
fn the_keys_that_pcs_and_proxmox_write_draw_no_warning() {
    let names = "totem.cluster_uuid totem.config_version totem.link_mode totem.secauth \
                 totem.iba_mtu totem.interface.0.knet_link_priority nodelist.node.0.quorum_votes \
                 nodelist.node.0.ring0_addr quorum.provider";
    assert_eq!(warnings(Transport::Iba, names.split(' ')), [""; 0]);
}

#[test]
fn a_reload_warns_only_of_what_it_adds() {
    let running = file("totem.knet_mtu totem.nodeid");
    assert_eq!(running.warnings(Transport::Iba, None).len(), 1);
    let new = file("totem.knet_mtu totem.nodeid totem.interface.0.member.0");
    let added = "\"member\" in the interface section has no effect: the nodelist takes its place";
    assert_eq!(new.warnings(Transport::Iba, Some(&running)), [added]);
}

#[test]
fn beside_knet_a_reload_warns_of_a_new_port_on_the_link_in_use() {
    let on_link_1 = |port: &str| file(&format!("totem.iba_link=1 {LINK_1} {port}"));
    let warns = |old, port| on_link_1(port).warnings(Transport::Knet, Some(&old));
    let found = warns(on_link_1(""), "totem.interface.1.mcastport=7");
    assert!(found[0].contains("link 1's mcastport from 5406 to 7"));
    assert!(warns(on_link_1(""), "totem.interface.1.mcastport=5406").is_empty());
    assert!(warns(on_link_1(""), "totem.interface.0.mcastport=7").is_empty());
    assert!(warns(file(""), "totem.interface.1.mcastport=7").is_empty());
}

#[test]
fn a_reload_is_refused_by_name() {
    let running = file("totem.cluster_name=a");
    let check = |keys| file(&format!("totem.cluster_name=a {keys}")).check(Some(&running));
    for (keys, words) in [
        ("totem.netmtu=1500", "cannot change netmtu: undo"),
        ("totem.version=3 totem.cluster_name=b", "version; cluster_"),
        ("totem.interface.0.ttl=2", "do not set ttl"),
        ("totem.interface.0.broadcast=yes", "do not set broadcast"),
        ("totem.link_mode=both", "must be passive or active"),
        ("totem.interface.0.knet_transport=ib", "must be udp or sctp"),
        ("totem.interface.8.mcastport=1", "there is no link 8"),
    ] {
        let refusal = check(keys).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    let defaults = "totem.netmtu=65536 totem.ip_version=ipv4 totem.interface.0.ttl=1";
    assert_eq!(check(defaults), Ok(()));
    assert!(file("").check(Some(&running)).is_err());
}

/// The cells of the rows of the first table after `heading` in the manual.
fn table_in_manual(heading: &str) -> Vec<Vec<&'static str>> {
    let manual = include_str!("../../../docs/settings.md");
    let lines = manual.split_once(heading).unwrap().1.lines();
    let rows = lines.skip_while(|line| !line.starts_with('|')).skip(2);
    let rows = rows.take_while(|line| line.starts_with('|'));
    let cells = |row: &'static str| row.split('|').skip(1).map(str::trim).collect();
    rows.map(cells).collect()
}

fn in_backticks(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('`').skip(1).step_by(2)
}

#[test]
fn the_manual_says_of_every_key_what_the_table_says() {
    let mut documented = Vec::new();
    for row in table_in_manual("## corosync's keys") {
        let effect = row[2].split([',', '.']).next().unwrap();
        let section = row[0].trim_matches('`');
        documented.extend(in_backticks(row[1]).map(|key| (section, key, effect)));
    }
    let mut known = Vec::new();
    for row in keys::TABLE {
        let effect = match row.effect() {
            Effect::Live => "Applied",
            Effect::Fixed => "Refused",
            Effect::Unsupported => "Not supported",
            Effect::Ignored => "No effect",
        };
        known.extend(
            row.names
                .iter()
                .map(|&key| (row.section.name(), key, effect)),
        );
    }
    documented.sort();
    known.sort();
    assert_eq!(documented, known);

    let ours = table_in_manual("## totemiba's keys");
    let mut ours = Vec::from_iter(ours.iter().flat_map(|row| in_backticks(row[0])));
    ours.sort();
    assert_eq!(ours, Vec::from_iter(settings::names()));
}
