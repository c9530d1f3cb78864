//! Creates everything that a path needs on its port. The calls block, so the worker makes them.

use std::net::{IpAddr, SocketAddr};

use super::queue_pair::bring_up;
use crate::config::{Slabs, UNICAST_SLOTS};
use crate::fabric::{Call, Fabric, Port, PortSpace, QpParts, Result, SlabLayout, Tag};
use crate::report::Notice;

pub(super) const GROUP_TAG: Tag = Tag(0);
pub(super) const LISTENER_TAG: Tag = Tag(1);
pub(super) const CHECK_TAG: Tag = Tag(2);

/// The objects of a newly opened port, in the order of destruction.
pub(super) struct Resources<F: Fabric> {
    /// The queue pair that sends everything, and receives unicast. Peers resolve its number.
    pub unicast_qp: F::Qp,
    /// The queue pair that receives multicast. It has no rdma_cm id, so a leave does not detach it.
    pub multicast_qp: F::Qp,
    pub send_cq: F::Cq,
    pub receive_cq: F::Cq,
    pub slab: F::Slab,
    pub layout: SlabLayout,
    pub device: Device<F>,
}

/// The protection domain, ids and event channels that outlive the queues, in the order of
/// destruction.
pub(super) struct Device<F: Fabric> {
    pub domain: F::Domain,
    pub watch: F::Watch,
    _listener: F::Id,
    pub group_id: F::Id,
    pub channel: F::Channel,
    pub local: IpAddr,
    pub port: Port,
    last_tag: u32,
}

impl<F: Fabric> Resources<F> {
    /// Fails with `ENETDOWN` from [`Call::QueryPort`] until the port is active.
    pub fn open(fabric: &F, local: SocketAddr, slabs: Slabs) -> Result<Self> {
        let device = Device::open(fabric, local)?;
        let layout = slabs.at(device.port.mtu);
        let (send_slots, receive_slots) = (layout.send_slots, layout.receive_slots);
        let slab = fabric.register(&device.domain, layout)?;
        // Completions from before a reset may linger, so each queue has room for twice its slots.
        let send_cq = fabric.create_cq(&device.domain, 2 * u32::from(send_slots), false)?;
        let receive_cq = fabric.create_cq(&device.domain, 2 * u32::from(receive_slots), true)?;
        let ready_qp = |send_depth, receive_depth| {
            let (send_cq, receive_cq, slab) = (&send_cq, &receive_cq, &slab);
            let parts = QpParts {
                send_cq,
                receive_cq,
                slab,
                send_depth,
                receive_depth,
            };
            let qp = fabric.create_qp(&device.domain, parts)?;
            bring_up(fabric, &qp).map(|()| qp)
        };
        let unicast_qp = ready_qp(send_slots, UNICAST_SLOTS)?;
        let multicast_qp = ready_qp(1, receive_slots - UNICAST_SLOTS)?;
        Ok(Self {
            unicast_qp,
            multicast_qp,
            send_cq,
            receive_cq,
            slab,
            layout,
            device,
        })
    }
}

impl<F: Fabric> Device<F> {
    fn open(fabric: &F, local: SocketAddr) -> Result<Self> {
        let channel = fabric.open_channel()?;
        let group_id = fabric.create_id(&channel, GROUP_TAG, PortSpace::Udp)?;
        fabric.bind(&group_id, (local.ip(), 0).into())?;
        // Watch first: a change between the two calls must not be missed.
        let watch = fabric.watch(&group_id)?;
        let port = fabric.query_port(&group_id)?;
        if !port.active {
            return Err(Call::QueryPort.failed(libc::ENETDOWN));
        }
        let domain = fabric.create_domain(&group_id)?;
        let listener = fabric.create_id(&channel, LISTENER_TAG, PortSpace::Udp)?;
        fabric.bind(&listener, local)?;
        fabric.listen(&listener)?;
        let (local, last_tag) = (local.ip(), CHECK_TAG.0);
        Ok(Self {
            domain,
            watch,
            _listener: listener,
            group_id,
            channel,
            local,
            port,
            last_tag,
        })
    }

    /// The log line for the port's present state.
    pub fn notice(&self) -> Notice {
        let (local, binding) = (self.local, &self.port.binding);
        if !self.port.active {
            return Notice::PortDown { local };
        }
        Notice::PortReady {
            local,
            device: binding.device_name.clone(),
            port: binding.port,
            mtu: self.port.mtu,
        }
    }

    /// Makes an id with a new tag, so that its events cannot be taken for an abandoned id's.
    pub fn fresh_id(&mut self, fabric: &F, space: PortSpace) -> Result<(Tag, F::Id)> {
        self.last_tag = self.last_tag.checked_add(1).unwrap_or(CHECK_TAG.0 + 1);
        let tag = Tag(self.last_tag);
        Ok((tag, fabric.create_id(&self.channel, tag, space)?))
    }
}

/// The state of the port that has `local`.
pub(crate) fn probe_port<F: Fabric>(fabric: &F, local: IpAddr) -> Result<Port> {
    let channel = fabric.open_channel()?;
    let id = fabric.create_id(&channel, CHECK_TAG, PortSpace::Udp)?;
    bind_and_query(fabric, &id, local)
}

pub(super) fn bind_and_query<F: Fabric>(fabric: &F, id: &F::Id, local: IpAddr) -> Result<Port> {
    fabric.bind(id, (local, 0).into())?;
    fabric.query_port(id)
}
