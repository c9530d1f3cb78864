//! Membership of the multicast group: join, and after any error leave and join again, for ever.
//!
//! The attachment and the address handle of the last good join stay until a new join replaces
//! them. They are no membership, but they carry traffic for as long as the switches forward it.

use std::time::Duration;

use super::context::Context;
use super::job::{Attached, Garbage, Task, Worker};
use super::resources::Device;
use super::send_queue::{Destination, SendQueue, To};
use crate::fabric::{Fabric, LinkLayer, Remote, Result, partition_entry};
use crate::report::{Cause, Notice};
use crate::time::Time;
use crate::wire::seal::Stream;

/// Also the pause after leaving, without which the kernel would answer the next join by itself.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A subnet administrator that has refused this many joins in a row is asked less often.
const QUICK_REFUSALS: u32 = 200;
const SLOW_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than the kernel waits for the subnet administrator. A join can yield no event at all.
pub(crate) const JOIN_LIMIT: Duration = Duration::from_secs(4);
/// After this many rejections in a row the port is taken to be unfit for the group. The kernel
/// gives the same status for up to 3 s while IPoIB waits for its broadcast record.
const REJECTIONS_UNTIL_UNFIT: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Waiting {
        until: Time,
    },
    /// The join's event can overtake the end of the job that asks for it.
    Requesting,
    Joining {
        until: Time,
    },
    Entering,
    Joined,
    Leaving,
}

pub(crate) struct Group<F: Fabric> {
    attached: Option<Attached<F>>,
    phase: Phase,
    /// The record that a job is making usable, unless it has been voided meanwhile.
    entering: Option<Remote>,
    refusals: u32,
    /// Failures in a row with the status that stands for any rejection by the subnet administrator.
    rejections: u32,
}

impl<F: Fabric> Group<F> {
    pub fn new(now: Time) -> Self {
        Self {
            attached: None,
            phase: Phase::Waiting { until: now },
            entering: None,
            refusals: 0,
            rejections: 0,
        }
    }

    pub fn is_joined(&self) -> bool {
        self.phase == Phase::Joined
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::Waiting { until } | Phase::Joining { until } => Some(until),
            _ => None,
        }
    }

    pub fn tick<W: Worker<Fabric = F>>(&mut self, cx: &mut Context<W>, device: &Device<F>) {
        match self.phase {
            Phase::Waiting { until } if cx.now >= until => {
                self.phase = Phase::Requesting;
                cx.submit(Task::Join {
                    id: device.group_id.clone(),
                    group: cx.config.group,
                });
            }
            Phase::Joining { until } if cx.now >= until => self.fail(cx, device, Cause::NoAnswer),
            _ => {}
        }
    }

    /// A join that fails at once has not reached the subnet administrator, so it is never backed
    /// off: that would only add to the delay of IPoIB, whose broadcast record it waits for.
    pub fn on_join_requested<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        result: Result<()>,
    ) {
        if self.phase != Phase::Requesting {
            return;
        }
        self.phase = match result {
            Ok(()) => Phase::Joining {
                until: cx.now + JOIN_LIMIT,
            },
            Err(error) => {
                self.report(cx, device, Cause::Call(error));
                Phase::Waiting {
                    until: cx.now + RETRY_INTERVAL,
                }
            }
        };
    }

    pub fn on_joined<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        qp: &F::Qp,
        remote: Remote,
    ) {
        if matches!(self.phase, Phase::Requesting | Phase::Joining { .. }) {
            self.phase = Phase::Entering;
            self.entering = Some(remote);
            let (domain, attached) = (device.domain.clone(), self.attached.take());
            cx.submit(Task::Enter {
                domain,
                qp: qp.clone(),
                remote,
                attached,
            });
        }
    }

    pub fn on_entered<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        sends: &mut SendQueue<F>,
        attached: Option<Attached<F>>,
        ah: Result<F::Ah>,
    ) {
        self.attached = attached;
        match (self.entering.take(), ah) {
            (Some(remote), Ok(ah)) => {
                sends.set_destination(
                    cx,
                    To::Group,
                    Some(Destination::new(ah, remote, Stream::Multicast)),
                );
                if self.phase == Phase::Entering {
                    self.phase = Phase::Joined;
                    (self.refusals, self.rejections) = (0, 0);
                    cx.counters.joins += 1;
                    if let Some(protector) = cx.protector.as_mut().filter(|_| cx.config.seals()) {
                        protector.introduce(cx.now);
                    }
                    cx.report(Notice::Joined {
                        group: cx.config.group,
                    });
                }
            }
            (Some(_), Err(error)) => self.fail(cx, device, Cause::Call(error)),
            (None, ah) => {
                if let Ok(ah) = ah {
                    cx.release(Garbage::Ah(ah));
                }
                self.forget_record(cx, device, sends);
            }
        }
    }

    pub fn on_left(&mut self, now: Time) {
        let pause = if self.refusals < QUICK_REFUSALS {
            RETRY_INTERVAL
        } else {
            SLOW_RETRY_INTERVAL
        };
        self.phase = Phase::Waiting { until: now + pause };
    }

    pub fn fail<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        cause: Cause,
    ) {
        if self.rejoin(cx, device) {
            self.refusals = self.refusals.saturating_add(1);
            self.report(cx, device, cause);
        }
    }

    /// Registers with the fabric anew. False if that was under way already.
    pub fn rejoin<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
    ) -> bool {
        if matches!(self.phase, Phase::Waiting { .. } | Phase::Leaving) {
            return false;
        }
        self.phase = Phase::Leaving;
        cx.submit(Task::Leave {
            id: device.group_id.clone(),
        });
        true
    }

    /// Something has changed for the better, so stop backing off.
    pub fn hurry(&mut self, now: Time) {
        self.refusals = 0;
        if let Phase::Waiting { until } = &mut self.phase {
            *until = (*until).min(now + RETRY_INTERVAL);
        }
    }

    /// The subnet has been renumbered, so the last record may lead to someone else's group.
    pub fn forget_record<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        sends: &mut SendQueue<F>,
    ) {
        self.entering = None;
        sends.set_destination(cx, To::Group, None);
        if let Some(attached) = self.attached.take() {
            cx.release(Garbage::Attachment(attached));
        }
        self.rejoin(cx, device);
    }

    fn report<W: Worker<Fabric = F>>(
        &mut self,
        cx: &mut Context<W>,
        device: &Device<F>,
        cause: Cause,
    ) {
        let is_rejection =
            cause == Cause::Event(-libc::EINVAL) && device.port.link_layer == LinkLayer::InfiniBand;
        self.rejections = if is_rejection {
            self.rejections.saturating_add(1)
        } else {
            0
        };
        let group = cx.config.group;
        cx.report(if self.rejections >= REJECTIONS_UNTIL_UNFIT {
            Notice::GroupRefused {
                group,
                entry: partition_entry(&group, &device.port),
            }
        } else {
            Notice::GroupLost {
                group,
                cause,
                bridged: self.attached.is_some(),
            }
        });
    }
}
