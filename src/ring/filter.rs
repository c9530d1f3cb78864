//! Which of the Totem messages that arrive the host may be given.

use std::net::IpAddr;

use super::inbox::{Delivery, Message, Slots, Storage};
use super::membership::Addressee;
use super::screening::Sighting;
use super::state::Ring;
use crate::path::{Datagram, Path, Traffic, Worker};
use crate::report::{DropCause, Notice, Refusal};
use crate::wire::seal::Protection;
use crate::wire::totem::{ClaimedSender, Kind, Member};

/// `Ok(false)` is a drop that has been counted already.
type Verdict = Result<bool, DropCause>;

impl<W: Worker> Ring<W> {
    /// `None` unless the message is sound, is meant for this node and comes from a listed one.
    /// `lane` is the one that it was sent for, which for a token in a tunnel is not the arrival's.
    pub(super) fn vet(
        &mut self,
        path: usize,
        arrival: &Datagram,
        traffic: Traffic,
        message: Message<Slots<W>>,
    ) -> Option<Delivery<Slots<W>>> {
        let (config, bytes) = (self.config(), message.bytes());
        let dialect = config.dialect;
        let verdict = if !dialect.is_sound(bytes, config.limits) {
            Err(DropCause::Malformed)
        } else if let Some(origin) = dialect.origin(bytes, config.ring_number.into()) {
            self.vet_multicast(path, arrival, origin, bytes)
        } else {
            self.vet_token(path, arrival, traffic, bytes)
        };
        let carrier = &mut self.paths.all[path];
        if verdict.inspect_err(|&cause| carrier.refuse(cause, arrival.source)) != Ok(true) {
            carrier.recycle(message.storage);
            return None;
        }
        let (from, kind) = (
            arrival.source.unwrap_or(carrier.cx.config.group),
            dialect.kind(bytes),
        );
        Some(Delivery {
            message,
            path: Some(path),
            from,
            kind,
        })
    }

    /// Of a member that is no longer listed, the tokens are dropped and the data is not. A lost
    /// token ends the ring, whereas a ring that lacks a message goes round for ever.
    fn vet_multicast(
        &mut self,
        path: usize,
        arrival: &Datagram,
        origin: Member,
        message: &[u8],
    ) -> Verdict {
        if self.membership.needs(message, origin) {
            return Ok(true);
        }
        Ok(self.check_listed(arrival, origin)? && self.screen(path, arrival, origin, message))
    }

    /// Whether the host may now have a message that could draw its sender into a membership.
    fn screen(&mut self, path: usize, arrival: &Datagram, node: Member, message: &[u8]) -> bool {
        let Some(address) = self.address_to_screen(path, arrival, node) else {
            return true;
        };
        let seen = Sighting {
            node,
            address,
            is_member: self.membership.has(node),
            is_join: self.config().dialect.kind(message) == Kind::Join,
            message,
        };
        let Path { cx, screening, .. } = &mut self.paths.all[0];
        let is_admitted = screening.admit(cx, &seen);
        if !is_admitted && !screening.is_refusing(address) {
            self.on_multicast(arrival);
        }
        is_admitted
    }

    /// The node's address on path 0, unless it is not known or there is no need to ask there.
    fn address_to_screen(&self, path: usize, arrival: &Datagram, node: Member) -> Option<IpAddr> {
        let address = match node.name {
            ClaimedSender::Address(address) => address,
            ClaimedSender::NodeId(id) => {
                let listed = self.paths.preferred().nodelist.address_of(id);
                listed.or(arrival.source.filter(|_| path == 0))?
            }
        };
        // Seals and probes name their port, so their senders have the right one.
        let has_our_port = self.config().protection == Protection::Require
            || Some(address) == self.paths.identity()
            || self.paths.failover.is_some() && self.paths.reaching(address).any().is_some();
        let has_ring_to_lose = self.membership.has_started();
        (has_ring_to_lose && !has_our_port && !address.is_unspecified()).then_some(address)
    }

    /// Queues the messages that have waited for their sender's answer.
    pub(super) fn release_screened(&mut self) {
        let path = &mut self.paths.all[0];
        while let Some((from, message)) = path.screening.release(path.cx.now) {
            let Some(copy) = path.pool.copy(&message) else {
                path.refuse(DropCause::NoBuffer, None);
                continue;
            };
            self.inbox.multicasts.push_back(Delivery {
                message: Message {
                    storage: Storage::Heap(copy),
                    len: message.len(),
                },
                path: Some(0),
                from,
                kind: path.cx.config.dialect.kind(&message),
            });
        }
    }

    fn vet_token(
        &mut self,
        path: usize,
        arrival: &Datagram,
        traffic: Traffic,
        token: &[u8],
    ) -> Verdict {
        match (self.membership.addressee(token), traffic) {
            (Addressee::Unknown, _) => Ok(true),
            (Addressee::Us { from }, Traffic::Unicast) => self.check_listed(arrival, from),
            // Tokens are never multicast, but a stale queue pair number can be our multicast one's.
            (Addressee::Us { .. }, Traffic::Multicast) | (Addressee::Another, _) => {
                let cx = &mut self.paths.all[path].cx;
                cx.counters.drops.count(DropCause::Foreign);
                cx.report(Notice::Refused {
                    reason: Refusal::StrayToken,
                    from: arrival.source,
                });
                Ok(false)
            }
        }
    }

    /// InfiniBand does not tell the source's address, so there the message's word must do.
    fn check_listed(&mut self, arrival: &Datagram, sender: Member) -> Verdict {
        match arrival.source {
            Some(_) => Ok(true),
            None => self.paths.all[0].check_listed(sender.name),
        }
    }
}
