//! Times and sizes that scenarios record for `cargo xtask bench`. The assertions beside them are on
//! counts, which do not depend on how busy the machine is.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// Names the file to which figures are appended, as JSON lines.
pub const VARIABLE: &str = "TOTEMIBA_LAB_FIGURES";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Figure {
    pub name: String,
    pub value: f64,
    pub unit: String,
}

pub fn record(name: &str, value: f64, unit: &str) -> Result<()> {
    println!("{name}: {value:.0} {unit}");
    if let Some(path) = std::env::var_os(VARIABLE) {
        let figure = Figure {
            name: name.into(),
            value,
            unit: unit.into(),
        };
        let mut file = File::options().create(true).append(true).open(path)?;
        writeln!(file, "{}", serde_json::to_string(&figure)?)?;
    }
    Ok(())
}

pub fn time(name: &str, time: std::time::Duration) -> Result<()> {
    record(name, time.as_secs_f64() * 1000.0, "ms")
}
