//! What a context pointer points to.

use std::ffi::{CStr, CString, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use super::members::Members;
use super::services::Services;
use super::startup::{self, Progress};
use super::types::{totem_ip_address, totemiba_config, totemiba_host};
use super::worker::WorkerThread;
use super::{buffers, configure, lock, panic};
use crate::fabric::verbs::Poller;
use crate::ring::{Driver, Host, Level, Outgoing};

const NO_PROTECTION: &str = "this transport neither encrypts nor authenticates frames";

/// Corosync 1.4's threads can use a context after `finalize`, so its empty shell is kept here.
static INSTANCES: Mutex<Vec<&'static Instance>> = Mutex::new(Vec::new());

pub(super) struct Instance {
    pub driver: Driver<WorkerThread, &'static Services>,
    pub members: Members,
    frame_size_max: usize,
    send_failures: Option<&'static AtomicU32>,
    configured_text: CString,
    address_text: OnceLock<CString>,
}

impl Instance {
    /// # Safety
    /// As for `totemiba_ring_open_v1`.
    pub unsafe fn open(
        config: &totemiba_config,
        host: &totemiba_host,
        glue: *mut c_void,
    ) -> Option<&'static Self> {
        // SAFETY: the caller's promise; the type has no alignment.
        let configured = unsafe { config.bindnet.as_ref() }
            .copied()
            .unwrap_or_default();
        // SAFETY: the caller's promise.
        let services = unsafe { Services::new(host, glue, Progress::new(config, configured)) }?;
        let services = startup::enrol(services);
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
        let config = unsafe { configure::read(host) }?;
        let frame_size_max = host.frame_size_max as usize;
        if host.net_mtu > host.frame_size_max {
            return Err(format!(
                "netmtu is out of range: set it to at most {frame_size_max}"
            ));
        }
        buffers::make_room_for(config.largest_data_frame() as usize);

        let poller = Poller::new().map_err(|error| format!("cannot make an epoll set: {error}"))?;
        let poller = Arc::new(poller);
        services.poller.get_or_init(|| Arc::downgrade(&poller));
        let fd = poller.as_raw_fd();
        let worker = WorkerThread::spawn(poller)
            .map_err(|error| format!("cannot start a thread: {error}"))?;
        if !services.watch(fd) {
            return Err("the host's loop cannot take another file descriptor".into());
        }
        if host.protection_requested && host.ring_number == 0 {
            let warning = format!("the configuration asks for protection, but {NO_PROTECTION}");
            services.log(Level::Warning, &warning);
        }
        let counter = host.send_failures;
        Ok(Self {
            driver: Driver::new(config, worker, services),
            members: Members::default(),
            frame_size_max,
            send_failures: (!counter.is_null() && counter.is_aligned()).then(|| {
                // SAFETY: the host's statistics live as long as it sends, and only we write this.
                unsafe { AtomicU32::from_ptr(counter) }
            }),
            configured_text: text(&services.progress.configured),
            address_text: OnceLock::new(),
        })
    }

    fn services(&self) -> &'static Services {
        self.driver.host()
    }

    fn poller(&self) -> Option<Arc<Poller>> {
        self.services().poller.get().and_then(Weak::upgrade)
    }

    pub fn glue(&self) -> *mut c_void {
        self.services().glue
    }

    pub fn on_readable(&self) {
        if let Some(ready) = self.poller().map(|poller| poller.ready()) {
            self.services().note_loop_thread();
            self.driver.on_ready(ready);
        }
    }

    pub fn on_timer(&self) {
        self.services().note_loop_thread();
        self.services().note_timer_fired();
        self.driver.on_timer();
    }

    /// The host could not take a longer frame back.
    pub fn accepts_length(&self, len: usize) -> bool {
        len <= self.frame_size_max
    }

    pub fn send(&self, kind: Outgoing, frame: &[u8]) -> bool {
        let sent = self.driver.send(kind, frame);
        if let Some(failures) = self.send_failures.filter(|_| kind != Outgoing::Token)
            && let Some(counters) = self.driver.counters()
        {
            failures.store(counters.multicast_failures, Ordering::Relaxed);
        }
        sent
    }

    pub fn set_target_node(&self, nodeid: u32) -> bool {
        let own = self.address().filter(|address| address.nodeid == nodeid);
        let target = own.map_or_else(|| self.members.get(nodeid), |address| address.ip());
        if target.is_none() {
            let text = format!("node {nodeid} cannot be sent the token: add it to the nodelist");
            self.services().log(Level::Error, &text);
        }
        self.driver.set_target(target) && target.is_some()
    }

    pub fn set_protection(&self, protect: bool) -> bool {
        if protect {
            self.services().log(Level::Error, NO_PROTECTION);
        }
        !protect && self.driver.counters().is_some()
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
        if let Some(poller) = self.poller() {
            self.services().unwatch(poller.as_raw_fd());
        }
        self.members.clear();
        self.driver.finalize()
    }
}

fn text(address: &totem_ip_address) -> CString {
    address
        .ip()
        .and_then(|ip| CString::new(ip.to_string()).ok())
        .unwrap_or_default()
}
