//! Which peers the ring keeps routes to, and access to their rows.

use std::net::IpAddr;
use std::time::Duration;

use super::Peers;
use super::exchange::Pace;
use super::nodelist::Nodelist;
use super::peer::{Peer, Software};
use crate::path::PeerId;
use crate::time::Time;
use crate::wire::path_set::{PATHS, PathSet};
use crate::wire::totem::{ClaimedSender, Member, NODES_MAX};

/// With no nodelist, a node is forgotten when nothing has been heard of it for this long.
const STRANGER_LIFETIME: Duration = Duration::from_secs(600);

fn is_tracked(peer: &Peer) -> bool {
    peer.tracked_at.is_some()
}

impl Peers {
    pub fn tracked(&self) -> impl Iterator<Item = &Peer> + Clone {
        self.rows().filter(|it| is_tracked(it))
    }

    pub fn tracked_after(&self, id: PeerId) -> Option<&Peer> {
        let later = self.rows.get(usize::from(id.0) + 1..)?;
        later.iter().flatten().find(|it| is_tracked(it))
    }

    pub fn tracked_count(&self) -> usize {
        self.tracked_count
    }

    pub fn pace(&self) -> Pace {
        Pace::new(self.tracked_count, self.token_timeout)
    }

    pub fn get(&self, id: PeerId) -> Option<&Peer> {
        self.row(id).filter(|it| is_tracked(it))
    }

    /// The tracked peer that has this address on path 0.
    pub fn find(&self, address: IpAddr) -> Option<&Peer> {
        let peer = self.row_of(self.key(0, address));
        peer.filter(|it| is_tracked(it) && it.address() == address)
    }

    /// When every peer's next round will have been sent, and any hurry after it will be over.
    pub fn last_round(&self) -> Option<Time> {
        let ends = self.tracked().map(|it| it.exchange.last_round(self.pace()));
        ends.max()
    }

    pub fn wanted_target(&self) -> Option<&Peer> {
        self.get(self.target.filter(|_| self.is_target_wanted)?)
    }

    /// Call this on a sign that the target's routes on `paths` may no longer lead to it.
    pub fn suspect_target(&mut self, paths: PathSet) {
        let pace = self.pace();
        if let Some(target) = self.target.and_then(|id| self.edit(id)) {
            target.suspect(paths, pace);
        }
    }

    /// Has the routes to all peers tested at once.
    pub fn hurry(&mut self, doubts_multicast: bool) {
        let pace = self.pace();
        for peer in self.edit_all() {
            peer.exchange.hurry(pace);
            peer.exchange.is_in_doubt |= doubts_multicast;
        }
    }

    /// A row to change. The ring's plan is made anew afterwards.
    pub fn edit(&mut self, id: PeerId) -> Option<&mut Peer> {
        self.has_changed = true;
        self.row_mut(id).filter(|it| is_tracked(it))
    }

    pub fn edit_all(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.has_changed = true;
        self.rows_mut().filter(|it| is_tracked(it))
    }

    /// As [`Self::edit`], for frequent events that mostly leave the plan as it is.
    pub fn observe(&mut self, id: Option<PeerId>, change: impl FnOnce(&mut Peer)) {
        if let Some(peer) = id.and_then(|id| self.row_mut(id)) {
            let before = peer.outline();
            change(peer);
            let has_changed = peer.outline() != before;
            self.has_changed |= has_changed;
        }
    }

    /// Tracks a node that the host has named. `None` for this node itself, and before the start.
    pub fn track(&mut self, address: IpAddr, now: Time) -> Option<&mut Peer> {
        self.us
            .filter(|&us| us != address && !address.is_unspecified())?;
        self.tracked_count += usize::from(self.find(address).is_none());
        self.has_changed = true;
        let peer = self.entry_at(0, address);
        peer.tracked_at.get_or_insert(now);
        Some(peer)
    }

    /// The id of a node that has been heard, or heard of, if it is or may be tracked.
    pub fn meet(&mut self, address: IpAddr, now: Time) -> Option<PeerId> {
        if let Some(peer) = self.find(address) {
            return Some(peer.id);
        }
        let is_admitted = self.nodelists[0].admits(ClaimedSender::Address(address), now);
        let may_track = is_admitted && self.tracked_count < NODES_MAX;
        Some(self.track(Some(address).filter(|_| may_track)?, now)?.id)
    }

    /// A node's address on path 0.
    pub fn address_of(&self, node: Member) -> Option<IpAddr> {
        match node.name {
            ClaimedSender::Address(address) => Some(address),
            ClaimedSender::NodeId(id) => self.nodelists[0].address_of(id),
        }
    }

