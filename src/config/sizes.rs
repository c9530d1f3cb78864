//! The frame size, fixed once at the start, and the queue sizes that follow from it.

use super::ring::Config;
use crate::fabric::SlabLayout;
use crate::wire::seal::{self, Protection};
use crate::wire::{MTU_MIN, fragment};

/// Receive slots for tokens, enough for several of the largest cluster's commit tokens. The slots
/// have their own queue pair, so multicast cannot use them up.
pub(crate) const UNICAST_SLOTS: u16 = 128;

/// The send slots, and the buffers of each pool, that the host's multicasts leave for tokens.
pub(crate) const TOKEN_RESERVE: usize = 8;

/// The MTU to expect of a port that is not there yet: RoCE's on plain Ethernet.
const ASSUMED_MTU: u16 = 1024;
/// A frame's fragments are limited, as Totem repeats the whole frame when one of them is lost.
const MAX_FRAGMENTS: u32 = 16;
/// Slots beyond the data, for membership messages and totemiba's own frames.
const SPARE_SLOTS: u32 = 192;
/// Loopback buffers beyond one token visit's data, for membership messages and other threads.
const SPARE_OWN_FRAMES: usize = 16;
/// A queue depth that most adapters allow. docs/adapters.md names the others.
const MAX_SLOTS: u32 = 16_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sizes {
    pub net_mtu: u32,
    /// The largest data frame: one that recovery has wrapped in a second header.
    pub frame_bytes: usize,
    pub slabs: Slabs,
    /// How many of this node's own messages are usually waiting for the host.
    pub own_frames: usize,
}

/// A path's slab on a port of each MTU, from 256 to 4096.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slabs([SlabLayout; 5]);

impl Slabs {
    pub fn at(self, port_mtu: u16) -> SlabLayout {
        self.0[(port_mtu / MTU_MIN).clamp(1, 16).ilog2() as usize]
    }

    /// The smallest slab.
    pub fn least(self) -> SlabLayout {
        self.at(u16::MAX)
    }
}

impl Config {
    /// The memory that a path registers on a port of this MTU.
    pub fn slab_layout(&self, port_mtu: u16) -> SlabLayout {
        let sizes = Sizes::settle(self, [Some(port_mtu)].into_iter());
        sizes.slabs.at(port_mtu)
    }

    /// As [`Self::slab_layout`], beside knet.
    pub fn slab_layout_beside_knet(&self, port_mtu: u16) -> SlabLayout {
        Sizes::beside_knet(self).slabs.at(port_mtu)
    }

    /// The bytes of a message that fit one datagram, and one fragment.
    fn room(&self, port_mtu: u16) -> (u32, u32) {
        // Sealing's overhead is reserved even for plaintext, as the size cannot change later.
        let overhead = match self.protection {
            Protection::Off => 0,
            _ => seal::OVERHEAD_BYTES as u32,
        };
        let room = u32::from(port_mtu.min(self.mtu_limit)) - overhead;
        (room, room - fragment::HEADER_BYTES as u32)
    }

    /// The slabs for frames of this size, which take at least this many datagrams. A port that is
    /// opened later may have a smaller MTU than the frame size was settled for.
    fn slabs(&self, frame_bytes: u32, datagrams: u32) -> Slabs {
        Slabs(std::array::from_fn(|rung| {
            match self.room(MTU_MIN << rung) {
                (room, _) if frame_bytes <= room => self.slab(datagrams),
                (_, piece) => self.slab(frame_bytes.div_ceil(piece).max(datagrams)),
            }
        }))
    }

    /// The slab for frames of this many datagrams.
    fn slab(&self, datagrams: u32) -> SlabLayout {
        let slots = |frames: u32| {
            frames
                .saturating_mul(datagrams)
                .saturating_add(SPARE_SLOTS)
                .min(MAX_SLOTS) as u16
        };
        // Room for the others' whole window, and for our own visit, which the fabric may echo.
        let multicast_slots = slots(self.window_size.saturating_add(self.max_messages));
        SlabLayout {
            send_slots: slots(self.max_messages),
            receive_slots: UNICAST_SLOTS + multicast_slots,
        }
    }
}

