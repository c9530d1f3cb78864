//! The receive slots of both queue pairs, and the completion queue that they share.

use super::Buffers;
use super::notice::Failure;
use super::sizes::UNICAST_SLOTS;
use super::work_id::{Kind, WorkId};
use crate::fabric::{Completion, Fabric, POLL_BATCH, ReceiveRequest, Result, Wake};

/// Which queue pair a slot serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    Unicast,
    Multicast,
}

impl Lane {
    pub const BOTH: [Self; 2] = [Self::Unicast, Self::Multicast];

    pub fn of(slot: u16) -> Self {
        if slot < UNICAST_SLOTS {
            Self::Unicast
        } else {
            Self::Multicast
        }
    }
}

pub(super) struct LaneQueue<F: Fabric> {
    pub qp: F::Qp,
    free: Vec<u16>,
    /// While this is set nothing is posted, since it would only be flushed.
    pub failure: Option<Failure>,
    /// Nor while the worker is reviving the queue pair.
    pub paused: bool,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    generation: u32,
    posted: bool,
}

pub(super) struct ReceiveQueue<F: Fabric> {
    lanes: [LaneQueue<F>; 2],
    pub cq: F::Cq,
    slots: Vec<Slot>,
    /// Polled but not yet looked at, the oldest last.
    completions: Vec<Completion>,
    /// Whether they were all that the queue had, which spares the poll that would find nothing.
    emptied: bool,
    armed: Option<Wake>,
}

impl<F: Fabric> ReceiveQueue<F> {
    pub fn new(unicast_qp: F::Qp, multicast_qp: F::Qp, cq: F::Cq, slots: u16) -> Self {
        let lane = |qp, free: std::ops::Range<u16>| LaneQueue {
            qp,
            free: free.collect(),
            failure: None,
            paused: false,
        };
        Self {
            lanes: [
                lane(unicast_qp, 0..UNICAST_SLOTS),
                lane(multicast_qp, UNICAST_SLOTS..slots),
            ],
            cq,
            slots: vec![Slot::default(); slots.into()],
            completions: Vec::with_capacity(POLL_BATCH),
            emptied: false,
            armed: None,
        }
    }

    pub fn lane(&self, lane: Lane) -> &LaneQueue<F> {
        &self.lanes[lane as usize]
    }

    pub fn lane_mut(&mut self, lane: Lane) -> &mut LaneQueue<F> {
        &mut self.lanes[lane as usize]
    }

    /// The next frame's slot, which is the caller's until [`Self::release`]. This ends even under
    /// a flood, as long as nothing is reposted meanwhile.
    pub fn next(&mut self, fabric: &F) -> Result<Option<(u16, Completion)>> {
        loop {
            if self.completions.is_empty() && !std::mem::take(&mut self.emptied) {
                fabric.poll(&self.cq, &mut self.completions)?;
                self.emptied = (1..POLL_BATCH).contains(&self.completions.len());
                self.completions.reverse();
            }
            let Some(completion) = self.completions.pop() else {
                return Ok(None);
            };
            let Some(slot) = self.take_back(completion.wr_id) else {
                continue;
            };
            if completion.status == 0 {
                return Ok(Some((slot, completion)));
            }
            self.release(slot);
            let failure = Failure::Completion(completion.status);
            self.lane_mut(Lane::of(slot)).failure.get_or_insert(failure);
        }
    }

    /// `None` if the id is that of an earlier use of its slot.
    fn take_back(&mut self, wr_id: u64) -> Option<u16> {
        let id = WorkId::decode(Kind::Receive, wr_id)?;
        let slot = self.slots.get_mut(usize::from(id.slot))?;
        (slot.posted && slot.generation == id.generation).then(|| {
            slot.end_use();
            id.slot
        })
    }

    pub fn release(&mut self, slot: u16) {
        self.lane_mut(Lane::of(slot)).free.push(slot);
    }

    /// Posts each lane's free slots as one chain.
    pub fn repost(&mut self, fabric: &F, slab: &mut F::Slab) {
        for lane in &mut self.lanes {
            if lane.free.is_empty() || lane.failure.is_some() || lane.paused {
                continue;
            }
            let chain = lane.free.iter().map(|&slot| {
                let generation = self.slots[usize::from(slot)].generation;
                let id = WorkId {
                    kind: Kind::Receive,
                    slot,
                    generation,
                };
                ReceiveRequest {
                    wr_id: id.encode(),
                    slot,
                }
            });
            let taken = match fabric.post_receives(&lane.qp, slab, chain) {
                Ok(()) => lane.free.len(),
                Err(partly) => {
                    lane.failure = Some(Failure::Call(partly.error));
                    partly.posted
                }
            };
            for slot in lane.free.drain(..taken) {
                self.slots[usize::from(slot)].posted = true;
            }
        }
    }

    /// The lane's queue pair was reset, so nothing that was posted will be filled.
    pub fn forget_posted(&mut self, lane: Lane) {
        for (index, slot) in (0..).zip(&mut self.slots) {
            if slot.posted && Lane::of(index) == lane {
                slot.end_use();
                self.lanes[lane as usize].free.push(index);
            }
        }
    }

    /// Takes the notification that woke the loop. The queue stays disarmed while there is work,
    /// so that the echoes of our own multicast raise no more.
    pub fn take_notification(&mut self, fabric: &F) -> Result<bool> {
        let notified = fabric.next_cq_event(&self.cq)?.is_some();
        self.armed.take_if(|_| notified);
        Ok(notified)
    }

    /// Poll once more after this: what is already queued raises no notification. A request can be
    /// widened, but not narrowed.
    pub fn arm(&mut self, fabric: &F, wake: Wake) -> Result<()> {
        if self.armed != Some(wake) && self.armed != Some(Wake::Any) {
            fabric.arm(&self.cq, wake)?;
            self.armed = Some(wake);
        }
        Ok(())
    }

    pub fn count(&self, buffers: &mut Buffers) {
        buffers.receive_free = self.lanes.iter().map(|lane| lane.free.len()).sum();
        buffers.receive_posted = self.slots.iter().filter(|slot| slot.posted).count();
    }
}

impl Slot {
    fn end_use(&mut self) {
        *self = Self {
            generation: self.generation.wrapping_add(1),
            posted: false,
        };
    }
}
