//! Warns once when a path that seems to work has reached none of the listed peers for a while.

use super::peers::{Peer, Software};
use super::state::Ring;
use crate::path::Worker;
use crate::report::{DropCause, Notice, PeerState, SILENCE_TIME, Silence};

impl<W: Worker> Ring<W> {
    /// Call this for each path at each review.
    pub fn review_contact(&mut self, index: usize) {
        let listed = || self.listed_on(index);
        let has_contact = listed().any(|it| self.has_contact_with(it, index));
        // The log has named a port that is down, and the peers that have been stopped.
        let is_explained = !self.routing.paths[index].path.is_active()
            || listed().all(|it| it.logged == Some(PeerState::Stopped));
        let (now, it) = (self.now, &mut self.routing.paths[index]);
        if has_contact && std::mem::take(&mut it.contact.is_logged) {
            it.path.report(Notice::Heard);
        }
        if has_contact || is_explained {
            it.contact.lost = None;
            return;
        }
        let causes = [DropCause::Plaintext, DropCause::Sealed, DropCause::Forged];
        let refused = causes.map(|cause| it.path.counters.drops.of(cause));
        let refused = refused.into_iter().sum();
        let (since, refused_before) = *it.contact.lost.get_or_insert((now, refused));
        if now >= since + SILENCE_TIME && !std::mem::replace(&mut it.contact.is_logged, true) {
            let silence = Silence {
                has_refused_frames: refused > refused_before,
                ..self.evidence(index)
            };
            let path = &mut self.routing.paths[index].path;
            path.report(Notice::Unheard(silence));
        }
    }

    fn listed_on(&self, index: usize) -> impl Iterator<Item = &Peer> {
        let is_there = move |it: &&Peer| it.is_listed && it.routes[index].address.is_some();
        self.peers.tracked().filter(is_there)
    }

    fn has_contact_with(&self, peer: &Peer, index: usize) -> bool {
        match peer.software {
            Software::Current => peer.is_confirmed_on(index),
            _ => self.paths_to(peer.address()).contains(index),
        }
    }

    fn evidence(&self, index: usize) -> Silence {
        let (path, pace) = (&self.routing.paths[index].path, self.peers.pace());
        let mut silence = Silence {
            group: path.status().joined().then_some(path.config.group),
            is_ethernet: path.is_on_ethernet(),
            has_second_link: self.routing.paths.len() > 1 || self.beside.is_some(),
            ..Silence::default()
        };
        for peer in self.listed_on(index) {
            let route = &peer.routes[index];
            *match route.search.failure {
                Some(error) if error.is_refusal() => &mut silence.refusing,
                Some(error) if error.request_sent => &mut silence.silent,
                Some(_) => &mut silence.unroutable,
                None if route.has_handle => &mut silence.answering,
                None => &mut silence.unasked,
            } += 1;
            silence.is_any_running |= peer.has_spoken(pace, self.now) || peer.exchange.is_live();
        }
        silence
    }
}
