//! The calls that the driver makes to its host.

use std::net::IpAddr;
use std::time::Duration;

use totemiba::ring::{Host, Level, Listed, Time, Worker};
use totemiba::wire::address_bytes;

use super::rules::Inside;
use super::{LogLine, SimDriver, SimHost, TEST_RING};
use crate::cluster::RING_SEQS;
use crate::digest::Observed;
use crate::fabric::{Event, trace};
use crate::totem::{Body, Family, Message, NodeId, Nodes};
use crate::worker::SimWorker;

impl SimHost {
    fn enter_callback(&self) {
        let mut world = self.fabric.world();
        world.count_call();
        world.require_acknowledged(self.fabric.path, "a callback");
    }

    /// Blocks the loop for `duration`, while the fabric and this process's workers continue.
    fn pass_time(&self, duration: Duration) {
        let end = self.time() + duration;
        let mut postponed = Vec::new();
        while let Some(event) = { self.fabric.world().advance(end) } {
            let is_for =
                |it: &&SimWorker| matches!(event, Event::Work(path) if path == it.fabric().path);
            match self.workers.iter().find(is_for) {
                Some(worker) => worker.work(),
                None => postponed.push(event),
            }
        }
        for event in postponed {
            self.fabric.world().schedule(end, event);
        }
    }

    fn listed(&self, path: usize, nodes: Nodes) -> Vec<Listed> {
        let listed = |node_id| Listed {
            node_id,
            address: self.setup.address(self.ring + path, node_id),
        };
        nodes.iter().map(listed).collect()
    }

    fn check_delivery(&self, buffer: &[u8], len: usize, from: IpAddr, message: Option<&Message>) {
        let may_return = self.has_alternate || self.fabric.world().has_moved_lids;
        let mut rules = self.rules.borrow_mut();
        self.judge(rules.on_delivery(self.setup.family, buffer.len(), message));
        match message {
            Some(message) if message.body.is_token() => {
                self.ledger.borrow_mut().unanswered[message.sender as usize] = None;
            }
            // A multicast can return to its sender by a relay between the paths, or as a copy to a
            // LID that has become its own.
            Some(_) if may_return && from != self.setup.address(self.ring, self.node) => (),

            Some(message) if message.sender == self.node => {
                self.judge(rules.on_own(&buffer[..len]))
            }
            Some(_) => (),

            None if self.ledger.borrow().has_strangers => (),
            None => self.judge(Err("delivers a frame that no host has sent")),
        }
    }

    /// Whether a token or hold-cancel belongs to the other ring. A stale QPN can deliver one here.
    fn is_of_other_ring(&self, body: &Body) -> bool {
        let ring = match body {
            Body::Token(token) => token.ring,
            Body::Commit(commit) => commit.ring,
            Body::HoldCancel(ring) => *ring,
            _ => return false,
        };
        ring.seq / RING_SEQS != self.ring as u64
    }

    pub(super) fn handle(&self, message: Message) {
        match message.body {
            Body::Data(data) if data.ring == TEST_RING => {
                return self.heard.set(self.heard.get() | Nodes::only(data.origin));
            }
            _ if self.setup.scripted => {
                let status = self.call(Inside::Plain, |driver| driver.status(0));
                self.slots_held_at_delivery
                    .set(status.map_or(0, |it| it.buffers.receive_held));
                return self.received.borrow_mut().push((self.time(), message));
            }
            Body::Token(ref token) => {
                if !self.totem.borrow().is_meant_for_us(token, message.sender) {
                    self.judge(Err("delivers a token that was meant for another node"));
                }
                if !self.slow_turn.get().is_zero() {
                    self.pass_time(self.slow_turn.take());
                }
                self.receive_flush();
            }
            // After a stall, whatever has queued up is out of date.
            Body::Join(_) if self.was_stalled.take() && self.setup.knet.is_none() => {
                let discarded = self.call(Inside::Plain, SimDriver::discard_multicasts);
                if self.rules.borrow_mut().forget_own() && !discarded {
                    self.judge(Err("denies having discarded its own multicast"));
                }
                if discarded {
                    return;
                }
            }
            _ => (),
        }
        let rings_before = self.totem.borrow().memberships.len();
        self.totem().receive(message);
        if let Some((_, members)) = self.totem.borrow().memberships.get(rings_before) {
            let mut world = self.fabric.world();
            let listed = self.listed(0, *members).into_iter();
            world.paths[self.fabric.path].members = listed.map(|it| it.address).collect();
            trace!(
                world,
                "{} INSTALLS {members:?}", world.paths[self.fabric.path].name
            );
        }
        self.act();
    }
}

