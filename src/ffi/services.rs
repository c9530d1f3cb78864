//! The ring's [`Host`], as safe calls over the glue's function table.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::startup::{self, Progress};
use super::types::{totem_ip_address, totemiba_host, totemiba_knet_host};
use crate::fabric::verbs::Poller;
use crate::os::thread::lock;
use crate::os::{interface, thread};
use crate::ring::{Host, Level, Listed, Time};
use crate::wire::totem::NODES_MAX;

/// Corosync 1.4 overruns a buffer with a line of 2048 bytes.
const LINE_BYTES_MAX: usize = 1000;

/// The results of the ring's set-up that the services need.
struct RingSetup {
    /// The reference is weak, so that finalizing the ring closes the poller's descriptors.
    poller: Weak<Poller>,
    /// The number of paths for which the host has a nodelist.
    host_links: usize,
    block_unlisted: bool,
}

/// The knet link that path 0 is on, and this node's address there.
#[derive(Clone, Copy)]
pub(super) struct KnetLink {
    pub number: usize,
    pub address: IpAddr,
}

/// [`totemiba_knet_host`] after every entry has been checked for NULL.
struct KnetTable {
    token_send: unsafe extern "C" fn(*mut c_void, *mut c_void, c_uint),
    stat_add: unsafe extern "C" fn(*const c_char),
    stat_remove: unsafe extern "C" fn(*const c_char),
}

/// [`totemiba_host`] after every entry has been checked for NULL.
struct Table {
    watch: unsafe extern "C" fn(*mut c_void, c_int) -> c_int,
    unwatch: unsafe extern "C" fn(*mut c_void, c_int),
    start_timer: unsafe extern "C" fn(*mut c_void, c_uint) -> c_int,
    cancel_timer: unsafe extern "C" fn(*mut c_void),
    log: unsafe extern "C" fn(*mut c_void, c_int, *const c_char),
    local_address: unsafe extern "C" fn(*mut c_void, *mut totem_ip_address) -> c_int,
    nodelist: unsafe extern "C" fn(*mut c_void, c_uint, *mut totem_ip_address, usize) -> usize,
    token_timeout_ms: unsafe extern "C" fn(*mut c_void) -> c_uint,
    deliver: unsafe extern "C" fn(*mut c_void, *const c_void, c_uint, *const totem_ip_address),
    iface_change: unsafe extern "C" fn(*mut c_void, *const totem_ip_address),
    target_set_completed: unsafe extern "C" fn(*mut c_void),
}

pub(super) struct Services {
    table: Table,
    knet: Option<KnetTable>,
    knet_link: Mutex<Option<KnetLink>>,
    /// The configured address or network of path 1.
    alternate: Mutex<Option<IpAddr>>,
    pub glue: *mut c_void,
    setup: OnceLock<RingSetup>,
    pub progress: Progress,
    epoch: Instant,
    loop_thread: AtomicUsize,
    timer_pending: AtomicBool,
}

// SAFETY: `glue` is only handed back to the glue. The ring calls from other threads only the
// services that `totemiba_host` allows it to.
unsafe impl Sync for Services {}

impl Services {
    /// Returns `None` if a service is NULL.
    ///
    /// # Safety
    /// The table's functions do as `totemiba_host` says when given `glue`, for the process's life.
    pub unsafe fn new(host: &totemiba_host, glue: *mut c_void, progress: Progress) -> Option<Self> {
        let table = Table {
            watch: host.watch?,
            unwatch: host.unwatch?,
            start_timer: host.start_timer?,
            cancel_timer: host.cancel_timer?,
            log: host.log?,
            local_address: host.local_address?,
            nodelist: host.nodelist?,
            token_timeout_ms: host.token_timeout_ms?,
            deliver: host.deliver?,
            iface_change: host.iface_change?,
            target_set_completed: host.target_set_completed?,
        };
        Some(Self {
            table,
            knet: None,
            knet_link: Mutex::default(),
            alternate: Mutex::default(),
            glue,
            setup: OnceLock::new(),
            progress,
            epoch: Instant::now(),
            loop_thread: AtomicUsize::new(thread::current_id()),
            timer_pending: AtomicBool::new(false),
        })
    }

