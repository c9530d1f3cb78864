//! Copies of a device's asynchronous events.

use std::ffi::c_uint;
use std::mem::MaybeUninit;

use rdma_sys as sys;
use sys::ibv_event_type::*;

use crate::fabric::AsyncEvent;
use crate::fabric::PortChange::{self, *};

const PORT_CHANGES: [(c_uint, PortChange); 7] = [
    (IBV_EVENT_PORT_ACTIVE as c_uint, Active),
    (IBV_EVENT_PORT_ERR as c_uint, Error),
    (IBV_EVENT_CLIENT_REREGISTER as c_uint, Reregister),
    (IBV_EVENT_LID_CHANGE as c_uint, Lid),
    (IBV_EVENT_SM_CHANGE as c_uint, SubnetManager),
    (IBV_EVENT_PKEY_CHANGE as c_uint, Pkey),
    (IBV_EVENT_GID_CHANGE as c_uint, Gid),
];
const QP_ERRORS: [c_uint; 3] = [
    IBV_EVENT_QP_FATAL as c_uint,
    IBV_EVENT_QP_REQ_ERR as c_uint,
    IBV_EVENT_QP_ACCESS_ERR as c_uint,
];

/// Returns the next event that concerns a path, and acknowledges it and all that it skips. Returns
/// `None` once the queue is empty or the device has gone.
///
/// # Safety
/// `context` is open, and its descriptor for events does not block.
pub(super) unsafe fn fetch(context: *mut sys::ibv_context) -> Option<AsyncEvent> {
    loop {
        // No reference is formed, since the kernel can report types that rdma-sys's enum lacks.
        let mut storage = MaybeUninit::<sys::ibv_async_event>::zeroed();
        let event = storage.as_mut_ptr();
        // SAFETY: the caller's promise. An event is copied only between fetch and acknowledgement.
        unsafe {
            if sys::ibv_get_async_event(context, event) != 0 {
                return None;
            }
            let copy = copy(event);
            sys::ibv_ack_async_event(event);
            if copy.is_some() {
                return copy;
            }
        }
    }
}

/// # Safety
/// `event` has been fetched and not yet acknowledged.
unsafe fn copy(event: *const sys::ibv_async_event) -> Option<AsyncEvent> {
    // SAFETY: the type says which member of the union is set, and a queue that it points at is
    // not freed before the acknowledgement.
    unsafe {
        let kind = (&raw const (*event).event_type).cast::<c_uint>().read();
        let element = &(*event).element;
        if QP_ERRORS.contains(&kind) {
            let qpn = (*element.qp).qp_num;
            Some(AsyncEvent::QpError { qpn })
        } else if kind == IBV_EVENT_CQ_ERR as c_uint {
            let key = (*element.cq).cq_context.addr() as u64;
            Some(AsyncEvent::CqError { key })
        } else if kind == IBV_EVENT_DEVICE_FATAL as c_uint {
            Some(AsyncEvent::DeviceFatal)
        } else {
            let &(_, change) = PORT_CHANGES.iter().find(|(known, _)| *known == kind)?;
            let port = element.port_num.try_into().ok()?;
            Some(AsyncEvent::Port { port, change })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copy_port_event(kind: c_uint) -> Option<AsyncEvent> {
        let mut storage = MaybeUninit::<sys::ibv_async_event>::zeroed();
        let event = storage.as_mut_ptr();
        // SAFETY: the storage is a whole event, and no kind used here names a queue.
        unsafe {
            (&raw mut (*event).event_type).cast::<c_uint>().write(kind);
            (*event).element.port_num = 2;
            copy(event)
        }
    }

    #[test]
    fn a_type_newer_than_the_bindings_is_skipped() {
        let reregister = AsyncEvent::Port {
            port: 2,
            change: Reregister,
        };
        assert_eq!(
            copy_port_event(IBV_EVENT_CLIENT_REREGISTER as c_uint),
            Some(reregister)
        );
        assert_eq!(copy_port_event(1000), None);
    }
}
