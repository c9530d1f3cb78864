//! An rdma_cm id, and the one group that it can be in.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdma_sys as sys;

use super::address::Address;
use super::channel::Channel;
use super::devices;
use super::gate::LIBRDMACM;
use super::handle::{Handle, Zeroed};
use crate::fabric::{Call, Error, Gid, PortSpace, Result, Tag};
use crate::os::interface::Interface;
use crate::os::thread::lock;
use crate::wire::totem::NODES_MAX;

/// The listen backlog. Every member of the largest ring may send a SIDR request at once.
const BACKLOG: c_int = NODES_MAX as c_int;

/// The id never has a queue pair, so librdmacm never attaches or detaches one by itself.
pub struct Id {
    raw: Handle<sys::rdma_cm_id>,
    group: Mutex<Option<Address>>,
    channel: Arc<Channel>,
}

impl Id {
    pub(super) fn create(channel: &Arc<Channel>, tag: Tag, space: PortSpace) -> Result<Arc<Self>> {
        let space = match space {
            PortSpace::Udp => sys::rdma_port_space::RDMA_PS_UDP,
            PortSpace::Ipoib => sys::rdma_port_space::RDMA_PS_IPOIB,
        };
        let context = ptr::without_provenance_mut(tag.0 as usize);
        let mut id = ptr::null_mut();
        // SAFETY: the channel is alive, and nothing dereferences the context.
        let code = unsafe { sys::rdma_create_id(channel.as_ptr(), &mut id, context, space) };
        Call::CreateId.check(code)?;
        let raw = Call::CreateId.created(id)?;
        Ok(Arc::new(Self {
            raw,
            group: Mutex::new(None),
            channel: Arc::clone(channel),
        }))
    }

    pub(super) fn bind(&self, local: SocketAddr, call: Call) -> Result<()> {
        let address = Address::ip(scoped(local, local.ip()));
        // SAFETY: the id is alive, and the address outlives the call.
        let bind =
            || call.check(unsafe { sys::rdma_bind_addr(self.raw.as_ptr(), address.as_ptr()) });
        // A loopback or wildcard address binds, but to no device.
        let bound = LIBRDMACM.close_during(bind);
        let on_device = bound.and_then(|()| self.context(call).map(drop));
        on_device.map_err(|error| match refine_errno(error, local.ip()) {
            error if error.errno == libc::ENODEV && devices::are_all_efa() => {
                call.failed(libc::EPROTONOSUPPORT)
            }
            error => error,
        })
    }

    pub(super) fn listen(&self) -> Result<()> {
        // SAFETY: the id is alive.
        Call::Listen.check(unsafe { sys::rdma_listen(self.raw.as_ptr(), BACKLOG) })
    }

    pub(super) fn join(&self, group: Address) -> Result<()> {
        // Joining twice would add a membership that is never left.
        self.leave()?;
        // SAFETY: the id is alive, and the address outlives the call.
        Call::Join.check(unsafe {
            sys::rdma_join_multicast(self.raw.as_ptr(), group.as_ptr(), ptr::null_mut())
        })?;
        *lock(&self.group) = Some(group);
        Ok(())
    }

    pub(super) fn join_broadcast(&self, local: IpAddr) -> Result<()> {
        let call = Call::Join;
        let interface = Interface::with_address(local).map_err(|e| call.failed_with(&e))?;
        let interface = interface.ok_or(call.failed(libc::EADDRNOTAVAIL))?;
        if !interface.has_carrier() {
            return Err(call.failed(libc::ENETDOWN));
        }
        let gid = interface
            .broadcast_gid()
            .map_err(|e| call.failed_with(&e))?;
        self.join(Address::gid(gid.ok_or(call.failed(libc::EOPNOTSUPP))?))
    }

    pub(super) fn leave(&self) -> Result<()> {
        let Some(group) = lock(&self.group).take() else {
            return Ok(());
        };
        self.channel.leave_with(|| {
            // SAFETY: the id is alive, and no event is fetched now, nor ever after a failure.
            let code = unsafe { sys::rdma_leave_multicast(self.raw.as_ptr(), group.as_ptr()) };
            match Call::Leave.check(code) {
                Err(error) if error.errno == libc::EADDRNOTAVAIL => Ok(()),
                result => result,
            }
        })
    }

    pub(super) fn resolve_address(
        &self,
        local: IpAddr,
        peer: SocketAddr,
        timeout: Duration,
    ) -> Result<()> {
        // Bind first, or librdmacm would open the device on the loop, when it fetches the result.
        self.bind((local, 0).into(), Call::ResolveAddress)?;
        let target = Address::ip(scoped(peer, local));
        let (id, timeout_ms) = (self.raw.as_ptr(), milliseconds(timeout));
        // SAFETY: the id is alive, and bound in place of a source. The target outlives the call.
        let code =
            unsafe { sys::rdma_resolve_addr(id, ptr::null_mut(), target.as_ptr(), timeout_ms) };
        let result = Call::ResolveAddress.check(code);
        result.map_err(|error| refine_errno(error, local))
    }

