//! A ring's status socket, and its statistics for the host.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::sync::{Mutex, OnceLock};

use super::peer_view::PeerView;
use super::services::Services;
use super::status_socket::StatusSocket;
use super::worker::WorkerThread;
use crate::fabric::verbs::Poller;
use crate::os::thread::lock;
use crate::report::{self, PeerStatus, Profile, Statistic, peer_statistics};
use crate::ring::{Alternate, Driver, Host, Level, RouteStatus};

pub(super) type Ring = Driver<WorkerThread, &'static Services>;

pub(super) struct Reporter {
    peers: PeerView,
    profile: Mutex<Profile>,
    socket: Mutex<Option<StatusSocket>>,
    statistic_names: OnceLock<Vec<CString>>,
    /// The statistics that the host has been told of.
    announced: Mutex<Option<BTreeSet<String>>>,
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
            peers: PeerView::new(profile.links().start),
            profile: Mutex::new(profile),
            announced: Mutex::default(),
            socket: Mutex::new(socket.ok()),
            statistic_names: OnceLock::new(),
            cleared_at: Mutex::default(),
        }
    }

    pub fn serve(&self, ring: &Ring, poller: &Poller) {
        if let Some(report) = ring.report(&lock(&self.profile))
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

    /// Call this with each change of the ring's second path.
    pub fn set_alternate(&self, ring: &Ring, alternate: Option<Alternate>) {
        lock(&self.profile).set_alternate(alternate);
        let count = self.statistics(ring).len();
        let mut cleared_at = lock(&self.cleared_at);
        cleared_at.truncate(count);
        // The first statistic counts migrations, which start anew.
        cleared_at.iter_mut().take(1).for_each(|it| *it = 0);
        self.peers.forget();
    }

    /// Tells of the statistics that the nodelist and the links have added or removed since the last
    /// call. The host knows those of [`Self::statistic_name`] from the start.
    pub fn announce_changes(&self, ring: &Ring, tell: impl Fn(&CStr, bool)) {
        lock(&self.announced).get_or_insert_with(|| {
            let first = (0..).map_while(|index| self.statistic_name(ring, index));
            first.map(|it| it.to_string_lossy().into()).collect()
        });
        self.announce_statistics(ring, true, tell);
    }

    /// Tells of all statistics that they now exist, or that they do so no longer.
    pub fn announce_statistics(&self, ring: &Ring, exist: bool, tell: impl Fn(&CStr, bool)) {
        let names = if exist {
            self.names(ring)
        } else {
            BTreeSet::new()
        };
        // The host reads a statistic while it is told, so no lock is held, and all are readable.
        let before = lock(&self.announced).clone().unwrap_or_default();
        *lock(&self.announced) = Some(&before | &names);
        for name in before.symmetric_difference(&names) {
            if let Ok(text) = CString::new(name.as_str()) {
                tell(&text, names.contains(name));
            }
        }
        *lock(&self.announced) = Some(names);
    }

    fn names(&self, ring: &Ring) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(self.statistics(ring).into_iter().map(|it| it.name));
        let links = lock(&self.profile).links();
        if !links.is_empty() {
            let of_each = peer_statistics::names(links);
            for id in ring.host().peer_ids() {
                names.extend(of_each.iter().map(|name| format!("node{id}.{name}")));
            }
        }
        names
    }

    pub fn statistic(&self, ring: &Ring, name: &CStr) -> Option<u64> {
        let name = name.to_str().ok()?;
        let is_announced = lock(&self.announced).iter().any(|it| it.contains(name));
        let (now, fetch) = (ring.host().now(), || self.fetch_peers(ring));
        if is_announced && let Some(value) = self.peers.statistic(name, now, fetch) {
            return Some(value);
        }
        let mut all = self.statistics(ring).into_iter().enumerate();
        let Some((index, found)) = all.find(|(_, each)| each.name == name) else {
            return is_announced.then_some(0);
        };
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
        ring.report(&lock(&self.profile))
            .map_or(Vec::new(), |report| report.peers)
    }

    fn statistics(&self, ring: &Ring) -> Vec<Statistic> {
        ring.report(&lock(&self.profile))
            .map_or(Vec::new(), |report| report.statistics())
    }
}
