//! When a path is to have larger queues. A queue pair cannot grow, so the port is opened anew.

use crate::config::Slabs;
use crate::fabric::{Call, Error, SlabLayout};
use crate::time::Time;

#[derive(Default)]
pub(super) struct Resize {
    pub due: Option<Time>,
    /// The sizes to go back to, until the port has been opened with the larger ones.
    pub fallback: Option<Slabs>,
}

impl Resize {
    /// `proven` are sizes with which the port has been opened.
    pub fn new(proven: Slabs, wanted: Slabs, due: Time) -> Self {
        Self {
            due: Some(due),
            fallback: Some(proven).filter(|it| !holds(it.least(), wanted.least())),
        }
    }

    /// The sizes to go back to, if the port may have failed to open for the new ones.
    pub fn undo(&mut self, error: Error) -> Option<Slabs> {
        let is_of_queues = matches!(error.call, Call::Register | Call::CreateCq | Call::CreateQp);
        self.fallback.take_if(|_| is_of_queues)
    }
}

pub(super) fn holds(layout: SlabLayout, other: SlabLayout) -> bool {
    layout.send_slots >= other.send_slots && layout.receive_slots >= other.receive_slots
}
