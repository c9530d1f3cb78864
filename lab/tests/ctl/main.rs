//! What an operator sees: `totemiba-ctl`, and corosync's own tools.

mod check;
mod ping;
mod status;
mod tool;
