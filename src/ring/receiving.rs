//! What the paths bring: into the inbox if it is for the host, and from there to the host.

use super::inbox::{Delivery, Message, Slots, Storage};
use super::state::Ring;
use crate::path::{Datagram, To, Traffic, Worker};
use crate::report::DropCause;
use crate::wire::own::{self, Kind};
use crate::wire::path_set::PathSet;
use crate::wire::signal::Signal;
use crate::wire::{totem, tunnel};

impl<W: Worker> Ring<W> {
    /// Moves what has arrived into the inbox.
    pub fn harvest(&mut self) {
        for path in 0..self.paths.all.len() {
            while let Some(mut arrival) = self.paths.all[path].next_arrival() {
                if self.paths.is_echo_of_other_path(path, &arrival) {
                    self.paths.all[path].release(arrival.slot);
                } else if let Some(message) = self.paths.all[path].unpack(&mut arrival) {
                    self.admit(path, &arrival, message);
                } else if arrival.is_hello {
                    self.on_multicast(&arrival);
                }
            }
        }
    }

    /// Like [`Self::harvest`]. Returns whether anything has come for the host.
    pub fn harvest_messages(&mut self) -> bool {
        let waiting = self.inbox.len();
        self.harvest();
        self.inbox.len() > waiting
    }

    fn admit(&mut self, path: usize, arrival: &Datagram, message: Message<Slots<W>>) {
        // Until the host has been started, it can take nothing.
        if !self.paths.is_started() {
            return self.paths.all[path].recycle(message.storage);
        }
        if own::is_ours(message.bytes()) {
            self.on_own_frame(path, arrival, message.bytes());
            return self.paths.all[path].recycle(message.storage);
        }
        let traffic = Traffic::of(arrival.slot);
        let Some(delivery) = self.vet(path, arrival, traffic, message) else {
            return;
        };
        match traffic {
            Traffic::Unicast => {
                self.moderation.on_token(arrival.station, self.now());
                self.on_token(path, Traffic::Unicast, delivery);
            }
            Traffic::Multicast => {
                self.on_multicast(arrival);
                match (delivery.kind, arrival.source) {
                    (totem::Kind::Data, _) => self.moderation.on_data(arrival.station),
                    (totem::Kind::Join, Some(peer)) => {
                        let known = &mut self.paths.all[path].target.acquaintances;
                        known.on_join(peer, arrival.station.qpn);
                    }
                    _ => {}
                }
                self.paths
                    .relay(path, arrival.station, delivery.message.bytes());
                self.queue_multicast(path, delivery);
            }
        }
    }

    fn queue_multicast(&mut self, path: usize, delivery: Delivery<Slots<W>>) {
        let carrier = &mut self.paths.all[path];
        if carrier.can_spare(&delivery.message.storage) {
            self.inbox.multicasts.push_back(delivery);
        } else {
            carrier.refuse(DropCause::NoBuffer, None);
            carrier.recycle(delivery.message.storage);
        }
    }

    pub(super) fn on_multicast(&mut self, arrival: &Datagram) {
        if let Some(notice) = self.watchdog.on_multicast(arrival.station, self.now()) {
            self.paths.report(notice);
        }
    }

    fn on_token(&mut self, path: usize, traffic: Traffic, token: Delivery<Slots<W>>) {
        let (now, bytes) = (self.now(), token.message.bytes());
        let is_copy =
            self.paths.failover.is_some() && self.token_filter.is_copy(bytes, path, traffic, now);
        if is_copy || self.watchdog.is_withdrawn() {
            return self.recycle(token);
        }
        // With two rings, each sees only some of the tokens and messages.
        if let Some(progress) = self
            .config()
            .dialect
            .progress(bytes)
            .filter(|_| !self.config().limits.redundant)
        {
            self.watchdog.on_token_arrival(progress, now);
        }
        if self.watchdog.stands_aside(now) {
            self.discard_tokens();
        }
        self.inbox.tokens.push_back(token);
    }

