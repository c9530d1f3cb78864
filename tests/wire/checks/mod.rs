//! What must hold of each parser for any input. The seeded tests and the fuzzer share these.
//!
//! Each check also builds a well-formed frame around its input, so that no header, count or tag
//! keeps random bytes from the code behind it. It returns whether the parser accepted anything.

pub mod frames;
pub mod message;
pub mod settings;
pub mod totem;
