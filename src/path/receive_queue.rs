//! The receive slots of both queue pairs, and the completion queue that they share.

use super::work_id::{Kind, WorkId};
use crate::config::UNICAST_SLOTS;
use crate::fabric::{Completion, Fabric, POLL_BATCH, ReceiveRequest, Result, Wake};
use crate::report::{Buffers, Failure};

/// Which queue pair a slot serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Unicast,
    Multicast,
}

impl Traffic {
    pub const BOTH: [Self; 2] = [Self::Unicast, Self::Multicast];

    pub fn of(slot: u16) -> Self {
        if slot < UNICAST_SLOTS {
            Self::Unicast
        } else {
            Self::Multicast
        }
    }
}

pub(crate) struct Receiver<F: Fabric> {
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

pub(crate) struct ReceiveQueue<F: Fabric> {
    receivers: [Receiver<F>; 2],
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
        let traffic = |qp, free: std::ops::Range<u16>| Receiver {
            qp,
            free: free.collect(),
            failure: None,
            paused: false,
        };
        Self {
            receivers: [
                traffic(unicast_qp, 0..UNICAST_SLOTS),
                traffic(multicast_qp, UNICAST_SLOTS..slots),
            ],
            cq,
            slots: vec![Slot::default(); slots.into()],
            completions: Vec::with_capacity(POLL_BATCH),
            emptied: false,
            armed: None,
        }
    }

    pub fn receiver(&self, traffic: Traffic) -> &Receiver<F> {
        &self.receivers[traffic as usize]
    }

    pub fn receiver_mut(&mut self, traffic: Traffic) -> &mut Receiver<F> {
        &mut self.receivers[traffic as usize]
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
            self.receiver_mut(Traffic::of(slot))
                .failure
                .get_or_insert(failure);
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
        self.receiver_mut(Traffic::of(slot)).free.push(slot);
    }

    /// Posts each lane's free slots as one chain.
    pub fn repost(&mut self, fabric: &F, slab: &mut F::Slab) {
        for traffic in &mut self.receivers {
            if traffic.free.is_empty() || traffic.failure.is_some() || traffic.paused {
                continue;
            }
            let chain = traffic.free.iter().map(|&slot| {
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
            let taken = match fabric.post_receives(&traffic.qp, slab, chain) {
                Ok(()) => traffic.free.len(),
                Err(partly) => {
                    traffic.failure = Some(Failure::Call(partly.error));
                    partly.posted
                }
            };
            for slot in traffic.free.drain(..taken) {
                self.slots[usize::from(slot)].posted = true;
            }
        }
    }

    /// The lane's queue pair was reset, so nothing that was posted will be filled.
    pub fn forget_posted(&mut self, traffic: Traffic) {
        for (index, slot) in (0..).zip(&mut self.slots) {
            if slot.posted && Traffic::of(index) == traffic {
                slot.end_use();
                self.receivers[traffic as usize].free.push(index);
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
        buffers.receive_free = self
            .receivers
            .iter()
            .map(|traffic| traffic.free.len())
            .sum();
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
