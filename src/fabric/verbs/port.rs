//! The present state of the port that an id is bound to.

use std::ffi::c_int;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use rdma_sys as sys;
use sys::ibv_mtu::{IBV_MTU_256, IBV_MTU_4096};
use sys::ibv_port_state::{IBV_PORT_ACTIVE, IBV_PORT_ACTIVE_DEFER};

use super::devices;
use super::handle::Zeroed;
use super::id::Id;
use crate::fabric::{Binding, Call, LinkLayer, Port, Result};

/// `IBV_LINK_LAYER_ETHERNET`, which rdma-sys lacks. Any other value means InfiniBand.
pub const LINK_LAYER_ETHERNET: u8 = 2;

const CALL: Call = Call::QueryPort;

pub(super) fn query(id: &Id) -> Result<Port> {
    let context = id.context(CALL)?;
    // SAFETY: an open context keeps its device alive.
    if !unsafe { devices::has_datagrams((*context).device) } {
        return Err(CALL.failed(libc::EPROTONOSUPPORT));
    }
    let port = id.port();
    // The attributes are zeroed, because an old provider fills in only some of them.
    let mut attributes = sys::ibv_port_attr::zeroed();
    // SAFETY: the id keeps the context open, and the output outlives the call.
    CALL.check(unsafe { sys::___ibv_query_port(context, port, &mut attributes) })?;

    let pkey_index = id.init_qp_attr(CALL)?.0.pkey_index;
    let mut pkey = 0;
    // SAFETY: the id keeps the context open, and the output outlives the call.
    CALL.check(unsafe { sys::ibv_query_pkey(context, port, pkey_index.into(), &mut pkey) })?;

    // SAFETY: an open context keeps its device alive.
    let (device_name, device_index) = unsafe { devices::identify((*context).device) };
    let ethernet = attributes.link_layer == LINK_LAYER_ETHERNET;
    let in_sysfs = format!("/sys/class/infiniband/{device_name}/ports/{port}");
    let roce_port = ethernet.then_some(Path::new(&in_sysfs));
    let gid_index = find_source_gid(id, attributes.gid_tbl_len, roce_port)?;
    Ok(Port {
        binding: Binding {
            device_name,
            // The kernel does not reuse a device index soon. Without indices, only the context's
            // address tells a device from an earlier one of the same name.
            device_key: u64::try_from(device_index).unwrap_or(context.addr() as u64),
            port,
            gid: id.source_gid(),
            gid_index,
            pkey: u16::from_be(pkey),
            pkey_index,
        },
        link_layer: if ethernet {
            LinkLayer::Ethernet
        } else {
            LinkLayer::InfiniBand
        },
        active: matches!(attributes.state, IBV_PORT_ACTIVE | IBV_PORT_ACTIVE_DEFER),
        // `ibv_mtu` counts powers of two, with 1 for 256 bytes.
        mtu: 128 << attributes.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096),
        lid: if ethernet { 0 } else { attributes.lid },
    })
}

/// The current index of the id's GID in its port's table. `roce_port` is a sysfs directory.
fn find_source_gid(id: &Id, table_len: c_int, roce_port: Option<&Path>) -> Result<u32> {
    let (context, port, wanted) = (id.context(CALL)?, id.port(), id.source_gid());
    let matches = |&index: &c_int| {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the id keeps the context open, and any bytes are a GID.
        unsafe { sys::ibv_query_gid(context, port, index, &mut gid) == 0 && gid.raw == wanted }
    };
    let mut entries = (0..table_len).filter(matches).map(c_int::unsigned_abs);
    let found = match roce_port {
        Some(port) => choose_by_type(entries, port)?,
        None => entries.next(),
    };
    found.ok_or(CALL.failed(libc::EADDRNOTAVAIL))
}

/// Picks the GID entry that rdma_cm uses: an address has one for each RoCE version, and version 2
/// is preferred. Only the entry in use moves when the address is deleted and added again.
fn choose_by_type(entries: impl Iterator<Item = u32>, port_in_sysfs: &Path) -> Result<Option<u32>> {
    let mut first = None;
    for index in entries {
        // The type comes from sysfs, since older releases of rdma-core have no verb for it.
        let kind = fs::read_to_string(port_in_sysfs.join(format!("gid_attrs/types/{index}")));
        match kind.map_err(|error| error.kind()) {
            Ok(kind) if kind.trim_end() == "RoCE v2" => return Ok(Some(index)),
            // The kernel has no types, or the entry has just been deleted.
            Ok(_) | Err(ErrorKind::NotFound | ErrorKind::InvalidInput) => {
                first = first.or(Some(index))
            }
            // Running out of descriptors must not look like a change of GID index.
            Err(_) => return Err(CALL.failed(libc::ENOMEM)),
        }
    }
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_known_by_its_entry_for_roce_v2() {
        let port = std::env::temp_dir().join(format!("totemiba-gids-{}", std::process::id()));
        let types = port.join("gid_attrs/types");
        fs::create_dir_all(&types).unwrap();
        for (index, kind) in [
            ("2", "IB/RoCE v1\n"),
            ("3", "RoCE v2\n"),
            ("4", "RoCE v2\n"),
        ] {
            fs::write(types.join(index), kind).unwrap();
        }
        fs::create_dir(types.join("5")).unwrap();
        // The cases: added, added again, RoCE v1 only, a kernel without types, and deleted.
        let tables: [&[u32]; 5] = [&[2, 3], &[2, 4], &[2], &[7, 8], &[]];

        let chosen = tables.map(|entries| choose_by_type(entries.iter().copied(), &port));
        let unreadable = choose_by_type([2, 5].into_iter(), &port);

        fs::remove_dir_all(&port).unwrap();
        assert_eq!(chosen, [Some(3), Some(4), Some(2), Some(7), None].map(Ok));
        assert_eq!(unreadable, Err(CALL.failed(libc::ENOMEM)));
    }
}
