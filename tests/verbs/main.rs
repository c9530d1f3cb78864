//! The verbs layer on Soft-RoCE. These tests reconfigure the network, so they run only in a lab
//! guest with two ports, one at a time: see `lab/tests/verbs.rs`.

mod bare_machine;
mod devices;
mod driver;
mod guest;
mod path;
mod stalls;
mod traffic;
