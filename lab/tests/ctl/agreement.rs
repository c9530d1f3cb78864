//! `check`, `corosync -t` and the daemon agree on which files can work, and `check` reports the
//! groups and ports that the daemon takes. No guest is needed.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use totemiba_lab::Install;
use totemiba_lab::shell::quote;

use super::tool::{self, items};

/// Each case replaces a part of this. A comment marks a place for more keys.
const BASE: &str = "totem {
version: 2
cluster_name: lab
transport: iba
#totem
interface {
linknumber: 1
#interface
}
}
nodelist {
node {
name: alpha
nodeid: 1
ring0_addr: 192.0.2.1
ring1_addr: 198.51.100.1
}
node {
name: beta
nodeid: 2
ring0_addr: 192.0.2.2
ring1_addr: 198.51.100.2
}
#nodelist
}
system {
sched_rr: no
move_to_root_cgroup: no
allow_knet_handle_fallback: yes
}
#end
";

#[rustfmt::skip]
const GOOD: &[(&str, &str)] = &[
    ("#end", ""),
    ("\n", "\r\n"),
    (": ", "\t:  "),
    ("#totem", "token: 5000\nconsensus: 6000\nwindow_size: 100\nmax_messages: 25"),
    ("#totem", "link_mode: active"),
    ("#totem", "netmtu: 9000"),
    ("#totem", "secauth: on\nkeyfile: /run/key"),
    ("#totem", "crypto_hash: sha256\nkeyfile: /run/key"),
    ("#totem", "secauth: off\nkeyfile: /dev/zero"),
    ("#totem", "iba_mtu: 1024\niba_dscp: af41\niba_service_level: 3"),
    ("#totem", "iba_multicast: NO"),
    ("#totem", "IBA_MTU: 3"),
    ("#totem", "knet_mtu: 1400\nknet_compression_model: zlib"),
    ("#totem", "rrp_mode: passive"),
    ("#totem", "ip_version: ipv4-6"),
    ("#totem", "nodeid: 7"),
    ("#totem", "interface {\nlinknumber: 2\nmcastport: 4000\n}"),
    ("#totem", "interface {\nbindnetaddr: 203.0.113.0\n}"),
    ("#totem", "interface {\nlinknumber: 2\nbindnetaddr: 203.0.113.0\nttl: 2\n}"),
    ("#totem", "interface {\nlinknumber: 1\nmcastport: 4000\n}"),
    ("#interface", "mcastaddr: 239.1.1.1\nmcastport: 4000"),
    ("#interface", "mcastport: 0"),
    ("#interface", "mcastport: +04000"),
    ("#interface", "knet_link_priority: 20"),
    ("#interface", "knet_ping_timeout: 500\niba_mtu: 3"),
    ("#interface", "ttl: 01\nbroadcast: no"),
    ("linknumber: 1", "ringnumber: 0\nmcastaddr: 239.1.0.1\nmcastport: 4000\n}\n\
        interface {\nringnumber: 1\nmcastaddr: 239.1.1.1\nmcastport: 4002"),
    ("linknumber: 1", "ringnumber: one"),
    ("ring1_addr", "#"),
    ("nodeid", "#"),
    ("name: alpha", "name: gamma"),
    ("#end", "totem {\ncluster_name: other\n}"),
    ("#end", "quorum {\nprovider: corosync_votequorum\ntwo_node: 1\n}"),
    ("#end", "nozzle {\nname: tap0\nipaddr: 192.0.2.100\nipprefix: 24\n}"),
    ("transport: iba", "iba_link: 1"),
    ("transport: iba", "transport: knet\niba_link: 0\nlink_mode: rr"),
];

