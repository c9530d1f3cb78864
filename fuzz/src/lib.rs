//! The checks that the seeded tests run, for the fuzzer to drive.

#[path = "../../tests/wire/checks/mod.rs"]
pub mod checks;
pub mod ring;

use totemiba::{fabric, wire};
