//! Where things are in the checkout.

use std::path::{Path, PathBuf};

/// The top of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask lives inside the workspace")
}

/// Where the tasks put what they make. The path is fixed, whatever `CARGO_TARGET_DIR` says,
/// because the lab and the manual name it.
pub fn target() -> PathBuf {
    root().join("target")
}

/// The file that holds the output of the command called `name`.
pub fn log(name: &str) -> PathBuf {
    target().join("logs").join(format!("{name}.log"))
}
