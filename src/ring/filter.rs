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
use crate::wire::totem::{Kind, Member};

/// Whether a message passes. `Ok(false)` is a drop that has been counted already.
type Passes = Result<bool, DropCause>;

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
        let (dialect, bytes) = (self.config.dialect, message.bytes());
        let passes = if !dialect.is_sound(bytes, self.config.limits) {
            Err(DropCause::Malformed)
        } else if let Some(beside) = &self.beside {
            let is_present = beside.is_of_present_ring(datagram, bytes);
            self.drops.add(DropCause::Foreign, (!is_present).into());
            Ok(is_present)
        } else if let Some(origin) = dialect.origin(bytes, self.config.ring_number.into()) {
            self.filter_multicast(index, datagram, origin, bytes)
        } else {
            self.filter_token(index, datagram, traffic, bytes)
        };
        let ring_path = &mut self.routing.paths[index];
        if passes.inspect_err(|&cause| ring_path.refuse(cause, datagram.ip)) != Ok(true) {
            ring_path.recycle(message.storage);
            return None;
        }
        Some(Delivery {
            path: Some(index),
            from: datagram.ip.unwrap_or(ring_path.path.config.group),
            kind: dialect.kind(bytes),
            message,
        })
    }

    /// A member that is no longer listed has its tokens dropped, but not its data. A lost token
    /// ends the ring, whereas a ring that lacks a message goes round for ever.
    fn filter_multicast(
        &mut self,
        index: usize,
        datagram: &Datagram,
        origin: Member,
        message: &[u8],
    ) -> Passes {
        if self.membership.needs(message, origin) {
            return Ok(true);
        }
        if !self.check_listed(index, datagram, origin) {
            return Ok(false);
        }
        if self.config.dialect.kind(message) != Kind::Data {
            self.peers.on_spoken(origin, self.now);
        }
        Ok(self.screen(index, datagram, origin, message))
    }

    /// Runs the misconfiguration check. Returns whether the host may have the message now.
    fn screen(&mut self, index: usize, datagram: &Datagram, node: Member, message: &[u8]) -> bool {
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
        // A node with no ring has none to lose.
        if !self.membership.has_started() {
            return None;
        }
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
    ) -> Passes {
        match (self.membership.addressee(token), traffic) {
            (Addressee::Unknown, _) => Ok(true),
            (Addressee::Us { from }, Traffic::Unicast) => {
                Ok(self.check_listed(index, datagram, from))
            }
            // Tokens are never multicast, but a stale queue pair number can be our multicast one's.
            (Addressee::Us { .. }, Traffic::Multicast) | (Addressee::Another, _) => {
                let (reason, from) = (Refusal::StrayToken, datagram.ip);
                let path = &mut self.routing.paths[index].path;
                path.counters.drops.count(DropCause::Foreign);
                path.report(Notice::Refused { reason, from });
                Ok(false)
            }
        }
    }

    /// Checks the sender that the message names, for InfiniBand, where a datagram has no IP
    /// address. A datagram that has one was checked when it was unpacked.
    fn check_listed(&mut self, index: usize, datagram: &Datagram, sender: Member) -> bool {
        let nodelist = &mut self.peers.nodelists[0];
        if datagram.ip.is_some() || nodelist.admits(sender.name, self.now) {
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