    pub(super) fn resolve_route(&self, timeout: Duration) -> Result<()> {
        // Without a device, librdmacm would dereference a null pointer.
        self.context(Call::ResolveRoute)?;
        // SAFETY: the id is alive and has a device.
        let code = unsafe { sys::rdma_resolve_route(self.raw.as_ptr(), milliseconds(timeout)) };
        Call::ResolveRoute.check(code)
    }

    pub(super) fn connect(&self, private_data: &[u8]) -> Result<()> {
        self.context(Call::Connect)?;
        let mut request = sidr_parameters(Call::Connect, private_data)?;
        // SAFETY: the id is alive and has a device, and the private data outlives the call.
        Call::Connect.check(unsafe { sys::rdma_connect(self.raw.as_ptr(), &mut request) })
    }

    /// The device's context, which stays open as long as the id lives.
    pub(super) fn context(&self, call: Call) -> Result<*mut sys::ibv_context> {
        // SAFETY: the id is alive.
        let context = unsafe { (*self.raw.as_ptr()).verbs };
        if context.is_null() {
            return Err(call.failed(libc::ENODEV));
        }
        Ok(context)
    }

    pub(super) fn port(&self) -> u8 {
        // SAFETY: the id is alive.
        unsafe { (*self.raw.as_ptr()).port_num }
    }

    pub(super) fn source_gid(&self) -> Gid {
        // SAFETY: the id is alive, and any bytes are a GID.
        unsafe { (*self.raw.as_ptr()).route.addr.addr.ibaddr.sgid.raw }
    }

    /// The attributes and mask that move a queue pair on the id's port from RESET to INIT.
    pub(super) fn init_qp_attr(&self, call: Call) -> Result<(sys::ibv_qp_attr, c_int)> {
        let (mut attributes, mut mask) = (sys::ibv_qp_attr::zeroed(), 0);
        attributes.qp_state = sys::ibv_qp_state::IBV_QPS_INIT;
        // SAFETY: the id is alive, and both outputs outlive the call.
        call.check(unsafe {
            sys::rdma_init_qp_attr(self.raw.as_ptr(), &mut attributes, &mut mask)
        })?;
        Ok((attributes, mask))
    }
}

impl Drop for Id {
    fn drop(&mut self) {
        let id = self.raw.as_ptr();
        // SAFETY: the id is ours, and is not used again.
        let destroy = || unsafe { destroy(id) };
        let Some(group) = lock(&self.group).take() else {
            return destroy();
        };
        // If the leave fails, destroying the id withdraws its events before any is fetched.
        _ = self.channel.leave_with(|| {
            // SAFETY: the id is alive. Destroying alone would leak librdmacm's record of the group.
            unsafe { sys::rdma_leave_multicast(id, group.as_ptr()) };
            destroy();
            Ok(())
        });
    }
}

/// # Safety
/// `id` is alive, and is not used again.
pub(super) unsafe fn destroy(id: *mut sys::rdma_cm_id) {
    // SAFETY: the caller's promise, and events are acknowledged as they are fetched.
    LIBRDMACM.close_during(|| unsafe { sys::rdma_destroy_id(id) });
}

/// Parameters for a SIDR request or reply. They point into `private_data`.
pub(super) fn sidr_parameters(call: Call, private_data: &[u8]) -> Result<sys::rdma_conn_param> {
    let len = u8::try_from(private_data.len());
    Ok(sys::rdma_conn_param {
        private_data: private_data.as_ptr().cast(),
        private_data_len: len.map_err(|_| call.failed(libc::EINVAL))?,
        ..Zeroed::zeroed()
    })
}

/// Derives the errno from the interface's state, since the advice in the log depends on it. rdma_cm
/// says `ENODEV` whenever it finds no GID, even if the interface is only down.
fn refine_errno(error: Error, local: IpAddr) -> Error {
    if ![libc::ENODEV, libc::EADDRNOTAVAIL, libc::ENOENT].contains(&error.errno) {
        return error;
    }
    error.call.failed(match Interface::with_address(local) {
        Ok(None) => libc::EADDRNOTAVAIL,
        Ok(Some(interface)) if !interface.is_up() => libc::ENETDOWN,
        Ok(Some(_)) => libc::ENODEV,
        Err(_) => error.errno,
    })
}

/// Gives a link-local address the scope id of the interface that has `local`.
fn scoped(mut address: SocketAddr, local: IpAddr) -> SocketAddr {
    if let SocketAddr::V6(v6) = &mut address
        && v6.ip().is_unicast_link_local()
        && v6.scope_id() == 0
        && let Ok(Some(interface)) = Interface::with_address(local)
    {
        v6.set_scope_id(interface.index());
    }
    address
}

/// The kernel refuses a timeout of zero.
fn milliseconds(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}
