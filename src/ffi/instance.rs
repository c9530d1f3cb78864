//! One open ring, which the host knows by its context pointer.

use std::ffi::{CStr, CString, c_int, c_void};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::configure::{self, Configured};
use super::reporter::Reporter;
use super::services::{RingSetup, Services};
use super::startup::{self, Progress};
use super::types::{totem_ip_address, totemiba_config, totemiba_host};
use super::worker::WorkerThread;
use super::{buffers, panic};
use crate::config::setup::Setup;
use crate::fabric::verbs::Poller;
use crate::os::random;
use crate::os::thread::lock;
use crate::report::Profile;
use crate::ring::{Driver, Host, Level, Outgoing};
use crate::wire::seal::Protection;
use crate::wire::totem::Dialect;

/// Instances are never freed, because corosync 1.4's threads can use a context after `finalize`.
static INSTANCES: Mutex<Vec<&'static Instance>> = Mutex::new(Vec::new());

pub(super) struct Instance {
    pub driver: Driver<WorkerThread, &'static Services>,
    pub reporter: Reporter,
    /// The configuration that the ring was opened with. `None` once it is finalized.
    running: Mutex<Option<Configured>>,
    protection: Protection,
    message_bytes_max: usize,
    send_failures: Option<&'static AtomicU32>,
    configured_text: CString,
    address_text: OnceLock<CString>,
}

