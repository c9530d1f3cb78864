//! rdma_cm's ids and event channels.

use std::collections::VecDeque;
use std::net::SocketAddr;

use slotmap::new_key_type;
use totemiba::fabric::{self, Binding, Call, CmEvent, LinkLayer, PortSpace, Result, Tag};

use super::device::ContextId;
use super::fault::Fault;
use super::multicast::Membership;
use super::path::PathId;
use super::sidr::{Resolution, SidrRequest};
use super::topology::PortId;
use super::world::{Step, World, trace, violation};

new_key_type! {
    pub struct ChannelKey;
    pub struct IdKey;
}

pub(super) struct Channel {
    pub events: VecDeque<(IdKey, CmEvent<SidrRequest>)>,
    /// A leave has failed, so the queued events may point at freed memory.
    pub poisoned: bool,
}

pub(super) struct Id {
    pub path: PathId,
    pub channel: ChannelKey,
    pub tag: Tag,
    pub space: PortSpace,
    pub bound: Option<BoundAddress>,
    pub listening: bool,
    pub membership: Option<Membership>,
    pub joins: u32,
    pub resolution: Option<Resolution>,
}

/// What an id is bound to. The binding stays, even if the address moves.
#[derive(Clone, Copy)]
pub struct BoundAddress {
    pub(super) local: SocketAddr,
    pub(super) port: PortId,
    pub(super) context: ContextId,
}

impl World {
    pub(super) fn open_channel(&mut self, path: PathId) -> Result<ChannelKey> {
        self.begin_blocking(path, Call::OpenChannel)?;
        let machine = self.paths[path].machine;
        if self.has(Fault::ModuleMissing(machine)) {
            return Err(Call::OpenChannel.failed(libc::ENOENT));
        }
        self.rescan(machine);
        if !self
            .devices
            .iter()
            .any(|it| it.machine == machine && it.context.is_some())
        {
            return Err(Call::OpenChannel.failed(libc::ENODEV));
        }
        Ok(self.channels.insert(Channel {
            events: VecDeque::new(),
            poisoned: false,
        }))
    }

    pub(super) fn create_id(
        &mut self,
        path: PathId,
        channel: ChannelKey,
        tag: Tag,
        space: PortSpace,
    ) -> Result<IdKey> {
        self.begin_call(path, Call::CreateId)?;
        Ok(self.ids.insert(Id {
            path,
            channel,
            tag,
            space,
            bound: None,
            listening: false,
            membership: None,
            joins: 0,
            resolution: None,
        }))
    }

    pub(super) fn destroy_id(&mut self, id: IdKey) {
        self.drop_membership(id);
        if let Some(state) = self.ids.remove(id) {
            self.channels[state.channel]
                .events
                .retain(|(owner, _)| *owner != id);
        }
    }

    pub(super) fn ids_where(&self, wanted: impl Fn(&Id) -> bool) -> Vec<IdKey> {
        self.ids
            .iter()
            .filter(|(_, id)| wanted(id))
            .map(|(key, _)| key)
            .collect()
    }

    pub(super) fn bind(
        &mut self,
        id: IdKey,
        local: SocketAddr,
        call: Call,
    ) -> Result<BoundAddress> {
        let path = self.ids[id].path;
        if self.ids[id].bound.is_some() {
            violation!(self, "{} binds an id twice", self.paths[path].name);
            return Err(call.failed(libc::EINVAL));
        }
        self.begin_blocking(path, call)?;
        let interface = self
            .interface_with(local.ip())
            .ok_or(call.failed(libc::EADDRNOTAVAIL))?;
        let port = self.interfaces[interface].port;
        let context = self.devices[self.ports[port].device].context;
        let context = context.ok_or(call.failed(libc::ENODEV))?;
        self.gid_index(port).ok_or(call.failed(libc::ENETDOWN))?;
        let taken = |other: &Id| other.bound.is_some_and(|bound| bound.local == local);
        if local.port() != 0 && self.ids.values().any(taken) {
            return Err(call.failed(libc::EADDRINUSE));
        }
        let bound = BoundAddress {
            local,
            port,
            context,
        };
        self.ids[id].bound = Some(bound);
        Ok(bound)
    }

