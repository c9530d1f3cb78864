//! Hands the result of each of the worker's tasks to the state machine that started it.

use super::Path;
use super::destinations::Destination;
use super::endpoint::Endpoint;
use super::handles::Order;
use super::task::{Garbage, Jobs, Outcome};
use super::types::{Event, To};
use super::worker::Worker;
use crate::fabric::{Fabric, Port, Remote, Result};
use crate::report::{Cause, EndpointFault, Notice};

impl<F: Fabric, W: Worker<Fabric = F>> Path<W> {
    /// Takes the results of the tasks that have ended. Returns whether there were any.
    pub fn collect_results(&mut self, mut notify: impl FnMut(&mut Self, Event)) -> bool {
        let mut any = false;
        while let Some(finished) = self.worker.take_finished() {
            any = true;
            if let Some(event) = self.on_outcome(finished.0) {
                notify(self, event);
            }
        }
        any
    }

    fn on_outcome(&mut self, outcome: Outcome<F>) -> Option<Event> {
        let (jobs, log, now) = (&mut self.worker, &mut self.log, self.now);
        let Some(endpoint) = self.endpoint.as_deref_mut() else {
            // Tasks end in order, so an old endpoint's tasks all end before a new one opens.
            match outcome {
                Outcome::Opened(result) => return self.on_opened(result),
                outcome => jobs.destroy(Garbage::Outcome(outcome)),
            }
            return None;
        };
        // The device or the address may have gone without an event, and then retrying cannot help.
        if outcome.is_failure() {
            endpoint.check.request();
        }
        let (group, sends) = (&mut endpoint.group, &mut endpoint.sends);
        let (port, counters) = (&endpoint.device.port, &mut self.counters);
        match outcome {
            Outcome::Opened(_) => unreachable!("a port is opened only while it is closed"),
            Outcome::Checked(result) => return self.on_checked(result),
            Outcome::JoinRequested(result) => {
                log.report(group.on_requested(result, port, now), now)
            }
            Outcome::Attached(to, ah) => {
                let notice = group.on_attached(jobs, sends, port, (to, ah));
                let has_joined = matches!(notice, Some(Notice::Joined { .. }));
                log.report(notice, now);
                counters.joins += u64::from(has_joined);
                endpoint.reclassify_group(jobs, &self.class);
                return has_joined.then_some(Event::Joined);
            }
            Outcome::Left(result) => {
                group.on_left(now);
                endpoint.require(result);
            }
            Outcome::PinRequested(result) => {
                log.report(endpoint.pin.on_requested(jobs, result, now), now)
            }
            Outcome::ResolutionRequested(purpose, result) => {
                let failed = endpoint.resolvers[purpose.index()].on_requested(jobs, result, now)?;
                return Some(Event::Resolved(purpose, Err(failed)));
            }
            Outcome::PeerAh(ah) => return endpoint.on_peer_ah(jobs, ah),
            Outcome::ReplyAh(ah) => {
                let destination = endpoint.reply.on_created(ah, now)?;
                sends.redirect(jobs, |it| it.set(To::Reply, Some(destination)));
            }
            Outcome::RenewedGroupAh(remote, Ok(ah)) => {
                let destination = Destination {
                    ah,
                    address: remote.into(),
                    ip: self.config.group,
                };
                endpoint.on_group_ah(jobs, destination);
            }
            Outcome::RenewedGroupAh(_, Err(error)) => {
                log.report(group.fail(jobs, port, Cause::Call(error)), now);
            }
            Outcome::Revived(traffic, failure, result) => {
                let revival = endpoint.require(result)?;
                if endpoint.on_revived(traffic, revival) {
                    counters.queue_pairs_revived += 1;
                    log.report(Notice::QueuePairFailed(failure), now);
                }
            }
            Outcome::RequestsDestroyed => endpoint.requests.on_destroyed(),
        }
        None
    }

    fn on_checked(&mut self, result: Result<Port>) -> Option<Event> {
        let (endpoint, jobs) = (self.endpoint.as_deref_mut()?, &mut self.worker);
        endpoint.check.finish(result.as_ref().ok());
        // If the port has raised an event since this check began, another check is requested.
        endpoint.reported_down &= endpoint.check.is_requested();
        // A lack of memory is no reason to give up queues that work.
        if result.as_ref().is_err_and(|it| it.errno == libc::ENOMEM) {
            return None;
        }
        let port = endpoint.require(result)?;
        if port.binding != endpoint.device.port.binding {
            endpoint.broken = Some(EndpointFault::AddressMoved);
            return None;
        }
        if port.lid != endpoint.device.port.lid {
            endpoint.group.forget_record(jobs, &mut endpoint.sends);
        }
        let has_changed = port != endpoint.device.port;
        if has_changed {
            endpoint.device.port = port;
            self.log.report(endpoint.device.notice(), self.now);
        }
        if endpoint.device.port.active && std::mem::take(&mut endpoint.gids_changed) {
            endpoint.drop_handles(jobs);
            return Some(Event::HandlesLost);
        }
        has_changed.then_some(Event::Changed)
    }
}

impl<F: Fabric> Endpoint<F> {
    fn on_peer_ah(&mut self, jobs: &mut impl Jobs<F>, ah: Result<F::Ah>) -> Option<Event> {
        let order = self.handles.finish();
        self.handles.start_next(jobs, &self.device.domain);
        match (order, ah) {
            (Some(Order { peer, ip, address }), Ok(ah)) => {
                let old = self.sends.destinations.get(To::Token(peer));
                let moved = old.is_none_or(|old| !old.address.is_same_place(address));
                let destination = Some(Destination { ah, address, ip });
                self.sends
                    .redirect(jobs, |it| it.set(To::Token(peer), destination));
                Some(Event::HandleMade { peer, moved })
            }
            (Some(order), Err(error)) => Some(Event::HandleFailed(order.peer, Cause::Call(error))),
            (None, ah) => {
                jobs.destroy(Garbage::Handles {
                    _unused: vec![ah.ok()?],
                });
                None
            }
        }
    }

    /// Takes a new address handle for the group, unless the group's record has changed meanwhile.
    fn on_group_ah(&mut self, jobs: &mut impl Jobs<F>, new: Destination<F>) {
        let group = |remote: Remote| (remote.route.dgid, remote.route.dlid);
        if self.group_remote().map(group) == Some(group(new.address.remote)) {
            self.sends.redirect(jobs, |it| it.set(To::Group, Some(new)));
        } else {
            jobs.destroy(Garbage::Handles {
                _unused: vec![new.ah],
            });
        }
    }
}
