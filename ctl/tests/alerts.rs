//! The alert rules name only what the tool prints. lab/tests/alerts.rs runs them under `promtool`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::{env, fs, process, thread};

use serde_json::{Value, json};

const RULES: &str = include_str!("../../contrib/prometheus/totemiba.rules.yml");
const CASES: &str = include_str!("../../contrib/prometheus/totemiba.test.yml");
const MANUAL: &str = include_str!("../man/totemiba-ctl.8");

/// The metrics of a daemon that has something to say in each family.
fn printed() -> String {
    let mut ring: Value = serde_json::from_str(include_str!("ring.json")).unwrap();
    ring["peers"] = json!([{
        "address": "192.0.2.2", "listed": true, "member": true, "state": "reachable",
        "running": true, "paths": [],
    }]);
    ring["beside_knet"] = json!({
        "carrier": "knet", "carrier_seconds": 1, "changes": 2,
        "reason": { "name": "unreachable", "nodeid": 2, "message": "" },
    });
    let directory = env::temp_dir().join(format!("totemiba-alerts-{}", process::id()));
    fs::create_dir(&directory).unwrap();
    let daemon = UnixListener::bind(directory.join("1-0.sock")).unwrap();
    thread::spawn(move || write!(daemon.accept()?.0, "{ring}"));
    let output = Command::new(env!("CARGO_BIN_EXE_totemiba-ctl"))
        .env("TOTEMIBA_RUN_DIR", &directory)
        .args(["status", "--prometheus"])
        .output();
    fs::remove_dir_all(&directory).unwrap();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// Each metric that `text` names, with the labels in the braces after it.
fn metrics(text: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let mut metrics = BTreeMap::<_, BTreeSet<_>>::new();
    for rest in text.split("totemiba_").skip(1) {
        let end = rest.find(|it: char| !it.is_ascii_lowercase() && it != '_');
        let (name, rest) = rest.split_at(end.unwrap_or(rest.len()));
        let braces = rest.strip_prefix('{').and_then(|it| it.split_once('}'));
        let pairs = braces.into_iter().flat_map(|(inside, _)| inside.split(','));
        let labels = pairs.filter_map(|pair| Some(pair.split_once('=')?.0));
        metrics.entry(name).or_default().extend(labels);
    }
    metrics
}

#[test]
fn every_metric_and_label_of_the_rules_and_their_cases_is_printed() {
    let printed = printed();
    let printed = metrics(&printed);
    let (in_rules, in_cases) = (metrics(RULES), metrics(CASES));
    assert!(!in_rules.is_empty() && in_rules.keys().eq(in_cases.keys()));
    for (name, mut labels) in in_rules.into_iter().chain(in_cases) {
        // Prometheus adds it.
        labels.remove("instance");
        let is_printed = printed.get(name).is_some_and(|it| it.is_superset(&labels));
        assert!(is_printed, "totemiba_{name} with {labels:?} is not printed");
    }
}

#[test]
fn every_drop_cause_of_the_rules_is_in_the_manual() {
    let patterns = RULES.split("cause=~\"").skip(1);
    let causes = Vec::from_iter(patterns.flat_map(|it| it.split('"').next().unwrap().split('|')));
    assert!(!causes.is_empty());
    for cause in causes {
        assert!(MANUAL.contains(&format!("\n.B {cause}\n")), "{cause}");
    }
}
