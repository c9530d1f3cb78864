//! Where the lab finds its sources and keeps what it makes.

use std::path::{Path, PathBuf};

fn crate_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A source file of something that runs inside guests.
pub fn guest_source(name: &str) -> PathBuf {
    crate_dir().join("guest").join(name)
}

/// The sources of the software InfiniBand adapter and switch.
pub fn softib() -> PathBuf {
    crate_dir().join("softib")
}

pub fn target() -> PathBuf {
    crate_dir().with_file_name("target")
}

/// What is slow to get and so outlives a run.
pub fn cache() -> PathBuf {
    target().join("lab")
}

/// Holds a log directory for each lab. Guests can write here, by the same path.
pub fn runs() -> PathBuf {
    cache().join("runs")
}
