//! The virtual machines that this process has booted, kept for its next lab.
//!
//! An emulated boot takes longer than most scenarios, and a reset takes about a second.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;

use super::qemu::Template;
use super::{Clock, Kernel, Vm};
use crate::mutex::lock;
use crate::sandbox::Sandbox;
use crate::{infiniband, parallel};

/// The pools that no lab is using. Their machines are paused, and end with this process.
static IDLE: Mutex<Vec<Arc<Pool>>> = Mutex::new(Vec::new());

/// The machines that run one kernel, and the namespaces that hold them.
pub struct Pool {
    kernel: Kernel,
    clock: Clock,
    pub template: Template,
    /// The machines, in the order of their guest numbers.
    machines: Vec<Arc<Vm>>,
    adapter_module: OnceLock<PathBuf>,
    pub sandbox: Sandbox,
}

/// A lab's use of a pool. Dropping it pauses the machines and returns them.
pub struct Lease(Arc<Pool>);

impl Lease {
    /// Provides a clean, running machine for each of `dirs`, which take their logs.
    pub fn take(kernel: Kernel, clock: Clock, dirs: &[PathBuf]) -> Result<Self> {
        let mut pool = match Pool::reuse(kernel, clock, dirs) {
            Some(pool) => pool,
            None => Pool::new(kernel, clock)?,
        };
        let missing = (1..).zip(dirs).skip(pool.machines.len());
        let boot = |(number, dir): (u8, &PathBuf)| {
            Vm::boot(&pool.sandbox, &pool.template, number, dir).map(Arc::new)
        };
        let booted = parallel::map(missing, boot)?;
        pool.machines.extend(booted);
        Ok(Self(Arc::new(pool)))
    }

    pub fn pool(&self) -> &Pool {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // A pool that has lost a machine is not kept.
        if self.0.machines.iter().all(|vm| vm.pause().is_ok()) {
            lock(&IDLE).push(Arc::clone(&self.0));
        }
    }
}

impl Pool {
    fn new(kernel: Kernel, clock: Clock) -> Result<Self> {
        let sandbox = Sandbox::create()?;
        Ok(Self {
            kernel,
            clock,
            template: Template::prepare(&sandbox, kernel, clock)?,
            machines: Vec::new(),
            adapter_module: OnceLock::new(),
            sandbox,
        })
    }

    /// The idle pool of this kind, if there is one and its machines pass their reset.
    fn reuse(kernel: Kernel, clock: Clock, dirs: &[PathBuf]) -> Option<Self> {
        let pool = lock(&IDLE)
            .extract_if(.., |pool| (pool.kernel, pool.clock) == (kernel, clock))
            .next()?;
        let pool = Arc::into_inner(pool)?;
        match parallel::map(pool.machines.iter().zip(dirs), |(vm, dir)| vm.reset(dir)) {
            Ok(_) => Some(pool),
            Err(error) => {
                eprintln!("lab: booting new guests, because a reset failed: {error:#}");
                None
            }
        }
    }

    /// The machine of guest `number`, counted from 1.
    pub fn machine(&self, number: u8) -> Arc<Vm> {
        Arc::clone(&self.machines[usize::from(number) - 1])
    }

    /// The software InfiniBand adapter for this kernel, built on first use.
    pub fn adapter_module(&self) -> Result<&Path> {
        if let Some(module) = self.adapter_module.get() {
            return Ok(module);
        }
        let module = infiniband::build_module(&self.template.kernel)?;
        Ok(self.adapter_module.get_or_init(|| module))
    }
}
