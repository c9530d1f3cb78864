//! Moves received messages from the paths into the inbox, and handles totemiba's own frames.

use std::net::Ipv4Addr;

use super::failover::hears_third_node;
use super::inbox::{Delivery, Message, Storage};
use super::ring_path::Received;
use super::state::{Ring, Start};
use crate::fabric::Traffic;
use crate::path::{Datagram, Lease, Path, Slot, To, Worker};
use crate::report::DropCause;
use crate::wire::bundle::{Bundle, HEADER_BYTES, LENGTH_BYTES, Messages};
use crate::wire::heartbeat::{Heartbeat, Way};
use crate::wire::own::{self, Kind, PeerKind};
use crate::wire::probe::{NodeKey, Probe, Reports};
use crate::wire::relay::Relayed;
use crate::wire::signal::{self, Signal};
use crate::wire::totem::{self, Dialect};
use crate::wire::tunnel;

impl<W: Worker> Ring<W> {
    /// Most calls find nothing, so only the poll is inlined.
    #[inline]
    pub fn receive(&mut self) {
        for index in 0..self.routing.paths.len() {
            if self.routing.paths[index].path.poll() {
                self.receive_on(index);
            }
        }
    }

    #[inline(never)]
    fn receive_on(&mut self, index: usize) {
        while let Some((mut datagram, slot)) = self.routing.paths[index].path.next_datagram() {
            // With both paths on one fabric, our own multicast can come back through the other.
            let other = self.routing.paths.get(1 - index);
            if other.is_some_and(|it| it.path.has_sent(&datagram)) {
                self.routing.paths[index].path.release(slot);
                continue;
            }
            let it = &mut self.routing.paths[index];
            it.path.counters.frames_received += 1;
            if it.is_bare(&datagram, slot.bytes(), &mut self.peers.nodelists[index]) {
                let (storage, len) = (Storage::Slot(slot), datagram.len);
                self.on_message(index, &datagram, Message { storage, len });
            } else {
                self.unpack(index, &mut datagram, slot);
            }
        }
    }

    #[inline(never)]
    fn unpack(&mut self, index: usize, datagram: &mut Datagram, slot: Slot<Lease<W>>) {
        let nodelist = &mut self.peers.nodelists[index];
        match self.routing.paths[index].unpack(datagram, slot, nodelist) {
            Received::Message(message) => self.on_message(index, datagram, message),
            Received::Hello => self.on_multicast(datagram.source),
            Received::OtherPort(sender) => self.on_other_port(index, datagram, sender),
            Received::Nothing => {}
        }
    }

    #[inline(always)]
    fn on_message(&mut self, index: usize, datagram: &Datagram, message: Message<Lease<W>>) {
        // Until the host has been started, it can take nothing.
        if self.start != Start::Done {
            return self.routing.paths[index].recycle(message.storage);
        }
        let port = self.routing.paths[index].path.config.port;
        if PeerKind::Bundle.begins(message.bytes(), port) && datagram.traffic == Traffic::Multicast
        {
            return self.on_bundle(index, datagram, message);
        }
        if own::is_ours(message.bytes()) {
            self.on_own_frame(index, datagram, message.bytes());
            return self.routing.paths[index].recycle(message.storage);
        }
        if datagram.traffic == Traffic::Multicast && !self.check_source(index, datagram) {
            return self.routing.paths[index].recycle(message.storage);
        }
        self.on_totem_message(index, datagram, datagram.traffic, message);
    }

