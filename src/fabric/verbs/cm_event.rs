//! Copies of rdma_cm events.

use std::slice;
use std::sync::Arc;

use rdma_sys as sys;
use sys::rdma_cm_event_type::*;

use super::ah::route_from;
use super::channel::Channel;
use super::handle::Handle;
use super::request::Request;
use crate::fabric::{CmEvent, Remote, Result, Tag};

pub(super) fn fetch(channel: &Arc<Channel>) -> Result<Option<(Tag, CmEvent<Request>)>> {
    // SAFETY: the channel passes each of its events once, before it acknowledges it.
    channel.fetch(|event| unsafe { copy(event, channel) })
}

/// # Safety
/// `event` came from `channel`, has not been acknowledged, and is copied only once.
unsafe fn copy(event: &sys::rdma_cm_event, channel: &Arc<Channel>) -> (Tag, CmEvent<Request>) {
    let status = event.status;
    // SAFETY: all our ids are datagram ids, and librdmacm zeroes what an event does not use.
    let datagram = unsafe { &event.param.ud };
    let remote = || Remote {
        route: route_from(&datagram.ah_attr),
        qpn: datagram.qp_num,
        qkey: datagram.qkey,
    };
    let private_data = || match datagram.private_data.cast::<u8>() {
        data if data.is_null() => Vec::new(),
        // SAFETY: the bytes belong to the event.
        data => unsafe { slice::from_raw_parts(data, datagram.private_data_len.into()) }.to_vec(),
    };
    let Some(id) = Handle::new(event.id) else {
        return (Tag(u32::MAX), CmEvent::Other);
    };
    // SAFETY: an id is not freed while one of its events is unacknowledged. A request's new id
    // has inherited the listener's context.
    let tag = Tag(unsafe { (*id.as_ptr()).context }.addr() as u32);
    let copy = match event.event {
        RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
        RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
        RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established {
            remote: remote(),
            private_data: private_data(),
        },
        RDMA_CM_EVENT_ADDR_ERROR
        | RDMA_CM_EVENT_ROUTE_ERROR
        | RDMA_CM_EVENT_CONNECT_ERROR
        | RDMA_CM_EVENT_UNREACHABLE
        | RDMA_CM_EVENT_REJECTED => CmEvent::Unresolved { status },
        RDMA_CM_EVENT_CONNECT_REQUEST => CmEvent::Request {
            // SAFETY: a request's id is new, and the receiver's to destroy.
            request: unsafe { Request::adopt(id, channel) },
            private_data: private_data(),
        },
        RDMA_CM_EVENT_MULTICAST_JOIN => CmEvent::Joined(remote()),
        RDMA_CM_EVENT_MULTICAST_ERROR => CmEvent::MulticastError { status },
        RDMA_CM_EVENT_ADDR_CHANGE => CmEvent::AddressChange,
        RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoval,
        _ => CmEvent::Other,
    };
    (tag, copy)
}
