//! What the host sends, to the paths and back to itself, and the ring changes that it announces.

use std::net::IpAddr;

use super::addresses;
use super::inbox::{Delivery, Message};
use super::outbound::Outgoing;
use super::state::Ring;
use crate::config::TOKEN_RESERVE;
use crate::fabric::Traffic;
use crate::path::{Path, Worker};
use crate::report::DropCause;
use crate::wire::bundle::HEADER_BYTES;
use crate::wire::path_set::PathSet;
use crate::wire::probe::NodeKey;
use crate::wire::totem::Kind;

impl<W: Worker> Ring<W> {
    /// Returns false if the message did not reach its destination's queue.
    #[inline(always)]
    pub fn send(&mut self, kind: Outgoing, message: &[u8]) -> bool {
        let (dialect, limits) = (self.config.dialect, self.config.limits);
        let sent = match kind {
            // Corosync repeats its last token even before it has had one.
            _ if message.is_empty() => return true,
            // No host could receive such a message, not even the one that sends it.
            _ if message.len() > limits.frame_bytes && !dialect.is_sound(message, limits) => {
                self.drops.count(DropCause::Oversize);
                return false;
            }
            Outgoing::Token => self.pass_token(message),
            Outgoing::Multicast | Outgoing::BatchedMulticast => self.multicast(kind, message),
        };
        if kind != Outgoing::BatchedMulticast {
            self.routing.post();
        }
        sent
    }

    /// `target` is `None` for a node whose address is not known.
    pub fn set_target(&mut self, target: Option<IpAddr>) {
        self.end_ring();
        self.target_is_self = target.is_some() && target == self.identity();
        self.routing.post();
        let peer = target.filter(|_| !self.target_is_self);
        let (now, pace) = (self.now, self.peers.pace());
        if let Some(failover) = &mut self.routing.failover {
            failover.set_target(&self.peers, peer.map(NodeKey::from), now);
        }
        let row = peer.and_then(|address| self.peers.track(address, now));
        let id = row.map(|row| {
            for (index, it) in self.routing.paths.iter_mut().enumerate() {
                addresses::prepare_target(&mut it.path, index, row);
            }
            row.exchange.hurry(pace);
            row.id
        });
        (self.peers.target, self.peers.is_target_wanted) = (id, true);
        self.peers.has_changed = true;
        self.replan();
        self.invalidate_nodelists();
    }

    /// The host calls this when its commit token has gone round.
    pub fn set_ring_size(&mut self, size: u32) {
        self.membership.on_ring_formed();
        self.is_gathering = false;
        self.peers.set_members(self.membership.members(), self.now);
        let (path, peers) = (&mut self.routing.paths[0].path, &mut self.peers);
        let is_member = |node| self.membership.has(node);
        self.screening.on_ring_formed(path, peers, is_member);
        self.watchdog.ring_size = size;
        self.routing.set_ring_size(size);
        self.update_keyrings();
    }

    /// Call this when the host has given up its token, and is looking for a new membership.
    pub fn end_ring(&mut self) {
        self.routing.forget_token();
        self.peers.has_changed |= std::mem::take(&mut self.peers.is_target_wanted);
        if self.watchdog.stands_aside(self.now) {
            self.discard_tokens();
        }
        self.watchdog.on_ring_end(self.now);
        self.moderation.on_ring_end(self.now);
    }

    #[inline(never)]
    fn pass_token(&mut self, token: &[u8]) -> bool {
        if self.membership.on_token_sent(token) {
            self.screening.on_commit(self.now);
        }
        if self.target_is_self {
            return self.loop_back(Traffic::Unicast, token);
        }
        self.peers.has_changed |= !std::mem::replace(&mut self.peers.is_target_wanted, true);
        let is_overdue = self.routing.is_overdue(token, self.now);
        if is_overdue {
            self.peers.suspect_target(PathSet::BOTH);
            self.routing.each_path(Path::check_port);
        }
        self.routing.send_token(token, is_overdue, self.now)
    }

    #[inline(always)]
    fn multicast(&mut self, kind: Outgoing, message: &[u8]) -> bool {
        // A visit's data waits in one buffer, and so the host gets it in one step.
        let is_data = self.config.dialect.kind(message) == Kind::Data;
        let looped = is_data && self.inbox.append_own(message) || {
            self.note_join(message);
            self.loop_back(Traffic::Multicast, message)
        };
        let withheld = self.watchdog.is_cut_off(self.now)
            && self.config.dialect.is_message(message)
            && self.keep_quiet();
        // The host warns of a dead adapter by this count, so withheld multicasts update it too.
        let could_leave = if withheld {
            self.routing.up() != PathSet::NONE
        } else {
            if kind == Outgoing::Multicast {
                self.introduce();
            }
            self.routing.multicast(message, kind == Outgoing::Multicast)
        };
        self.multicast_failures = match could_leave {
            true => 0,
            false => self.multicast_failures.saturating_add(1),
        };
        (withheld || could_leave) && looped
    }

    fn note_join(&mut self, message: &[u8]) {
        let dialect = self.config.dialect;
        if dialect.is_message(message) && dialect.kind(message) == Kind::Join {
            self.membership.on_join_sent(message);
            self.end_ring();
            if !std::mem::replace(&mut self.is_gathering, true) {
                self.peers.hurry(false);
            }
        }
    }

    /// Runs the watchdog's actions for a cut-off node. Returns whether to withhold the multicast.
    #[cold]
    fn keep_quiet(&mut self) -> bool {
        // Upstream's nodes would not take a beacon as a reason to speak.
        let must_speak = self.config.limits.redundant || self.peers.upstream.was_met;
        let quiet = self.watchdog.is_withdrawn() || !must_speak;
        let mut actions = self.watchdog.actions_when_cut_off(self.now);
        actions.beacon &= quiet;
        self.perform(actions);
        quiet
    }

    #[inline(never)]
    fn loop_back(&mut self, traffic: Traffic, bytes: &[u8]) -> bool {
        let has_room = traffic == Traffic::Unicast || self.copies.available() > TOKEN_RESERVE;
        let kind = self.config.dialect.kind(bytes);
        let is_batch = traffic == Traffic::Multicast
            && kind == Kind::Data
            && 2 * bytes.len() < self.copies.usual_bytes().min(u16::MAX.into());
        let first = if is_batch { &[0; HEADER_BYTES] } else { bytes };
        let copy = has_room.then(|| Message::copy(first, &mut self.copies));
        let Some(mut message) = copy.flatten() else {
            self.drops.count(DropCause::NoBuffer);
            return false;
        };
        if is_batch {
            message.append(bytes);
        }
        let delivery = Delivery {
            message,
            path: None,
            from: self.identity().unwrap_or(self.config.configured_address),
            kind,
            is_batch,
        };
        match traffic {
            Traffic::Unicast => self.inbox.tokens.push_back(delivery),
            Traffic::Multicast => self.inbox.multicasts.push_back(delivery),
        }
        true
    }
}