    /// `traffic` is what the host sent the message as.
    fn on_totem_message(
        &mut self,
        index: usize,
        datagram: &Datagram,
        traffic: Traffic,
        message: Message<Lease<W>>,
    ) {
        let Some(delivery) = self.filter(index, datagram, traffic, message) else {
            return;
        };
        let (source, bytes) = (datagram.source, delivery.message.bytes());
        let (dialect, bundler) = (self.config.dialect, &mut self.routing.bundler);
        match delivery.kind {
            _ if bundler.token_deadline().is_none() => {}
            totem::Kind::Data => bundler.on_data(dialect.seq_of_data(bytes), self.now),
            _ => bundler.on_token(dialect.hop(bytes), self.now),
        }
        if traffic == Traffic::Unicast {
            self.moderation.on_token(source, self.now);
            return self.on_token(index, datagram.traffic, delivery);
        }
        self.on_multicast(source);
        match (delivery.kind, datagram.ip) {
            (totem::Kind::Data, _) => self.moderation.on_data(source),
            (totem::Kind::Join, Some(ip)) => self.peers.on_join(index, ip, source.qpn),
            _ => {}
        }
        self.routing.repeat(index, source, delivery.message.bytes());
        self.queue_multicast(index, delivery);
    }

    /// Returns false if it is dropped.
    #[inline(always)]
    fn queue_multicast(&mut self, index: usize, delivery: Delivery<Lease<W>>) -> bool {
        let ring_path = &mut self.routing.paths[index];
        let has_room = delivery.slot_of().is_some() || ring_path.framing.can_spare_buffer();
        if has_room {
            self.inbox.multicasts.push_back(delivery);
        } else {
            ring_path.refuse(DropCause::NoBuffer, None);
            ring_path.recycle(delivery.message.storage);
        }
        has_room
    }

    fn on_token(&mut self, index: usize, traffic: Traffic, token: Delivery<Lease<W>>) {
        let (now, bytes) = (self.now, token.message.bytes());
        let is_copy = self.token_filter.is_copy(bytes, index, traffic, now);
        // Repeats of a token that still waits would each wait their turn in a slowed ring.
        let last = self.inbox.tokens.back();
        let is_waiting = last.is_some_and(|it| it.message.bytes() == bytes);
        if is_copy || is_waiting || self.watchdog.is_withdrawn() {
            return self.recycle(token);
        }
        // With two rings, each sees only some of the tokens and messages.
        if !self.config.limits.redundant
            && let Some(progress) = self.config.dialect.progress(bytes)
            && let has_lost_bundle = self.routing.bundler.has_lost_bundle(progress.aru)
            && self
                .watchdog
                .on_token_arrival(progress, has_lost_bundle, now)
        {
            // A port's MTU can shrink without an event.
            self.routing.each_path(Path::inspect);
            self.peers.hurry(true);
            self.replan();
        }
        if self.watchdog.stands_aside(now) {
            self.discard_tokens();
        }
        self.inbox.tokens.push_back(token);
    }

    #[inline(never)]
    fn on_own_frame(&mut self, index: usize, datagram: &Datagram, frame: &[u8]) {
        let port = self.routing.paths[index].path.config.port;
        if let Some(kind) = PeerKind::of(frame, port) {
            return self.on_peer_frame(index, datagram, kind, frame);
        }
        match (
            datagram.traffic,
            Kind::of(frame, port),
            Signal::decode(frame, port),
        ) {
            (_, Some(Kind::Probe), _) => self.on_probe(index, datagram, Probe::decode(frame, port)),
            (Traffic::Multicast, Some(Kind::Tunnel), _) => self.on_tunnel(index, datagram, frame),
            (Traffic::Multicast, _, Some(Signal::Beacon)) => {
                match signal::beacon_sender(frame) {
                    Some(sender) if !self.peers.admits(sender.into()) => {
                        return self.routing.paths[index].refuse(DropCause::Unlisted, Some(sender));
                    }
                    Some(sender) => self.on_beacon(index, datagram, sender),
                    None => {}
                }
                self.on_multicast(datagram.source);
            }
            (Traffic::Unicast, _, Some(Signal::Question)) => self.answer(index, datagram),
            (Traffic::Unicast, _, Some(Signal::Answer { hears_third })) => {
                let notice = self.watchdog.on_answer(hears_third, self.now);
                self.log.report(notice, self.now);
            }
            _ => self.routing.paths[index].refuse(DropCause::Malformed, datagram.ip),
        }
    }

