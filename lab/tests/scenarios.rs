//! Every scenario on corosync 3. They are modules of one program so that they share their guests.

mod adapter;
mod beside_knet;
mod configuration;
mod counts;
mod ctl;
mod detours;
mod dissector;
mod failover;
mod frame_size;
mod infiniband;
mod lab_itself;
mod lossy_fabric;
mod misconfigured;
mod other_transports;
mod own_port;
mod pacemaker;
mod peer_status;
mod peers;
mod preload_itself;
mod protection;
mod ring;
mod routed;
mod subnet_manager;
mod traffic_class;
mod trials;
mod upgrade;
