//! An RDMA transport for corosync. docs/architecture.md shows how the parts fit.

pub mod fabric;
mod ffi;
pub mod report;
pub mod ring;
pub mod settings;
pub mod setup;
pub mod wire;
