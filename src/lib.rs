//! An RDMA transport for corosync.

pub mod fabric;