    fn on_peer_frame(&mut self, index: usize, datagram: &Datagram, kind: PeerKind, frame: &[u8]) {
        // These kinds go to the data queue pair, so at the other they have come by a stale address.
        if datagram.traffic == Traffic::Unicast {
            return self.routing.paths[index]
                .path
                .counters
                .drops
                .count(DropCause::Foreign);
        }
        let port = self.routing.paths[index].path.config.port;
        let is_sound = match kind {
            PeerKind::Heartbeat => Heartbeat::decode(frame, port).map(|(heartbeat, nodes)| {
                self.on_heartbeat(&heartbeat, nodes, Way::Path(index), Some(datagram));
            }),
            PeerKind::Relay => Relayed::unwrap(frame, port)
                .map(|(header, message)| self.on_relayed(index, datagram, header, message)),
            // `on_message` has taken every bundle that came to this queue pair.
            PeerKind::Bundle => None,
        };
        if is_sound.is_none() {
            self.routing.paths[index].refuse(DropCause::Malformed, datagram.ip);
        }
    }

    /// The data stays where it is, as one batch, up to the first message that cannot be part of that.
    #[inline(always)]
    fn on_bundle(&mut self, index: usize, datagram: &Datagram, mut frame: Message<Lease<W>>) {
        let ring_path = &mut self.routing.paths[index];
        let Some(bundle) = Bundle::decode(frame.bytes(), ring_path.path.config.port) else {
            ring_path.refuse(DropCause::Malformed, datagram.ip);
            return ring_path.recycle(frame.storage);
        };
        if !self.check_source(index, datagram) {
            return self.routing.paths[index].recycle(frame.storage);
        }
        let place = self.inbox.multicasts.len();
        // Every small message comes here, and a constant dialect makes every offset a constant.
        let (batch_end, messages) = match self.config.dialect {
            Dialect::V3 => self.filter_batch(Dialect::V3, index, datagram, bundle.messages),
            older => self.filter_batch(older, index, datagram, bundle.messages),
        };
        if batch_end > HEADER_BYTES {
            self.on_multicast(datagram.source);
        }
        messages.for_each(|it| self.on_copy(index, datagram, Traffic::Multicast, it));
        if let Some((target, token)) = bundle.token
            && Some(target) == self.routing.identity.map(NodeKey::from)
        {
            self.on_copy(index, datagram, Traffic::Unicast, token);
        }
        if batch_end == HEADER_BYTES {
            return self.routing.paths[index].recycle(frame.storage);
        }
        frame.len = batch_end;
        let mut batch = self.delivery(index, datagram, totem::Kind::Data, frame);
        batch.is_batch = true;
        let has_rest = self.inbox.multicasts.len() > place;
        if self.queue_multicast(index, batch) && has_rest {
            self.inbox.move_last_to(place);
        }
    }

