//! Runs `tshark` with our dissector.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const SCRIPT: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../contrib/wireshark/totemiba.lua"
);
/// Our names for the fields that every packet is asked for.
const ALWAYS: [(&str, &str); 4] = [
    ("protocol", "_ws.col.Protocol"),
    ("summary", "_ws.col.Info"),
    ("remark", "_ws.expert.message"),
    ("lua_error", "_ws.lua.error"),
];

/// A packet's fields. One that occurs several times has commas between its values.
#[derive(Debug)]
pub struct Packet(BTreeMap<String, String>);

impl Packet {
    pub fn get(&self, field: &str) -> &str {
        &self.0[field]
    }

    pub fn has(&self, field: &str) -> bool {
        !self.get(field).is_empty()
    }

    pub fn is_claimed(&self) -> bool {
        self.get("protocol") == "totemiba"
    }
}

/// `fields` has spaces between the names, and ours are without `totemiba.`. Fails on a Lua error.
pub fn read(capture: &Path, options: &[&str], fields: &str) -> Result<Vec<Packet>> {
    let mut names = BTreeMap::from(ALWAYS.map(|(ours, full)| (ours, full.to_owned())));
    for name in fields.split_whitespace() {
        let is_ours = !name.starts_with("infiniband.");
        let full = format!("{}{name}", if is_ours { "totemiba." } else { "" });
        names.entry(name).or_insert(full);
    }
    // The empty home hides the user's own plugins.
    let output = Command::new("tshark")
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .env_remove("XDG_CONFIG_HOME")
        .args(options)
        .args(["-n", "-T", "fields", "-X"])
        .arg(format!("lua_script:{SCRIPT}"))
        .args(names.values().flat_map(|full| ["-e", full]))
        .arg("-r")
        .arg(capture)
        .output()
        .context("cannot start tshark; `cargo xtask setup` installs it")?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let is_sound = output.status.success() && !complaints.contains("Lua");
    ensure!(is_sound, "tshark failed: {complaints}");

    let mut packets = Vec::new();
    for (number, line) in (1..).zip(String::from_utf8(output.stdout)?.lines()) {
        let names = names.keys().map(|&name| name.to_owned());
        let packet = Packet(names.zip(line.split('\t').map(Into::into)).collect());
        let (has_failed, file) = (packet.has("lua_error"), capture.display());
        ensure!(!has_failed, "frame {number} of {file}: {packet:?}");
        packets.push(packet);
    }
    Ok(packets)
}
