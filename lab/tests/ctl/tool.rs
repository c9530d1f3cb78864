//! Builds `totemiba-ctl`, and runs it in guests.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use totemiba_lab::shell::quote;
use totemiba_lab::{Lab, LabBuilder, Node, Output};

/// Boots the lab, with the tool on every guest's path, and the state directory that corosync's
/// packages bring.
pub fn boot(lab: LabBuilder) -> Result<Lab> {
    let built = build()?;
    let lab = lab.boot()?;
    let stripped = lab.dir().join("totemiba-ctl");
    run(Command::new("strip").arg(built).arg("-o").arg(&stripped))?;
    for guest in lab.guests() {
        guest.run(&format!("install {} /usr/sbin", quote(&stripped)))?;
        guest.run("mkdir -p /var/lib/corosync")?;
    }
    Ok(lab)
}

pub fn build() -> Result<PathBuf> {
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target");
    let mut cargo = Command::new(env!("CARGO"));
    // With the workspace's features, the dependencies that the other tests have built will do.
    cargo
        .args("build --quiet --workspace --exclude totemiba-lab --exclude totemiba-sim".split(' '));
    cargo.args(["--bin", "totemiba-ctl", "--target-dir"]);
    run(cargo.arg(&target))?;
    Ok(target.join("debug/totemiba-ctl"))
}

fn run(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

/// A script that runs `command` with the node's corosync on the path, and `$CONF` naming its file.
pub fn script(node: &Node, command: &str) -> String {
    let (environment, file) = (
        node.launch().install.environment(),
        quote(node.config_file()),
    );
    format!("{environment}\nCONF={file}\n{command}")
}

/// The exit code and the JSON.
pub fn parse(output: &Output) -> Result<(i32, Value)> {
    let json = serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))?;
    Ok((output.status.code().context("it was killed")?, json))
}

pub fn ask(node: &Node, command: &str) -> Result<(i32, Value)> {
    parse(&node.guest().output(&script(node, command))?)
}

pub fn items(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

pub fn says(text: &Value, part: &str) -> bool {
    text.as_str().is_some_and(|text| text.contains(part))
}
