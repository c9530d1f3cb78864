//! One Totem ring on one fabric: small state machines that are fed events and the time.
//!
//! [`Driver`] is the way in. It holds the lock around `node`, which joins the host's side (`inbox`,
//! `hearing`) to the fabric's (`path`). A path owns an `endpoint` while it has a port, and the
//! endpoint owns the queues and the group.

mod config;
mod context;
mod driver;
mod endpoint;
mod group;
mod hearing;
mod host;
mod inbox;
mod job;
mod journal;
mod node;
mod notice;
mod path;
mod pin;
mod port_check;
mod queue_pair;
mod receive_queue;
mod reply;
mod resources;
mod send_queue;
mod status;
mod target;
mod work_id;

use std::time::Duration;

pub use config::Config;
pub use driver::Driver;
pub use host::Host;
pub use job::{Finished, Job, Worker};
pub use node::Outgoing;
pub use notice::Level;
pub use status::{Buffers, Counters, Status};

/// Monotonic time since any epoch.
pub type Time = Duration;

fn earliest<const N: usize>(deadlines: [Option<Time>; N]) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