    /// The tracked peer that is this member.
    pub fn member(&self, node: Member) -> Option<&Peer> {
        self.find(self.address_of(node)?)
    }

    /// Call this for each of a node's messages that can start a membership round.
    pub fn on_spoken(&mut self, node: Member, now: Time) {
        let (id, pace) = (
            self.address_of(node).and_then(|it| self.meet(it, now)),
            self.pace(),
        );
        let was_quiet = id
            .and_then(|id| self.get(id))
            .is_some_and(|it| !it.has_spoken(pace, now));
        self.has_changed |= was_quiet;
        let is_ours = self.upstream.is_unheard;
        self.observe(id, |peer| {
            if is_ours && peer.software == Software::Upstream {
                peer.set_software(Software::Unknown, now);
                peer.routes.iter_mut().for_each(|it| it.search.renew());
            }
            (peer.node_id, peer.spoke_at) = (Some(node.id), Some(now));
            peer.on_heard(pace, now);
        });
    }

    /// Call this when a peer has said that the node at `address` answers its heartbeats.
    pub fn on_vouched(&mut self, address: IpAddr, now: Time) {
        let (id, pace) = (self.meet(address, now), self.pace());
        self.observe(id, |peer| {
            // The peer may not have heard yet that the node has stopped.
            let has_just_stopped = peer.stopped_at.is_some_and(|at| now < at + pace.memory());
            if peer.software == Software::Unknown && !has_just_stopped {
                peer.set_software(Software::Current, now);
                peer.routes.iter_mut().for_each(|it| it.search.renew());
                peer.look_for(pace);
            }
        });
    }

    /// Returns whether the list has changed.
    pub fn set_nodelist(&mut self, path: usize, nodelist: Nodelist, now: Time) -> bool {
        let is_same = nodelist.nodes() == self.nodelists[path].nodes();
        self.nodelists[path] = nodelist;
        if !is_same {
            self.track_listed(now);
        }
        !is_same
    }

    pub fn track_listed(&mut self, now: Time) {
        self.edit_all().for_each(|peer| peer.is_listed = false);
        for listed in self.nodelists[0].nodes().to_vec() {
            // Before corosync 3, a nodelist need not have ids.
            let node_id = Some(listed.node_id).filter(|&id| id != 0);
            let alternate = node_id.and_then(|id| self.nodelists[1].address_of(id));
            if let Some(peer) = self.track(listed.address, now) {
                (peer.is_listed, peer.node_id) = (true, node_id.or(peer.node_id));
                let id = peer.id;
                self.set_alternate(id, alternate);
            }
        }
    }

    pub fn set_members(&mut self, members: &[Member], now: Time) {
        let former = Vec::from_iter(
            self.edit_all()
                .filter_map(|peer| std::mem::take(&mut peer.is_member).then_some(peer.id)),
        );
        let target = self.target;
        for &member in members {
            if let Some(peer) = self.address_of(member).and_then(|it| self.track(it, now)) {
                (peer.is_member, peer.node_id) = (true, Some(member.id));
                // A peer without heartbeats may have restarted with other queue pairs.
                let is_new = former.binary_search(&peer.id).is_err() && target != Some(peer.id);
                if is_new && peer.software == Software::FirstRelease {
                    peer.routes.iter_mut().for_each(|it| it.search.renew());
                }
            }
        }
    }

    /// Stops tracking the nodes that a reload has removed, and those that have long been gone.
    pub fn forget_strangers(&mut self, now: Time) {
        let lifetime = STRANGER_LIFETIME * u32::from(!self.nodelists[0].is_enforced());
        let is_stranger = |it: &&Peer| {
            let is_old = it
                .heard_at
                .max(it.tracked_at)
                .is_some_and(|at| now >= at + lifetime);
            is_old && !it.is_listed && !it.is_member && self.target != Some(it.id)
        };
        let strangers = Vec::from_iter(self.tracked().filter(is_stranger).map(|it| it.id));
        for &id in &strangers {
            if let Some(peer) = self.row_mut(id) {
                let old = std::mem::replace(peer, Peer::new(id));
                (peer.probes, peer.candidate) = (old.probes, old.candidate);
                for (new, old) in peer.routes.iter_mut().zip(old.routes) {
                    (new.address, new.source) = (old.address, old.source);
                }
            }
            (0..PATHS).for_each(|path| self.release_handle(path, id));
        }
        if !strangers.is_empty() {
            self.prune();
        }
    }
}