    /// Returns where in its bundle the batch ends, and the messages that are left.
    #[inline(always)]
    fn filter_batch<'a>(
        &mut self,
        dialect: Dialect,
        index: usize,
        datagram: &Datagram,
        mut messages: Messages<'a>,
    ) -> (usize, Messages<'a>) {
        let (mut end, ring) = (HEADER_BYTES, self.config.ring_number.into());
        for message in messages.by_ref() {
            let Some(data) = dialect.data(message, self.config.limits, ring) else {
                self.on_copy(index, datagram, Traffic::Multicast, message);
                break;
            };
            if !self.filter_data(index, datagram, data, message) {
                break;
            }
            self.routing.bundler.on_data(Some(data.seq), self.now);
            self.moderation.on_data(datagram.source);
            self.routing.repeat(index, datagram.source, message);
            end += LENGTH_BYTES + message.len();
        }
        (end, messages)
    }

    #[inline(never)]
    fn on_copy(&mut self, index: usize, datagram: &Datagram, traffic: Traffic, message: &[u8]) {
        if let Some(message) = self.routing.paths[index].copy(message) {
            self.on_totem_message(index, datagram, traffic, message);
        }
    }

    /// A relayed message proves nothing about the direct route from its origin.
    fn on_relayed(&mut self, index: usize, datagram: &Datagram, header: Relayed, message: &[u8]) {
        let us = self.routing.identity;
        if !header.is_forwarded && us == Some(header.via) {
            return self.routing.forward(&self.peers, header, message);
        }
        if !header.is_forwarded || us != Some(header.to) || self.peers.find(header.via).is_none() {
            return;
        }
        if let Some((heartbeat, nodes)) = Heartbeat::decode(message, 0) {
            self.on_heartbeat(&heartbeat, nodes, Way::Relay(header.via), None);
            return;
        }
        // Without an IP address, the filter checks the sender that the message names.
        let datagram = Datagram {
            ip: None,
            ..*datagram
        };
        let traffic = if header.is_token {
            Traffic::Unicast
        } else {
            Traffic::Multicast
        };
        let copy = self.routing.paths[index].copy(message);
        if let Some(mut delivery) = copy.and_then(|it| self.filter(index, &datagram, traffic, it)) {
            delivery.from = header.from;
            match traffic {
                Traffic::Unicast => self.on_token(index, Traffic::Multicast, delivery),
                Traffic::Multicast => _ = self.queue_multicast(index, delivery),
            }
        }
    }

    fn on_probe(&mut self, index: usize, datagram: &Datagram, probe: Option<(Probe, Reports<'_>)>) {
        let Some(probe) = probe else { return };
        if !self.peers.admits(probe.0.node) {
            // The sender's beacons name it in the log.
            let it = &mut self.routing.paths[index];
            it.path.counters.drops.count(DropCause::Unlisted);
            return it.on_stranger();
        }
        let from = (datagram.traffic, datagram.source);
        // To a node with one path, a probe still shows that multicast arrives.
        let (failover, peers) = (self.routing.failover.as_mut(), &mut self.peers);
        let counts = failover.is_none_or(|it| it.on_probe(peers, index, from, probe, self.now));
        if counts && datagram.traffic == Traffic::Multicast {
            self.on_multicast(datagram.source);
        }
    }

    fn on_tunnel(&mut self, index: usize, datagram: &Datagram, frame: &[u8]) {
        let us = self.routing.identity.map(NodeKey::from);
        let ring_path = &mut self.routing.paths[index];
        let tunnelled = tunnel::unwrap(frame, ring_path.path.config.port);
        let Some((_, token)) = tunnelled.filter(|(target, _)| Some(*target) == us) else {
            return self.routing.repeat(index, datagram.source, frame);
        };
        if let Some(token) = ring_path.copy(token)
            && let Some(token) = self.filter(index, datagram, Traffic::Unicast, token)
        {
            self.on_token(index, Traffic::Multicast, token);
        }
    }

    /// Tells a peer that hears no multicast whether this node hears a third node's.
    fn answer(&mut self, index: usize, question: &Datagram) {
        // A sealed answer must name its recipient, and a plaintext question may not tell it.
        let anyone = (!self.config.protection.seals()).then_some(Ipv4Addr::UNSPECIFIED.into());
        let (path, asker) = (&mut self.routing.paths[index].path, question.source);
        let ip = question.ip.or(anyone);
        if !ip.is_some_and(|ip| path.prepare_reply(question, ip)) {
            return;
        }
        let heard_at = self.peers.last_multicast_besides(asker);
        let hears_third = match self.routing.failover {
            Some(_) => hears_third_node(&self.peers, asker),
            None => heard_at.is_some_and(|time| self.watchdog.is_recent(time, self.now)),
        };
        let ring_path = &mut self.routing.paths[index];
        let answer = Signal::Answer { hears_third }.encode(ring_path.path.config.port);
        ring_path.stage(To::Reply, u16::MAX, &answer);
    }

    /// Returns whether there were any multicasts to discard.
    pub fn discard_multicasts(&mut self) -> bool {
        self.receive();
        let any = self.loans.cut_short() || !self.inbox.multicasts.is_empty();
        while let Some(delivery) = self.inbox.multicasts.pop_front() {
            self.recycle(delivery);
        }
        self.routing.repost();
        any
    }
}