    fn on_own_frame(&mut self, path: usize, arrival: &Datagram, frame: &[u8]) {
        let (port, traffic) = (
            self.paths.all[path].cx.config.port,
            Traffic::of(arrival.slot),
        );
        match (traffic, Kind::of(frame, port), Signal::decode(frame, port)) {
            (_, Some(Kind::Probe), _) => {
                if self.paths.on_probe(path, arrival, frame) && traffic == Traffic::Multicast {
                    self.on_multicast(arrival);
                }
            }
            (Traffic::Multicast, Some(Kind::Tunnel), _) => self.on_tunnel(path, arrival, frame),
            (Traffic::Multicast, _, Some(Signal::Beacon)) => self.on_multicast(arrival),
            (Traffic::Unicast, _, Some(Signal::Question)) => self.answer(path, arrival),
            (Traffic::Unicast, _, Some(Signal::Answer { hears_third })) => {
                if let Some(notice) = self.watchdog.on_answer(hears_third, self.now()) {
                    self.paths.report(notice);
                }
            }
            _ => self.paths.all[path].refuse(DropCause::Malformed, arrival.source),
        }
    }

    fn on_tunnel(&mut self, path: usize, arrival: &Datagram, frame: &[u8]) {
        let us = self.paths.failover.as_ref().map(|failover| failover.us);
        let carrier = &mut self.paths.all[path];
        let Some((_, token)) =
            tunnel::unwrap(frame, carrier.cx.config.port).filter(|(target, _)| Some(*target) == us)
        else {
            return self.paths.relay(path, arrival.station, frame);
        };
        let Some(copy) = carrier.pool.copy(token) else {
            return carrier.refuse(DropCause::NoBuffer, arrival.source);
        };
        if let Some(token) = self.vet(
            path,
            arrival,
            Traffic::Unicast,
            Message {
                storage: Storage::Heap(copy),
                len: token.len(),
            },
        ) {
            self.on_token(path, Traffic::Multicast, token);
        }
    }

    fn answer(&mut self, path: usize, question: &Datagram) {
        if self.paths.all[path].prepare_reply(question) {
            let hears_third = match &self.paths.failover {
                Some(failover) => failover.hears_other_than(question.station),
                None => self.watchdog.hears_other_than(question.station, self.now()),
            };
            self.paths.signal(
                PathSet::only(path),
                To::Reply,
                Signal::Answer { hears_third },
            );
        }
    }

    pub fn waiting_multicasts(&self) -> usize {
        self.inbox.multicasts.len()
    }

    pub fn next_multicast(&mut self, flushing: bool) -> Option<Delivery<Slots<W>>> {
        let delivery = if flushing {
            self.inbox.take_multicast_but_no_join()
        } else {
            self.inbox.multicasts.pop_front()
        };
        delivery.map(|delivery| self.lend(delivery))
    }

    pub fn next_token(&mut self) -> Option<Delivery<Slots<W>>> {
        let token = self.inbox.tokens.front()?;
        if !token.is_own() {
            if self.now() < self.watchdog.token_release() {
                return None;
            }
            // Commit tokens show no stall, so they must not vouch for a node that hears no multicast.
            if token.kind == totem::Kind::RegularToken {
                self.watchdog.on_token_delivery(self.now());
            }
        }
        // The others send as soon as the token moves on.
        self.paths.repost();
        self.inbox.tokens.pop_front().map(|token| self.lend(token))
    }

    fn lend(&mut self, delivery: Delivery<Slots<W>>) -> Delivery<Slots<W>> {
        if let Some(path) = delivery.slot_of() {
            self.slots_lent[path] += 1;
        }
        delivery
    }

    pub fn take_back(&mut self, delivery: Delivery<Slots<W>>) {
        if let Some(path) = delivery.slot_of() {
            self.slots_lent[path] -= 1;
        }
        self.recycle(delivery);
    }

    /// Returns whether there were any.
    pub fn discard_multicasts(&mut self) -> bool {
        self.harvest();
        let any = !self.inbox.multicasts.is_empty();
        while let Some(delivery) = self.inbox.multicasts.pop_front() {
            self.recycle(delivery);
        }
        self.paths.repost();
        any
    }

    pub(super) fn discard_tokens(&mut self) {
        while let Some(token) = self.inbox.tokens.pop_front() {
            self.recycle(token);
        }
    }

    fn recycle(&mut self, delivery: Delivery<Slots<W>>) {
        match (delivery.path, delivery.message.storage) {
            (Some(path), storage) => self.paths.all[path].recycle(storage),
            (None, Storage::Heap(copy)) => self.copies.give_back(copy),
            (None, Storage::Slot(..)) => unreachable!("our own messages are copies"),
        }
    }
}
