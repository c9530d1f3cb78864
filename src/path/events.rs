//! Hands each event, and each job's result, to the state machine that it concerns.

use super::context::Context;
use super::endpoint::Endpoint;
use super::job::{Outcome, Worker};
use super::port_notice;
use super::receive_queue::Traffic;
use super::resolver::Client;
use super::resources::{GROUP_TAG, LISTENER_TAG};
use super::send_queue::To;
use crate::fabric::{
    AsyncEvent, CmEvent, Fabric, Fetched, LinkLayer, Port, PortChange, Result, Tag,
};
use crate::report::{Breakage, Cause, Failure};
use crate::ring::{Screening, Target};

/// How many events of each kind are read before the host's other work has its turn.
const EVENT_BUDGET: usize = 32;

/// The parts of a path that events and results concern, while it has an endpoint.
pub(crate) struct Handlers<'a, W: Worker> {
    pub cx: &'a mut Context<W>,
    pub endpoint: &'a mut Endpoint<W::Fabric>,
    pub target: &'a mut Target<W::Fabric>,
    pub screening: &'a mut Screening<W::Fabric>,
}

impl<F: Fabric, W: Worker<Fabric = F>> Handlers<'_, W> {
    /// Returns true if there may be more to read.
    pub fn read_events(mut self) -> bool {
        for _ in 0..EVENT_BUDGET {
            let async_event = self
                .cx
                .fabric()
                .next_async_event(&self.endpoint.device.watch);
            if let Some(event) = async_event {
                self.on_async_event(event);
            }
            match self.next_cm_event() {
                Some(Fetched {
                    tag,
                    event,
                    receipt,
                }) => {
                    // Acknowledge first: leaving a group or destroying an id would wait for it.
                    drop(receipt);
                    self.on_cm_event(tag, event);
                }
                None if async_event.is_none() => return false,
                None => {}
            }
        }
        true
    }

    fn next_cm_event(&mut self) -> Option<Fetched<F>> {
        // Reading resumes when the job that destroys the requests' ids ends.
        if self.endpoint.requests.is_full() {
            return None;
        }
        let fetched = self
            .cx
            .fabric()
            .next_cm_event(&self.endpoint.device.channel);
        self.endpoint.require(fetched).flatten()
    }

    fn on_cm_event(&mut self, tag: Tag, event: CmEvent<F::Request>) {
        let Self { cx, endpoint, .. } = self;
        let Endpoint {
            group,
            pin,
            device,
            receives,
            ..
        } = endpoint;
        match (tag, event) {
            (_, CmEvent::DeviceRemoval) => endpoint.broken = Some(Breakage::DeviceGone),
            (_, CmEvent::AddressChange) => endpoint.broken = Some(Breakage::AddressMoved),
            (LISTENER_TAG, CmEvent::Request { request, .. }) => {
                let greeting = cx.greeting(&device.port).encode();
                let answered = cx.fabric().answer(request, endpoint.qpn, &greeting);
                endpoint.requests.keep(answered);
            }
            (GROUP_TAG, CmEvent::Joined(remote)) => {
                group.on_joined(
                    cx,
                    device,
                    &receives.receiver(Traffic::Multicast).qp,
                    remote,
                );
            }
            (GROUP_TAG, CmEvent::MulticastError { status }) => {
                endpoint.check.request();
                group.fail(cx, device, Cause::Event(status));
            }
            (_, CmEvent::Joined(_)) if pin.has_tag(tag) => pin.on_joined(cx),
            (_, CmEvent::MulticastError { status }) if pin.has_tag(tag) => pin.on_error(cx, status),
            (_, event) if self.screening.has_tag(tag) => self.screening.on_event(cx, tag, event),
            (_, event) => self.target.on_event(cx, device, tag, event),
        }
    }

    /// Other rings' ports and objects are reported here too.
    fn on_async_event(&mut self, event: AsyncEvent) {
        let Self { cx, endpoint, .. } = self;
        match event {
            AsyncEvent::DeviceFatal => endpoint.broken = Some(Breakage::DeviceGone),
            AsyncEvent::CqError { key } => {
                let queues = [&endpoint.sends.cq, &endpoint.receives.cq];
                if queues.into_iter().any(|cq| cx.fabric().cq_key(cq) == key) {
                    endpoint.broken = Some(Breakage::CompletionQueue);
                }
            }
            AsyncEvent::QpError { qpn } => {
                for traffic in Traffic::BOTH {
                    let queue = endpoint.receives.receiver_mut(traffic);
                    if cx.fabric().qp_number(&queue.qp) == qpn {
                        queue.failure.get_or_insert(Failure::Event);
                    }
                }
            }
            AsyncEvent::Port { port, change } if port == endpoint.device.port.binding.port => {
                endpoint.check.request();
                self.on_port_change(change);
            }
            AsyncEvent::Port { .. } => {}
        }
    }

    fn on_port_change(&mut self, change: PortChange) {
        let Self { cx, endpoint, .. } = self;
        match change {
            PortChange::Active => {
                endpoint.group.hurry(cx.now);
                self.target.refresh();
            }
            // A new subnet manager may not know us, and the kernel does not always say so.
            PortChange::Reregister | PortChange::Lid | PortChange::SubnetManager => {
                endpoint.group.hurry(cx.now);
                endpoint.group.rejoin(cx, &endpoint.device);
                self.target.refresh();
            }
            PortChange::Pkey => endpoint.pin.discard(cx),
            PortChange::Error => endpoint.reported_down = true,
            // InfiniBand's GIDs do not come and go with addresses.
            PortChange::Gid => {
                endpoint.gids_changed = endpoint.device.port.link_layer == LinkLayer::Ethernet;
            }
        }
    }

    pub fn on_outcome(&mut self, outcome: Outcome<F>) {
        let Self {
            cx,
            endpoint,
            target,
            screening,
        } = self;
        // The device or the address may have gone without an event, and then retrying cannot help.
        if outcome.is_failure() {
            endpoint.check.request();
        }
        let Endpoint {
            group,
            pin,
            device,
            sends,
            reply,
            ..
        } = endpoint;
        match outcome {
            Outcome::Checked(result) => self.on_checked(result),
            Outcome::JoinRequested(result) => group.on_join_requested(cx, device, result),
            Outcome::Entered { attached, ah } => group.on_entered(cx, device, sends, attached, ah),
            Outcome::Left(result) => {
                group.on_left(cx.now);
                endpoint.require(result);
            }
            Outcome::PinRequested(result) => pin.on_requested(cx, result),
            Outcome::ResolutionRequested(Client::Target, result) => {
                target.on_resolution_requested(cx, result);
            }
            Outcome::ResolutionRequested(Client::Screening, result) => {
                screening.on_resolution_requested(cx, result);
            }
            Outcome::TargetAh(ah) => target.on_ah(cx, endpoint, ah),
            Outcome::ReplyAh(ah) => reply.on_created(cx, sends, ah),
            Outcome::RenewedAh(to, remote, Ok(ah)) => sends.renew(cx, to, remote, ah),
            Outcome::RenewedAh(To::Group, _, Err(error)) => {
                group.fail(cx, device, Cause::Call(error))
            }
            Outcome::RenewedAh(_, _, Err(_)) => target.refresh(),
            Outcome::Revived(traffic, failure, result) => {
                endpoint.on_revived(cx, traffic, failure, result)
            }
            Outcome::RequestsDestroyed => endpoint.requests.on_destroyed(),
            Outcome::Opened(_) => unreachable!("the path takes these itself"),
        }
    }

    fn on_checked(&mut self, result: Result<Port>) {
        let Self { cx, endpoint, .. } = self;
        endpoint.check.finish(cx, result.as_ref().ok());
        // A look that began before the port's last event has asked for another.
        endpoint.reported_down &= endpoint.check.is_requested();
        // A shortage is no reason to give up queues that work.
        if result
            .as_ref()
            .is_err_and(|error| error.errno == libc::ENOMEM)
        {
            return;
        }
        let Some(port) = endpoint.require(result) else {
            return;
        };
        if port.binding != endpoint.device.port.binding {
            endpoint.broken = Some(Breakage::AddressMoved);
            return;
        }
        let before = std::mem::replace(&mut endpoint.device.port, port);
        if endpoint.device.port.lid != before.lid {
            endpoint
                .group
                .forget_record(cx, &endpoint.device, &mut endpoint.sends);
        }
        if endpoint.device.port != before {
            self.target.refresh();
            cx.report(port_notice(endpoint));
        }
        if endpoint.device.port.active && std::mem::take(&mut endpoint.gids_changed) {
            endpoint.renew_handles(cx);
        }
    }
}
