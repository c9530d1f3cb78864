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

fn changed(host: &HostConfig, change: impl FnOnce(&mut HostConfig)) -> HostConfig {
    let mut host = host.clone();
    change(&mut host);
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
    let plain = changed(&host(Dialect::V3, &[]), |it| {
        it.protection_requested = false
    });
    let plain = plain.setup([1; 16]).unwrap();
    assert_eq!(plain.config.protection, Protection::Off);
    assert_eq!(plain.warning, None);
}

#[test]
fn one_setting_gives_an_old_host_an_alternate_path_with_its_own_group() {
    let host = host(Dialect::V1, &[("iba_alternate_addr", "10.0.1.0")]);
    let alternate = host.setup([1; 16]).unwrap().alternate.unwrap();
    assert_eq!(alternate.group.to_string(), "239.192.128.1");
    assert_eq!(alternate.port, 5405);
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
    assert_eq!(alternate.group.to_string(), "239.192.0.2");
    assert_eq!(alternate.failover.mode, LinkMode::Active);
}

#[test]
fn each_refusal_names_its_key() {
    let (v2, v3) = (host(Dialect::V2, &[]), host(Dialect::V3, &[]));
    let required = host(Dialect::V2, &[("iba_protection", "require")]);
    let alternate = |address| host(Dialect::V2, &[("iba_alternate_addr", address)]);
    let second_link = Some(link("10.0.1.1", "239.192.0.2"));
    let with_link = |address, group| changed(&v2, |it| it.link = link(address, group));
    for (host, words) in [
        (
            with_link("10.0.0.1", "10.0.0.9"),
            "mcastaddr 10.0.0.9 is not a multicast",
        ),
        (
            with_link("10.0.0.1", "255.255.255.255"),
            "do not set broadcast",
        ),
        (with_link("10.0.0.1", ""), "set mcastaddr"),
        (
            with_link("fd00::1", "239.192.0.1"),
            "both be IPv4 or both IPv6",
        ),
        (
            changed(&v2, |it| it.net_mtu = 10_001),
            "netmtu is out of range",
        ),
        (
            changed(&required, |it| it.protection_requested = false),
            "require needs a key",
        ),
        (
            changed(&required, |it| it.authkey = [0; 128].into()),
            "require needs a key",
        ),
        (
            changed(&v3, |it| it.authkey = [].into()),
            "require needs a key",
        ),
        (
            changed(&v3, |it| it.authkey = [7; 15].into()),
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
            changed(&alternate("10.0.1.0"), |it| it.limits.redundant = true),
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
fn a_ring_that_is_not_reconfigured_keeps_its_key() {
    let running = host(Dialect::V3, &[]);
    let new = changed(&running, |it| it.window_size = 60);
    assert_eq!(running.needs_restart(&new), [""; 0]);
    let mut new = host(Dialect::V3, &[("iba_mtu", "1024")]);
    new.authkey = [8; 128].into();
    assert_eq!(running.needs_restart(&new), ["the authkey", "iba_mtu"]);
}

#[test]
fn a_reload_is_told_what_only_a_restart_changes() {
    let one_link = host(Dialect::V3, &[]);
    let second_link = Some(link("10.0.1.1", "239.192.0.2"));
    let running = changed(&one_link, |it| it.second_link = second_link);
    type Change = fn(&mut HostConfig);
    let changes: [(Change, &[&str]); 9] = [
        (|it| it.window_size = 60, &[]),
        (|it| it.authkey = [8; 128].into(), &[]),
        (|it| (it.second_link, it.link_mode) = (None, "".into()), &[]),
        (|it| it.link_mode = "active".into(), &["link_mode"]),
        (|it| it.link.port = 1, &["mcastport"]),
        (
            |it| it.second_link = Some(link("10.0.1.2", "239.192.0.3")),
            &["this node's ring0_addr or ring1_addr", "mcastaddr"],
        ),
        (
            |it| it.protection_requested = false,
            &["crypto_cipher, crypto_hash or secauth"],
        ),
        (|it| it.block_unlisted = false, &["block_unlisted_ips"]),
        (|it| it.settings.mtu = 1024, &["iba_mtu"]),
    ];
    for (change, keys) in changes {
        assert_eq!(running.fixed_changes(&changed(&running, change)), keys);
    }
    let added = changed(&running, |it| it.link_mode = "active".into());
    assert_eq!(one_link.fixed_changes(&added), [""; 0]);
}

#[test]
fn doing_without_multicast_needs_a_list_of_nodes() {
    let no = Options {
        multicast: Multicast::No,
        ..Options::default()
    };
    for (dialect, list) in [(Dialect::V1, "memberaddr"), (Dialect::V2, "nodelist")] {
        let host = host(dialect, &[]);
        assert!(host.check_options(no, 0).unwrap_err().contains(list));
        assert_eq!(host.check_options(no, 1), Ok(()));
        assert_eq!(host.check_options(Options::default(), 0), Ok(()));
    }
}
