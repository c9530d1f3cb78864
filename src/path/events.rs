//! Hands each rdma_cm and asynchronous event to the state machine that it concerns.

use super::Path;
use super::resources::{GROUP_TAG, LISTENER_TAG};
use super::types::Event;
use super::worker::Worker;
use crate::fabric::{
    AsyncEvent, CmEvent, Fabric, Fetched, LinkLayer, PortChange, Ready, Tag, Traffic,
};
use crate::report::{Cause, EndpointFault, QpFailure};
use crate::wire::greeting::Introduction;

/// How many events of each kind are read before the host's other work has its turn.
const EVENT_BUDGET: usize = 32;

impl<F: Fabric, W: Worker<Fabric = F>> Path<W> {
    /// Takes whatever has woken the loop, except datagrams. `notify` is called for each event that
    /// concerns the caller, before the next is read.
    pub fn process(&mut self, ready: Ready, mut notify: impl FnMut(&mut Self, Event)) {
        if ready.completions {
            self.take_notification();
        }
        if self.collect_results(&mut notify) || ready.events || self.unread_events {
            self.unread_events = (0..EVENT_BUDGET).all(|_| self.read_events(&mut notify));
        }
    }

    /// Reads one event of each kind. Returns false if there was none.
    fn read_events(&mut self, notify: &mut impl FnMut(&mut Self, Event)) -> bool {
        let watch = self.endpoint.as_ref().map(|it| &it.device.watch);
        let async_event = watch.and_then(|watch| self.worker.fabric().next_async_event(watch));
        if let Some(event) = async_event.and_then(|event| self.on_async_event(event)) {
            notify(self, event);
        }
        let Some(fetched) = self.next_cm_event() else {
            return async_event.is_some();
        };
        // Acknowledge first: leaving a group or destroying an id would wait for it.
        drop(fetched.receipt);
        if let Some(event) = self.on_cm_event(fetched.tag, fetched.event) {
            notify(self, event);
        }
        true
    }

    fn next_cm_event(&mut self) -> Option<Fetched<F>> {
        // Reading resumes when the task that destroys the requests' ids ends.
        let endpoint = self.endpoint.as_mut().filter(|it| !it.requests.is_full())?;
        let fetched = self.worker.fabric().next_cm_event(&endpoint.device.channel);
        endpoint.require(fetched).flatten()
    }

    fn on_cm_event(&mut self, tag: Tag, event: CmEvent<F::Request>) -> Option<Event> {
        let (endpoint, now) = (self.endpoint.as_deref_mut()?, self.now);
        let greeting = endpoint.greeting(&self.config, self.identity);
        let (jobs, log) = (&mut self.worker, &mut self.log);
        let (group, pin) = (&mut endpoint.group, &mut endpoint.pin);
        let port = &endpoint.device.port;
        match (tag, event) {
            (_, CmEvent::DeviceRemoval) => endpoint.broken = Some(EndpointFault::DeviceGone),
            (_, CmEvent::AddressChange) => endpoint.broken = Some(EndpointFault::AddressMoved),
            (
                LISTENER_TAG,
                CmEvent::Request {
                    request,
                    private_data,
                },
            ) => {
                let answered = Worker::fabric(jobs).answer(request, endpoint.qpn, &greeting);
                endpoint.requests.keep(answered);
                return Introduction::decode(&private_data).map(Event::Asked);
            }
            (GROUP_TAG, CmEvent::Joined(mut remote)) => {
                remote.route = self.class.apply(remote.route);
                let qp = endpoint.receives.receiver(Traffic::Multicast).qp.clone();
                group.on_joined(jobs, endpoint.device.domain.clone(), qp, remote);
            }
            (GROUP_TAG, CmEvent::MulticastError { status }) => {
                endpoint.check.request();
                log.report(group.fail(jobs, port, Cause::Event(status)), now);
            }
            (_, CmEvent::Joined(_)) if pin.has_tag(tag) => log.report(pin.on_joined(), now),
            (_, CmEvent::MulticastError { status }) if pin.has_tag(tag) => {
                log.report(pin.on_error(jobs, status, now), now);
            }
            // An event that no resolver claims is for an id that was given up.
            (_, event) => {
                let resolver = endpoint.resolvers.iter_mut().find(|it| it.has_tag(tag))?;
                let result = resolver.on_event(jobs, event)?;
                let purpose = resolver.purpose;
                if let (Ok(answer), LinkLayer::Ethernet) = (&result, port.link_layer)
                    && self.class.learn(answer.remote.route)
                {
                    endpoint.reclassify_group(jobs, &self.class);
                }
                return Some(Event::Resolved(purpose, result));
            }
        }
        None
    }

    /// Ignores the events of other paths' ports and objects, which the device also reports here.
    fn on_async_event(&mut self, event: AsyncEvent) -> Option<Event> {
        let (endpoint, fabric) = (self.endpoint.as_deref_mut()?, self.worker.fabric());
        match event {
            AsyncEvent::DeviceFatal => endpoint.broken = Some(EndpointFault::DeviceGone),
            AsyncEvent::CqError { key } => {
                let queues = [&endpoint.sends.cq, &endpoint.receives.cq];
                if queues.into_iter().any(|cq| fabric.cq_key(cq) == key) {
                    endpoint.broken = Some(EndpointFault::CompletionQueue);
                }
            }
            AsyncEvent::QpError { qpn } => {
                for traffic in Traffic::BOTH {
                    let receiver = endpoint.receives.receiver_mut(traffic);
                    if fabric.qp_number(&receiver.qp) == qpn {
                        receiver.failure.get_or_insert(QpFailure::Event);
                    }
                }
            }
            AsyncEvent::Port { port, change } if port == endpoint.device.port.binding.port => {
                return self.on_port_change(change);
            }
            AsyncEvent::Port { .. } => {}
        }
        None
    }

    fn on_port_change(&mut self, change: PortChange) -> Option<Event> {
        let endpoint = self.endpoint.as_deref_mut()?;
        endpoint.check.request();
        match change {
            PortChange::Active => {
                endpoint.group.reset_backoff(self.now);
                return Some(Event::Changed);
            }
            // A new subnet manager may not know us, and the kernel does not always say so.
            PortChange::Reregister | PortChange::Lid | PortChange::SubnetManager => {
                endpoint.group.reset_backoff(self.now);
                endpoint.group.rejoin(&mut self.worker);
                return Some(Event::Changed);
            }
            PortChange::Pkey => endpoint.pin.discard(&mut self.worker, self.now),
            PortChange::Error => endpoint.reported_down = true,
            // InfiniBand's GIDs do not come and go with addresses.
            PortChange::Gid => {
                endpoint.gids_changed = endpoint.device.port.link_layer == LinkLayer::Ethernet;
            }
        }
        None
    }
}
