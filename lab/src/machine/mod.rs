//! What a virtual machine is made of, and the two channels into a running one.

mod accelerator;
pub mod agent;
mod initramfs;
mod kernel;
mod monitor;
mod pool;
pub mod qemu;
mod vm;

pub use accelerator::Clock;
pub use kernel::{Kernel, KernelFiles};
pub use pool::{Lease, Pool};
pub use vm::Vm;
