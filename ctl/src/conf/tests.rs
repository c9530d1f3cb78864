use totemiba::wire::totem::Dialect::{V1, V2, V3};

use super::*;
use crate::machine::Address;

const V3_FILE: &str = include_str!("../../tests/corosync-3.conf");
const V2_FILE: &str = "totem {\nsecauth: off\ntransport: iba\ncluster_name: lab\n}\n\
    nodelist {\nnode {\nring0_addr: 192.0.2.1\n}\nnode {\nring0_addr: 192.0.2.2\n}\n}";
const V1_FILE: &str = "totem {\nsecauth: off\ntransport: iba\ninterface {\nringnumber: 0\n\
    bindnetaddr: 192.0.2.0\nmcastaddr: 239.1.1.1\nmcastport: 4000\n}\n}";

/// A machine whose only address is 192.0.2.2.
fn machine(name: &str) -> Machine {
    Machine {
        name: name.into(),
        addresses: vec![Address {
            interface: "ib0".into(),
            ip: [192, 0, 2, 2].into(),
            mask: [255, 255, 255, 0].into(),
            up: true,
        }],
    }
}

/// Each path's local address, group, port and number of nodes; or else the first complaint.
fn summary(text: &str, dialect: Dialect, host_name: &str) -> String {
    let machine = machine(host_name);
    let configuration = match Configuration::read(text.as_bytes(), dialect, false, &machine) {
        Ok(configuration) => configuration,
        Err(problem) => return problem.to_string(),
    };
    let complaints = configuration.faults.iter().chain(&configuration.warnings);
    let paths = configuration.paths.iter().map(|path| {
        let local = path.local(&machine).map(|address| address.ip.to_string());
        let local = local.unwrap_or(format!("no {}", path.config.configured_address));
        let (group, port) = (path.config.group, path.config.port);
        format!("{local} {group} {port} {}", path.nodes.len())
    });
    let lines: Vec<_> = complaints.map(Problem::to_string).chain(paths).collect();
    lines.join(", ")
}

#[test]
fn each_version_has_its_own_defaults() {
    assert_eq!(summary(V1_FILE, V1, "beta"), "192.0.2.2 239.1.1.1 4000 0");
    assert_eq!(
        summary(V2_FILE, V2, "beta"),
        "192.0.2.2 239.192.2.214 5405 2"
    );
    assert_eq!(
        summary(V3_FILE, V3, "beta"),
        "192.0.2.2 239.192.2.214 5405 2, no 198.51.100.2 239.1.1.1 5406 2"
    );
}

#[test]
fn corosync_3_finds_itself_by_name_and_takes_no_other_address() {
    for host_name in ["alpha", "alpha.example.org"] {
        assert!(summary(V3_FILE, V3, host_name).starts_with("no 192.0.2.1 "));
    }
    let with_domain = V3_FILE.replace("alpha", "alpha.example.org");
    assert!(summary(&with_domain, V3, "alpha").starts_with("no 192.0.2.1 "));
    assert!(summary(V3_FILE, V3, "gamma").starts_with("192.0.2.2 "));
}

#[test]
fn the_nodelist_wins_over_bindnetaddr_except_in_corosync_1() {
    let both = V2_FILE.to_owned() + "\n" + &V1_FILE.replace("192.0.2.0", "203.0.113.0");
    assert_eq!(summary(&both, V2, "beta"), "192.0.2.2 239.1.1.1 4000 2");
    assert_eq!(
        summary(&both, V1, "beta"),
        "no 203.0.113.0 239.1.1.1 4000 0"
    );
}

#[test]
fn a_group_is_derived_as_corosync_derives_it() {
    for (name, link, ipv6, group) in [
        ("lab", 1, false, "239.192.2.215"),
        ("lab", 0, true, "ff15::2d4"),
        ("a-name-long-enough-to-wrap", 0, true, "ff15::ce2"),
    ] {
        assert_eq!(
            totemiba::derived_group(name.as_bytes(), link, ipv6).to_string(),
            group
        );
    }
}

