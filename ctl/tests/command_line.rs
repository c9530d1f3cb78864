//! The tool as a script sees it, with stand-ins for daemons. lab/tests/ctl has the real ones.

use std::io::Write;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, process, thread};

use serde_json::{Value, json};

/// As the first release reports it. Every later tool must still read this.
const RING: &str = include_str!("ring.json");
const CONF: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/corosync-3.conf");

struct RunDirectory(PathBuf);

impl RunDirectory {
    /// With a daemon for each answer, which gives it once.
    fn with(name: &str, answers: &[&str]) -> Self {
        let path = env::temp_dir().join(format!("totemiba-ctl-{}-{name}", process::id()));
        fs::create_dir(&path).unwrap();
        for (number, answer) in answers.iter().map(|answer| answer.to_string()).enumerate() {
            let listener = UnixListener::bind(path.join(format!("{number}-0.sock"))).unwrap();
            thread::spawn(move || listener.accept()?.0.write_all(answer.as_bytes()));
        }
        Self(path)
    }

    fn run(&self, arguments: &[&str]) -> (i32, String) {
        let mut tool = Command::new(env!("CARGO_BIN_EXE_totemiba-ctl"));
        let output = tool
            .env("TOTEMIBA_RUN_DIR", &self.0)
            .env("PATH", &self.0)
            .args(arguments)
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), text)
    }

    /// Puts a shell script with this name on the tool's path.
    fn stand_in(&self, program: &str, script: &str) {
        // Another test's child could inherit an open script, which would keep it from running.
        let source = self.0.join("script");
        fs::write(&source, format!("#!/bin/sh\n{script}")).unwrap();
        let mut install = Command::new("install");
        install.args([source, self.0.join(program)]);
        assert!(install.status().unwrap().success());
    }

    fn json(&self, arguments: &[&str]) -> (i32, Value) {
        let (code, text) = self.run(&[arguments, &["--json"]].concat());
        (code, serde_json::from_str(&text).unwrap())
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

fn assert_has_lines(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(
            text.lines().any(|each| each == *line),
            "no {line:?} in\n{text}"
        );
    }
}

#[test]
fn json_passes_on_all_that_a_daemon_reports() {
    let mut ring: Value = serde_json::from_str(RING).unwrap();
    ring["health"] = "degraded".into();
    let expected = json!({ "ok": false, "rings": [ring], "unanswered": [] });
    assert_eq!(
        RunDirectory::with("json", &[RING]).json(&["status"]),
        (1, expected)
    );
}

#[test]
fn health_follows_from_the_paths() {
    let sound = RING
        .replace("\"down\"", "\"joined\"")
        .replace("rearming", "armed");
    for (report, code, health) in [
        (sound.clone(), 0, "ok"),
        (sound.replace("\"joined\"", "\"rejoining\""), 1, "degraded"),
        (sound.replacen("armed", "migrated", 1), 1, "degraded"),
        (sound.replace("\"joined\"", "\"joining\""), 1, "down"),
        (
            sound.replace("\"cut_off\":false", "\"cut_off\":true"),
            1,
            "down",
        ),
    ] {
        let (found, json) = RunDirectory::with("health", &[&report]).json(&["status"]);
        assert_eq!(
            (found, json["rings"][0]["health"].as_str()),
            (code, Some(health))
        );
    }
}

