//! Reassembles fragments, for a bounded number of partial messages.
//!
//! At the bound a new message is dropped, not an old one: with hundreds of nodes sending joins at
//! once, evicting the oldest would let none finish.

use std::time::Duration;

use super::pool::Pool;
use crate::report::DropCause;
use crate::time::Time;
use crate::wire::fragment::Fragment;
use crate::wire::seal::SessionId;

/// The bounds for unicast and for multicast are separate, so that multicast cannot keep out tokens.
pub(crate) const MAX_PARTIALS: [usize; 2] = [4, 32];
/// A sender's fragments follow each other at once. So a partial message has lost one, and can be
/// evicted, after a gap this long or once its last fragment has come.
const GAP_TIMEOUT: Duration = Duration::from_millis(50);
/// Unless its room is needed, an evictable message waits this long for an overtaken fragment.
const REORDER_GRACE: Duration = Duration::from_millis(2);
/// After this long a message is never finished, even if it has not been evicted.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// Which sender a fragment belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Origin<S> {
    Plain(S),
    /// Anyone can replay a frame from another source address, and so could splice authentic pieces
    /// of different messages. A message's pieces have consecutive counters of one session.
    Sealed {
        session: SessionId,
        counter: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sender<S> {
    SourceAddress(S),
    Session(SessionId),
}

struct Partial<S> {
    sender: Sender<S>,
    /// The message's number or first counter, its length and its count of fragments.
    identity: (u64, usize, u8),
    arrived: [bool; 255],
    missing: u8,
    started: Time,
    evictable_at: Time,
    buffer: Vec<u8>,
}

/// `S` names the sender of a plain fragment.
pub(crate) struct Reassembly<S> {
    partials: [Vec<Partial<S>>; 2],
    message_bytes_max: usize,
}

impl<S: Copy + Eq> Reassembly<S> {
    pub fn new(message_bytes_max: usize) -> Self {
        Self {
            partials: MAX_PARTIALS.map(Vec::with_capacity),
            message_bytes_max,
        }
    }

    /// Returns the buffer, from `pool`, once it holds the whole message. `traffic` is 0 for unicast
    /// and 1 for multicast. `on_loss` is called for each message that is given up.
    pub fn add(
        &mut self,
        (traffic, origin): (usize, Origin<S>),
        fragment: &Fragment<'_>,
        pool: &mut Pool,
        mut on_loss: impl FnMut(),
        now: Time,
    ) -> Result<Option<Vec<u8>>, DropCause> {
        if fragment.message_len > self.message_bytes_max {
            return Err(DropCause::Malformed);
        }
        let partials = &mut self.partials[traffic];
        let (sender, number) = match origin {
            Origin::Plain(source) => (Sender::SourceAddress(source), fragment.number.into()),
            Origin::Sealed { session, counter } => (
                Sender::Session(session),
                counter.wrapping_sub(fragment.index.into()),
            ),
        };
        let identity = (number, fragment.message_len, fragment.count);
        let found = partials.iter().position(|partial| {
            (partial.sender, partial.identity) == (sender, identity)
                && now < partial.started + MESSAGE_TIMEOUT
        });
        let index = match found {
            Some(index) => index,
            None => {
                let mut give_up = |lost: Partial<S>| {
                    on_loss();
                    pool.give_back(lost.buffer);
                };
                // Giving up a sender's lost messages early reuses buffers, so the pool stays small.
                let is_lost = |partial: &mut Partial<S>| {
                    partial.sender == sender && now >= partial.evictable_at + REORDER_GRACE
                };
                partials.extract_if(.., is_lost).for_each(&mut give_up);
                if partials.len() == MAX_PARTIALS[traffic] {
                    let stalest = (0..partials.len())
                        .min_by_key(|&index| partials[index].evictable_at)
                        .filter(|&index| now >= partials[index].evictable_at);
                    give_up(partials.swap_remove(stalest.ok_or(DropCause::NoBuffer)?));
                }
                let buffer = pool.take(fragment.message_len).ok_or(DropCause::NoBuffer)?;
                let (arrived, missing) = ([false; 255], fragment.count);
                partials.push(Partial {
                    sender,
                    identity,
                    arrived,
                    missing,
                    started: now,
                    evictable_at: now,
                    buffer,
                });
                partials.len() - 1
            }
        };
        partials[index].add(fragment, now);
        Ok((partials[index].missing == 0).then(|| partials.swap_remove(index).buffer))
    }
}

impl<S> Partial<S> {
    fn add(&mut self, fragment: &Fragment<'_>, now: Time) {
        if std::mem::replace(&mut self.arrived[usize::from(fragment.index)], true) {
            return;
        }
        self.buffer[fragment.offset()..][..fragment.piece.len()].copy_from_slice(fragment.piece);
        self.missing -= 1;
        self.evictable_at = if self.arrived[usize::from(fragment.count) - 1] {
            now
        } else {
            now + GAP_TIMEOUT
        };
    }
}

#[cfg(test)]
mod script;
#[cfg(test)]
mod tests;
