//! An RDMA transport for corosync. docs/architecture.md shows how the parts fit.

mod config;
pub mod fabric;
mod ffi;
mod framing;
mod os;
mod path;
pub mod report;
pub mod ring;
mod time;
pub mod wire;

pub use config::{derived_group, file, file_keys, keys, settings, setup};
