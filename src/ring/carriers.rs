//! Beside knet: the ring's part in what the host sends, and in the tokens that knet brings.

use super::outbound::Outgoing;
use super::selector::Via;
use super::state::Ring;
use crate::path::Worker;
use crate::time::Time;

impl<W: Worker> Ring<W> {
    /// Sends the message if it is to take RDMA. Returns whether knet need not send it.
    pub fn offer(&mut self, kind: Outgoing, message: &[u8], clock: impl FnOnce() -> Time) -> bool {
        let Some(beside) = self.beside.as_deref_mut() else {
            return false;
        };
        let (selector, now) = (&mut beside.selector, self.now);
        let phase = (selector.membership.ring_id(), selector.is_formed());
        let via = selector.route(kind, message, now);
        if kind == Outgoing::BatchedMulticast {
            let is_taken = via != Via::Knet && self.routing.multicast(message, false);
            if via == Via::Rdma && !is_taken {
                selector.on_loss(now);
            }
            return via == Via::Rdma && is_taken;
        }
        if phase != (selector.membership.ring_id(), selector.is_formed()) {
            (beside.has_new_members, self.peers.has_changed) = (true, true);
        }
        if kind == Outgoing::Token && via != Via::Knet {
            let is_taken = self.routing.send_token(message, false, now);
            self.routing.post();
            selector.on_token_posted(clock());
            return is_taken && via == Via::Rdma;
        }
        // A single frame of an earlier ring would make the host look for a new membership.
        if phase.0 != selector.membership.ring_id() {
            self.discard_multicasts();
        }
        if kind == Outgoing::Token {
            self.routing.forget_token();
        }
        self.routing.post();
        false
    }

    /// Returns whether the host may have a token that knet has brought.
    pub fn admit_token_from_knet(&mut self, token: &[u8]) -> bool {
        // After a pause both copies are waiting, and the host reads knet's first.
        self.receive();
        let Some(beside) = self.beside.as_deref_mut() else {
            return true;
        };
        let selector = &mut beside.selector;
        let hop = selector.hop_of(token);
        let mut waiting = self.inbox.tokens.iter().map(|it| it.message.bytes());
        let via = match hop.is_some() && waiting.any(|it| selector.hop_of(it) == hop) {
            true => Via::Rdma,
            false => Via::Knet,
        };
        let is_admitted = selector.admit_token(token, via, self.now);
        if selector.status.on_knet.is_some() {
            self.watchdog.on_ring_end(self.now);
        }
        beside.note_carrier(&mut self.peers, &mut self.routing, &mut self.log, self.now);
        is_admitted
    }

    /// Moves the ring to knet for good, as this ring is about to be closed.
    pub fn begin_closing(&mut self) {
        if let Some(beside) = &mut self.beside {
            beside.is_closing = true;
            beside.review(&mut self.peers, &mut self.routing, &mut self.log, self.now);
        }
    }

    /// The host's last token, if it is now to be sent by knet too.
    pub fn take_token_for_knet(&mut self) -> Option<Vec<u8>> {
        let is_due = self.beside.as_mut()?.selector.take_due_copy(self.now);
        is_due.then(|| self.routing.token.clone())
    }
}