    /// Adds the services of a host that runs knet. Returns `None` if one is NULL.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn with_knet(self, host: &totemiba_knet_host) -> Option<Self> {
        let knet = Some(KnetTable {
            token_send: host.token_send?,
            stat_add: host.stat_add?,
            stat_remove: host.stat_remove?,
        });
        Some(Self { knet, ..self })
    }

    /// Makes the ring's descriptor, and has the host's loop watch it.
    pub fn start_polling(
        &self,
        host_links: usize,
        block_unlisted: bool,
    ) -> Result<Arc<Poller>, String> {
        let poller = Poller::new().map_err(|error| format!("cannot make an epoll set: {error}"))?;
        // SAFETY: the contract of `new`.
        if unsafe { (self.table.watch)(self.glue, poller.as_raw_fd()) } != 0 {
            return Err("the host's loop cannot take another file descriptor".into());
        }
        let poller = Arc::new(poller);
        self.setup.get_or_init(|| RingSetup {
            poller: Arc::downgrade(&poller),
            host_links,
            block_unlisted,
        });
        Ok(poller)
    }

    pub fn stop_polling(&self) {
        if let Some(poller) = self.poller() {
            // SAFETY: the contract of `new`.
            unsafe { (self.table.unwatch)(self.glue, poller.as_raw_fd()) }
        }
    }

    pub fn set_alternate(&self, configured: Option<IpAddr>) {
        *lock(&self.alternate) = configured;
    }

    pub fn set_knet_link(&self, link: KnetLink) {
        *lock(&self.knet_link) = Some(link);
    }

    /// Beside knet, adds a statistic to the host's, or removes it.
    pub fn announce_statistic(&self, name: &CStr, exists: bool) {
        if let Some(knet) = &self.knet {
            let call = if exists {
                knet.stat_add
            } else {
                knet.stat_remove
            };
            // SAFETY: the contract of `with_knet`; the name outlives the call.
            unsafe { call(name.as_ptr()) }
        }
    }

    /// `None` once the ring has been finalized.
    pub fn poller(&self) -> Option<Arc<Poller>> {
        self.setup.get()?.poller.upgrade()
    }

    /// The listed nodes on a path.
    pub fn nodes(&self, path: usize) -> Vec<Listed> {
        let first_link = lock(&self.knet_link).map_or(0, |link| link.number);
        self.nodes_on_link(first_link + path)
    }

    /// The ids of the listed nodes, but for this one. The member list of corosync 1.4 has none.
    pub fn peer_ids(&self) -> BTreeSet<u32> {
        let own_id = self.progress.address.get().map(|own| own.nodeid);
        let own_address = lock(&self.knet_link).map(|link| link.address);
        let peers = self.nodes(0).into_iter();
        let ids = peers
            .filter(|it| Some(it.address) != own_address)
            .map(|it| it.node_id);
        ids.filter(|&id| id != 0 && Some(id) != own_id).collect()
    }

    pub fn nodes_on_link(&self, link: usize) -> Vec<Listed> {
        let mut nodes = vec![totem_ip_address::default(); NODES_MAX];
        // SAFETY: the contract of `new`; there is room for as many as it is told.
        let count = unsafe {
            (self.table.nodelist)(self.glue, link as c_uint, nodes.as_mut_ptr(), NODES_MAX)
        };
        let listed = |node: &totem_ip_address| {
            let (node_id, address) = (node.nodeid, node.ip()?);
            Some(Listed { node_id, address })
        };
        nodes.iter().take(count).filter_map(listed).collect()
    }

    /// Records the calling thread as that of the host's loop.
    pub fn note_loop_thread(&self) {
        self.loop_thread
            .store(thread::current_id(), Ordering::Relaxed);
    }

    pub fn note_timer_fired(&self) {
        self.timer_pending.store(false, Ordering::Relaxed);
    }
}

impl startup::Ring for Services {
    fn progress(&self) -> &Progress {
        &self.progress
    }

    fn iface_change(&self, address: &totem_ip_address) {
        // SAFETY: the contract of `new`; the address outlives the call.
        unsafe { (self.table.iface_change)(self.glue, address) }
    }
}

