//! Stories of one fault each, and the first seeds. All run under the simulator's invariants.

mod beside_knet;
mod bundles;
mod completions;
mod costs;
mod deafness;
mod failover;
mod frame_size;
mod host_calls;
mod misconfiguration;
mod overload;
mod peers;
mod protection;
mod rejoining;
mod reloads;
mod routing;
mod seeds;
mod silence;
mod start_up;
mod story;
mod strangers;
mod subnet_manager;
mod teardown;
mod token;
mod token_room;
mod unicast_data;
mod wake_ups;

mod prelude {
    pub use totemiba::fabric::{Call, PortChange};
    pub use totemiba::ring::{DropCause, Link, LinkMode, Multicast, PathState};
    pub use totemiba::wire::own::Kind;
    pub use totemiba::wire::seal::Protection;

    pub use super::story::*;
    pub use crate::agenda::{Time, ms, us};
    pub use crate::fabric::Fault::*;
    pub use crate::fabric::Mishap::*;
    pub use crate::fabric::Personality::{InfiniBand, Roce, SoftRoce};
    pub use crate::setup::{Cabling, Layout, MCASTPORT, Setup};
    pub use crate::totem::{Action, Body, Family, Nodes};
}