#[test]
fn what_corosync_accepts_reads_the_same() {
    for variant in [
        V3_FILE.replace('\n', " \t\r\n"),
        V3_FILE.replace(": ", "\t:"),
        V3_FILE.replace("totem {", "totem: {\ntransport: knet"),
        V3_FILE.trim_end().into(),
    ] {
        assert_eq!(summary(&variant, V3, "beta"), summary(V3_FILE, V3, "beta"));
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_fix() {
    let key = "secauth: on\nkeyfile: /dev/null";
    for (right, wrong, message) in [
        (
            ": iba",
            ": udpu",
            "line 5: transport is \"udpu\". Set it to iba.",
        ),
        (": iba", ": iba # RDMA", "or a comment after it"),
        ("transport", "Transport", "transport is not set"),
        (": iba", " = iba", "line 5: corosync does not understand"),
        (
            ": iba",
            ":\u{A0}iba",
            "line 5: it has the invisible character \\u{a0}",
        ),
        ("# Two", "\u{FEFF}# Two", "byte-order mark"),
        ("\n", "\r", "carriage returns"),
        (
            "totem {",
            "totem { version: 2",
            "line 2: \"totem { version: 2\"",
        ),
        ("totem {", "Totem {", "there is no totem section"),
        ("nodelist {", "}\nnodelist {", "`}` closes no section"),
        (
            "nodelist {",
            "quorum {\nnodelist {",
            "\"quorum\" is never closed",
        ),
        ("version: 2", "netmtu: 9k", "line 3: netmtu is \"9k\""),
        ("version: 2", "netmtu: 20", "netmtu"),
        ("version: 2", "iba_mtu: 1500", "line 3: iba_mtu is \"1500\""),
        ("version: 2", "ip_dscp: 64", "line 3: ip_dscp is \"64\""),
        (
            "version: 2",
            "crypto_cipher: aes256",
            "a cipher but no hash",
        ),
        ("version: 2", key, "/dev/null: it has 0 bytes"),
        (
            "239.1.1.1",
            "10.1.1.1",
            "10.1.1.1 is not a multicast address",
        ),
        ("239.1.1.1", "ff15::1", "the family that ip_version names"),
        ("version: 2", "IBA_MTU: 1024", "write it as iba_mtu"),
        (
            "mcastaddr",
            "iba_mtu: 1024\nmcastaddr",
            "write it as iba_mtu",
        ),
        ("version: 2", "knet_mtu: 1400", "only knet reads it"),
        (
            "nodelist {",
            "nozzle {\nname: a\n}\nnodelist {",
            "nozzle section has no",
        ),
        ("linknumber: 1", "linknumber: 2", "no node has a ring2_addr"),
        (
            "version: 2",
            &"#\n".repeat(100_000),
            "the limit is 100000 lines",
        ),
        ("ring1_addr", "ring2_addr", "link 2 is configured"),
        (
            "ring1_addr: 198.51.100.1",
            "",
            "some nodes have no ring1_addr",
        ),
    ] {
        let found = summary(&V3_FILE.replace(right, wrong), V3, "beta");
        assert!(found.contains(message), "{wrong:?}: {found}");
    }
    let elsewhere = V2_FILE.replace("192.0.2", "203.0.113");
    assert!(summary(&elsewhere, V2, "beta").contains("beta, is not in the nodelist"));
}

#[test]
fn the_options_reach_both_paths() {
    let keys = "iba_multicast: off\nip_dscp: af41\niba_service_level: 3";
    let text = V3_FILE.replace("version: 2", keys);
    let text = text.replace("mcastaddr", "knet_link_priority: 2\nmcastaddr");
    let Ok(read) = Configuration::read(text.as_bytes(), V3, false, &machine("beta")) else {
        panic!("{}", summary(&text, V3, "beta"));
    };
    let of_path = |path: &Path| {
        let options = path.options;
        (
            path.fallback.joins_a_group(),
            options.dscp,
            options.service_level,
            options.preferred_path,
        )
    };
    let found: Vec<_> = read.paths.iter().map(of_path).collect();
    assert_eq!(found, [(false, Some(34), Some(3), 1); 2]);
}

/// Link 0 is on the machine's only address, and link 1 on one that it gains for `interface`.
fn beside_knet(keys: &str, interface: &str) -> Result<Configuration, Problem> {
    let mut machine = machine("beta");
    machine.addresses.push(Address {
        interface: interface.into(),
        ip: [198, 51, 100, 2].into(),
        ..machine.addresses[0]
    });
    let text = V3_FILE.replace("transport: iba", keys);
    Configuration::read(text.as_bytes(), V3, false, &machine)
}

#[test]
fn beside_knet_the_one_path_is_the_named_link() {
    for (keys, expected) in [
        ("iba_link: 0", "192.0.2.2 239.192.2.214 5405 2"),
        (
            "transport: knet\niba_link: 1",
            "no 198.51.100.2 239.1.1.1 5406 2",
        ),
        (
            "iba_link: 2",
            "iba_link is 2, but this node has no ring2_addr",
        ),
        (
            "iba_link: one",
            "line 5: iba_link is \"one\", but must be the number",
        ),
        ("iba_lnk: 1", "line 5: there is no setting \"iba_lnk\""),
        (
            "iba_mtu: 1024",
            "the transport is knet and iba_link is not set",
        ),
        (
            "transport: knet",
            "the transport is knet and iba_link is not set",
        ),
        (
            "transport: iba\niba_link: 0",
            "iba_link is for corosync 3 with transport: knet",
        ),
        (
            "iba_link: 0\niba_protection: send",
            "iba_protection is send, but beside knet",
        ),
        (
            "iba_link: 0\niba_large_frames: no",
            "iba_large_frames is no, but",
        ),
    ] {
        let found = summary(&V3_FILE.replace("transport: iba", keys), V3, "beta");
        assert!(found.starts_with(expected), "{keys:?}: {found}");
    }
}

#[test]
fn knet_must_not_depend_on_the_rdma_network() {
    let prefer_1 = "interface {\nlinknumber: 1\nknet_link_priority: 2\n}";
    for (keys, more, interface, expected) in [
        ("iba_link: 1", "", "eth0", Ok("falls back on link 0")),
        ("iba_link: 0", prefer_1, "eth0", Ok("falls back on link 1")),
        (
            "iba_link: 0",
            "link_mode: active",
            "eth0",
            Ok("falls back on link 1"),
        ),
        (
            "iba_link: 0",
            "",
            "eth0",
            Err("knet's active link 0 is on the RDMA network"),
        ),
        (
            "iba_link: 1",
            prefer_1,
            "eth0",
            Err("knet's active link 1 is on the RDMA network"),
        ),
        (
            "iba_link: 1",
            "link_mode: rr",
            "eth0",
            Err("with link_mode: rr"),
        ),
        (
            "iba_link: 1",
            "",
            "ib0.8001",
            Err("every knet link is on the RDMA network"),
        ),
    ] {
        let verdict = beside_knet(&format!("{keys}\n{more}"), interface).map(|it| it.knet);
        match (verdict.unwrap().unwrap(), expected) {
            (Ok(detail), Ok(start)) | (Err(Problem { detail, .. }), Err(start))
                if detail.starts_with(start) => {}
            other => panic!("{keys:?}, {more:?}: {other:?}"),
        }
    }
}

#[test]
fn what_old_versions_pass_over_is_a_warning() {
    for (line, warning) in [
        ("token = 3000", "line 2: corosync does not understand"),
        ("iba_mtu: 1024", "line 2: this corosync ignores iba_mtu"),
    ] {
        let text = V1_FILE.replace("totem {", &format!("totem {{\n{line}"));
        let found = summary(&text, V1, "beta");
        assert!(
            found.starts_with(warning) && found.ends_with("4000 0"),
            "{found}"
        );
    }
}

#[test]
fn corosync_3_gives_link_0_every_section_that_says_ringnumber() {
    let blocks = "interface {\nringnumber: 0\nmcastaddr: 239.1.0.1\nmcastport: 4000\n}\n\
        interface {\nmcastport: 4002";
    let text = V3_FILE.replace("interface {", blocks);
    let found = summary(&text.replace("linknumber", "ringnumber"), V3, "beta");
    let paths = "192.0.2.2 239.1.1.1 4002 2, no 198.51.100.2 239.192.2.215 5406 2";
    assert!(found.ends_with(paths), "{found}");
    assert!(found.contains("Write linknumber instead"), "{found}");
}

#[test]
fn no_more_nodes_pass_than_corosync_can_hold() {
    let with = |count: u32| {
        let node = |n| format!("node {{\nring0_addr: 10.0.{}.{}\n}}\n", n / 256, n % 256);
        let more: String = (2..count).map(node).collect();
        let text = V2_FILE.replace("nodelist {\n", &format!("nodelist {{\n{more}"));
        summary(&text, V2, "beta")
    };
    assert!(with(384).ends_with(" 5405 384"));
    assert!(with(385).starts_with("385 nodes are listed"));
}

#[test]
fn a_name_for_a_loopback_address_is_blamed_on_the_hosts_file() {
    for (text, dialect) in [(V2_FILE, V2), (V3_FILE, V3)] {
        for address in ["192.0.2.1", "192.0.2.2"] {
            let found = summary(&text.replace(address, "localhost"), dialect, "gamma");
            let named = "\"localhost\", which is the loopback address 127.0.0.1 here. Give the \
                name its RDMA address in the hosts file";
            assert!(found.contains(named), "{found}");
        }
    }
}
