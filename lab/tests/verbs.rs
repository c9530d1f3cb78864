//! Runs the library's `tests/verbs`, which need Soft-RoCE devices, in a guest.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use totemiba_lab::{Lab, Piece, shell};

/// Builds the tests and returns their program.
fn build() -> Result<String> {
    // With the workspace's features, the dependencies that the other tests have built will do.
    let output = Command::new(env!("CARGO"))
        .args("test --workspace --exclude totemiba-lab --exclude totemiba-sim".split(' '))
        .args(["--test", "verbs", "--no-run"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the verbs tests do not build");
    (String::from_utf8(output.stdout)?.lines())
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "verbs")
        .find_map(|message| message["executable"].as_str().map(str::to_owned))
        .context("cargo named no test program")
}

#[test]
fn the_verbs_layer_works_on_soft_roce() -> Result<()> {
    let program = shell::quote(build()?);
    let lab = Lab::named("verbs")
        .fabrics(2)
        .without(1, Piece::Module)
        .boot()?;

    for selection in ["bare_machine::", "--skip bare_machine::"] {
        let script = format!("TOTEMIBA_IN_LAB_GUEST=1 {program} --test-threads 1 {selection}");
        let output = lab.guest(1).output(&script)?;
        println!("{}", output.stdout);
        ensure!(
            !output.success()?.contains("running 0 tests"),
            "`{selection}` selects no test"
        );
    }
    Ok(())
}
