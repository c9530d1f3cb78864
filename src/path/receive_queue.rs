//! The receive slots of both queue pairs, and the completion queue that they share.

use super::work_id::{Kind, WorkId};
use crate::config::UNICAST_SLOTS;
use crate::fabric::{Completion, Fabric, POLL_BATCH, ReceiveRequest, Result, Traffic, Wake};
use crate::report::{Buffers, QpFailure};

/// Which queue pair a slot serves.
pub(super) fn traffic_of(slot: u16) -> Traffic {
    match slot {
        ..UNICAST_SLOTS => Traffic::Unicast,
        _ => Traffic::Multicast,
    }
}

pub(super) struct Receiver<F: Fabric> {
    pub qp: F::Qp,
    free: Vec<u16>,
    /// Nothing is posted while there is a failure, since it would only be flushed.
    pub failure: Option<QpFailure>,
    /// Nothing is posted while the worker is reviving the queue pair.
    pub paused: bool,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    generation: u32,
    posted: bool,
}

pub(super) struct ReceiveQueue<F: Fabric> {
    receivers: [Receiver<F>; 2],
    pub cq: F::Cq,
    slots: Vec<Slot>,
    /// Completions that are polled but not yet handled, the oldest last.
    completions: Vec<Completion>,
    /// Whether the last poll emptied the queue, which saves a poll that would find nothing.
    emptied: bool,
    armed: Option<Wake>,
}

impl<F: Fabric> ReceiveQueue<F> {
    pub fn new(unicast_qp: F::Qp, multicast_qp: F::Qp, cq: F::Cq, slots: u16) -> Self {
        let receiver = |qp, free: std::ops::Range<u16>| Receiver {
            qp,
            free: free.collect(),
            failure: None,
            paused: false,
        };
        Self {
            receivers: [
                receiver(unicast_qp, 0..UNICAST_SLOTS),
                receiver(multicast_qp, UNICAST_SLOTS..slots),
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

    /// Returns whether any completion waits for [`Self::next`].
    #[inline(never)]
    pub fn poll(&mut self, fabric: &F) -> Result<bool> {
        if self.completions.is_empty() {
            fabric.poll(&self.cq, &mut self.completions)?;
            self.emptied = (1..POLL_BATCH).contains(&self.completions.len());
            self.completions.reverse();
        }
        Ok(!self.completions.is_empty())
    }

    /// The next filled slot, which is the caller's until [`Self::release`]. Even under a flood the
    /// slots run out, as long as none is reposted meanwhile.
    pub fn next(&mut self, fabric: &F) -> Result<Option<(u16, Completion)>> {
        loop {
            if self.completions.is_empty() && !std::mem::take(&mut self.emptied) {
                self.poll(fabric)?;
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
            let failure = QpFailure::Completion(completion.status);
            self.receiver_mut(traffic_of(slot))
                .failure
                .get_or_insert(failure);
        }
    }

    /// Marks the completed slot as no longer posted. `None` if the id is from an earlier use.
    fn take_back(&mut self, wr_id: u64) -> Option<u16> {
        let id = WorkId::decode(Kind::Receive, wr_id)?;
        let slot = self.slots.get_mut(usize::from(id.slot))?;
        (slot.posted && slot.generation == id.generation).then(|| {
            slot.end_use();
            id.slot
        })
    }

    pub fn release(&mut self, slot: u16) {
        self.receiver_mut(traffic_of(slot)).free.push(slot);
    }

    /// Posts each queue pair's free slots as one chain.
    pub fn repost(&mut self, fabric: &F, slab: &mut F::Slab) {
        for receiver in &mut self.receivers {
            if receiver.free.is_empty() || receiver.failure.is_some() || receiver.paused {
                continue;
            }
            let chain = receiver.free.iter().map(|&slot| {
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
            let taken = match fabric.post_receives(&receiver.qp, slab, chain) {
                Ok(()) => receiver.free.len(),
                Err(partly) => {
                    receiver.failure = Some(QpFailure::Call(partly.error));
                    partly.posted
                }
            };
            for slot in receiver.free.drain(..taken) {
                self.slots[usize::from(slot)].posted = true;
            }
        }
    }

    /// Frees the posted slots of a queue pair that was reset, since they will not be filled.
    pub fn forget_posted(&mut self, traffic: Traffic) {
        for (index, slot) in (0..).zip(&mut self.slots) {
            if slot.posted && traffic_of(index) == traffic {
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

    /// Requests a notification. Poll once more afterwards, since completions that are already
    /// queued raise none. A request can be widened to any completion, but not narrowed.
    pub fn arm(&mut self, fabric: &F, wake: Wake) -> Result<()> {
        if self.armed != Some(wake) && self.armed != Some(Wake::Any) {
            fabric.arm(&self.cq, wake)?;
            self.armed = Some(wake);
        }
        Ok(())
    }

    pub fn count(&self, buffers: &mut Buffers) {
        buffers.receive_free = self.receivers.iter().map(|it| it.free.len()).sum();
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
