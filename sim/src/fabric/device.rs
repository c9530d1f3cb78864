//! Device contexts: their asynchronous events, their removal and their return.

use std::collections::VecDeque;

use totemiba::fabric::{AsyncEvent, CmEvent, Fanout, PortChange, Subscriber};

use super::fault::Fault;
use super::path::PathId;
use super::topology::{DeviceId, MachineId, PortId};
use super::world::{Step, World, trace};

pub type ContextId = usize;

/// A process's context for a device, from the device's arrival to its removal.
#[derive(Default)]
pub(super) struct Context {
    pub removed: bool,
    /// Hardware drivers fail every call after a removal. Soft-RoCE cannot.
    pub revoked: bool,
    /// The event queue that all paths share. It can hold events older than any path.
    unread: VecDeque<AsyncEvent>,
    fanout: Fanout<PathId>,
    watchers: Vec<(Subscriber, PathId)>,
}

impl World {
    pub(super) fn plug(&mut self, device: DeviceId) {
        self.devices[device].context = Some(self.contexts.len());
        self.contexts.push(Context::default());
    }

    pub(super) fn remove_device(&mut self, port: PortId) {
        let device = self.ports[port].device;
        let Some(context) = self.devices[device].context.take() else {
            return;
        };
        let soft = self.is_soft(port);
        self.contexts[context].removed = true;
        if soft {
            self.devices[device].lingering = Some(context);
        } else {
            self.contexts[context].revoked = true;
            self.raise(context, AsyncEvent::DeviceFatal);
        }
        // On Soft-RoCE, the removal event can be stuck behind the deletion that awaits the context.
        if !(soft && self.chance(50)) {
            for id in self.ids_where(|id| id.bound.is_some_and(|it| it.context == context)) {
                self.report(id, CmEvent::DeviceRemoval);
            }
        }
        self.update_ports();
    }

    /// Closes the contexts of removed devices that no id uses any more.
    pub(super) fn rescan(&mut self, machine: MachineId) {
        for device in self
            .devices
            .iter_mut()
            .filter(|device| device.machine == machine)
        {
            device.lingering = device.lingering.filter(|context| {
                self.ids
                    .values()
                    .any(|id| id.bound.is_some_and(|it| it.context == *context))
            });
        }
        self.return_devices();
    }

    pub(super) fn return_devices(&mut self) {
        for device in 0..self.devices.len() {
            let state = &self.devices[device];
            if state.context.is_some() || state.lingering.is_some() {
                continue;
            }
            let kept_away = self.faults.iter().any(|fault| match *fault {
                Fault::DeviceRemoved(it) => {
                    self.ports[self.interfaces[it].primary].device == device
                }
                _ => false,
            });
            if !kept_away {
                trace!(
                    self,
                    "device {} of machine {} is back", state.name, state.machine
                );
                self.plug(device);
                self.update_ports();
            }
        }
    }

    pub(super) fn raise_port(&mut self, port: PortId, change: PortChange) {
        if let Some(context) = self.devices[self.ports[port].device].context {
            self.raise(
                context,
                AsyncEvent::Port {
                    port: self.ports[port].number,
                    change,
                },
            );
        }
    }

    /// Raises an event, with a delay that puts it before or after the related rdma_cm events.
    pub(super) fn raise(&mut self, context: ContextId, event: AsyncEvent) {
        let delay = self.between(0, 1000);
        self.after(delay, Step::Raise(context, event));
    }

    pub(super) fn raise_now(&mut self, context: ContextId, event: AsyncEvent) {
        self.contexts[context].unread.push_back(event);
        for (_, path) in self.contexts[context].watchers.clone() {
            self.wake_for_event(path);
        }
    }

    pub(super) fn subscribe(&mut self, context: ContextId, path: PathId) -> Subscriber {
        let state = &mut self.contexts[context];
        let subscriber = state.fanout.subscribe(path);
        state.watchers.push((subscriber, path));
        if !state.unread.is_empty() {
            self.wake_for_event(path);
        }
        subscriber
    }

    pub(super) fn unsubscribe(&mut self, context: ContextId, subscriber: Subscriber) {
        let state = &mut self.contexts[context];
        state.fanout.unsubscribe(subscriber);
        state.watchers.retain(|(watcher, _)| *watcher != subscriber);
    }

    pub(super) fn next_async_event(
        &mut self,
        context: ContextId,
        subscriber: Subscriber,
    ) -> Option<AsyncEvent> {
        let state = &mut self.contexts[context];
        let mut woken = Vec::new();
        for event in state.unread.drain(..) {
            state.fanout.publish(event, |path| woken.push(*path));
        }
        let event = state.fanout.take(subscriber);
        for path in woken {
            self.wake_for_event(path);
        }
        event
    }
}
