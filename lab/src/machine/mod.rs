//! What a virtual machine is made of, and the two channels into a running one.

mod accelerator;
pub mod agent;
mod initramfs;
mod kernel;
pub mod monitor;
pub mod qemu;

pub use kernel::{Kernel, KernelFiles};
