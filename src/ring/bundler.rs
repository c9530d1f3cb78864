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

/// A message of more datagrams gains too little from the token's company to be copied for it.
const MAX_DATAGRAMS: usize = 2;
/// A bundled token waits to be sent alone for this many times as long as the last took to show that it
/// had arrived, within these bounds. The shortest wait keeps the timer rare on a fast fabric.
const WAIT_FACTOR: u32 = 8;
const MIN_WAIT: Duration = Duration::from_millis(2);
const MAX_WAIT: Duration = Duration::from_millis(25);

/// The way for data on each path that carries it.
pub(super) type Ways = [Option<Way>; PATHS];

pub(super) struct Bundler {
    draft: Draft,
    /// The draft's ways.
    ways: Ways,
    /// When the last token went in a bundle, until it is known to have arrived or is sent alone.
    token_sent_at: Option<Time>,
    wait: Duration,
}

impl Bundler {
    pub fn new() -> Self {
        Self {
            draft: Draft::with_capacity((MAX_DATAGRAMS + 1) * MTU_MAX),
            ways: Ways::default(),
            token_sent_at: None,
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
            return on_each(paths, ways, |it, way| it.stage(way.large, way.limit, data));
        }
        self.ways = ways;
        self.draft.push(data);
        true
    }

    /// Stages the token with the messages that wait. Returns false if there are none, or it failed.
    pub fn add_token<W: Worker>(
        &mut self,
        paths: &mut [RingPath<W>],
        (target, token): (NodeKey, &[u8]),
        now: Time,
    ) -> bool {
        if self.draft.is_empty() {
            return false;
        }
        self.draft.end_with(target, token);
        self.token_sent_at = Some(now);
        self.stage(paths)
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
            it.stage(way.small, way.limit, frame)
        });
        self.draft.clear();
        is_taken
    }

    /// Call this for each peer's data or token, since both show that our token has arrived.
    #[inline]
    pub fn on_later_visit(&mut self, now: Time) {
        if let Some(sent_at) = self.token_sent_at.take() {
            self.wait = ((now - sent_at) * WAIT_FACTOR).clamp(MIN_WAIT, MAX_WAIT);
        }
    }

    /// Call this when the token is sent alone, or given up.
    #[inline]
    pub fn forget_token(&mut self) {
        if self.token_sent_at.take().is_some() {
            self.wait = MAX_WAIT;
        }
    }

    /// When the token is to be sent alone.
    #[inline]
    pub fn token_deadline(&self) -> Option<Time> {
        Some(self.token_sent_at? + self.wait)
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
