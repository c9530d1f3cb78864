//! A test bed of virtual machines with Soft-RoCE or software InfiniBand, so that real programs run
//! on real verbs on a machine with no RDMA adapter. `docs/testing.md` is the guide.

pub mod capture;
mod choice;
mod cluster;
pub mod debian;
pub mod dialogue;
mod fault;
pub mod figure;
mod guest;
pub mod history;
mod infiniband;
mod lab;
mod lock;
mod machine;
mod mutex;
mod network;
mod parallel;
mod paths;
mod port;
pub mod preload;
mod process;
mod sandbox;
pub mod shell;
pub mod table_ring;
mod tool;
pub mod wait;

pub use cluster::{
    Carrier, Cluster, Config, Cost, Count, Counter, Counts, Family, Gap, Install, Launch, Load,
    Meter, Node, Order, Reading, Report, Ring, Transport, Usage,
};
pub use fault::Fault;
pub use guest::{Guest, Piece};
pub use infiniband::{Adapter, OpenSm, Speed, Subnet};
pub use lab::{Lab, LabBuilder};
pub use machine::Kernel;
pub use network::LinkLayer;
pub use port::Port;
pub use process::{Output, Process, Signal};
pub use tool::compile_c;
