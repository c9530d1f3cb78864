//! Membership of the multicast group: join, and after any error leave and join again, for ever.
//!
//! The attachment and the address handle of the last good join stay until a new join replaces them.
//! Even without a membership they carry traffic for as long as the switches forward it.

use std::net::IpAddr;
use std::time::Duration;

use super::destinations::Destination;
use super::send_queue::SendQueue;
use super::task::{Attached, Garbage, Jobs, Task};
use super::types::To;
use crate::fabric::{Fabric, LinkLayer, Port, Remote, Result, partition_entry};
use crate::report::{Cause, Notice};
use crate::time::Time;

/// The delay after a failed join or a leave, or the kernel would answer the next from its cache.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A subnet administrator that has refused this many joins in a row is asked less often.
const QUICK_REFUSALS: u32 = 200;
const SLOW_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A join can yield no event. This timeout is longer than the kernel waits for the administrator.
pub(super) const JOIN_TIMEOUT: Duration = Duration::from_secs(4);
/// After this many rejections in a row the port is taken to be unfit for the group. The kernel
/// gives the same status for up to 3 s while IPoIB waits for its broadcast record.
const REJECTIONS_UNTIL_UNFIT: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    WaitingUntil(Time),
    /// The worker is making the join call. The join's event can overtake the call's result.
    Requesting,
    JoiningUntil(Time),
    Attaching,
    Joined,
    Leaving,
    /// No group is wanted, or the port can have none.
    Off,
}

/// Methods that return a [`Notice`] leave it to the caller to log it.
pub(super) struct Group<F: Fabric> {
    attached: Option<Attached<F>>,
    id: F::Id,
    address: IpAddr,
    phase: Phase,
    /// The group record that the worker is attaching to, unless it has become invalid meanwhile.
    attaching: Option<Remote>,
    refusals: u32,
    /// Failures in a row with the status that stands for any rejection by the subnet administrator.
    rejections: u32,
    /// Whether the adapter or the kernel has said that it cannot have such a group.
    is_unsupported: bool,
}

impl<F: Fabric> Group<F> {
    pub fn new(id: F::Id, address: IpAddr, is_wanted: bool, now: Time) -> Self {
        Self {
            attached: None,
            id,
            address,
            phase: if is_wanted {
                Phase::WaitingUntil(now)
            } else {
                Phase::Off
            },
            attaching: None,
            refusals: 0,
            rejections: 0,
            is_unsupported: false,
        }
    }

    pub fn is_joined(&self) -> bool {
        self.phase == Phase::Joined
    }

    pub fn is_off(&self) -> bool {
        self.phase == Phase::Off
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.phase {
            Phase::WaitingUntil(time) | Phase::JoiningUntil(time) => Some(time),
            _ => None,
        }
    }

    #[inline]
    pub fn tick(&mut self, jobs: &mut impl Jobs<F>, port: &Port, now: Time) -> Option<Notice> {
        match self.phase {
            Phase::WaitingUntil(_) if self.is_unsupported => {
                self.phase = Phase::Off;
                None
            }
            Phase::WaitingUntil(time) if now >= time => {
                self.phase = Phase::Requesting;
                jobs.start(Task::Join(self.id.clone(), self.address));
                None
            }
            Phase::JoiningUntil(time) if now >= time => self.fail(jobs, port, Cause::NoAnswer),
            _ => None,
        }
    }

    /// A join call that fails has not reached the subnet administrator, so it is never backed off:
    /// that would only add to the delay of IPoIB, whose broadcast record it waits for.
    pub fn on_requested(&mut self, result: Result<()>, port: &Port, now: Time) -> Option<Notice> {
        if self.phase != Phase::Requesting {
            return None;
        }
        self.phase = match result {
            Ok(()) => Phase::JoiningUntil(now + JOIN_TIMEOUT),
            Err(_) => Phase::WaitingUntil(now + RETRY_INTERVAL),
        };
        Some(self.failure_notice(port, Cause::Call(result.err()?)))
    }

