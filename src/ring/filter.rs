//! Decides which received Totem messages the host may be given.

use std::net::IpAddr;

use super::inbox::{Delivery, Message};
use super::membership::Addressee;
use super::peers::Peer;
use super::screening::Arrival;
use super::state::Ring;
use crate::fabric::Traffic;
use crate::path::{Datagram, Lease, Worker};
use crate::report::{DropCause, Notice, Refusal};
use crate::wire::path_set::PathSet;
use crate::wire::seal::Protection;
use crate::wire::totem::{Data, Kind, Member};

impl<W: Worker> Ring<W> {
    /// Returns `None` unless the message is sound, is meant for this node and comes from a listed
    /// one. `traffic` is what the host sent it as, so a token in a tunnel is unicast.
    pub fn filter(
        &mut self,
        index: usize,
        datagram: &Datagram,
        traffic: Traffic,
        message: Message<Lease<W>>,
    ) -> Option<Delivery<Lease<W>>> {
        let (bytes, config) = (message.bytes(), &self.config);
        let data = config
            .dialect
            .data(bytes, config.limits, config.ring_number.into());
        let passes = match data {
            Some(data) => self.filter_data(index, datagram, data, bytes),
            None => self.filter_other(index, datagram, traffic, bytes),
        };
        if !passes {
            self.routing.paths[index].recycle(message.storage);
            return None;
        }
        let kind = self.config.dialect.kind(bytes);
        Some(self.delivery(index, datagram, kind, message))
    }

    #[inline]
    pub fn delivery(
        &self,
        index: usize,
        datagram: &Datagram,
        kind: Kind,
        message: Message<Lease<W>>,
    ) -> Delivery<Lease<W>> {
        let group = || self.routing.paths[index].path.config.group;
        Delivery {
            path: Some(index),
            from: datagram.ip.unwrap_or_else(group),
            kind,
            is_batch: false,
            message,
        }
    }

    /// A member that is no longer listed has its tokens dropped, but not its data. A lost token
    /// ends the ring, whereas a ring that lacks a message goes round for ever.
    #[inline(always)]
    pub fn filter_data(
        &mut self,
        index: usize,
        datagram: &Datagram,
        data: Data,
        message: &[u8],
    ) -> bool {
        if let Some(beside) = &self.beside {
            return self.count_foreign(beside.is_of_present_ring(datagram, data));
        }
        self.membership.needs(data)
            || self.check_listed(index, datagram, data.origin)
                && self.screen(index, datagram, data.origin, message)
    }

    fn filter_other(
        &mut self,
        index: usize,
        datagram: &Datagram,
        traffic: Traffic,
        message: &[u8],
    ) -> bool {
        let dialect = self.config.dialect;
        if !dialect.is_sound(message, self.config.limits) {
            self.routing.paths[index].refuse(DropCause::Malformed, datagram.ip);
            return false;
        }
        if let Some(beside) = &self.beside {
            return self.count_foreign(beside.is_our_token(datagram, message));
        }
        let Some(origin) = dialect.origin(message, self.config.ring_number.into()) else {
            return self.filter_token(index, datagram, traffic, message);
        };
        self.check_listed(index, datagram, origin) && {
            self.peers.on_spoken(origin, self.now);
            self.screen(index, datagram, origin, message)
        }
    }

    #[inline]
    fn count_foreign(&mut self, passes: bool) -> bool {
        self.drops.add(DropCause::Foreign, (!passes).into());
        passes
    }

    /// Runs the misconfiguration check. Returns whether the host may have the message now.
    #[inline]
    fn screen(&mut self, index: usize, datagram: &Datagram, node: Member, message: &[u8]) -> bool {
        // A node with no ring has none to lose.
        !self.membership.has_started() || self.screen_node(index, datagram, node, message)
    }

    #[cold]
    fn screen_node(
        &mut self,
        index: usize,
        datagram: &Datagram,
        node: Member,
        message: &[u8],
    ) -> bool {
        let Some(address) = self.address_to_screen(index, datagram, node) else {
            return true;
        };
        let arrival = Arrival {
            node,
            address,
            is_member: self.membership.has(node),
            is_join: self.config.dialect.kind(message) == Kind::Join,
            message,
        };
        let (peers, drops) = (&mut self.peers, &mut self.drops);
        let is_admitted = self.screening.admit(peers, &arrival, drops, self.now);
        if !is_admitted && !peers.candidate(address).is_some_and(|it| it.is_refusing()) {
            self.on_multicast(datagram.source);
        }
        is_admitted
    }

    /// The node's address on path 0, unless that is not known or there is no need to screen it.
    fn address_to_screen(&self, index: usize, datagram: &Datagram, node: Member) -> Option<IpAddr> {
        let listed = self.peers.address_of(node);
        let address = listed.or(datagram.ip.filter(|_| index == 0))?;
        // Sealed frames, heartbeats and probes name their `mcastport`, so their senders have ours.
        let has_our_port = self.config.protection == Protection::Require
            || Some(address) == self.identity()
            || self
                .peers
                .find(address)
                .is_some_and(|it| it.exchange.is_live())
            || self
                .routing
                .probed_paths(&self.peers, address)
                .is_some_and(|it| it != PathSet::NONE);
        (!has_our_port && !address.is_unspecified()).then_some(address)
    }

    /// Queues the messages that screening has held, and that the host may now have.
    pub fn release_screened(&mut self) {
        while let Some((from, held)) = self.peers.take_released(self.now) {
            let (path, kind) = (Some(0), self.config.dialect.kind(&held));
            if let Some(message) = self.routing.paths[0].copy(&held) {
                self.inbox.multicasts.push_back(Delivery {
                    message,
                    path,
                    from,
                    kind,
                    is_batch: false,
                });
            }
        }
    }

    fn filter_token(
        &mut self,
        index: usize,
        datagram: &Datagram,
        traffic: Traffic,
        token: &[u8],
    ) -> bool {
        match (self.membership.addressee(token), traffic) {
            (Addressee::Unknown, _) => true,
            (Addressee::Us { from }, Traffic::Unicast) => self.check_listed(index, datagram, from),
            // Tokens are never multicast, but a stale queue pair number can be our multicast one's.
            (Addressee::Us { .. }, Traffic::Multicast) | (Addressee::Another, _) => {
                let (reason, from) = (Refusal::StrayToken, datagram.ip);
                let path = &mut self.routing.paths[index].path;
                path.counters.drops.count(DropCause::Foreign);
                path.report(Notice::Refused { reason, from });
                false
            }
        }
    }

    /// Checks the sender that the message names, for InfiniBand, where a datagram has no IP
    /// address. A datagram that has one was checked when it was unpacked.
    #[inline]
    fn check_listed(&mut self, index: usize, datagram: &Datagram, sender: Member) -> bool {
        datagram.ip.is_some() || self.check_claim(index, sender)
    }

    #[inline(never)]
    fn check_claim(&mut self, index: usize, sender: Member) -> bool {
        let nodelist = &mut self.peers.nodelists[0];
        if nodelist.admits(sender.name, self.now) {
            return true;
        }
        // A reload may just have added the sender, so the log waits until the list is read again.
        if nodelist.stale {
            self.drops.count(DropCause::Unlisted);
            return false;
        }
        // A node that a reload has just removed still has its row.
        let former = self
            .peers
            .tracked()
            .find(|it| it.node_id == Some(sender.id));
        let from = self.peers.address_of(sender).or(former.map(Peer::address));
        self.routing.paths[index].refuse(DropCause::Unlisted, from);
        false
    }
}
