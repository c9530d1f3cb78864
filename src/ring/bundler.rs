//! Sends a token visit in few datagrams, while no route is in doubt.
//!
//! A datagram costs far more than its bytes. So small messages wait for the next, and the last of
//! them for the token. A token in a bundle is lost with the data, whereas Totem would wait most of a
//! second to repeat it. So it is also sent alone, unless the ring soon shows that it has arrived.

use std::time::Duration;

use super::plan::Way;
use super::ring_path::RingPath;
use crate::fabric::MTU_MAX;
use crate::path::Worker;
use crate::time::{Time, is_due};
use crate::wire::bundle::{Draft, HEADER_BYTES, LENGTH_BYTES};
use crate::wire::path_set::PATHS;
use crate::wire::probe::NodeKey;
use crate::wire::totem::{Dialect, is_after};

/// A message of more datagrams gains too little from the token's company to be copied for it.
const MAX_DATAGRAMS: usize = 2;
/// A bundled token waits to be sent alone for this many times as long as the last took to show that it
/// had arrived, within these bounds. The shortest wait keeps the timer rare on a fast fabric.
const WAIT_FACTOR: u32 = 8;
const MIN_WAIT: Duration = Duration::from_millis(2);
const MAX_WAIT: Duration = Duration::from_millis(25);

/// The way for data on each path that carries it.
pub(super) type Ways = [Option<Way>; PATHS];

/// A token that has gone in a bundle.
#[derive(Clone, Copy)]
struct Sent {
    at: Time,
    /// The highest message number, and the hop.
    seq: u32,
    hop: u32,
}

pub(super) struct Bundler {
    draft: Draft,
    /// The draft's ways, and how long it may grow to fit one datagram there.
    ways: Ways,
    room: usize,
    /// Whether this visit has had a large message. Its bundles then go the same way, since one that
    /// overtook sealed datagrams could put them behind the replay window.
    follows_large: bool,
    /// `None` once the token is known to have arrived, or has been sent alone.
    sent: Option<Sent>,
    wait: Duration,
    /// The highest message number of a bundled token that has been sent alone since the last token came.
    repeated: Option<u32>,
}

impl Bundler {
    pub fn new() -> Self {
        Self {
            draft: Draft::with_capacity((MAX_DATAGRAMS + 1) * MTU_MAX),
            ways: Ways::default(),
            room: 0,
            follows_large: false,
            sent: None,
            wait: MAX_WAIT,
            repeated: None,
        }
    }

    /// Takes a small message if others wait, and stages those first if it does not fit beside them.
    /// Returns false if it is for [`Self::begin`], and then nothing waits.
    #[inline(always)]
    pub fn append<W: Worker>(&mut self, paths: &mut [RingPath<W>], data: &[u8]) -> bool {
        if self.draft.is_empty() {
            return false;
        }
        if self.draft.bytes() + LENGTH_BYTES + data.len() > self.room {
            self.stage(paths);
            if self.is_large(data) {
                return false;
            }
        }
        self.draft.push(data);
        true
    }

    /// Begins a bundle with a small message, or stages a large one. Returns false if it is dropped.
    pub fn begin<W: Worker>(&mut self, paths: &mut [RingPath<W>], ways: Ways, data: &[u8]) -> bool {
        let limit = ways.iter().flatten().map(|it| it.limit).min();
        (self.ways, self.room) = (ways, paths[0].framing.room(limit.unwrap_or(u16::MAX)));
        if self.is_large(data) {
            self.follows_large = true;
            return on_each(paths, &ways, |it, way| it.stage(way.large, way.limit, data));
        }
        self.draft.push(data);
        true
    }

    #[inline]
    fn is_large(&self, data: &[u8]) -> bool {
        HEADER_BYTES + LENGTH_BYTES + data.len() > MAX_DATAGRAMS * self.room
    }

    /// Stages the token with the messages that wait. Returns false if it must go alone, as one does that
    /// shows a message to be missing.
    pub fn add_token<W: Worker>(
        &mut self,
        paths: &mut [RingPath<W>],
        target: NodeKey,
        (dialect, token): (Dialect, &[u8]),
        now: Time,
    ) -> bool {
        if self.draft.is_empty() {
            return false;
        }
        let progress = dialect.progress(token).filter(|it| it.aru == it.seq);
        let Some((progress, hop)) = progress.zip(dialect.hop(token)) else {
            return false;
        };
        self.draft.end_with(target, token);
        let (is_taken, seq) = (self.stage(paths), progress.seq);
        (self.sent, self.follows_large) = (Some(Sent { at: now, seq, hop }), false);
        is_taken
    }

    /// Stages the messages that wait.
    #[inline]
    pub fn flush<W: Worker>(&mut self, paths: &mut [RingPath<W>]) {
        if !self.draft.is_empty() {
            self.stage(paths);
        }
    }

    fn stage<W: Worker>(&mut self, paths: &mut [RingPath<W>]) -> bool {
        let is_taken = on_each(paths, &self.ways, |it, way| {
            let frame = self.draft.frame(it.path.config.port);
            let to = if self.follows_large {
                way.large
            } else {
                way.small
            };
            it.stage(to, way.limit, frame)
        });
        self.draft.clear();
        is_taken
    }

    /// Call this with the number of a peer's data. That of a later visit shows that our token has arrived.
    #[inline]
    pub fn on_data(&mut self, seq: Option<u32>, now: Time) {
        self.confirm(|sent| seq.is_some_and(|it| is_after(it, sent.seq)), now);
    }

    pub fn on_token(&mut self, hop: Option<u32>, now: Time) {
        self.confirm(|sent| hop.is_some_and(|it| is_after(it, sent.hop)), now);
    }

    #[inline]
    fn confirm(&mut self, has_arrived: impl FnOnce(&mut Sent) -> bool, now: Time) {
        if let Some(sent) = self.sent.take_if(has_arrived) {
            self.wait = ((now - sent.at) * WAIT_FACTOR).clamp(MIN_WAIT, MAX_WAIT);
        }
    }

    /// Call this when the token is sent alone, or given up.
    #[inline]
    pub fn forget_token(&mut self) {
        self.follows_large = false;
        if self.sent.take().is_some() {
            self.wait = MAX_WAIT;
        }
    }

    /// Returns true, once, when the token is to be sent alone.
    #[inline]
    pub fn take_due_token(&mut self, now: Time) -> bool {
        let is_due = is_due(self.token_deadline(), now);
        if is_due {
            self.repeated = self.sent.map(|it| it.seq);
        }
        is_due
    }

    /// Call this for each token that arrives. Returns whether our last one had to be repeated, and some
    /// node lacks data of that visit or an earlier one.
    pub fn has_lost_bundle(&mut self, aru: u32) -> bool {
        self.repeated.take().is_some_and(|seq| is_after(seq, aru))
    }

    /// When the token is to be sent alone.
    #[inline]
    pub fn token_deadline(&self) -> Option<Time> {
        Some(self.sent?.at + self.wait)
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        !self.draft.is_empty()
    }
}

/// Returns whether `stage` succeeds on any path that has a way.
#[inline]
fn on_each<W: Worker>(
    paths: &mut [RingPath<W>],
    ways: &Ways,
    mut stage: impl FnMut(&mut RingPath<W>, &Way) -> bool,
) -> bool {
    let mut is_taken = false;
    for (index, way) in ways.iter().enumerate() {
        if let Some((way, it)) = way.as_ref().zip(paths.get_mut(index)) {
            is_taken |= stage(it, way);
        }
    }
    is_taken
}
