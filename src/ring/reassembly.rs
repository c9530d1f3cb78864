//! Puts fragments together, in a fixed number of places.
//!
//! When all places are taken a new message is dropped, not an old one: with hundreds of nodes
//! sending joins at once, evicting the oldest would let none finish.

use std::time::Duration;

use super::Time;
use super::endpoint::Station;
use super::pool::Pool;
use super::receive_queue::Lane;
use super::status::{DropCause, Drops};
use crate::wire::fragment::Fragment;

/// Tokens have places of their own, so that multicast cannot keep one out.
pub(super) const PLACES: [usize; 2] = [4, 32];
/// A sender's fragments follow each other at once, so a message that has paused this long, or
/// whose last fragment has come, has lost one. Its place can be taken.
const PAUSE_LIMIT: Duration = Duration::from_millis(50);
/// After this long a message is never finished, even if nobody has needed its place.
const TIME_LIMIT: Duration = Duration::from_secs(1);

struct Partial {
    station: Station,
    /// The message's number, length and count of fragments.
    identity: (u32, usize, u8),
    arrived: [bool; 255],
    missing: u8,
    started: Time,
    yields_at: Time,
    buffer: Vec<u8>,
}

pub(super) struct Reassembly {
    partials: [Vec<Partial>; 2],
    message_bytes_max: usize,
}

impl Reassembly {
    pub fn new(message_bytes_max: usize) -> Self {
        Self {
            partials: PLACES.map(Vec::with_capacity),
            message_bytes_max,
        }
    }

    /// Returns the buffer, from `pool`, once it holds the whole message.
    pub fn add(
        &mut self,
        from: (Lane, Station),
        fragment: &Fragment<'_>,
        pool: &mut Pool,
        drops: &mut Drops,
        now: Time,
    ) -> Result<Option<Vec<u8>>, DropCause> {
        let (lane, station) = from;
        if fragment.message_len > self.message_bytes_max {
            return Err(DropCause::Malformed);
        }
        let partials = &mut self.partials[lane as usize];
        let identity = (fragment.number, fragment.message_len, fragment.count);
        let found = partials.iter().position(|partial| {
            (partial.station, partial.identity) == (station, identity)
                && now < partial.started + TIME_LIMIT
        });
        let index = match found {
            Some(index) => index,
            None => {
                // Given up early, a buffer is reused instead of the pool's growing.
                let crowded = partials.len() == PLACES[lane as usize];
                let is_lost = |partial: &mut Partial| {
                    now >= partial.yields_at && (crowded || partial.station == station)
                };
                for lost in partials.extract_if(.., is_lost) {
                    drops.count(DropCause::Incomplete);
                    pool.give_back(lost.buffer);
                }
                if partials.len() == PLACES[lane as usize] {
                    return Err(DropCause::NoBuffer);
                }
                let buffer = pool.take(fragment.message_len).ok_or(DropCause::NoBuffer)?;
                let (arrived, missing) = ([false; 255], fragment.count);
                partials.push(Partial {
                    station,
                    identity,
                    arrived,
                    missing,
                    started: now,
                    yields_at: now,
                    buffer,
                });
                partials.len() - 1
            }
        };
        partials[index].add(fragment, now);
        Ok((partials[index].missing == 0).then(|| partials.swap_remove(index).buffer))
    }
}

impl Partial {
    fn add(&mut self, fragment: &Fragment<'_>, now: Time) {
        if std::mem::replace(&mut self.arrived[usize::from(fragment.index)], true) {
            return;
        }
        self.buffer[fragment.offset()..][..fragment.piece.len()].copy_from_slice(fragment.piece);
        self.missing -= 1;
        self.yields_at = if fragment.index + 1 == fragment.count {
            now
        } else {
            now + PAUSE_LIMIT
        };
    }
}
