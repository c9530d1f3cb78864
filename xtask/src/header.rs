//! `cargo xtask header`: the C header, generated from the exported Rust functions.

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};

use crate::{paths, progress};

const HEADER: &str = "include/totemiba_ffi.h";

/// The files that make up the C surface. They are parsed, not compiled.
const SOURCES: [&str; 5] = [
    "src/ffi/types.rs",
    "src/ffi/table.rs",
    "src/ffi/glue.rs",
    "src/ffi/knet.rs",
    "src/ffi/validate.rs",
];

/// Brings the committed header up to date.
pub fn write() -> Result<()> {
    progress::step(format!("Writing {HEADER}"));
    fs::write(paths::root().join(HEADER), generate()?)
        .with_context(|| format!("cannot write {HEADER}"))
}

/// Fails if the committed header is stale.
pub fn check() -> Result<()> {
    progress::step(format!("Checking {HEADER}"));
    let committed =
        fs::read(paths::root().join(HEADER)).with_context(|| format!("cannot read {HEADER}"))?;
    ensure!(
        committed == generate()?,
        "{HEADER} does not match src/ffi: run `cargo xtask header`"
    );
    Ok(())
}

fn generate() -> Result<Vec<u8>> {
    let config = cbindgen::Config::from_file(paths::root().join("cbindgen.toml"))
        .map_err(|error| anyhow!(error))?;
    let mut builder = cbindgen::Builder::new().with_config(config);
    for source in SOURCES {
        builder = builder.with_src(paths::root().join(source));
    }
    let mut header = Vec::new();
    builder.generate()?.write(&mut header);
    Ok(header)
}
