//! One open ring, which the host knows by its context pointer.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::beside::Beside;
use super::configure;
use super::reload::Running;
use super::reporter::{Reporter, Ring};
use super::services::Services;
use super::startup::{self, Progress};
use super::types::{
    totem_ip_address, totemiba_config, totemiba_host, totemiba_knet_config, totemiba_knet_host,
};
use super::worker::WorkerThread;
use super::{buffers, panic};
use crate::config::setup::Setup;
use crate::os::thread::lock;
use crate::report::Profile;
use crate::ring::{Driver, Host, Level, Outgoing, RouteStatus};
use crate::wire::seal::Protection;
use crate::wire::totem::Dialect;

/// Instances are never freed, because corosync 1.4's threads can use a context after `finalize`.
static INSTANCES: Mutex<Vec<&'static Instance>> = Mutex::new(Vec::new());

pub(super) struct Instance {
    pub driver: Ring,
    /// Beside knet, a reload replaces the reporter, and there is none unless RDMA is asked for.
    reporter: Mutex<Option<Arc<Reporter>>>,
    beside: Option<Beside>,
    /// `None` beside knet, and once the ring is finalized.
    running: Mutex<Option<Running>>,
    protection: Protection,
    message_bytes_max: usize,
    send_failures: Option<&'static AtomicU32>,
    configured_text: CString,
    address_text: OnceLock<CString>,
}