#[rustfmt::skip]
const BAD: &[(&str, &str)] = &[
    ("totem {", "\u{FEFF}totem {"),
    ("totem {", "Totem {"),
    ("totem {", "totem { # RDMA"),
    ("\n", "\r"),
    ("#end", "}"),
    ("#end", "quorum {"),
    ("#totem", "token = 5000"),
    ("version: 2", ""),
    ("version: 2", "version: 3"),
    ("transport: iba", "transport: \"iba\""),
    ("transport: iba", "transport: iba # RDMA"),
    ("cluster_name: lab", ""),
    ("#totem", "token: 5s"),
    ("#totem", "token: 10"),
    ("#totem", "consensus: 1"),
    ("#totem", "join: 1"),
    ("#totem", "token_warning: 101"),
    ("#totem", "netmtu: 20"),
    ("#totem", "netmtu: 1000000"),
    ("#totem", "link_mode: rr"),
    ("#totem", "link_mode: fast"),
    ("#totem", "ip_version: ipv5"),
    ("#totem", "ip_version: ipv6"),
    ("#totem", "ip_dscp: 64"),
    ("#totem", "crypto_cipher: aes256\nkeyfile: /run/key"),
    ("#totem", "crypto_cipher: des\ncrypto_hash: sha1\nkeyfile: /run/key"),
    ("#totem", "crypto_model: none"),
    ("#totem", "secauth: on\nkeyfile: /run/missing"),
    ("#totem", "secauth: on\nkeyfile: /run/short"),
    ("#totem", "secauth: on\nkeyfile: /run/zeros"),
    ("#totem", "secauth: on\nkeyfile: /dev/zero"),
    ("#totem", "secauth: on\nkey: short"),
    ("#totem", "secauth: on\nkeyfile: /run/key\niba_protection: off"),
    ("#totem", "iba_protection: require"),
    ("#totem", "iba_mtu: 1500"),
    ("#totem", "iba_mut: 1024"),
    ("#totem", "iba_link: 1"),
    ("#totem", "iba_alternate_addr: 203.0.113.1"),
    ("#interface", "mcastaddr: 192.0.2.9"),
    ("#interface", "mcastaddr: ff15::1"),
    ("#interface", "mcastport: 65536"),
    ("#interface", "ttl: 2"),
    ("#interface", "broadcast: yes"),
    ("#interface", "knet_link_priority: 256"),
    ("#interface", "knet_transport: tcp"),
    ("name: beta", ""),
    ("nodeid: 2", "nodeid: 1"),
    ("nodeid: 2", "nodeid: two"),
    ("192.0.2.2", "nowhere.invalid"),
    ("192.0.2.2", "2001:db8::2"),
    ("198.51.100.1", "192.0.2.1"),
    ("ring1_addr: 198.51.100.2", ""),
    ("ring1_addr", "ring2_addr"),
    ("ring0_addr", "ring2_addr"),
    ("nodelist {", "nodes {"),
    ("#end", "logging {\nsyslog_priority: loud\n}"),
    ("#end", "logging {\nto_logfile: yes\nlogfile: /run/missing/log\n}"),
    ("#end", "uidgid {\nuid: no-such-user\n}"),
];

/// The groups and ports of a file that is accepted, in the view of each of the three.
#[derive(Debug)]
struct Answers {
    check: Option<Vec<Value>>,
    passes_test: bool,
    daemon: Option<Vec<Value>>,
}

#[test]
fn check_and_corosyncs_test_agree_with_the_daemon() -> Result<()> {
    let (install, tool) = (Install::from_env()?, tool::build()?);
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("agreement");
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory)?;
    let nodes_up_to = |last: u32| {
        let node = |id| {
            let [.., high, low] = u32::to_be_bytes(id);
            let addresses = format!("ring0_addr: 10.0.{high}.{low}\nring1_addr: 10.1.{high}.{low}");
            format!("node {{\nname: n{id}\nnodeid: {id}\n{addresses}\n}}\n")
        };
        String::from_iter((3..=last).map(node))
    };
    let (most, too_many) = (nodes_up_to(384), nodes_up_to(385));
    let good = GOOD.iter().copied().chain([("#nodelist", &*most)]);
    let bad = BAD.iter().copied().chain([("#nodelist", &*too_many)]);
    let cases = (good.map(|case| (case, true))).chain(bad.map(|case| (case, false)));

    let mut disagreements = String::new();
    for (number, ((old, new), is_good)) in cases.enumerate() {
        ensure!(BASE.contains(old), "the file has no {old:?}");
        let file = directory.join(number.to_string());
        fs::write(&file, BASE.replace(old, new))?;
        let answers = ask(&install, &tool, &file).with_context(|| file.display().to_string())?;
        if answers.check != answers.daemon
            || [answers.passes_test, answers.daemon.is_some()] != [is_good; 2]
        {
            let change = format!("{new:.60}");
            disagreements += &format!("{}, {change:?}: {answers:?}\n", file.display());
        }
    }
    ensure!(disagreements.is_empty(), "\n{disagreements}");
    Ok(())
}

fn ask(install: &Install, tool: &Path, file: &Path) -> Result<Answers> {
    let script = format!(
        "PATH={}:$PATH:/usr/sbin\n{}\n{}",
        quote(tool.parent().context("the tool has no directory")?),
        install.environment(),
        include_str!("agreement.sh")
    );
    // The daemon ends with the first process of its PID namespace.
    let private = "60 unshare --map-root-user --net --mount --uts --pid --kill-child sh -c";
    let mut command = Command::new("timeout");
    command.arg("--signal=KILL").args(private.split(' '));
    let status = command.args([&script, "sh"]).arg(file).status()?;
    ensure!(status.success(), "the script ended with {status}");

    let read = |extension| -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(
            file.with_extension(extension),
        )?)?)
    };
    let groups = |paths: &Value| {
        let group = |path: &Value| json!([path["mcastaddr"], path["mcastport"]]);
        Some(Vec::from_iter(items(paths).iter().map(group))).filter(|all| !all.is_empty())
    };
    let check = read("check")?;
    let refuses = |it: &Value| it["check"] == "config" && it["result"] == "failed";
    Ok(Answers {
        check: groups(&check["paths"]).filter(|_| !items(&check["checks"]).iter().any(refuses)),
        passes_test: file.with_extension("passed").exists(),
        daemon: groups(&read("status")?["rings"][0]["paths"]),
    })
}
