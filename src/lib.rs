//! An RDMA transport for corosync.
