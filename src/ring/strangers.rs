//! Tells when the frames on a path that are not this ring's have come for long enough to matter.

use std::time::Duration;

use crate::time::Time;

/// A listed node at a new address is known again sooner than this, so longer is another cluster.
const LASTING: Duration = Duration::from_secs(5);
/// An idle cluster multicasts more often than this.
const PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Strangers {
    /// When the first and the last have come, since the last pause.
    run: Option<(Time, Time)>,
    pub is_lasting: bool,
    /// When the peers may next be asked for their source addresses, and told ours.
    pub next_search: Time,
    pub next_introduction: Time,
}

impl Strangers {
    /// Returns true for the frame that shows that they go on coming.
    pub fn on_frame(&mut self, now: Time) -> bool {
        let run = self.run.filter(|&(_, last)| now < last + PAUSE);
        let first = run.map_or(now, |it| it.0);
        self.run = Some((first, now));
        let was_lasting = std::mem::replace(&mut self.is_lasting, now >= first + LASTING);
        self.is_lasting && !was_lasting
    }
}
