//! What an operator sees: `totemiba-ctl`, and corosync's own tools.

mod agreement;
mod apart;
mod check;
mod group;
mod infiniband;
mod no_datagrams;
mod ping;
mod status;
pub mod tool;
