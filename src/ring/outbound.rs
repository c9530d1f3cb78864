//! Takes a message through a path's framing and onto its send queue.

use crate::config::TOKEN_RESERVE;
use crate::framing::Framing;
use crate::path::{Audience, Path, To, Worker};
use crate::report::{DropCause, Notice};
use crate::wire::seal::Stream;
use crate::wire::{bundle, own, relay};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outgoing {
    Token,
    /// A membership message or the like, which goes at once and on every path.
    Multicast,
    /// Data, which may wait for the next flush or token.
    BatchedMulticast,
}

/// Stages the message for the path's next post, in datagrams of at most `limit` bytes. The caller must
/// count a drop.
#[inline]
pub(super) fn stage<W: Worker>(
    path: &mut Path<W>,
    framing: &mut Framing,
    to: To,
    limit: u16,
    message: &[u8],
) -> Result<(), DropCause> {
    let mtu = path.route(to).ok_or(DropCause::NoRoute)?.min(limit);
    let (stream, spare_slots) = match to {
        To::Group | To::All(_) if !bundle::is_bundle(message) && own::is_ours(message) => {
            (Stream::Multicast, 0)
        }
        To::Data(_) if relay::holds_token(message) => (Stream::Multicast, 0),
        // The host's multicasts must leave room for the token behind them.
        To::Group | To::All(_) | To::Data(_) => (Stream::Multicast, TOKEN_RESERVE),
        To::Token(_) | To::Reply => {
            let to = path.ip_of(to).ok_or(DropCause::NoRoute)?;
            (Stream::Unicast { to }, 0)
        }
    };
    let result = framing.pack(message, stream, mtu, |n| path.reserve(to, n + spare_slots));
    if result == Err(DropCause::Oversize) {
        path.report(Notice::Oversize { mtu });
    }
    result
}

/// A hello that cannot be sent now is lost, and the handshake repeats it.
pub(super) fn stage_hello<W: Worker>(path: &mut Path<W>, framing: &mut Framing) {
    let to = To::All(Audience::Hellos);
    if let Some(hello) = framing.hello(path.now())
        && path.route(to).is_some()
        && path.free_send_slots() > 0
        && let Some(mut stage) = path.reserve(to, 1)
    {
        stage([&[], hello]);
    }
}
