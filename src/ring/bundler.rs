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
use crate::time::Time;
use crate::wire::bundle::{Draft, HEADER_BYTES, LENGTH_BYTES};
use crate::wire::path_set::PATHS;
use crate::wire::probe::NodeKey;
use crate::wire::totem::{Dialect, Kind, Token, is_after};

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
    dialect: Dialect,
    draft: Draft,
    /// The draft's ways.
    ways: Ways,
    /// Whether this visit has had a large message. Its bundles then go the same way, since one that
    /// overtook sealed datagrams could put them behind the replay window.
    follows_large: bool,
    /// `None` once the token is known to have arrived, or has been sent alone.
    sent: Option<Sent>,
    wait: Duration,
}

impl Bundler {
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            draft: Draft::with_capacity((MAX_DATAGRAMS + 1) * MTU_MAX),
            ways: Ways::default(),
            follows_large: false,
            sent: None,
            wait: MAX_WAIT,
        }
    }

    /// Keeps a small message for a bundle, and stages a large one. Returns false if it is dropped.
    #[inline]
    pub fn add<W: Worker>(&mut self, paths: &mut [RingPath<W>], ways: Ways, data: &[u8]) -> bool {
        let limit = ways.iter().flatten().map(|it| it.limit).min();
        let room = paths[0].framing.room(limit.unwrap_or(u16::MAX));
        let added = LENGTH_BYTES + data.len();
        if self.draft.bytes() + added > room {
            self.flush(paths);
        }
        if HEADER_BYTES + added > MAX_DATAGRAMS * room {
            self.follows_large = true;
            return on_each(paths, ways, |it, way| it.stage(way.large, way.limit, data));
        }
        self.ways = ways;
        self.draft.push(data);
        true
    }

    /// Stages the token with the messages that wait. Returns false if it must go alone, as one does that
    /// shows a message to be missing.
    pub fn add_token<W: Worker>(
        &mut self,
        paths: &mut [RingPath<W>],
        target: NodeKey,
        token: &[u8],
        now: Time,
    ) -> bool {
        if self.draft.is_empty() {
            return false;
        }
        let progress = self.dialect.progress(token).filter(|it| it.aru == it.seq);
        let Some((progress, hop)) = progress.zip(self.hop_of(token)) else {
            return false;
        };
        self.draft.end_with(target, token);
        let (is_taken, seq) = (self.stage(paths), progress.seq);
        (self.sent, self.follows_large) = (Some(Sent { at: now, seq, hop }), false);
        is_taken
    }

    fn hop_of(&self, token: &[u8]) -> Option<u32> {
        match self.dialect.token(token)? {
            Token::Regular { hop, .. } => Some(hop),
            Token::Commit(_) => None,
        }
    }

    /// Stages the messages that wait.
    #[inline]
    pub fn flush<W: Worker>(&mut self, paths: &mut [RingPath<W>]) {
        if !self.draft.is_empty() {
            self.stage(paths);
        }
    }

    fn stage<W: Worker>(&mut self, paths: &mut [RingPath<W>]) -> bool {
        let is_taken = on_each(paths, self.ways, |it, way| {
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

    /// Call this for each message from a peer. One of a later visit shows that our token has arrived.
    #[inline]
    pub fn on_message(&mut self, kind: Kind, message: &[u8], now: Time) {
        let Some(sent) = self.sent else { return };
        let numbers = match kind {
            Kind::Data => self.dialect.seq_of_data(message).zip(Some(sent.seq)),
            _ => self.hop_of(message).zip(Some(sent.hop)),
        };
        if numbers.is_some_and(|(theirs, ours)| is_after(theirs, ours)) {
            self.wait = ((now - sent.at) * WAIT_FACTOR).clamp(MIN_WAIT, MAX_WAIT);
            self.sent = None;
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
    ways: Ways,
    mut stage: impl FnMut(&mut RingPath<W>, Way) -> bool,
) -> bool {
    let ways = paths.iter_mut().zip(ways);
    ways.fold(false, |any, (it, way)| {
        way.is_some_and(|way| stage(it, way)) | any
    })
}
