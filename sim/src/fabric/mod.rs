//! A model of RDMA hardware, kernels and subnets, behind the ring's `Fabric` trait.

mod calls;
mod cm;
mod completion;
mod device;
mod fault;
mod handle;
mod header;
mod ipoib;
mod memory;
mod multicast;
mod path;
mod queue_pair;
mod route;
mod sidr;
mod subnet_manager;
mod topology;
mod wire;
mod world;

pub use calls::SimFabric;
pub use fault::{Fault, Filter, Flow, Mishap};
pub use memory::Census;
pub use path::{CALLS_PER_TURN_MAX, Caller, PathId};
pub use subnet_manager::Rate;
pub use topology::{InterfaceId, MachineId, Personality, QpNumbers, SubnetId, Traits};
pub use wire::Tapped;
pub use world::{Event, Shared, World};
pub(crate) use world::{trace, violation};
