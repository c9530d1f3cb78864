//! A ring's status socket, and its statistics for the host.

use std::ffi::{CStr, CString};
use std::sync::{Mutex, OnceLock};

use super::peer_view::PeerView;
use super::services::Services;
use super::status_socket::StatusSocket;
use super::worker::WorkerThread;
use crate::fabric::verbs::Poller;
use crate::os::thread::lock;
use crate::report::{self, PeerStatus, Profile, Statistic};
use crate::ring::{Driver, Host, Level, RouteStatus};

pub(super) type Ring = Driver<WorkerThread, &'static Services>;

pub(super) struct Reporter {
    peers: PeerView,
    profile: Profile,
    socket: Mutex<Option<StatusSocket>>,
    statistic_names: OnceLock<Vec<CString>>,
    /// Each statistic's value at the last clear. The status socket's counters are never cleared.
    cleared_at: Mutex<Vec<u64>>,
}

impl Reporter {
    pub fn open(profile: Profile, poller: &Poller, services: &'static Services) -> Self {
        let directory = report::directory();
        let socket = StatusSocket::open(&directory, poller).inspect_err(|error| {
            let text = format!(
                "cannot make a socket in {} ({error}), so `totemiba-ctl status` will not see \
                 this ring. Let corosync write there, or set TOTEMIBA_RUN_DIR",
                directory.display()
            );
            services.log(Level::Warning, &text);
        });
        Self {
            peers: PeerView::new(profile.links()),
            profile,
            socket: Mutex::new(socket.ok()),
            statistic_names: OnceLock::new(),
            cleared_at: Mutex::default(),
        }
    }

    pub fn serve(&self, ring: &Ring, poller: &Poller) {
        if let Some(report) = ring.report(&self.profile)
            && let Some(socket) = &*lock(&self.socket)
        {
            socket.serve(poller, &(report.json() + "\n"));
        }
    }

    pub fn close(&self) {
        *lock(&self.socket) = None;
    }

    pub fn statistic_name(&self, ring: &Ring, index: usize) -> Option<&CStr> {
        let names = self.statistic_names.get_or_init(|| {
            let all = self.statistics(ring).into_iter();
            all.filter_map(|each| CString::new(each.name).ok())
                .collect()
        });
        names.get(index).map(CString::as_c_str)
    }

    /// Tells of the peers' statistics that the nodelist has added or removed since the last call.
    pub fn announce_peers(&self, ring: &Ring, tell: impl Fn(&CStr, bool)) {
        if !self.profile.ports.is_empty() {
            self.peers.announce(ring.host().peer_ids(), tell);
        }
    }

    /// Tells of all statistics that they now exist, or that they do so no longer.
    pub fn announce_statistics(&self, ring: &Ring, exist: bool, tell: impl Fn(&CStr, bool)) {
        let names = (0..).map_while(|index| self.statistic_name(ring, index));
        names.for_each(|name| tell(name, exist));
        match exist {
            true => self.announce_peers(ring, tell),
            false => self.peers.announce(Default::default(), tell),
        }
    }

    pub fn statistic(&self, ring: &Ring, name: &CStr) -> Option<u64> {
        let (now, fetch) = (ring.host().now(), || self.fetch_peers(ring));
        if let Some(value) = self.peers.statistic(name.to_str().ok()?, now, fetch) {
            return Some(value);
        }
        let mut all = self.statistics(ring).into_iter().enumerate();
        let (index, found) = all.find(|(_, each)| each.name.as_bytes() == name.to_bytes())?;
        let cleared_at = lock(&self.cleared_at).get(index).copied();
        let before = cleared_at.filter(|_| found.is_counter).unwrap_or(0);
        Some(found.value.saturating_sub(before))
    }

    pub fn clear_statistics(&self, ring: &Ring) {
        let all = self.statistics(ring);
        *lock(&self.cleared_at) = all.iter().map(|each| each.value).collect();
    }

    pub fn route(&self, ring: &Ring, node_id: u32, path: usize) -> Option<RouteStatus> {
        let (now, fetch) = (ring.host().now(), || self.fetch_peers(ring));
        let peer = self.peers.peer(node_id, now, fetch)?;
        peer.routes.get(path).copied()
    }

    fn fetch_peers(&self, ring: &Ring) -> Vec<PeerStatus> {
        ring.report(&self.profile)
            .map_or(Vec::new(), |report| report.peers)
    }

    fn statistics(&self, ring: &Ring) -> Vec<Statistic> {
        ring.report(&self.profile)
            .map_or(Vec::new(), |report| report.statistics())
    }
}
