//! InfiniBand fabrics: the software adapter and switch of `softib/`, under Debian's OpenSM.

mod adapter;
mod opensm;
mod subnet;
mod switch;

pub(crate) use adapter::build_module;
pub use adapter::{Adapter, Speed};
pub use opensm::OpenSm;
pub(crate) use subnet::Fabric;
pub use subnet::Subnet;
pub(crate) use switch::Switch;

/// The largest InfiniBand MTU whose packets fit a cable with this Ethernet MTU.
pub(crate) fn port_mtu(link_mtu: u32) -> u32 {
    const HEADER_BYTES: u32 = 128;
    1 << link_mtu
        .saturating_sub(HEADER_BYTES)
        .clamp(256, 4096)
        .ilog2()
}
