//! Lets one set of guests run at a time on this machine, so that labs do not starve each other
//! into token timeouts.

use std::fs::File;

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};

/// Not under `TMPDIR` or the checkout, which differ between the processes that must agree on it.
const PATH: &str = "/tmp/totemiba-lab.lock";

/// Held until dropped, or until the process ends.
pub struct MachineLock {
    _file: File,
}

impl MachineLock {
    /// Waits for as long as it takes.
    pub fn acquire() -> Result<Self> {
        // Another user's file can be locked but not written.
        let file = File::open(PATH)
            .or_else(|_| File::create(PATH))
            .with_context(|| format!("cannot open {PATH}"))?;
        if flock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
            eprintln!("lab: waiting for another lab on this machine to finish");
            flock(&file, FlockOperation::LockExclusive)
                .with_context(|| format!("cannot lock {PATH}"))?;
        }
        Ok(Self { _file: file })
    }
}