impl Host for &'static Services {
    fn now(&self) -> Time {
        self.epoch.elapsed()
    }

    fn log(&self, level: Level, text: &str) {
        let line = format!("iba{}: {text}", self.progress.ring_label()).replace('\0', " ");
        let end = (0..=LINE_BYTES_MAX.min(line.len())).rfind(|&end| line.is_char_boundary(end));
        let line = CString::new(&line[..end.unwrap_or(0)]).unwrap_or_default();
        // SAFETY: the contract of `new`; the line outlives the call.
        unsafe { (self.table.log)(self.glue, level as c_int, line.as_ptr()) }
    }

    fn local_address(&self, path: usize) -> Option<IpAddr> {
        if path != 0 {
            return interface::local_address((*lock(&self.alternate))?);
        }
        if self.knet.is_some() {
            return interface::local_address((*lock(&self.knet_link))?.address);
        }
        let mut address = totem_ip_address::default();
        // SAFETY: the contract of `new`; the address outlives the call.
        let found = unsafe { (self.table.local_address)(self.glue, &mut address) } == 0;
        let ip = address.ip().filter(|_| found)?;
        startup::on_address(*self, address);
        Some(ip)
    }

    fn nodelist(&self, path: usize) -> Vec<Listed> {
        match self.setup.get() {
            Some(setup) if setup.block_unlisted && path < setup.host_links => self.nodes(path),
            _ => Vec::new(),
        }
    }

    fn known_nodes(&self) -> Vec<Listed> {
        self.nodes(0)
    }

    fn known_alternates(&self) -> Vec<Listed> {
        match self.setup.get() {
            Some(setup) if setup.host_links > 1 => self.nodes(1),
            _ => Vec::new(),
        }
    }

    fn token_timeout(&self) -> Duration {
        // SAFETY: the contract of `new`.
        Duration::from_millis(unsafe { (self.table.token_timeout_ms)(self.glue) }.into())
    }

    fn on_loop_thread(&self) -> bool {
        self.loop_thread.load(Ordering::Relaxed) == thread::current_id()
    }

    fn wake(&self) {
        if let Some(poller) = self.poller() {
            poller.wake();
        }
    }

    fn wake_after(&self, delay: Duration) {
        if let Some(poller) = self.poller() {
            poller.wake_after(delay);
        }
    }

    /// libqb rounds its waits down to milliseconds, and spins through the last one of each timer.
    /// So the host's timer is used only for a delay of zero, and a timerfd for all others.
    fn set_timer(&self, delay: Option<Duration>) {
        if self.timer_pending.swap(false, Ordering::Relaxed) {
            // SAFETY: the contract of `new`; the timer is pending.
            unsafe { (self.table.cancel_timer)(self.glue) }
        }
        let at_once = delay == Some(Duration::ZERO);
        if let Some(poller) = self.poller() {
            poller.set_timer(delay.filter(|_| !at_once));
        }
        if !at_once {
            return;
        }
        // SAFETY: the contract of `new`; no timer is pending.
        if unsafe { (self.table.start_timer)(self.glue, 0) } == 0 {
            self.timer_pending.store(true, Ordering::Relaxed);
        } else {
            let text = "the host cannot start a timer, for lack of memory";
            self.log(Level::Error, text);
        }
    }

    fn pause(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn joined(&self, _local: IpAddr) {
        startup::on_joined(*self);
    }

    fn deliver(&self, buffer: &[u8], len: usize, from: IpAddr) {
        if self.progress.must_wait() {
            return;
        }
        let from = totem_ip_address::new(0, from);
        // SAFETY: the contract of `new`; the buffer covers what hosts read beyond the frame.
        unsafe { (self.table.deliver)(self.glue, buffer.as_ptr().cast(), len as c_uint, &from) }
    }

    fn target_set_completed(&self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.table.target_set_completed)(self.glue) }
    }

    fn send_token_by_knet(&self, token: &mut [u8]) {
        if let Some(knet) = &self.knet {
            // SAFETY: the contract of `with_knet`; the token is writable, and outlives the call.
            unsafe {
                (knet.token_send)(self.glue, token.as_mut_ptr().cast(), token.len() as c_uint)
            }
        }
    }
}
