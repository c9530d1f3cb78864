//! What an operator sees: `totemiba-ctl`, and corosync's own tools.

mod check;
mod group;
mod infiniband;
mod no_datagrams;
mod ping;
mod status;
pub mod tool;
