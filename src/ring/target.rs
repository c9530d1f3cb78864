//! The token's way on one path: holds the token until its target has an address handle, and until
//! the send queue has room.

use std::time::Duration;

use super::outbound::stage;
use crate::framing::Framing;
use crate::path::{Path, PeerId, To, Worker};
use crate::report::DropCause;
use crate::time::Time;

/// The retry interval for a token that found the send queue full, as no completion wakes the loop.
const QUEUE_FULL_RETRY: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Target {
    /// The target and its datagram limit, if it has an address on this path.
    pub peer: Option<(PeerId, u16)>,
    /// Whether this path has been given the host's last token.
    has_token: bool,
    /// Whether to send the token again with a new handle, as it was held back or seems to be lost.
    needs_resend: bool,
    /// When to retry a token that found the send queue full.
    pub retry: Option<Time>,
}

impl Target {
    /// Makes sure that the last token is never sent on this path again.
    pub fn forget_token(&mut self) {
        (self.has_token, self.retry) = (false, None);
    }

    /// Sends the token, or holds it. Returns false if it is dropped.
    pub fn send<W: Worker>(
        &mut self,
        path: &mut Path<W>,
        framing: &mut Framing,
        token: &[u8],
        is_overdue: bool,
    ) -> bool {
        let Some((peer, limit)) = self.peer else {
            path.counters.drops.count(DropCause::NoRoute);
            return false;
        };
        (self.has_token, self.needs_resend, self.retry) = (true, true, None);
        match stage(path, framing, To::Token(peer), limit, token) {
            Ok(()) => self.needs_resend = is_overdue,
            Err(DropCause::NoRoute) if !path.has_handle(To::Token(peer)) => {}
            Err(DropCause::SendQueue) => self.retry = Some(path.now() + QUEUE_FULL_RETRY),
            Err(cause) => {
                path.counters.drops.count(cause);
                return false;
            }
        }
        true
    }

    /// Whether to send the token again now that `peer` has a new address handle. `moved` is whether
    /// that leads elsewhere.
    pub fn awaits(&self, peer: PeerId, moved: bool) -> bool {
        self.has_token && self.peer.is_some_and(|it| it.0 == peer) && (moved || self.needs_resend)
    }
}
