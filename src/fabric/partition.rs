//! A multicast group's MGID, and its entry in the subnet manager's partition file.

use std::net::{IpAddr, Ipv6Addr};

use super::{Port, UDP_QKEY};

/// The rate code for 2.5 Gb/s, which every port supports.
const LOWEST_RATE: u8 = 2;

/// The line for OpenSM's partition file that makes `group` before any node joins it.
///
/// Without that line, the first joiner's port fixes the group's rate and MTU, and slower ports are
/// refused. The MTU is that of `port`, which can neither join nor send with a larger one.
pub fn partition_entry(group: &IpAddr, port: &Port) -> String {
    let mgid = group_mgid(group, port);
    // InfiniBand numbers the MTUs from 1, for 256 bytes.
    let mtu = port.mtu.max(256).ilog2() - 7;
    format!("mgid={mgid},Q_Key={UDP_QKEY:#010x},rate={LOWEST_RATE},mtu={mtu}")
}

/// The group's MGID, as the kernel's `cma_set_mgid` derives it: IPoIB's mapping, with rdma_cm's
/// signature.
pub fn group_mgid(group: &IpAddr, port: &Port) -> Ipv6Addr {
    let (signature, low_bits) = match *group {
        IpAddr::V4(group) => (0x4001, u128::from(group.to_bits() & 0x0fff_ffff)),
        // An MGID that the subnet administrator assigned is used unchanged.
        IpAddr::V6(group) if (group.to_bits() >> 96) & 0xfff0_ffff == 0xff10_a01b => return group,
        IpAddr::V6(group) => (0x6001, group.to_bits() & ((1 << 80) - 1)),
    };
    // IPoIB uses the full-membership P_Key in an MGID, even on a limited member.
    let prefix = Ipv6Addr::new(0xff12, signature, port.binding.pkey | 0x8000, 0, 0, 0, 0, 0);
    Ipv6Addr::from_bits(prefix.to_bits() | low_bits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::{Binding, LinkLayer};

    fn entry(group: &str, pkey: u16, mtu: u16) -> String {
        let port = Port {
            binding: Binding {
                device_name: "mlx4_0".into(),
                device_key: 0,
                port: 1,
                gid: [0; 16],
                gid_index: 0,
                pkey,
                pkey_index: 0,
            },
            link_layer: LinkLayer::InfiniBand,
            active: true,
            mtu,
            lid: 1,
        };
        partition_entry(&group.parse().unwrap(), &port)
    }

    #[test]
    fn an_entry_names_the_group_as_the_kernel_does() {
        assert_eq!(
            entry("239.192.104.3", 0xffff, 2048),
            "mgid=ff12:4001:ffff::fc0:6803,Q_Key=0x01234567,rate=2,mtu=4"
        );
        assert_eq!(
            entry("ff15:1:2:3:4:5:6:7", 0x0001, 4096),
            "mgid=ff12:6001:8001:3:4:5:6:7,Q_Key=0x01234567,rate=2,mtu=5"
        );
        assert_eq!(
            entry("ff15:a01b:2::7", 0xffff, 256),
            "mgid=ff15:a01b:2::7,Q_Key=0x01234567,rate=2,mtu=1"
        );
    }
}
