//! Hands each event, and each job's result, to the state machine that it concerns.

use super::port_notice;
use crate::fabric::{AsyncEvent, CmEvent, Fabric, Fetched, Port, PortChange, Result, Tag};
use crate::ring::context::Context;
use crate::ring::endpoint::Endpoint;
use crate::ring::job::{Outcome, Worker};
use crate::ring::notice::{Breakage, Cause, Failure};
use crate::ring::receive_queue::Lane;
use crate::ring::resources::{GROUP_TAG, LISTENER_TAG};
use crate::ring::target::Target;

/// How many events of each kind are read before the host's other work has its turn.
const EVENT_BUDGET: usize = 32;

/// Returns true if there may be more to read.
pub(super) fn read<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
) -> bool {
    for _ in 0..EVENT_BUDGET {
        let async_event = cx.fabric().next_async_event(&endpoint.base.watch);
        if let Some(event) = async_event {
            on_async_event(cx, endpoint, target, event);
        }
        let fetched = cx.fabric().next_cm_event(&endpoint.base.channel);
        match endpoint.require(fetched).flatten() {
            Some(Fetched {
                tag,
                event,
                receipt,
            }) => {
                // Acknowledge first: leaving a group or destroying an id would wait for it.
                drop(receipt);
                on_cm_event(cx, endpoint, target, tag, event);
            }
            None if async_event.is_none() => return false,
            None => {}
        }
    }
    true
}

fn on_cm_event<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
    tag: Tag,
    event: CmEvent<F::Request>,
) {
    let Endpoint {
        group,
        pin,
        base,
        receives,
        ..
    } = endpoint;
    match (tag, event) {
        (_, CmEvent::DeviceRemoval) => endpoint.broken = Some(Breakage::DeviceGone),
        (_, CmEvent::AddressChange) => endpoint.broken = Some(Breakage::AddressMoved),
        (LISTENER_TAG, CmEvent::Request { request, .. }) => {
            let greeting = cx.greeting(&base.port).encode();
            // If the reply fails, the peer asks again.
            let _ = cx.fabric().accept(request, endpoint.qpn, &greeting);
        }
        (GROUP_TAG, CmEvent::Joined(remote)) => {
            group.on_joined(cx, base, &receives.lane(Lane::Multicast).qp, remote);
        }
        (GROUP_TAG, CmEvent::MulticastError { status }) => {
            endpoint.check.request();
            group.fail(cx, base, Cause::Event(status));
        }
        (_, CmEvent::Joined(_)) if pin.has_tag(tag) => pin.on_joined(cx),
        (_, CmEvent::MulticastError { status }) if pin.has_tag(tag) => pin.on_error(cx, status),
        (_, event) => target.on_event(cx, base, tag, event),
    }
}

/// Other rings' ports and objects are reported here too.
fn on_async_event<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
    event: AsyncEvent,
) {
    match event {
        AsyncEvent::DeviceFatal => endpoint.broken = Some(Breakage::DeviceGone),
        AsyncEvent::CqError { key } => {
            let queues = [&endpoint.sends.cq, &endpoint.receives.cq];
            if queues.into_iter().any(|cq| cx.fabric().cq_key(cq) == key) {
                endpoint.broken = Some(Breakage::CompletionQueue);
            }
        }
        AsyncEvent::QpError { qpn } => {
            for lane in Lane::BOTH {
                let queue = endpoint.receives.lane_mut(lane);
                if cx.fabric().qp_number(&queue.qp) == qpn {
                    queue.failure.get_or_insert(Failure::Event);
                }
            }
        }
        AsyncEvent::Port { port, change } if port == endpoint.base.port.binding.port => {
            endpoint.check.request();
            on_port_change(cx, endpoint, target, change);
        }
        AsyncEvent::Port { .. } => {}
    }
}

fn on_port_change<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
    change: PortChange,
) {
    match change {
        PortChange::Active => {
            endpoint.group.hurry(cx.now);
            target.refresh();
        }
        // A new subnet manager may not know us, and the kernel does not always say so.
        PortChange::Reregister | PortChange::Lid | PortChange::SubnetManager => {
            endpoint.group.hurry(cx.now);
            endpoint.group.rejoin(cx, &endpoint.base);
            target.refresh();
        }
        PortChange::Pkey => endpoint.pin.discard(cx),
        PortChange::Error => endpoint.doubted = true,
        PortChange::Gid => {}
    }
}

pub(super) fn on_outcome<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
    outcome: Outcome<F>,
) {
    // The device or the address may have gone without an event, and then retrying cannot help.
    if outcome.is_failure() {
        endpoint.check.request();
    }
    let Endpoint {
        group,
        pin,
        base,
        sends,
        reply,
        ..
    } = endpoint;
    match outcome {
        Outcome::Checked(result) => on_checked(cx, endpoint, target, result),
        Outcome::JoinRequested(result) => group.on_join_requested(cx, result),
        Outcome::Entered { attached, ah } => group.on_entered(cx, base, sends, attached, ah),
        Outcome::Left(result) => {
            group.on_left(cx.now);
            endpoint.require(result);
        }
        Outcome::PinRequested(result) => pin.on_requested(cx, result),
        Outcome::ResolutionRequested(result) => target.on_resolution_requested(cx, result),
        Outcome::TargetAh(ah) => target.on_ah(cx, endpoint, ah),
        Outcome::ReplyAh(ah) => reply.on_created(cx, sends, ah),
        Outcome::Opened(_) => unreachable!("the path takes these itself"),
    }
}

fn on_checked<F: Fabric, W: Worker<Fabric = F>>(
    cx: &mut Context<W>,
    endpoint: &mut Endpoint<F>,
    target: &mut Target<F>,
    result: Result<Port>,
) {
    endpoint.check.finish(cx, result.as_ref().ok());
    // A look that began before the port's last event has asked for another.
    endpoint.doubted &= endpoint.check.is_requested();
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
    if port.binding != endpoint.base.port.binding {
        endpoint.broken = Some(Breakage::AddressMoved);
        return;
    }
    let before = std::mem::replace(&mut endpoint.base.port, port);
    let port = &endpoint.base.port;
    if port.lid != before.lid {
        endpoint
            .group
            .forget_record(cx, &endpoint.base, &mut endpoint.sends);
    }
    if *port != before {
        target.refresh();
        cx.report(port_notice(endpoint));
    }
}
