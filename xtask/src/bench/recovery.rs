//! Runs the recovery scenarios, and collects what they measure on their way.

use std::fs;

use anyhow::{Result, ensure};
use totemiba_lab::figure::{self, Figure};
use totemiba_lab::{Install, wait};

use super::{Hosts, Results};
use crate::run;

const ALL: &str = "--test subnet_manager --test lossy_fabric --test own_port --test peers --test adapter -- --include-ignored";
/// The others ask for our own log messages before they measure anything.
const COMPARABLE: &str = "--test subnet_manager --test lossy_fabric -- --skip percent --skip idle";

/// Each scenario runs once, as it takes a minute.
pub fn run(hosts: &Hosts, _rounds: u32, results: &mut Results) -> Result<()> {
    let passed = collect("ours", &hosts.current, ALL, 120, results)?;
    // It fails some of them, and a figure that is missing means just that.
    if let Some(upstream) = &hosts.upstream {
        collect("upstream's C", upstream, COMPARABLE, 30, results)?;
    }
    ensure!(passed, "a scenario failed on our transport");
    Ok(())
}

/// Returns whether all scenarios passed.
fn collect(
    name: &str,
    install: &Install,
    tests: &str,
    patience_s: u32,
    results: &mut Results,
) -> Result<bool> {
    let file = super::directory().join("figures.jsonl");
    fs::create_dir_all(super::directory())?;
    fs::write(&file, "")?;
    let status = run::cargo()
        .args(["test", "--package", "totemiba-lab", "--no-fail-fast"])
        .args(tests.split(' '))
        .args(["--test-threads", "1"])
        .env("TOTEMIBA_LAB_COROSYNC", install.prefix())
        .env(wait::PATIENCE_VARIABLE, patience_s.to_string())
        .env(figure::VARIABLE, &file)
        .status()?;
    for line in fs::read_to_string(file)?.lines() {
        let figure: Figure = serde_json::from_str(line)?;
        results.add(&figure.name, &figure.unit, name, figure.value);
    }
    Ok(status.success())
}
