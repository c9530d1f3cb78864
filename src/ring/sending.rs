//! What the host sends: to the paths, and back to itself.

use super::inbox::{Delivery, Message, Storage};
use super::state::Ring;
use super::watchdog::Actions;
use crate::config::TOKEN_RESERVE;
use crate::path::{Path, Traffic, Worker};
use crate::report::DropCause;
use crate::wire::totem::Kind;

/// What the host is sending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    Token,
    /// A membership message or the like, which goes at once and on every path.
    Multicast,
    /// Data, which may wait for the next flush or token.
    BatchedMulticast,
}

impl<W: Worker> Ring<W> {
    /// Returns false if the message did not reach its destination's queue.
    pub fn send(&mut self, kind: Outgoing, message: &[u8]) -> bool {
        let config = self.config();
        let sent = match kind {
            // Corosync repeats its last token even before it has had one.
            _ if message.is_empty() => return true,
            // The host could not take it back.
            _ if message.len() > config.limits.frame_bytes
                && !config.dialect.is_sound(message, config.limits) =>
            {
                self.paths.all[0]
                    .cx
                    .counters
                    .drops
                    .count(DropCause::Oversize);
                return false;
            }
            Outgoing::Token => self.pass_token(message),
            Outgoing::Multicast | Outgoing::BatchedMulticast => self.multicast(kind, message),
        };
        if kind != Outgoing::BatchedMulticast {
            self.paths.post();
        }
        sent
    }

    fn pass_token(&mut self, token: &[u8]) -> bool {
        if self.membership.on_token_sent(token) {
            let now = self.now();
            self.paths.all[0].screening.on_commit(now);
        }
        if self.target_is_self {
            self.loop_back(Traffic::Unicast, token)
        } else {
            self.paths.send_token(token)
        }
    }

    fn multicast(&mut self, kind: Outgoing, message: &[u8]) -> bool {
        let dialect = self.config().dialect;
        let is_totem = dialect.is_message(message);
        if is_totem && dialect.kind(message) == Kind::Join {
            self.membership.on_join_sent(message);
            self.end_ring();
        }
        let looped = self.loop_back(Traffic::Multicast, message);
        let withheld = is_totem && self.watchdog.is_cut_off(self.now()) && self.keep_quiet();
        // The host warns of a dead adapter by this count, so it goes on while we keep quiet.
        let could_leave = if withheld {
            self.paths.all.iter().any(Path::is_up)
        } else {
            self.paths.multicast(message, kind == Outgoing::Multicast)
        };
        self.multicast_failures = if could_leave {
            0
        } else {
            self.multicast_failures.saturating_add(1)
        };
        (withheld || could_leave) && looped
    }

    /// Does what a node that hears nobody does. Returns whether a beacon replaces the multicast.
    fn keep_quiet(&mut self) -> bool {
        // Upstream's nodes would not take a beacon as a reason to speak.
        let must_speak =
            self.config().limits.redundant || self.paths.preferred().target.met_upstream();
        let quiet = self.watchdog.is_withdrawn() || !must_speak;
        let actions = self.watchdog.duties_when_cut_off(self.now());
        self.perform(Actions {
            beacon: actions.beacon && quiet,
            ..actions
        });
        quiet
    }

    fn loop_back(&mut self, traffic: Traffic, bytes: &[u8]) -> bool {
        let has_room = traffic == Traffic::Unicast || self.copies.available() > TOKEN_RESERVE;
        let Some(copy) = has_room.then(|| self.copies.copy(bytes)).flatten() else {
            self.paths.all[0]
                .cx
                .counters
                .drops
                .count(DropCause::NoBuffer);
            return false;
        };
        let delivery = Delivery {
            message: Message {
                storage: Storage::Heap(copy),
                len: bytes.len(),
            },
            path: None,
            from: self
                .paths
                .identity()
                .unwrap_or(self.config().configured_address),
            kind: self.config().dialect.kind(bytes),
        };
        match traffic {
            Traffic::Unicast => self.inbox.tokens.push_back(delivery),
            Traffic::Multicast => self.inbox.multicasts.push_back(delivery),
        }
        true
    }
}
