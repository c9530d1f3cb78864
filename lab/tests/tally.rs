//! The CPG client notices damaged traffic. A healthy cluster never gives it the chance to.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

#[test]
fn the_client_tells_sound_traffic_from_each_kind_of_damage() -> Result<()> {
    let sources = ["tests/tally_driver.c", "guest/tally.c", "guest/payload.c"]
        .map(|source| Path::new(env!("CARGO_MANIFEST_DIR")).join(source));
    let driver = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tally_driver");
    totemiba_lab::compile_c(&sources, &driver, &[])?;
    let tally = |messages: &str| -> Result<Value> {
        let output = Command::new(&driver).args(messages.split(' ')).output()?;
        Ok(serde_json::from_slice(&output.stdout)?)
    };

    for (messages, corrupt_lost_reordered) in [
        ("1:0:1 1:1:4000 2:7:50 1:2:3 2:8:1", [0, 0, 0]),
        ("1:255:50 1:256:1 1:257:50", [0, 0, 0]),
        ("1:0:50 1:1:4001f 1:2:50", [1, 0, 0]),
        ("1:0:50 1:1:4000t 1:2:50", [1, 0, 0]),
        ("1:0:50 1:3:50", [0, 2, 0]),
        ("1:0:50 1:2:1", [0, 1, 0]),
        ("1:0:50 1:0:50", [0, 0, 1]),
        ("1:0:50 1:2:50 1:1:50", [0, 1, 1]),
    ] {
        let counts = tally(messages)?;
        let found = ["corrupt", "lost", "reordered"].map(|key| counts[key].as_u64());
        assert_eq!(found, corrupt_lost_reordered.map(Some), "for {messages}");
    }

    let order = |messages| tally(messages).map(|counts| counts["order"]["digest"].clone());
    assert_eq!(order("1:0:9 2:0:9")?, order("1:0:9 2:0:9")?);
    assert_ne!(order("1:0:9 2:0:9")?, order("2:0:9 1:0:9")?);
    Ok(())
}
