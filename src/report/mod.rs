//! What a ring tells operators: its status, counters and log lines, and their forms as JSON and as
//! corosync 3's statistics.

pub(crate) mod carrier;
mod json;
mod key_change;
mod limiter;
pub(crate) mod notice;
pub(crate) mod peer;
pub(crate) mod peer_statistics;
#[cfg(test)]
pub(crate) mod samples;
mod silence;
mod snapshot;
pub(crate) mod status;

use std::env;
use std::path::PathBuf;

pub(crate) use carrier::{CarrierStatus, KnetReason};
pub(crate) use key_change::KeyChange;
pub(crate) use limiter::LogLimiter;
pub(crate) use notice::{Cause, EndpointFault, Level, Notice, PathFault, QpFailure, Refusal};
pub(crate) use peer::{Carriage, NodeName, PeerState, PeerStatus};
pub(crate) use silence::{SILENCE_TIME, Silence};
pub(crate) use snapshot::{KnetProfile, Profile, Report, Statistic};
pub(crate) use status::{
    Buffers, Counters, DropCause, Drops, FailoverStatus, Link, PathState, Status,
};

/// Each ring listens on a socket with this extension, and answers a connection with one line.
pub const SOCKET_EXTENSION: &str = "sock";

/// The directory of the status sockets.
pub fn directory() -> PathBuf {
    let chosen = env::var_os("TOTEMIBA_RUN_DIR").filter(|directory| !directory.is_empty());
    chosen.map_or("/run/totemiba".into(), PathBuf::from)
}