/// Runs `action` on the ring, or returns `if_null`.
///
/// # Safety
/// `context` is NULL or came from `totemiba_ring_open_v1` or `totemiba_beside_open_v1`.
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
        // SAFETY: the caller's promise.
        let services = leak(unsafe { services(config, host, glue) }?);
        // SAFETY: the caller's promise.
        match unsafe { Self::start(config, services) } {
            Ok(instance) => Some(instance.leak()),
            Err(reason) => {
                services.progress.end();
                services.log(Level::Error, &reason);
                None
            }
        }
    }

    /// # Safety
    /// As for `totemiba_beside_open_v1`.
    pub unsafe fn beside(
        config: &totemiba_config,
        host: &totemiba_host,
        knet: &totemiba_knet_host,
        glue: *mut c_void,
    ) -> Option<&'static Self> {
        // SAFETY: the caller's promise.
        let services = leak(unsafe { services(config, host, glue)?.with_knet(knet) }?);
        let instance = Self {
            driver: Driver::beside_knet(services, config.net_mtu),
            reporter: Mutex::default(),
            beside: Some(Beside::default()),
            running: Mutex::default(),
            protection: Protection::Off,
            message_bytes_max: 0,
            send_failures: None,
            configured_text: CString::default(),
            address_text: OnceLock::new(),
        };
        Some(instance.leak())
    }

    fn leak(self) -> &'static Self {
        let instance = Box::leak(Box::new(self));
        lock(&INSTANCES).push(instance);
        instance
    }

    /// # Safety
    /// As for `totemiba_ring_open_v1`.
    unsafe fn start(host: &totemiba_config, services: &'static Services) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let running = unsafe { configure::read(host) }?;
        let Setup {
            config,
            alternate,
            block_unlisted,
            warning,
        } = running.host.setup(configure::new_session()?)?;
        let options = running.settings.options();
        running
            .host
            .check_options(options, services.nodes(0).len())?;
        if let Some(warning) = warning.filter(|_| config.ring_number == 0) {
            services.log(Level::Warning, &warning);
        }

        let host_links = if config.dialect == Dialect::V3 { 2 } else { 1 };
        services.set_alternate(alternate.map(|it| it.configured_address));
        let poller = services.start_polling(host_links, block_unlisted)?;
        let mut profile = Profile {
            host_major: host.host_major,
            ring_number: config.ring_number,
            protection: config.protection,
            multicast: options.multicast,
            link_mode: None,
            ports: vec![config.port],
            knet: None,
        };
        profile.set_alternate(alternate);
        let (protection, limits) = (config.protection, config.limits);
        let spawn = || WorkerThread::spawn(poller.clone());
        let start = || {
            let alternate = alternate.map(|alternate| spawn().map(|worker| (alternate, worker)));
            Driver::with_options(config, options, spawn()?, alternate.transpose()?, services)
        };
        let driver = start().inspect_err(|_| services.stop_polling())?;
        buffers::ring_opened(limits.frame_bytes);
        let counter = host.send_failures;
        Ok(Self {
            driver,
            reporter: Some(Arc::new(Reporter::open(profile, &poller, services))).into(),
            beside: None,
            running: Some(Running::new(running, alternate)).into(),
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

    pub fn reporter(&self) -> Option<Arc<Reporter>> {
        lock(&self.reporter).clone()
    }

    pub fn route(&self, node_id: u32, path: usize) -> Option<RouteStatus> {
        self.reporter()?.route(&self.driver, node_id, path)
    }

    /// The name is never freed, as only a ring beside knet replaces its reporter.
    pub fn statistic_name(&self, index: usize) -> Option<*const c_char> {
        let reporter = self.reporter().filter(|_| self.beside.is_none())?;
        Some(reporter.statistic_name(&self.driver, index)?.as_ptr())
    }

    pub fn on_readable(&self) {
        if let Some(poller) = self.services().poller() {
            self.services().note_loop_thread();
            self.driver.on_readable(|| poller.ready());
            if poller.take_timer() {
                self.driver.on_timer();
            }
            if let Some(beside) = &self.beside {
                beside.apply(&self.driver, &poller, &self.reporter);
            }
            if poller.take_clients()
                && let Some(reporter) = self.reporter()
            {
                reporter.serve(&self.driver, &poller);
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

    #[inline(always)]
    pub fn send(&self, kind: Outgoing, frame: &[u8]) -> bool {
        let Some((sent, count)) = self.driver.send_counted(kind, frame) else {
            return false;
        };
        if let Some(failures) = self.send_failures.filter(|_| kind != Outgoing::Token) {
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

    /// Beside knet, takes the host's configuration. Returns whether it asks for RDMA.
    ///
    /// # Safety
    /// Each pointer in `config`, and in what it points to, is NULL or valid for its type and length.
    pub unsafe fn configure_beside(&self, config: &totemiba_knet_config) -> bool {
        let services = self.services();
        let Some(beside) = self
            .beside
            .as_ref()
            .filter(|_| !services.progress.has_ended())
        else {
            return false;
        };
        // SAFETY: the caller's promise.
        let wish = unsafe { configure::read_beside(config, |link| services.nodes_on_link(link)) };
        let wants_rdma = beside.configure(&self.driver, wish.transpose());
        if let Some(reporter) = self.reporter().filter(|_| !beside.is_pending()) {
            self.driver.reload();
            let tell = |name: &CStr, exists| services.announce_statistic(name, exists);
            reporter.announce_changes(&self.driver, tell);
        }
        wants_rdma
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
        let verdict = unsafe { configure::read(new) }.and_then(|new| running.check(&new));
        self.conclude_reload(verdict.map(drop))
    }

    /// Returns false, after logging why, if some part of `new` has not been applied.
    ///
    /// # Safety
    /// As for [`Self::check_reload`].
    pub unsafe fn reconfigure(&self, new: &totemiba_config) -> bool {
        let running = lock(&self.running).clone();
        let Some((mut running, reporter)) = running.zip(self.reporter()) else {
            return false;
        };
        // SAFETY: the caller's promise.
        let new = unsafe { configure::read(new) };
        let result = new.and_then(|new| running.apply(new, &self.driver, &reporter));
        *lock(&self.running) = Some(running);
        self.conclude_reload(result)
    }

    /// Beside knet, only a reload's configuration sizes the queues.
    pub fn resize(&self, window_size: u32, max_messages: u32) -> bool {
        self.beside.is_none() && self.driver.resize(window_size, max_messages)
    }

    fn conclude_reload(&self, result: Result<(), String>) -> bool {
        let log = |reason: &String| self.services().log(Level::Error, reason);
        result.inspect_err(log).is_ok() && self.driver.reload()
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
        self.services().stop_polling();
        *lock(&self.running) = None;
        self.reporter().inspect(|reporter| reporter.close());
        match &self.beside {
            Some(beside) => beside.finalize(),
            None => buffers::ring_closed(),
        }
        self.driver.finalize();
        true
    }
}

fn text(address: &totem_ip_address) -> CString {
    address
        .ip()
        .and_then(|ip| CString::new(ip.to_string()).ok())
        .unwrap_or_default()
}

/// # Safety
/// As for `totemiba_ring_open_v1`.
unsafe fn services(
    config: &totemiba_config,
    host: &totemiba_host,
    glue: *mut c_void,
) -> Option<Services> {
    // SAFETY: the caller's promise; the address's type is packed.
    unsafe {
        let configured = config.bindnet.as_ref().copied().unwrap_or_default();
        Services::new(host, glue, Progress::new(config, configured))
    }
}

fn leak(services: Services) -> &'static Services {
    let services = &*Box::leak(Box::new(services));
    startup::register(services);
    panic::log_through(services);
    services
}