    pub fn on_joined(&mut self, jobs: &mut impl Jobs<F>, domain: F::Domain, qp: F::Qp, to: Remote) {
        if matches!(self.phase, Phase::Requesting | Phase::JoiningUntil(_)) {
            (self.phase, self.attaching) = (Phase::Attaching, Some(to));
            jobs.start(Task::Attach(domain, qp, to.route, self.attached.take()));
        }
    }

    /// Returns [`Notice::Joined`] if this completes a join.
    pub fn on_attached(
        &mut self,
        jobs: &mut impl Jobs<F>,
        sends: &mut SendQueue<F>,
        port: &Port,
        (attached, ah): (Option<Attached<F>>, Result<F::Ah>),
    ) -> Option<Notice> {
        self.attached = attached;
        match (self.attaching.take(), ah) {
            (Some(remote), Ok(ah)) => {
                let group = self.address;
                let destination = Destination {
                    ah,
                    address: remote.into(),
                    ip: group,
                };
                sends.redirect(jobs, |it| it.set(To::Group, Some(destination)));
                (self.phase == Phase::Attaching).then(|| {
                    (self.phase, self.refusals, self.rejections) = (Phase::Joined, 0, 0);
                    Notice::Joined { group }
                })
            }
            (Some(_), Err(error)) => self.fail(jobs, port, Cause::Call(error)),
            (None, ah) => {
                if let Ok(ah) = ah {
                    jobs.destroy(Garbage::Handles { _unused: vec![ah] });
                }
                self.forget_record(jobs, sends);
                None
            }
        }
    }

    pub fn on_left(&mut self, now: Time) {
        let pause = match self.refusals {
            ..QUICK_REFUSALS => RETRY_INTERVAL,
            _ => SLOW_RETRY_INTERVAL,
        };
        self.phase = Phase::WaitingUntil(now + pause);
    }

    pub fn fail(&mut self, jobs: &mut impl Jobs<F>, port: &Port, cause: Cause) -> Option<Notice> {
        self.rejoin(jobs).then(|| {
            self.refusals = self.refusals.saturating_add(1);
            self.failure_notice(port, cause)
        })
    }

    /// Leaves the group in order to join it again. Returns false if that was under way already.
    pub fn rejoin(&mut self, jobs: &mut impl Jobs<F>) -> bool {
        if matches!(
            self.phase,
            Phase::WaitingUntil(_) | Phase::Leaving | Phase::Off
        ) {
            return false;
        }
        self.phase = Phase::Leaving;
        jobs.start(Task::Leave(self.id.clone()));
        true
    }

    pub fn reset_backoff(&mut self, now: Time) {
        self.refusals = 0;
        if let Phase::WaitingUntil(time) = &mut self.phase {
            *time = (*time).min(now + RETRY_INTERVAL);
        }
    }

    /// Stops using the last group record, which after a change of LIDs may lead to another group.
    pub fn forget_record(&mut self, jobs: &mut impl Jobs<F>, sends: &mut SendQueue<F>) {
        self.attaching = None;
        sends.redirect(jobs, |it| it.set(To::Group, None));
        if let Some(attached) = self.attached.take() {
            jobs.destroy(Garbage::Attachment(attached));
        }
        self.rejoin(jobs);
    }

    fn failure_notice(&mut self, port: &Port, cause: Cause) -> Notice {
        let is_rejection = cause == Cause::Event(-libc::EINVAL);
        self.rejections = match port.link_layer {
            LinkLayer::InfiniBand if is_rejection => self.rejections.saturating_add(1),
            _ => 0,
        };
        let (group, has_record) = (self.address, self.attached.is_some());
        if let Cause::Call(error) = cause
            && error.is_unsupported()
        {
            self.is_unsupported = true;
            return Notice::GroupUnsupported { group, error };
        }
        if self.rejections >= REJECTIONS_UNTIL_UNFIT {
            let entry = partition_entry(&group, port);
            return Notice::GroupRefused { group, entry };
        }
        Notice::GroupLost {
            group,
            cause,
            has_record,
        }
    }
}
