//! Whether the RDMA device is on the right one of several stacked interfaces.
//!
//! The kernel lets a port's device bind to the addresses of every interface above the port. But
//! Soft-RoCE receives only what arrives on its own interface, or on a VLAN of it.

use std::fs;
use std::path::{Path, PathBuf};

use super::findings::Verdict;
use crate::machine::Address;
use crate::outcome::Problem;

const DEVICES: &str = "/sys/class/infiniband";

/// Judges the RoCE device that rdma_cm has chosen for the address.
pub fn judge(local: &Address, device: &str) -> Option<(Verdict, Problem)> {
    let base = below_vlans(local.device());
    let Some(parent) = soft_roce_parent(&Path::new(DEVICES).join(device)) else {
        return (kind(&base)? == "bridge").then(|| {
            let detail = format!("{}, but {device} is one of its ports", place(local, &base));
            let remedy = "An adapter bypasses the bridge. If `totemiba-ctl ping` fails, put the \
                          address on a port that is in no bridge.";
            (Verdict::Warning, Problem::new(detail, remedy))
        });
    };
    (parent != base && parent != local.device()).then(|| {
        let detail = format!(
            "{}, but the Soft-RoCE device {device} is on {parent} below it, and so receives nothing",
            place(local, &base)
        );
        // In this order, because a running daemon holds on to a machine's last device.
        let remedy = format!(
            "The device belongs on {base}: run `rdma link add rxe_{base} type rxe netdev {base}`, \
             then `rdma link delete {device}`."
        );
        (Verdict::Failed, Problem::new(detail, remedy))
    })
}

/// Explains why rdma_cm finds no device, if the address is not on a plain port.
pub fn without_device(local: &Address) -> Option<Problem> {
    let base = below_vlans(local.device());
    kind(&base)?;
    Some(Problem::new(
        format!("{}, which has no RDMA device", place(local, &base)),
        format!(
            "A Soft-RoCE device belongs on {base}: run `rdma link add rxe_{base} type rxe netdev \
             {base}`. With an adapter, put the address on the adapter's own interface."
        ),
    ))
}

pub fn is_on_soft_roce(local: &Address) -> bool {
    let devices = fs::read_dir(DEVICES).into_iter().flatten().flatten();
    let mut parents = devices.filter_map(|device| soft_roce_parent(&device.path()));
    parents.any(|parent| parent == local.device() || parent == below_vlans(local.device()))
}

/// Only a Soft-RoCE device has this attribute.
fn soft_roce_parent(device: &Path) -> Option<String> {
    let name = fs::read_to_string(device.join("parent")).ok()?;
    Some(name.trim().into())
}

fn place(local: &Address, base: &str) -> String {
    let (ip, kind) = (local.ip, kind(base).unwrap_or("interface".into()));
    match local.device() {
        own if own == base => format!("{ip} is on the {kind} {base}"),
        vlan => format!("{ip} is on {vlan}, a VLAN of the {kind} {base}"),
    }
}

fn below_vlans(interface: &str) -> String {
    match lower(interface).filter(|_| kind(interface).as_deref() == Some("vlan")) {
        Some(lower) => below_vlans(&lower),
        None => interface.into(),
    }
}

/// `None` for a plain port. Some kinds, such as macvlan, do not give their name.
fn kind(interface: &str) -> Option<String> {
    let event = fs::read_to_string(directory(interface).join("uevent")).ok()?;
    let named = event.lines().find_map(|line| line.strip_prefix("DEVTYPE="));
    let unnamed = || lower(interface).map(|_| "virtual interface");
    named.or_else(unnamed).map(String::from)
}

fn lower(interface: &str) -> Option<String> {
    let mut entries = fs::read_dir(directory(interface)).ok()?.flatten();
    entries.find_map(|it| Some(it.file_name().to_str()?.strip_prefix("lower_")?.into()))
}

fn directory(interface: &str) -> PathBuf {
    Path::new("/sys/class/net").join(interface)
}
