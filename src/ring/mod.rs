//! One Totem ring: the driver, what it sends and receives, its peers, and the choice of route.
//!
//! [`Driver`] is the entry point. What its callers need from lower layers is re-exported here.

mod addresses;
mod authkeys;
mod beside;
mod beside_driver;
mod bundler;
mod carriers;
mod delivery;
mod driver;
mod failback;
mod failover;
mod filter;
mod finder;
mod heartbeats;
mod host;
mod inbox;
mod loan;
mod membership;
mod moderation;
mod outbound;
mod peers;
mod plan;
mod receiving;
mod reload;
mod review;
mod ring_path;
mod routing;
mod screening;
mod selector;
mod sending;
mod silence;
mod sources;
mod state;
mod strangers;
mod target;
mod token_filter;
mod turn;
mod watchdog;

pub use self::driver::Driver;
pub use self::host::{Host, Listed};
pub use self::outbound::Outgoing;
pub use crate::config::{Alternate, Config, FailoverConfig, Keys, LinkMode, Multicast, Options};
pub use crate::path::{Finished, Job, Worker};
pub use crate::report::carrier::{CarrierStatus, KnetReason};
pub use crate::report::notice::Level;
pub use crate::report::peer::{Carrier, PeerStatus, Reach, RouteStatus};
pub use crate::report::status::{
    Buffers, Counters, DropCause, Drops, FailoverStatus, Link, PathState, Status,
};
pub use crate::time::Time;
