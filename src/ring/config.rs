//! What is fixed for the life of a ring, and the sizes that follow from it.

use std::net::IpAddr;

use crate::fabric::SlabLayout;
use crate::wire::totem::Dialect;

/// Receive slots for tokens. They have their own queue pair, so multicast cannot use them up.
pub(super) const UNICAST_SLOTS: u16 = 64;

/// The MTU to expect of a port that is not there yet: RoCE's on plain Ethernet.
const ASSUMED_MTU: u16 = 1024;

#[derive(Clone, Debug)]
pub struct Config {
    pub dialect: Dialect,
    /// The address or network that the configuration names.
    pub configured_address: IpAddr,
    pub group: IpAddr,
    /// `mcastport`, on which tokens' senders find this node.
    pub port: u16,
    /// The host's `net_mtu`: a data frame, less Totem's header.
    pub net_mtu: u32,
    pub window_size: u32,
    pub max_messages: u32,
    /// Whether the host spreads its traffic over two rings, and so judges their health itself.
    pub redundant: bool,
    pub pin_broadcast: bool,
}

impl Config {
    /// The largest data frame: one that recovery has wrapped in a second header.
    pub fn largest_data_frame(&self) -> u32 {
        self.net_mtu.saturating_add(self.header_bytes())
    }

    pub(super) fn lower_net_mtu(&mut self, port_mtu: Option<u16>) {
        let room = u32::from(port_mtu.unwrap_or(ASSUMED_MTU)).saturating_sub(self.header_bytes());
        self.net_mtu = self.net_mtu.min(room);
    }

    fn header_bytes(&self) -> u32 {
        2 * self.dialect.data_header_bytes()
    }

    /// Room to send a whole window, and to receive two, since the fabric may echo our own.
    pub(super) fn slab_layout(&self) -> SlabLayout {
        let window = self.window_size.clamp(64, 512) as u16;
        SlabLayout {
            send_slots: window + 128,
            receive_slots: UNICAST_SLOTS + 2 * window + 128,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(dialect: Dialect, net_mtu: u32, window_size: u32) -> Config {
        let address = IpAddr::from([10, 0, 0, 1]);
        Config {
            dialect,
            configured_address: address,
            group: address,
            port: 5405,
            net_mtu,
            window_size,
            max_messages: 17,
            redundant: false,
            pin_broadcast: false,
        }
    }

    #[test]
    fn net_mtu_is_lowered_until_a_recovery_frame_fits() {
        for (dialect, port_mtu, net_mtu, largest) in [
            (Dialect::V1, Some(1024), 828, 1024),
            (Dialect::V2, None, 826, 1024),
            (Dialect::V3, Some(1024), 934, 1024),
            (Dialect::V2, Some(2048), 1401, 1599),
        ] {
            let mut config = config(dialect, 1401, 50);
            config.lower_net_mtu(port_mtu);
            assert_eq!(
                (config.net_mtu, config.largest_data_frame()),
                (net_mtu, largest)
            );
        }
    }

    #[test]
    fn the_slab_follows_the_window_within_bounds() {
        for (window, send_slots, receive_slots) in
            [(1, 192, 320), (500, 628, 1192), (9999, 640, 1216)]
        {
            let layout = config(Dialect::V3, 1410, window).slab_layout();
            assert_eq!(
                layout,
                SlabLayout {
                    send_slots,
                    receive_slots
                }
            );
            assert!(layout.bytes() <= 8 << 20);
        }
    }
}
