//! The Prometheus alert rules, under `promtool`. ctl/tests/alerts.rs checks the metrics' names.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use totemiba_lab::debian;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../contrib/prometheus");
const RULES: &str = "totemiba.rules.yml";
const CASES: &str = "totemiba.test.yml";

#[test]
fn each_alert_fires_and_stays_quiet() -> Result<()> {
    // Installing the package would start a server.
    let packages = || Ok(vec!["prometheus".to_owned()]);
    let root = debian::unpacked("prometheus", packages, |_| Ok(()))
        .context("cannot get promtool; try `apt-get update`")?;
    for arguments in [["check", "rules", RULES], ["test", "rules", CASES]] {
        let mut promtool = Command::new(root.join("usr/bin/promtool"));
        let output = promtool.current_dir(DIRECTORY).args(arguments).output()?;
        let text = [output.stdout, output.stderr].concat();
        ensure!(output.status.success(), "{}", String::from_utf8(text)?);
    }
    assert_eq!(values(RULES, "- alert:")?, values(CASES, "- alertname:")?);
    Ok(())
}

fn values(file: &str, key: &str) -> Result<Vec<String>> {
    let text = fs::read_to_string(Path::new(DIRECTORY).join(file))?;
    let values = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix(key));
    Ok(values.map(Into::into).collect())
}