impl Sizes {
    /// `port_mtus` has `None` for a port that is missing.
    pub fn settle(config: &Config, port_mtus: impl Iterator<Item = Option<u16>>) -> Self {
        let mtus = port_mtus.map(|mtu| mtu.unwrap_or(ASSUMED_MTU));
        let (room, piece) = config.room(mtus.min().unwrap_or(u16::MAX));
        let headers = 2 * config.dialect.data_header_bytes();
        let wanted = config
            .net_mtu
            .saturating_add(headers)
            .min(config.limits.frame_bytes as u32);

        // A large frame fills whole datagrams: a short last fragment costs as much as a full one.
        let whole = (wanted / piece).min(MAX_FRAGMENTS);
        let (datagrams, frame_bytes) = match whole {
            2.. if config.large_frames => (whole, whole * piece),
            _ => (1, wanted.min(room)),
        };
        Self {
            net_mtu: frame_bytes.saturating_sub(headers),
            frame_bytes: frame_bytes as usize,
            slabs: config.slabs(frame_bytes, datagrams),
            own_frames: (config.max_messages as usize).saturating_add(SPARE_OWN_FRAMES),
        }
    }

    /// Beside knet the host's frames keep their size, so the slab follows the port's MTU. A node
    /// hears its own messages through knet.
    pub fn beside_knet(config: &Config) -> Self {
        let frame_bytes = config.limits.frame_bytes;
        Self {
            net_mtu: config.net_mtu,
            frame_bytes,
            slabs: config.slabs(frame_bytes as u32, 1),
            own_frames: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::totem::Dialect::{self, V1, V2, V3};

    fn config(dialect: Dialect, net_mtu: u32, large_frames: bool) -> Config {
        let address = [10, 0, 0, 1].into();
        Config {
            net_mtu,
            large_frames,
            ..Config::new(dialect, address, address, 5405)
        }
    }

    fn settle(config: &Config, port_mtus: &[Option<u16>]) -> Sizes {
        Sizes::settle(config, port_mtus.iter().copied())
    }

    #[test]
    fn net_mtu_is_lowered_until_a_recovery_frame_fits_the_smallest_port() {
        for (dialect, port_mtus, net_mtu, frame_bytes) in [
            (V1, &[Some(1024)][..], 828, 1024),
            (V2, &[None], 826, 1024),
            (V3, &[Some(4096), Some(1024)], 934, 1024),
            (V2, &[Some(2048)], 1401, 1599),
        ] {
            let sizes = settle(&config(dialect, 1401, false), port_mtus);
            assert_eq!((sizes.net_mtu, sizes.frame_bytes), (net_mtu, frame_bytes));
        }
    }

    #[test]
    fn protection_and_the_mtu_setting_take_their_share() {
        let config = Config {
            protection: Protection::Accept,
            mtu_limit: 2048,
            ..config(V2, 9000, false)
        };
        assert_eq!(settle(&config, &[Some(4096)]).frame_bytes, 2000);
    }

    #[test]
    fn a_large_frame_is_a_whole_number_of_fragments() {
        for (dialect, net_mtu, port_mtu, frame_bytes) in [
            (V3, 65_446, 4096, 16 * 4080),
            (V3, 65_446, 1024, 16 * 1008),
            (V3, 8910, 4096, 2 * 4080),
            (V3, 1410, 1024, 1024),
            (V2, 60_000, 1024, 9 * 1008),
        ] {
            let sizes = settle(&config(dialect, net_mtu, true), &[Some(port_mtu)]);
            assert_eq!(sizes.frame_bytes, frame_bytes);
        }
    }

    #[test]
    fn the_slab_holds_a_window_and_by_default_pins_under_8_mib() {
        let default = config(V3, 65_446, true);
        let slab = default.slab_layout(4096);
        assert_eq!(slab.send_slots, 17 * 16 + 192);
        assert_eq!(slab.receive_slots, 128 + 67 * 16 + 192);
        assert!(slab.bytes() <= 8 << 20);
        let on_a_later_port = settle(&default, &[Some(4096)]).slabs.at(1024);
        assert_eq!(on_a_later_port.send_slots, 17 * 65 + 192);
        let absurd = Config {
            window_size: u32::MAX,
            max_messages: u32::MAX,
            ..default
        };
        let slab = settle(&absurd, &[None]).slabs.least();
        assert_eq!((slab.send_slots, slab.receive_slots), (16_000, 16_128));
    }

    #[test]
    fn beside_knet_the_slab_holds_a_window_of_knets_frames_on_any_port() {
        let plain = config(V3, 65_446, true);
        let sealed = Config {
            protection: Protection::Require,
            ..plain.clone()
        };
        for (config, port_mtu, datagrams) in
            [(&plain, 4096, 17), (&plain, 1024, 66), (&sealed, 1024, 69)]
        {
            let slab = config.slab_layout_beside_knet(port_mtu);
            assert_eq!(slab.send_slots, 17 * datagrams + 192);
            assert_eq!(slab.receive_slots, 128 + 67 * datagrams + 192);
        }
    }
}
