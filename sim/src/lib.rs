//! Runs the ring on a seeded fabric in virtual time. docs/simulator.md says what is modelled.

pub mod agenda;
mod beside;
pub mod cluster;
mod digest;
pub mod fabric;
pub mod host;
pub mod knet;
mod matrix;
pub mod process;
pub mod random_run;
pub mod recovery;
pub mod rejoin;
mod reloads;
pub mod scale;
pub mod schedule;
pub mod setup;
pub mod totem;
mod worker;

#[cfg(test)]
mod tests;