/// A peer's `state`, `running` and `last_heard_seconds`.
type Peer = (&'static str, Option<bool>, Option<f64>);

/// A ring with one sound path, and with peers 2 and up in these states.
fn with_peers(peers: &[Peer]) -> Value {
    let mut ring: Value = serde_json::from_str(RING).unwrap();
    let mut path = ring["paths"][1].take();
    (path["path"], path["failover"], path["unicast_data"]) = (0.into(), Value::Null, true.into());
    let peer = |(nodeid, &(state, running, heard)): (u32, _)| {
        let (address, reached) = (format!("192.0.2.{nodeid}"), state == "reachable");
        json!({
            "address": address, "nodeid": nodeid, "listed": true, "member": state != "unreachable",
            "state": state, "relay": (state == "relayed").then_some("192.0.2.2"),
            "running": running, "from_a_later_release": true,
            "paths": [{
                "path": 0, "address": address, "reachable": reached,
                "carrier": reached.then_some("unicast"), "datagram_limit": reached.then_some(2048),
                "round_trip_seconds": reached.then_some(0.000042), "last_heard_seconds": heard,
                "from_a_later_release": true,
            }],
        })
    };
    ring["paths"] = json!([path]);
    ring["peers"] = (2..).zip(peers).map(peer).collect();
    ring["multicast"] = "auto".into();
    ring
}

const REACHED: Peer = ("reachable", Some(true), Some(0.25));
const RELAYED: Peer = ("relayed", Some(true), Some(9.0));
const CUT_OFF: Peer = ("unreachable", Some(true), Some(9.0));
const STOPPED: Peer = ("unreachable", Some(false), Some(9.0));
const SILENT: Peer = ("unreachable", None, Some(75.0));
const NEVER_SEEN: Peer = ("unreachable", None, None);

/// Also checks that the tool passes on the whole report.
fn assert_health(name: &str, mut ring: Value, health: &str) {
    let (code, json) = RunDirectory::with(name, &[&ring.to_string()]).json(&["status"]);
    ring["health"] = health.into();
    assert_eq!(
        (code, &json["rings"][0]),
        (i32::from(health != "ok"), &ring)
    );
}

#[test]
fn only_a_peer_that_should_be_reached_degrades_the_ring() {
    for (peers, health) in [
        (&[][..], "ok"),
        (&[REACHED, STOPPED, SILENT, NEVER_SEEN], "ok"),
        (&[STOPPED, NEVER_SEEN], "ok"),
        (&[REACHED, RELAYED], "degraded"),
        (&[REACHED, CUT_OFF], "degraded"),
        (&[STOPPED, SILENT], "degraded"),
    ] {
        assert_health("peers", with_peers(peers), health);
    }
}

#[test]
fn a_path_need_not_be_armed_while_there_is_no_peer_to_arm_it() {
    for (peer, health) in [(STOPPED, "ok"), (REACHED, "degraded"), (SILENT, "degraded")] {
        let mut ring = with_peers(&[peer]);
        ring["paths"][0]["failover"] = json!({ "state": "rearming", "state_seconds": 1.5 });
        assert_health("alone", ring, health);
    }
}

#[test]
fn a_path_without_its_group_can_still_carry_data_by_unicast() {
    for (state, unicast_data, health) in [
        ("unicast", true, "ok"),
        ("joining", true, "degraded"),
        ("joining", false, "down"),
    ] {
        let mut ring = with_peers(&[REACHED]);
        ring["paths"][0]["state"] = state.into();
        ring["paths"][0]["unicast_data"] = unicast_data.into();
        assert_health("unicast", ring, health);
    }
}

#[test]
fn text_and_prometheus_show_each_peer() {
    let ring = with_peers(&[REACHED, RELAYED, CUT_OFF, STOPPED, SILENT, NEVER_SEEN]).to_string();
    let (_, text) = RunDirectory::with("peer-text", &[&ring]).run(&["status"]);
    let lines = [
        "  multicast   auto",
        "  peers       2 of 6 reachable",
        "  relayed     node 3 at 192.0.2.3, through 192.0.2.2",
        "  unreachable node 4 at 192.0.2.4, which is running",
        "  unreachable node 5 at 192.0.2.5, which has stopped",
        "  unreachable node 6 at 192.0.2.6, which has fallen silent",
        "  unreachable node 7 at 192.0.2.7, which is not known to be running",
        "node 2 at 192.0.2.2: reachable, member",
        "  path 0      192.0.2.2 by unicast, limit 2048 bytes, round trip 42 us, heard 0s ago",
        "node 6 at 192.0.2.6: unreachable, not a member",
        "  path 0      192.0.2.6 not reached, heard 1m 15s ago",
    ];
    assert_has_lines(&text, &lines);

    let (_, text) = RunDirectory::with("peer-metrics", &[&ring]).run(&["status", "--prometheus"]);
    let text = text.replace(r#"group="239.1.1.2",ring="0","#, "");
    let lines = [
        r#"totemiba_path_unicast_data{path="0"} 1"#,
        r#"totemiba_peer_info{peer="192.0.2.2",nodeid="2"} 1"#,
        r#"totemiba_peer_reachable{peer="192.0.2.3"} 1"#,
        r#"totemiba_peer_relayed{peer="192.0.2.3"} 1"#,
        r#"totemiba_peer_reachable{peer="192.0.2.4"} 0"#,
        r#"totemiba_peer_listed{peer="192.0.2.4"} 1"#,
        r#"totemiba_peer_member{peer="192.0.2.4"} 0"#,
        r#"totemiba_peer_running{peer="192.0.2.5"} 0"#,
        r#"totemiba_peer_path_reachable{peer="192.0.2.3",path="0"} 0"#,
        r#"totemiba_peer_path_unicast{peer="192.0.2.2",path="0"} 1"#,
        r#"totemiba_peer_path_datagram_limit_bytes{peer="192.0.2.2",path="0"} 2048"#,
        r#"totemiba_peer_path_round_trip_seconds{peer="192.0.2.2",path="0"} 0.000042"#,
        r#"totemiba_peer_path_last_heard_seconds{peer="192.0.2.6",path="0"} 75"#,
    ];
    assert_has_lines(&text, &lines);
    assert!(!text.contains(r#"running{peer="192.0.2.6"}"#), "{text}");
}

/// A ring beside knet with one peer, which is on knet if there is a reason.
fn beside_knet(reason: Option<(&str, Option<u32>)>) -> Value {
    let mut ring = with_peers(&[REACHED]);
    ring["beside_knet"] = json!({
        "link": 1, "carrier": reason.map_or("rdma", |_| "knet"), "carrier_seconds": 75.5, "changes": 2,
        "reason": reason.map(|(name, nodeid)| json!({ "name": name, "nodeid": nodeid, "message": "why" })),
        "from_a_later_release": true,
    });
    ring
}

#[test]
fn a_ring_that_knet_carries_is_degraded_but_never_down() {
    assert_health("rdma", beside_knet(None), "ok");
    assert_health("lone", beside_knet(Some(("alone", None))), "ok");
    assert_health(
        "stock",
        beside_knet(Some(("unreachable", Some(2)))),
        "degraded",
    );
    let mut refused = beside_knet(Some(("settings", None)));
    refused["paths"] = json!([]);
    assert_health("refused", refused, "degraded");
}

#[test]
fn text_and_prometheus_show_the_carrier_and_the_reason() {
    let ring = beside_knet(Some(("unreachable", Some(2)))).to_string();
    let (_, text) = RunDirectory::with("carrier-text", &[&ring]).run(&["status"]);
    let lines = [
        "  beside knet on link 1",
        "  carrier     knet for 1m 15s",
        "  reason      why",
    ];
    assert_has_lines(&text, &lines);

    let (_, text) = RunDirectory::with("carrier", &[&ring]).run(&["status", "--prometheus"]);
    let lines = [
        "totemiba_carrier_rdma{} 0",
        "totemiba_carrier_seconds{} 75.5",
        "totemiba_carrier_changes_total{} 2",
        r#"totemiba_carrier_knet_reason{,reason="unreachable",nodeid="2"} 1"#,
    ];
    assert_has_lines(&text.replace(r#"group="239.1.1.2",ring="0""#, ""), &lines);
}

#[test]
fn text_tells_what_is_wrong_and_since_when() {
    let (_, text) = RunDirectory::with("text", &[RING]).run(&["status"]);
    let lines = [
        "ring 0 of corosync 3, pid 812: DEGRADED",
        "  state       down for 1m 15s",
        "  drops       4 no_route",
        "  last error  3s ago: the RDMA port of 192.0.2.1 is down",
        "  device      mlx5_1 port 1, infiniband, MTU 4096",
        "  failover    armed for 2h 3m, carries the ring",
    ];
    assert_has_lines(&text, &lines);
}

#[test]
fn prometheus_text_declares_each_family_once_for_all_rings() {
    let second = RING
        .replace("\"ring\":0", "\"ring\":1")
        .replace("mlx5_1", r#"a\"b"#);
    let (_, text) =
        RunDirectory::with("metrics", &[RING, &second]).run(&["status", "--prometheus"]);
    let lines = [
        "totemiba_rings 2",
        r#"totemiba_migrations_total{group="239.1.1.1",ring="1"} 1"#,
        r#"totemiba_path_drops_total{group="239.1.1.1",ring="0",path="0",cause="no_route"} 4"#,
        r#"totemiba_path_info{group="239.1.1.1",ring="1",path="1",address="198.51.100.1",device="a\"b",port="1"} 1"#,
    ];
    assert_has_lines(&text, &lines);
    assert_eq!(
        text.matches("# TYPE totemiba_path_drops_total counter\n")
            .count(),
        1
    );
}

#[test]
fn each_way_of_getting_no_status_has_its_exit_code() {
    let dead = RunDirectory::with("dead", &[]);
    drop(UnixListener::bind(dead.0.join("1-0.sock")).unwrap());
    assert_eq!(dead.run(&["status"]).0, 3);
    let (code, text) = dead.run(&["status", "--prometheus"]);
    assert!(code == 3 && text.contains("\ntotemiba_rings 0\n"), "{text}");
    assert_eq!(dead.run(&["--json", "status", "--prometheus"]).0, 2);

    let refusing = RunDirectory::with("refusing", &["{\"error\":\"only root\"}\n"]);
    assert_eq!(refusing.run(&["status"]).0, 4);

    let (code, json) = RunDirectory::with("cut", &[&RING[..100], RING]).json(&["status"]);
    let counts = ["rings", "unanswered"].map(|key| json[key].as_array().unwrap().len());
    assert_eq!((code, counts), (1, [1, 1]));
}

#[test]
fn a_configuration_that_cannot_be_used_ends_with_its_remedy() {
    let none = RunDirectory::with("conf", &[]);
    let (code, json) = none.json(&["check", "--config", "/nonexistent"]);
    assert_eq!(
        (code, &json["error"]["remedy"]),
        (3, &json!("Name the file with --config."))
    );

    let (code, json) = none.json(&["check", "--corosync", "1", "--config", CONF]);
    let finding = &json["checks"][0];
    assert_eq!(
        json!([code, finding["check"], finding["result"]]),
        json!([1, "config", "failed"])
    );
    assert!(finding["remedy"].as_str().unwrap().contains("bindnetaddr"));
}

#[test]
fn input_beyond_a_limit_is_refused() {
    let scratch = RunDirectory::with("limits", &[&" ".repeat(5 << 20)]);
    let (code, text) = scratch.run(&["status"]);
    assert!(code == 1 && text.contains("limit of 4194304"), "{text}");

    let file = |name| scratch.0.join(name).display().to_string();
    let (pipe, conf) = (file("pipe"), file("conf"));
    nix::unistd::mkfifo(&*pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    let check = |file| scratch.run(&["check", "--corosync", "3", "--config", file]);
    for (endless, reason) in [("/dev/zero", "a device"), (&pipe, "a pipe")] {
        let (code, text) = check(endless);
        assert!(code == 3 && text.contains(reason), "{text}");
        fs::write(
            &conf,
            with_totem(&format!("secauth: on\nkeyfile: {endless}")),
        )
        .unwrap();
        let (code, text) = check(&conf);
        assert!(code == 1 && text.contains(reason), "{text}");
    }
}

/// A configuration that lists this machine, with more keys in its totem section.
fn with_totem(keys: &str) -> String {
    let text = fs::read_to_string(CONF).unwrap();
    let text = text.replace("192.0.2.2", "127.0.0.1");
    text.replace("transport: iba", &format!("transport: iba\n{keys}"))
}

#[test]
fn corosync_2_is_warned_that_unlisted_members_are_shut_out() {
    let scratch = RunDirectory::with("unlisted", &[]);
    let conf = scratch.0.join("conf");
    fs::write(&conf, with_totem("secauth: off\nrrp_mode: passive")).unwrap();
    let conf = conf.display().to_string();
    for (member, result, detail) in [
        ("192.0.2.1", "warning", "an upgrade can shut a member out"),
        ("192.0.2.7", "failed", "not listed (192.0.2.7)"),
    ] {
        let keys = [(2, "127.0.0.1"), (7, member)].map(|(id, address)| {
            format!("${{1}}{id}.ip (str) = r(0) ip({address})\n${{1}}{id}.status (str) = joined\n")
        });
        scratch.stand_in("corosync-cmapctl", &format!("echo \"{}\"", keys.concat()));
        let (_, json) = scratch.json(&["check", "--corosync", "2", "--config", &conf]);
        let mut checks = json["checks"].as_array().unwrap().iter();
        let finding = checks.find(|it| it["check"] == "nodelist").unwrap();
        let says = |key: &str, part| finding[key].as_str().unwrap().contains(part);
        assert!(
            says("result", result) && says("detail", detail),
            "{finding}"
        );
        assert!(says("remedy", "iba_block_unlisted: no"), "{finding}");
    }
}

#[test]
fn a_corosync_that_enforces_encryption_needs_no_secauth() {
    let scratch = RunDirectory::with("enforced", &[]);
    let conf = scratch.0.join("conf");
    let says = |features: &str, keys, complaint| {
        let banner = format!("version '3.1.11'\nBuilt-in features: {features}");
        scratch.stand_in("corosync", &format!("echo \"{banner}\""));
        fs::write(&conf, with_totem(keys)).unwrap();
        let (_, text) = scratch.run(&["check", "--config", conf.to_str().unwrap()]);
        text.contains(complaint)
    };
    let key = "cannot use the key /missing";
    assert!(says("enforce_encryption rdma", "keyfile: /missing", key));
    assert!(!says("unencrypted rdma", "keyfile: /missing", key));
    let (cipher, hash) = ("crypto_cipher: aes256", "a cipher but no hash");
    assert!(!says("enforce_encryption rdma", cipher, hash));
    assert!(says("rdma", cipher, hash));
}

#[test]
fn a_missing_state_directory_is_a_warning_unless_the_file_names_it() {
    let scratch = RunDirectory::with("state", &[]);
    let conf = scratch.0.join("conf");
    fs::write(&conf, with_totem("")).unwrap();
    for (message, result) in [
        ("State directory /var/lib/corosync not present.", "warning"),
        (
            "Cannot chdir to state directory /var/lib/corosync.  Please",
            "warning",
        ),
        (
            "Cannot chdir to state directory /srv/state.  Please",
            "failed",
        ),
    ] {
        // Only the tool's copy of the file names a directory that exists.
        let script = format!(
            "case $1$3 in -v) echo \"version '3.1.0'\";; -t/dev/fd/*) ;;
            *) echo '{message}' >&2; exit 16;; esac"
        );
        scratch.stand_in("corosync", &script);
        let (_, json) = scratch.json(&["check", "--config", conf.to_str().unwrap()]);
        let checks = json["checks"].as_array().unwrap().iter();
        let about_it = checks.filter(|it| it["detail"].as_str().unwrap().contains("directory /"));
        assert_eq!(
            Vec::from_iter(about_it.map(|it| &it["result"])),
            [result],
            "{json}"
        );
    }
}

#[test]
fn plain_output_has_no_control_characters() {
    let ring = RING.replace("is down", r"\u001b[2J\nforged");
    let scratch = RunDirectory::with("escapes", &[&ring]);
    let conf = scratch.0.join("\x1b[2J\nforged").display().to_string();
    let check = ["check", "--corosync", "3", "--config", &conf];
    let mut texts = vec![scratch.run(&["status"]).1, scratch.run(&check).1];
    fs::write(&conf, with_totem("secauth: on\nkeyfile: /\x07\u{9b}")).unwrap();
    texts.push(scratch.run(&check).1);
    assert!(texts[2].contains(r"/\u{7}\u{9b}"), "{}", texts[2]);
    for text in texts {
        assert!(text.contains(r"\u{1b}[2J\nforged"), "{text}");
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'));
    }
}

#[test]
fn ping_refuses_a_running_daemons_port_and_group() {
    for theirs in [["--port", "5406"], ["--group", "239.1.1.2"]] {
        let arguments = [&["ping", "--config", "/dev/null", "127.0.0.1"], &theirs[..]].concat();
        let (code, text) = RunDirectory::with("ping", &[RING]).run(&arguments);
        assert!(code == 2 && text.contains("is corosync's"), "{text}");
    }
}

#[test]
fn the_man_page_has_every_option() {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("man/totemiba-ctl.8");
    let page = fs::read_to_string(page).unwrap().replace(r"\-", "-");
    for command in ["check", "ping", "status"] {
        let (_, help) = RunDirectory::with("help", &[]).run(&[command, "--help"]);
        let options: Vec<_> = help
            .split_whitespace()
            .filter(|word| word.starts_with("--"))
            .collect();
        assert!(options.len() > 3, "{help}");
        assert_eq!(options.iter().find(|&option| !page.contains(option)), None);
    }
}
