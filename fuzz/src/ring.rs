//! The library keeps these parts private, so they are compiled here once more.

#[path = "../../src/ring/guard/mod.rs"]
mod guard;
#[path = "../../src/ring/guard/script.rs"]
mod guard_script;
#[allow(dead_code, reason = "reassembly needs only some of it")]
#[path = "../../src/ring/pool.rs"]
mod pool;
#[path = "../../src/ring/reassembly/mod.rs"]
mod reassembly;
#[path = "../../src/ring/reassembly/script.rs"]
mod reassembly_script;

mod endpoint {
    pub type Station = u8;
}

use totemiba::ring::{DropCause, Keys, Time};

pub fn guard(script: &[u8]) -> usize {
    guard_script::run(script, |_| ())
}

pub fn reassembly(script: &[u8]) -> usize {
    reassembly_script::run(script)
}
