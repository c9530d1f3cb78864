//! The host's side of a ring beside knet: it shows the driver what it sends and what knet brings.

use totemiba::ring::Outgoing;

use super::rules::Inside;
use super::{SimDriver, SimHost};
use crate::fabric::trace;
use crate::totem::{Body, Message, NodeId};

impl SimHost {
    /// knet starts Totem at once, whatever RDMA does.
    pub fn start_on_knet(&self) {
        self.ledger
            .borrow_mut()
            .knet
            .listen(self.node, self.fabric.path);
        self.judge(self.rules.borrow_mut().on_joined());
        self.joined_at.set(Some(self.time()));
        self.totem().gather();
        self.act();
    }

    pub(super) fn offer(&self, kind: Outgoing, frame: &[u8]) {
        if !self.call(Inside::Plain, |driver| driver.offer(kind, frame)) {
            let target = (kind == Outgoing::Token).then(|| self.knet_target.get());
            self.send_by_knet(target, frame);
        }
    }

    pub(super) fn send_by_knet(&self, to: Option<NodeId>, frame: &[u8]) {
        let (knet, mut world) = (&mut self.ledger.borrow_mut().knet, self.fabric.world());
        trace!(world, "{} uses knet", world.paths[self.fabric.path].name);
        knet.send(&mut world, self.node, to, frame);
    }

    /// Corosync reads knet's socket before it reads ours.
    pub fn receive_from_knet(&self, driver: &SimDriver) {
        let next = || {
            self.ledger
                .borrow_mut()
                .knet
                .receive(self.node, self.time())
        };
        while let Some(frame) = next() {
            self.frames.set(self.frames.get() + 1);
            let message = Message::decode(self.setup.family, &frame);
            if let Some(message) = message.filter(|_| driver.admit_from_knet(&frame)) {
                self.check_carrier(&message, false);
                self.handle(message);
            }
        }
    }

    /// RDMA may bring only what cannot start a membership round, and no token that comes twice.
    pub(super) fn check_carrier(&self, message: &Message, is_by_rdma: bool) {
        let ring = match &message.body {
            Body::Data(data) => Some(data.ring),
            Body::Token(token) => Some(token.ring),
            _ => None,
        };
        if is_by_rdma && ring != Some(self.totem.borrow().ring) {
            self.judge(Err("delivers from RDMA what is not of the present ring"));
        }
        if message.body.is_token() {
            self.ledger.borrow_mut().unanswered[message.sender as usize] = None;
        }
        if let Body::Token(token) = &message.body
            && token.ring == self.totem.borrow().ring
        {
            self.judge(self.rules.borrow_mut().on_token(token, is_by_rdma));
        }
    }
}
