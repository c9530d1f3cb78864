//! Operating system services that take more than one safe rustix call.

#![allow(unsafe_code)]

pub mod interface;
pub mod memory;
pub mod random;
pub mod socket;
pub mod thread;
pub mod timer;
