//! The library keeps these parts private, so they are compiled here once more.

#[allow(dead_code, reason = "reassembly needs only some of it")]
#[path = "../../src/framing/pool.rs"]
mod pool;
#[allow(dead_code, unused_imports, reason = "the script needs no keyring")]
#[path = "../../src/framing/protection/mod.rs"]
mod protection;
#[path = "../../src/framing/protection/script.rs"]
mod protection_script;
#[path = "../../src/framing/reassembly/mod.rs"]
mod reassembly;
#[path = "../../src/framing/reassembly/script.rs"]
mod reassembly_script;

pub fn protection(script: &[u8]) -> usize {
    protection_script::run(script, |_| ())
}

pub fn reassembly(script: &[u8]) -> usize {
    reassembly_script::run(script)
}