impl Host for SimHost {
    fn now(&self) -> Time {
        self.time()
    }

    fn log(&self, level: Level, text: &str) {
        let mut world = self.fabric.world();
        trace!(
            world,
            "{} LOGS {level:?}: {text}", world.paths[self.fabric.path].name
        );
        let line = format!("{level:?} {text}");
        world.observe(self.fabric.path, Observed::LogLine, line.as_bytes());
        self.log.borrow_mut().push(LogLine {
            time: world.now,
            level,
            text: text.into(),
        });
    }

    fn nodelist(&self, path: usize) -> Vec<Listed> {
        let ledger = self.ledger.borrow();
        let has_path = |&node: &NodeId| path == 0 || self.setup.upstream != Some(node);
        let nodes = ledger.nodelist - (ledger.unlisted - Nodes::only(self.node));
        self.listed(path, nodes.iter().filter(has_path).collect())
    }

    /// Corosync 3 always has a nodelist, even if it does not enforce it.
    fn known_nodes(&self) -> Vec<Listed> {
        let has_list = self.setup.family == Family::V3;
        self.listed(0, (1..=self.setup.nodes).filter(|_| has_list).collect())
    }

    fn known_alternates(&self) -> Vec<Listed> {
        let ids = self.known_nodes().into_iter().map(|it| it.node_id);
        self.listed(1, ids.collect())
    }

    fn local_address(&self, path: usize) -> Option<IpAddr> {
        let address = self.setup.address(self.ring + path, self.node);
        self.fabric.world().interface_with(address).map(|_| address)
    }

    fn token_timeout(&self) -> Duration {
        self.totem.borrow().tuning.token
    }

    fn on_loop_thread(&self) -> bool {
        !self.rules.borrow().on_other_thread
    }

    fn wake(&self) {
        self.wakes.update(|count| count + 1);
        self.fabric.world().wake(self.fabric.path);
    }

    fn wake_after(&self, delay: Duration) {
        self.delayed_wakes.update(|count| count + 1);
        self.wake_at.set(Some(self.time() + delay));
    }

    fn set_timer(&self, delay: Option<Duration>) {
        self.timers_set.update(|count| count + 1);
        self.judge(self.rules.borrow().on_set_timer(delay.is_some()));
        self.timer.set(delay.map(|delay| self.time() + delay));
    }

    fn pause(&self, duration: Duration) {
        if self.rules.borrow().inside != Inside::Finalized {
            self.judge(Err("sleeps in the loop"));
        }
        self.pass_time(duration);
    }

    fn joined(&self, local: IpAddr) {
        self.enter_callback();
        self.judge(self.rules.borrow_mut().on_joined());
        if local != self.setup.address(self.ring, self.node) {
            self.judge(Err("reports an address that is not its own"));
        }
        self.joined_at.set(Some(self.time()));
        if !self.setup.scripted {
            self.totem().gather();
            self.act();
        }
    }

    fn deliver(&self, buffer: &[u8], len: usize, from: IpAddr) {
        self.enter_callback();
        self.frames.set(self.frames.get() + 1);
        for bytes in [&address_bytes(from)[..], &buffer[..len]] {
            let mut world = self.fabric.world();
            world.observe(self.fabric.path, Observed::Delivery, bytes);
        }
        let message = Message::decode(self.setup.family, &buffer[..len]);
        if message
            .as_ref()
            .is_some_and(|it| self.is_of_other_ring(&it.body))
        {
            return;
        }
        self.check_delivery(buffer, len, from, message.as_ref());
        let Some(message) = message else { return };
        if self.setup.knet.is_some() {
            self.check_carrier(&message, true);
        }
        if message.sender != self.node {
            self.last_source.set(Some(from));
        }
        self.fabric.world().delivering.push(buffer.as_ptr().addr());
        self.handle(message);
        self.fabric.world().delivering.pop();
    }

    fn send_token_by_knet(&self, token: &mut [u8]) {
        self.send_by_knet(Some(self.knet_target.get()), token);
    }

    fn target_set_completed(&self) {
        self.enter_callback();
        self.judge(self.rules.borrow_mut().on_target_completed());
        if !self.setup.scripted {
            self.totem().on_target_set();
            self.act();
        }
    }
}