/// Runs `action` on the ring, or returns `if_null`.
///
/// # Safety
/// `context` is NULL or came from `totemiba_ring_open_v1`.
pub(super) unsafe fn with_instance<T>(
    context: *mut c_void,
    if_null: T,
    action: impl FnOnce(&'static Instance) -> T,
) -> T {
    // SAFETY: an instance is never freed, and is only ever shared.
    unsafe { context.cast::<Instance>().as_ref() }.map_or(if_null, action)
}

/// Returns 0 if `action` succeeds on the ring, and otherwise -1.
///
/// # Safety
/// As for [`with_instance`].
pub(super) unsafe fn status(context: *mut c_void, action: impl FnOnce(&Instance) -> bool) -> c_int {
    // SAFETY: the caller's promise.
    let success = unsafe { with_instance(context, false, action) };
    if success { 0 } else { -1 }
}

impl Instance {
    /// # Safety
    /// As for `totemiba_ring_open_v1`.
    pub unsafe fn open(
        config: &totemiba_config,
        host: &totemiba_host,
        glue: *mut c_void,
    ) -> Option<&'static Self> {
        // SAFETY: the caller's promise; the type is packed.
        let configured = unsafe { config.bindnet.as_ref() }
            .copied()
            .unwrap_or_default();
        // SAFETY: the caller's promise.
        let services = unsafe { Services::new(host, glue, Progress::new(config, configured)) }?;
        let services = &*Box::leak(Box::new(services));
        startup::register(services);
        panic::log_through(services);
        // SAFETY: the caller's promise.
        match unsafe { Self::start(config, services) } {
            Ok(instance) => {
                let instance = Box::leak(Box::new(instance));
                lock(&INSTANCES).push(instance);
                Some(instance)
            }
            Err(reason) => {
                services.progress.end();
                services.log(Level::Error, &reason);
                None
            }
        }
    }

    /// # Safety
    /// As for `totemiba_ring_open_v1`.
    unsafe fn start(host: &totemiba_config, services: &'static Services) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let running = unsafe { configure::read(host) }?;
        let mut session = [0; 16];
        random::fill(&mut session)
            .map_err(|error| format!("the kernel gives no random numbers: {error}"))?;
        let Setup {
            config,
            alternate,
            block_unlisted,
            warning,
        } = running.host.setup(session)?;
        let options = running.settings.options();
        running
            .host
            .check_options(options, services.nodes(0).len())?;
        if let Some(warning) = warning.filter(|_| config.ring_number == 0) {
            services.log(Level::Warning, &warning);
        }

        let poller =
            Arc::new(Poller::new().map_err(|error| format!("cannot make an epoll set: {error}"))?);
        let host_links = if config.dialect == Dialect::V3 { 2 } else { 1 };
        services.setup.get_or_init(|| RingSetup {
            poller: Arc::downgrade(&poller),
            alternate: alternate.map(|alternate| alternate.configured_address),
            host_links,
            block_unlisted,
        });
        let spawn = || {
            WorkerThread::spawn(poller.clone())
                .map_err(|error| format!("cannot start a thread: {error}"))
        };
        let second_port = alternate.map(|alternate| alternate.port);
        let profile = Profile {
            host_major: host.host_major,
            ring_number: config.ring_number,
            protection: config.protection,
            multicast: options.multicast,
            link_mode: alternate.map(|alternate| alternate.failover.mode),
            ports: [config.port].into_iter().chain(second_port).collect(),
        };
        let alternate = alternate.map(|alternate| spawn().map(|worker| (alternate, worker)));
        let (protection, limits) = (config.protection, config.limits);
        let driver =
            Driver::with_options(config, options, spawn()?, alternate.transpose()?, services)?;
        if !services.watch(poller.as_raw_fd()) {
            driver.finalize();
            return Err("the host's loop cannot take another file descriptor".into());
        }
        buffers::ring_opened(limits.frame_bytes);
        let counter = host.send_failures;
        Ok(Self {
            driver,
            reporter: Reporter::open(profile, &poller, services),
            running: Mutex::new(Some(running)),
            protection,
            message_bytes_max: limits.message_bytes(),
            send_failures: (!counter.is_null() && counter.is_aligned()).then(|| {
                // SAFETY: the host's statistics live as long as it sends, and only we write this.
                unsafe { AtomicU32::from_ptr(counter) }
            }),
            configured_text: text(&services.progress.configured),
            address_text: OnceLock::new(),
        })
    }

    pub fn services(&self) -> &'static Services {
        self.driver.host()
    }

    pub fn on_readable(&self) {
        if let Some(poller) = self.services().poller() {
            self.services().note_loop_thread();
            self.driver.on_readable(|| poller.ready());
            if poller.take_timer() {
                self.driver.on_timer();
            }
            if poller.take_clients() {
                self.reporter.serve(&self.driver, &poller);
            }
        }
    }

    pub fn on_timer(&self) {
        self.services().note_loop_thread();
        self.services().note_timer_fired();
        self.driver.on_timer();
    }

    /// Whether the host could receive a message of this length.
    pub fn accepts_length(&self, len: usize) -> bool {
        len <= self.message_bytes_max
    }

    pub fn send(&self, kind: Outgoing, frame: &[u8]) -> bool {
        let sent = self.driver.send(kind, frame);
        if let Some(failures) = self.send_failures.filter(|_| kind != Outgoing::Token)
            && let Some(count) = self.driver.multicast_failures()
        {
            failures.store(count, Ordering::Relaxed);
        }
        sent
    }

    /// A node's address on path 0.
    pub fn node_address(&self, nodeid: u32) -> Option<IpAddr> {
        if let Some(own) = self.address().filter(|own| own.nodeid == nodeid) {
            return own.ip();
        }
        let mut nodes = self.services().nodes(0).into_iter();
        Some(nodes.find(|node| node.node_id == nodeid)?.address)
    }

    /// Tells of the peers' statistics that the nodelist has added or removed since the last call.
    pub fn announce_peer_statistics(&self, tell: impl Fn(&CStr, bool)) {
        let own = self.address().map(|own| own.nodeid);
        let nodes = self.services().nodes(0).into_iter();
        // The member list of corosync 1.4 has no node ids.
        let peers = nodes
            .map(|node| node.node_id)
            .filter(|&id| id != 0 && Some(id) != own);
        self.reporter.peers.announce(peers.collect(), tell);
    }

    pub fn set_target_node(&self, nodeid: u32) -> bool {
        let target = self.node_address(nodeid);
        if target.is_none() {
            let text = format!("node {nodeid} cannot be sent the token: add it to the nodelist");
            self.services().log(Level::Error, &text);
        }
        self.driver.set_target(target) && target.is_some()
    }

    /// The host's ciphers are not supported, so only a request for no protection can succeed.
    pub fn set_protection(&self, protect: bool) -> bool {
        let matches = !protect && self.protection == Protection::Off;
        if !matches {
            let text = "the cipher cannot be set while running: use iba_protection, and restart";
            self.services().log(Level::Error, text);
        }
        matches && lock(&self.running).is_some()
    }

    /// Returns false, after logging why, if `new` cannot be applied.
    ///
    /// # Safety
    /// Each pointer in `new` is NULL or valid for its type and length.
    pub unsafe fn check_reload(&self, new: &totemiba_config) -> bool {
        let Some(running) = lock(&self.running).clone() else {
            return false;
        };
        // SAFETY: the caller's promise.
        let refusal = match unsafe { configure::read(new) }.map(|new| running.needs_restart(&new)) {
            Ok(keys) if keys.is_empty() => return self.driver.reload(),
            Ok(keys) => format!(
                "a reload cannot change {}: undo that, or restart corosync",
                keys.join("; ")
            ),
            Err(error) => error,
        };
        self.services().log(Level::Error, &refusal);
        false
    }

    pub fn address(&self) -> Option<totem_ip_address> {
        self.services().progress.address.get().copied()
    }

    pub fn address_text(&self) -> &CStr {
        match self.address() {
            Some(address) => self.address_text.get_or_init(|| text(&address)),
            None => &self.configured_text,
        }
    }

    pub fn finalize(&self) -> bool {
        if !self.services().progress.end() {
            return false;
        }
        if let Some(poller) = self.services().poller() {
            self.services().unwatch(poller.as_raw_fd());
        }
        *lock(&self.running) = None;
        self.reporter.close();
        buffers::ring_closed();
        self.driver.finalize()
    }
}

fn text(address: &totem_ip_address) -> CString {
    address
        .ip()
        .and_then(|ip| CString::new(ip.to_string()).ok())
        .unwrap_or_default()
}
