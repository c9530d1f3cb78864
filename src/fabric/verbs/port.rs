//! The present state of the port that an id is bound to.

use std::ffi::{CStr, c_int};

use rdma_sys as sys;

use super::handle::Zeroed;
use super::id::Id;
use crate::fabric::{Binding, Call, LinkLayer, Port, Result};

/// `IBV_LINK_LAYER_ETHERNET`, which rdma-sys lacks. Any other value means InfiniBand.
pub const LINK_LAYER_ETHERNET: u8 = 2;

const CALL: Call = Call::QueryPort;

pub(super) fn query(id: &Id) -> Result<Port> {
    let context = id.context(CALL)?;
    let port = id.port();
    // The wrapper falls back on an old call that fills only part of this.
    let mut attributes = sys::ibv_port_attr::zeroed();
    // SAFETY: the id keeps the context open, and the output outlives the call.
    CALL.check(unsafe { sys::___ibv_query_port(context, port, &mut attributes) })?;

    let pkey_index = id.initial_qp_attributes(CALL)?.0.pkey_index;
    let mut pkey = 0;
    // SAFETY: as above.
    CALL.check(unsafe { sys::ibv_query_pkey(context, port, pkey_index.into(), &mut pkey) })?;

    // SAFETY: an open context keeps its device, whose name is terminated.
    let (device_name, device_index) = unsafe {
        let device = (*context).device;
        let name = CStr::from_ptr(sys::ibv_get_device_name(device));
        (
            name.to_string_lossy().into_owned(),
            sys::ibv_get_device_index(device),
        )
    };
    let ethernet = attributes.link_layer == LINK_LAYER_ETHERNET;
    Ok(Port {
        binding: Binding {
            device_name,
            // The kernel does not reuse an index soon. One too old to have them leaves only the
            // context to tell namesakes apart.
            device_key: u64::try_from(device_index).unwrap_or(context.addr() as u64),
            port,
            gid: id.source_gid(),
            gid_index: find_source_gid(id, attributes.gid_tbl_len)?,
            pkey: u16::from_be(pkey),
            pkey_index,
        },
        link_layer: if ethernet {
            LinkLayer::Ethernet
        } else {
            LinkLayer::InfiniBand
        },
        active: matches!(
            attributes.state,
            sys::ibv_port_state::IBV_PORT_ACTIVE | sys::ibv_port_state::IBV_PORT_ACTIVE_DEFER
        ),
        mtu: mtu_bytes(attributes.active_mtu),
        lid: if ethernet { 0 } else { attributes.lid },
    })
}

/// Where the id's GID now stands in its port's table.
fn find_source_gid(id: &Id, table_len: c_int) -> Result<u32> {
    let (context, port, wanted) = (id.context(CALL)?, id.port(), id.source_gid());
    let holds_it = |&index: &c_int| {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the id keeps the context open, and any bytes are a GID.
        unsafe { sys::ibv_query_gid(context, port, index, &mut gid) == 0 && gid.raw == wanted }
    };
    (0..table_len)
        .find(holds_it)
        .map(c_int::unsigned_abs)
        .ok_or(CALL.failed(libc::EADDRNOTAVAIL))
}

fn mtu_bytes(mtu: sys::ibv_mtu::Type) -> u16 {
    match mtu {
        ..=sys::ibv_mtu::IBV_MTU_256 => 256,
        sys::ibv_mtu::IBV_MTU_512 => 512,
        sys::ibv_mtu::IBV_MTU_1024 => 1024,
        sys::ibv_mtu::IBV_MTU_2048 => 2048,
        sys::ibv_mtu::IBV_MTU_4096.. => 4096,
    }
}
