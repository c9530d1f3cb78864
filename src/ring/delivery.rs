//! Takes messages from the inbox for the host, and recycles their buffers afterwards.

use std::sync::Arc;

use super::inbox::{Delivery, Storage};
use super::loan::Loan;
use super::selector::Via;
use super::state::Ring;
use crate::path::{Lease, Worker};
use crate::report::KnetReason;
use crate::wire::totem::Kind;

pub(super) type Lent<W> = Arc<Loan<Lease<W>>>;

impl<W: Worker> Ring<W> {
    /// While the host is `flushing`, joins stay in the inbox.
    #[inline(always)]
    pub fn next_multicast(&mut self, flushing: bool) -> Option<Lent<W>> {
        let delivery = if flushing {
            self.inbox.take_multicast_but_no_join()
        } else {
            self.inbox.multicasts.pop_front()
        };
        delivery.map(|delivery| self.lend(delivery))
    }

    pub fn next_token(&mut self) -> Option<Lent<W>> {
        let token = self.inbox.tokens.front()?;
        if self.beside.is_some() {
            self.routing.repost();
            return self.next_token_beside().map(|token| self.lend(token));
        }
        if !token.is_own() {
            if self.now < self.watchdog.token_release() {
                return None;
            }
            // Commit tokens show no stall, so they must not hide that multicast is lost.
            if token.kind == Kind::RegularToken {
                self.watchdog.on_token_delivery(self.now);
            }
        }
        // Repost receives now, since the other nodes send as soon as the token moves on.
        self.routing.repost();
        self.inbox.tokens.pop_front().map(|token| self.lend(token))
    }

    /// Beside knet, the next token that has come by RDMA, and not by knet before.
    fn next_token_beside(&mut self) -> Option<Delivery<Lease<W>>> {
        loop {
            let (token, beside) = (self.inbox.tokens.pop_front()?, self.beside.as_deref_mut()?);
            let (selector, bytes) = (&mut beside.selector, token.message.bytes());
            if !selector.admit_token(bytes, Via::Rdma, self.now) {
                self.recycle(token);
                continue;
            }
            // Totem's limits count rotations, and RDMA could use them up before knet's data comes.
            if self.watchdog.is_stalled() {
                selector.move_to_knet(KnetReason::DataLost, self.now);
                self.watchdog.on_ring_end(self.now);
            }
            beside.note_carrier(&mut self.peers, &mut self.routing, &mut self.log, self.now);
            return Some(token);
        }
    }

    #[inline(always)]
    fn lend(&mut self, delivery: Delivery<Lease<W>>) -> Lent<W> {
        if let Some(path) = delivery.slot_of() {
            self.slots_lent[path] += 1;
        }
        self.loans.lend(delivery)
    }

    #[inline(always)]
    pub fn take_back(&mut self, loan: Lent<W>) {
        let Some(delivery) = self.loans.end(loan) else {
            return;
        };
        if let Some(path) = delivery.slot_of() {
            self.slots_lent[path] -= 1;
        }
        self.recycle(delivery);
    }

    pub fn discard_tokens(&mut self) {
        while let Some(token) = self.inbox.tokens.pop_front() {
            self.recycle(token);
        }
    }

    #[inline(always)]
    pub fn recycle(&mut self, delivery: Delivery<Lease<W>>) {
        match (delivery.path, delivery.message.storage) {
            // The message may be the reload that has removed its own path.
            (Some(path), storage) => {
                if let Some(it) = self.routing.paths.get_mut(path) {
                    it.recycle(storage);
                }
            }
            (None, Storage::Heap(copy)) => self.copies.give_back(copy),
            (None, Storage::Slot(..)) => unreachable!("our own messages are copies"),
        }
    }
}
