//! One Totem ring on one fabric: small state machines that are fed events and the time.
//!
//! [`Driver`] is the way in. It holds the lock around `node`, which joins the host's side (`inbox`,
//! `hearing`) to the fabric's (`paths`, between which `failover` chooses). A `path` owns an
//! `endpoint` while it has a port, and the endpoint owns the queues and the group.

mod acquaintances;
mod config;
mod context;
mod driver;
mod endpoint;
mod failover;
mod group;
mod guard;
mod hearing;
mod host;
mod inbox;
mod job;
mod journal;
mod membership;
mod moderation;
mod node;
mod nodelist;
mod notice;
mod path;
mod paths;
mod pin;
mod pool;
mod port_check;
mod queue_pair;
mod reassembly;
mod receive_queue;
mod reply;
mod requests;
mod resolver;
mod resources;
mod screening;
mod send_queue;
mod sizes;
mod status;
mod target;
mod token_filter;
mod work_id;

use std::time::Duration;

pub use config::{Alternate, Config, FailoverConfig, Keys, LinkMode};
pub use driver::Driver;
pub use host::Host;
pub use job::{Finished, Job, Worker};
pub use node::Outgoing;
pub use nodelist::Listed;
pub use notice::Level;
pub use status::{Buffers, Counters, DropCause, Drops, FailoverStatus, Link, PathState, Status};

/// Monotonic time since any epoch.
pub type Time = Duration;

fn earliest<const N: usize>(deadlines: [Option<Time>; N]) -> Option<Time> {
    deadlines.into_iter().flatten().min()
}
