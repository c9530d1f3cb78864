use super::*;

fn link(address: &str, group: &str) -> HostLink {
    HostLink {
        address: address.parse().ok(),
        group: group.parse().ok(),
        port: 5405,
    }
}

fn host(dialect: Dialect, settings: &[(&str, &str)]) -> HostConfig {
    let mut host = HostConfig {
        dialect,
        limits: Limits {
            frame_bytes: 10_000,
            nodes: 384,
            redundant: false,
        },
        ring_number: 0,
        link: link("10.0.0.1", "239.192.0.1"),
        second_link: None,
        link_mode: "passive".into(),
        net_mtu: 1400,
        window_size: 50,
        max_messages: 17,
        protection_requested: true,
        authkey: vec![7; 128].into(),
        block_unlisted: true,
        settings: Settings::default(),
    };
    for (key, value) in settings {
        host.settings.set(key, value).unwrap();
    }
    host
}

#[test]
fn corosync_3_honours_the_configured_crypto_and_older_hosts_warn() {
    let new = host(Dialect::V3, &[]).setup([1; 16]).unwrap();
    assert_eq!(
        (new.config.protection, new.config.large_frames, new.warning),
        (Protection::Require, true, None)
    );
    let old = host(Dialect::V2, &[]).setup([1; 16]).unwrap();
    assert_eq!(
        (old.config.protection, old.config.large_frames),
        (Protection::Off, false)
    );
    assert!(old.config.keys.is_none());
    assert!(old.warning.unwrap().contains("sent and taken in plaintext"));
    let plain = HostConfig {
        protection_requested: false,
        ..host(Dialect::V3, &[])
    }
    .setup([1; 16])
    .unwrap();
    assert_eq!(
        (plain.config.protection, plain.warning),
        (Protection::Off, None)
    );
}

#[test]
fn one_setting_gives_an_old_host_an_alternate_path_with_its_own_group() {
    let alternate = host(Dialect::V1, &[("iba_alternate_addr", "10.0.1.0")])
        .setup([1; 16])
        .unwrap()
        .alternate
        .unwrap();
    assert_eq!(
        (alternate.group.to_string(), alternate.port),
        ("239.192.128.1".into(), 5405)
    );
    assert_eq!(alternate.failover.mode, LinkMode::Passive);
}

#[test]
fn corosync_3_takes_its_alternate_path_from_link_1() {
    let second_link = Some(link("10.0.1.1", "239.192.0.2"));
    let host = HostConfig {
        second_link,
        link_mode: "active".into(),
        ..host(Dialect::V3, &[])
    };
    let alternate = host.setup([1; 16]).unwrap().alternate.unwrap();
    assert_eq!(
        (alternate.group.to_string(), alternate.failover.mode),
        ("239.192.0.2".into(), LinkMode::Active)
    );
}

#[test]
fn each_refusal_names_its_key() {
    let (v2, v3) = (host(Dialect::V2, &[]), host(Dialect::V3, &[]));
    let required = host(Dialect::V2, &[("iba_protection", "require")]);
    let alternate = |address| host(Dialect::V2, &[("iba_alternate_addr", address)]);
    let second_link = Some(link("10.0.1.1", "239.192.0.2"));
    for (host, words) in [
        (
            HostConfig {
                link: link("10.0.0.1", "10.0.0.9"),
                ..v2.clone()
            },
            "mcastaddr 10.0.0.9 is not a multicast",
        ),
        (
            HostConfig {
                link: link("10.0.0.1", "255.255.255.255"),
                ..v2.clone()
            },
            "do not set broadcast",
        ),
        (
            HostConfig {
                link: link("10.0.0.1", ""),
                ..v2.clone()
            },
            "set mcastaddr",
        ),
        (
            HostConfig {
                link: link("fd00::1", "239.192.0.1"),
                ..v2.clone()
            },
            "both be IPv4 or both IPv6",
        ),
        (
            HostConfig {
                net_mtu: 10_001,
                ..v2.clone()
            },
            "netmtu is out of range",
        ),
        (
            HostConfig {
                protection_requested: false,
                ..required.clone()
            },
            "require needs a key",
        ),
        (
            HostConfig {
                authkey: vec![0; 128].into(),
                ..required
            },
            "require needs a key",
        ),
        (
            HostConfig {
                authkey: [].into(),
                ..v3.clone()
            },
            "require needs a key",
        ),
        (
            HostConfig {
                authkey: vec![7; 15].into(),
                ..v3.clone()
            },
            "the key has 15 bytes",
        ),
        (
            host(Dialect::V3, &[("iba_protection", "off")]),
            "off contradicts crypto_cipher",
        ),
        (
            host(Dialect::V3, &[("iba_link_mode", "active")]),
            "use ring1_addr",
        ),
        (
            HostConfig {
                second_link,
                link_mode: "rr".into(),
                ..v3
            },
            "link_mode is \"rr\", but must be passive or active",
        ),
        (
            HostConfig {
                limits: Limits {
                    redundant: true,
                    ..v2.limits
                },
                ..alternate("10.0.1.0")
            },
            "rrp_mode: none",
        ),
        (alternate("10.0.0.1"), "both paths have the address"),
        (alternate("fd00::"), "on the alternate path, mcastaddr"),
    ] {
        let refusal = host.setup([1; 16]).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn a_reload_is_told_what_only_a_restart_changes() {
    let running = host(Dialect::V3, &[]);
    assert_eq!(
        running.needs_restart(&HostConfig {
            window_size: 60,
            ..running.clone()
        }),
        [""; 0]
    );
    let changed = HostConfig {
        authkey: vec![8; 128].into(),
        ..host(Dialect::V3, &[("iba_mtu", "1024")])
    };
    assert_eq!(running.needs_restart(&changed), ["the authkey", "iba_mtu"]);
}
