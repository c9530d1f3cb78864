//! Progress lines, on standard error so that a task's results can be piped.

use std::fmt::Display;

/// Announces what is about to happen.
pub fn step(what: impl Display) {
    eprintln!("==> {what}");
}

/// Adds a detail under the current step.
pub fn note(what: impl Display) {
    eprintln!("    {what}");
}
