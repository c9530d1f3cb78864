//! The peers as corosync 3's tools see them, by node id.
//!
//! Those tools ask for one value at a time, and a report takes time for every peer. So their
//! questions share a recent copy of the peers.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use crate::os::thread::lock;
use crate::report::{PeerStatus, peer_statistics};
use crate::time::Time;

const COPY_LIFETIME: Duration = Duration::from_millis(100);

pub(super) struct PeerView {
    first_link: usize,
    recent: Mutex<Option<Recent>>,
}

struct Recent {
    taken: Time,
    peers: BTreeMap<u32, PeerStatus>,
}

impl PeerView {
    pub fn new(first_link: usize) -> Self {
        Self {
            first_link,
            recent: Mutex::default(),
        }
    }

    /// `None` if there is no such peer. `fetch` is called only if the copy is too old.
    pub fn peer(
        &self,
        node_id: u32,
        now: Time,
        fetch: impl FnOnce() -> Vec<PeerStatus>,
    ) -> Option<PeerStatus> {
        let mut recent = lock(&self.recent);
        recent.take_if(|recent| now >= recent.taken + COPY_LIFETIME);
        let recent = recent.get_or_insert_with(|| {
            let mut peers = fetch();
            // The last one with an id wins, and a stranger may claim a listed node's.
            peers.sort_by_key(|peer| peer.is_listed);
            let with_id = |peer: PeerStatus| Some((peer.node_id?, peer));
            Recent {
                taken: now,
                peers: peers.into_iter().filter_map(with_id).collect(),
            }
        });
        recent.peers.get(&node_id).cloned()
    }

    /// `None` unless the name is that of a node's statistic.
    pub fn statistic(
        &self,
        name: &str,
        now: Time,
        fetch: impl FnOnce() -> Vec<PeerStatus>,
    ) -> Option<u64> {
        let (node_id, name) = name.strip_prefix("node")?.split_once('.')?;
        let peer = self.peer(node_id.parse().ok()?, now, fetch);
        Some(peer.map_or(0, |peer| {
            peer_statistics::value(&peer, self.first_link, now, name)
        }))
    }

    /// Call this when the copy's paths are no longer the ring's.
    pub fn forget(&self) {
        *lock(&self.recent) = None;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::report::samples::{NOW, relayed_peer};

    #[test]
    fn reading_every_key_of_the_largest_ring_takes_one_report() {
        let (view, reports) = (PeerView::new(0), Cell::new(0));
        let fetch = || {
            reports.set(reports.get() + 1);
            let peer = |node_id| PeerStatus {
                node_id: Some(node_id),
                ..relayed_peer()
            };
            (2..=384).map(peer).collect()
        };
        for id in 2..=384 {
            for name in peer_statistics::names(0..2) {
                let value = view.statistic(&format!("node{id}.{name}"), NOW, fetch);
                assert!(value.is_some());
            }
        }
        assert_eq!(reports.get(), 1);
        let later = NOW + COPY_LIFETIME;
        let age = view.statistic("node384.link0.last_heard_ms", later, fetch);
        assert_eq!((age, reports.get()), (Some(1600), 2));
    }

    #[test]
    fn a_stranger_does_not_hide_the_listed_node_with_its_id() {
        let stranger = PeerStatus {
            is_listed: false,
            ..relayed_peer()
        };
        let found = PeerView::new(0).peer(2, NOW, || vec![relayed_peer(), stranger]);
        assert_eq!(found, Some(relayed_peer()));
    }
}