    /// Where the id is bound, if its device is still there.
    pub(super) fn bound(&mut self, id: IdKey, call: Call) -> Result<BoundAddress> {
        let Some(bound) = self.ids[id].bound else {
            violation!(
                self,
                "{} calls {call:?} on an unbound id",
                self.paths[self.ids[id].path].name
            );
            return Err(call.failed(libc::EINVAL));
        };
        if self.contexts[bound.context].removed {
            return Err(call.failed(libc::ENXIO));
        }
        Ok(bound)
    }

    /// Begins a blocking call on a bound id.
    pub(super) fn begin_blocking_on(&mut self, id: IdKey, call: Call) -> Result<BoundAddress> {
        self.begin_blocking(self.ids[id].path, call)?;
        self.bound(id, call)
    }

    pub(super) fn query_port(&mut self, id: IdKey) -> Result<fabric::Port> {
        let BoundAddress {
            local,
            port,
            context,
        } = self.begin_blocking_on(id, Call::QueryPort)?;
        let missing = Call::QueryPort.failed(libc::EADDRNOTAVAIL);
        let (state, infiniband) = (&self.ports[port], self.is_infiniband(port));
        Ok(fabric::Port {
            binding: Binding {
                device_name: self.devices[state.device].name.clone(),
                device_key: context as u64,
                port: state.number,
                gid: self.gid(port, local.ip()),
                gid_index: self.gid_index(port).ok_or(missing)?.into(),
                pkey: 0xffff,
                pkey_index: self.pkey_index(port).ok_or(missing)?,
            },
            link_layer: if infiniband {
                LinkLayer::InfiniBand
            } else {
                LinkLayer::Ethernet
            },
            active: state.active,
            mtu: self.mtu(port),
            lid: if infiniband { state.link_address } else { 0 },
        })
    }

    pub(super) fn listen(&mut self, id: IdKey) -> Result<()> {
        self.begin_blocking_on(id, Call::Listen)?;
        self.ids[id].listening = true;
        Ok(())
    }

    pub(super) fn report(&mut self, id: IdKey, event: CmEvent<SidrRequest>) {
        let delay = self.between(0, 1000);
        self.after(delay, Step::Report(id, Box::new(event)));
    }

    pub(super) fn report_now(&mut self, id: IdKey, event: CmEvent<SidrRequest>) {
        if !self.ids.contains_key(id) || !self.advance_resolution(id, &event) {
            return;
        }
        let Id { path, channel, .. } = self.ids[id];
        self.channels[channel].events.push_back((id, event));
        self.wake_for_event(path);
    }

    pub(super) fn next_cm_event(
        &mut self,
        path: PathId,
        channel: ChannelKey,
    ) -> Result<Option<(Tag, CmEvent<SidrRequest>)>> {
        self.begin_call(path, Call::GetCmEvent)?;
        if self.channels[channel].poisoned {
            return Ok(None);
        }
        // A job that leaves a group or destroys an id can lock the loop out of the channel.
        if self.paths[path].job_running && self.chance(30) {
            self.paths[path].turned_away = true;
            return Ok(None);
        }
        let Some((id, event)) = self.channels[channel].events.pop_front() else {
            return Ok(None);
        };
        let tag = self.ids[id].tag;
        trace!(
            self,
            "{} fetches {} for id {}",
            self.paths[path].name,
            describe(&event),
            tag.0
        );
        Ok(Some((tag, event)))
    }
}

fn describe(event: &CmEvent<SidrRequest>) -> String {
    match event {
        CmEvent::Established { remote, .. } => {
            format!(
                "Established (LID {}, QPN {})",
                remote.route.dlid, remote.qpn
            )
        }
        CmEvent::Request { .. } => "Request".into(),
        CmEvent::Joined(remote) => format!("Joined (MLID {:#x})", remote.route.dlid),
        other => format!("{other:?}"),
    }
}
