//! The checks that the seeded tests run, for the fuzzer to drive.

#[path = "../../tests/wire/checks/mod.rs"]
pub mod checks;
pub mod ctl;
pub mod framing;
#[allow(dead_code, reason = "the tool's parsers need only some of it")]
#[path = "../../ctl/src/outcome.rs"]
mod outcome;

// What the framing sources import. All of it is public in `ring`.
use totemiba::{fabric, ring as report, ring as time, wire};
