//! The checks that the seeded tests run, for the fuzzer to drive.

#[path = "../../tests/wire/checks/mod.rs"]
pub mod checks;
pub mod ctl;
#[allow(dead_code, reason = "the tool's parsers need only some of it")]
#[path = "../../ctl/src/outcome.rs"]
mod outcome;
pub mod ring;

use totemiba::{fabric, wire};
