//! Completion queues and their one-shot notification.

use std::collections::VecDeque;

use slotmap::{Key, new_key_type};
use totemiba::fabric::{AsyncEvent, Call, Completion, POLL_BATCH, Result, Sender, Wake};

use super::device::ContextId;
use super::path::PathId;
use super::queue_pair::QpKey;
use super::route::Domain;
use super::topology::PortId;
use super::world::{World, violation};

new_key_type! { pub struct CqKey; }

/// Values of `ibv_wc_status`.
pub(super) const LENGTH_ERROR: u32 = 1;
pub(super) const OPERATION_ERROR: u32 = 2;
pub(super) const FLUSHED: u32 = 5;

const REPEATABLE_ENTRIES: usize = 4;

pub(super) struct Cq {
    pub path: PathId,
    pub entries: VecDeque<Entry>,
    /// The first entries that were polled, kept so that a fault can repeat them.
    earliest: Vec<Entry>,
    context: ContextId,
    capacity: usize,
    notifies: bool,
    armed: Option<Wake>,
    pub notifications: u32,
    /// Whether the queue has failed, and yields no more completions.
    pub broken: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub completion: Completion,
    pub qp: QpKey,
    /// The queue pair's reset count at completion, which identifies a stale entry.
    pub resets: u32,
    pub frees: Frees,
    /// Whether the entry is the arrival of a solicited datagram.
    pub solicited: bool,
}

/// The slots that polling an entry frees.
#[derive(Clone, Copy)]
pub(super) enum Frees {
    /// This send and all before it.
    Sends {
        through: u64,
    },
    Receive {
        slot: u16,
    },
}

pub(super) fn public_key(cq: CqKey) -> u64 {
    cq.data().as_ffi()
}

impl World {
    pub(super) fn create_cq(
        &mut self,
        domain: &Domain,
        entries: u32,
        notifies: bool,
    ) -> Result<CqKey> {
        self.begin_blocking_in(domain, Call::CreateCq)?;
        Ok(self.cqs.insert(Cq {
            path: domain.path,
            entries: VecDeque::new(),
            earliest: Vec::new(),
            context: domain.bound.context,
            capacity: entries as usize,
            notifies,
            armed: None,
            notifications: 0,
            broken: false,
        }))
    }

    /// A completion whose other fields are junk that looks like a good frame.
    pub(super) fn failed_completion(&mut self, wr_id: u64, status: u32) -> Completion {
        let sender = Sender {
            qpn: self.rng.u32(..64),
            has_grh: self.rng.bool(),
            ..Sender::default()
        };
        Completion {
            wr_id,
            status,
            byte_len: self.rng.u32(..8192),
            sender,
        }
    }

    pub(super) fn complete(&mut self, cq: CqKey, entry: Entry) {
        let cq = &mut self.cqs[cq];
        let path = cq.path;
        if cq.broken {
            return cq.entries.push_back(entry);
        }
        if cq.entries.len() == cq.capacity {
            return violation!(
                self,
                "{} overruns a completion queue",
                self.paths[path].name
            );
        }
        let is_urgent = entry.solicited || entry.completion.status != 0;
        cq.entries.push_back(entry);
        if cq
            .armed
            .take_if(|wake| *wake == Wake::Any || is_urgent)
            .is_some()
        {
            cq.notifications += 1;
            self.wake_for_completions(path);
        }
    }

    pub(super) fn repeat_completions(&mut self, port: PortId) {
        for qp in self.ports[port].qps.clone() {
            let parts = self.qps[qp].parts;
            for cq in [parts.send_cq, parts.receive_cq] {
                for entry in std::mem::take(&mut self.cqs[cq].earliest) {
                    // A repeated entry names no queue pair, so polling it frees nothing.
                    self.complete(
                        cq,
                        Entry {
                            qp: QpKey::default(),
                            ..entry
                        },
                    );
                }
            }
        }
    }

    pub(super) fn break_cq(&mut self, cq: CqKey) {
        self.cqs[cq].broken = true;
        self.raise(
            self.cqs[cq].context,
            AsyncEvent::CqError {
                key: public_key(cq),
            },
        );
    }

    fn begin_call_on_cq(&mut self, cq: CqKey, call: Call) -> Result<()> {
        let Cq { path, context, .. } = self.cqs[cq];
        self.begin_call(path, call)?;
        if self.contexts[context].revoked {
            Err(call.failed(libc::EIO))
        } else {
            Ok(())
        }
    }

    pub(super) fn poll(&mut self, cq: CqKey, completions: &mut Vec<Completion>) -> Result<()> {
        // Polling reads memory, so it does not notice that the device has gone.
        self.begin_call(self.cqs[cq].path, Call::Poll)?;
        let batch = if self.cqs[cq].broken { 0 } else { POLL_BATCH };
        for _ in 0..batch {
            let Some(entry) = self.cqs[cq].entries.pop_front() else {
                break;
            };
            self.retire(&entry);
            completions.push(entry.completion);
            let earliest = &mut self.cqs[cq].earliest;
            if earliest.len() < REPEATABLE_ENTRIES {
                earliest.push(entry);
            }
        }
        Ok(())
    }

    /// Returns whether there was a notification.
    pub(super) fn next_cq_event(&mut self, cq: CqKey) -> Result<bool> {
        self.begin_call_on_cq(cq, Call::GetCqEvent)?;
        let cq = &mut self.cqs[cq];
        let found = cq.notifications > 0;
        cq.notifications -= u32::from(found);
        Ok(found)
    }

    pub(super) fn arm(&mut self, cq: CqKey, wake: Wake) -> Result<()> {
        self.begin_call_on_cq(cq, Call::Arm)?;
        let cq = &mut self.cqs[cq];
        // Arming for solicited completions does not narrow an earlier request for all.
        if cq.armed != Some(Wake::Any) {
            cq.armed = Some(wake);
        }
        if !cq.notifies {
            let path = cq.path;
            violation!(
                self,
                "{} arms a queue that has no channel",
                self.paths[path].name
            );
        }
        Ok(())
    }
}
