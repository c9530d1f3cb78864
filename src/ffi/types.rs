//! The structures that the glue fills in.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::net::IpAddr;

/// The size of `struct totem_ip_address`, which the glue checks against the host's.
pub const TOTEMIBA_ADDRESS_BYTES: usize = 22;
/// The offset of `family` in `struct totem_ip_address`.
pub const TOTEMIBA_ADDRESS_FAMILY_OFFSET: usize = 4;
/// The offset of `addr` in `struct totem_ip_address`.
pub const TOTEMIBA_ADDRESS_ADDR_OFFSET: usize = 6;

/// The one host structure whose layout is the same in every corosync.
#[repr(C, packed)]
#[derive(Clone, Copy, Default)]
pub struct totem_ip_address {
    pub nodeid: u32,
    pub family: u16,
    pub addr: [u8; 16],
}

const _: () = {
    assert!(size_of::<totem_ip_address>() == TOTEMIBA_ADDRESS_BYTES);
    assert!(std::mem::offset_of!(totem_ip_address, family) == TOTEMIBA_ADDRESS_FAMILY_OFFSET);
    assert!(std::mem::offset_of!(totem_ip_address, addr) == TOTEMIBA_ADDRESS_ADDR_OFFSET);
};

impl totem_ip_address {
    pub(super) fn new(nodeid: u32, ip: IpAddr) -> Self {
        let (family, addr) = match ip {
            IpAddr::V4(ip) => (
                libc::AF_INET,
                (u128::from(ip.to_bits()) << 96).to_be_bytes(),
            ),
            IpAddr::V6(ip) => (libc::AF_INET6, ip.octets()),
        };
        Self {
            nodeid,
            family: family as u16,
            addr,
        }
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        let [a, b, c, d, ..] = self.addr;
        match c_int::from(self.family) {
            libc::AF_INET => Some([a, b, c, d].into()),
            libc::AF_INET6 => Some(self.addr.into()),
            _ => None,
        }
    }
}

/// One of our own settings, as the host's configuration spells it.
#[repr(C)]
pub struct totemiba_setting {
    /// The key without its section, as in `iba_pin_broadcast`.
    pub key: *const c_char,
    pub value: *const c_char,
}

/// The keys of corosync.conf's `totem`, `nodelist` and `nozzle` sections.
#[repr(C)]
pub struct totemiba_file {
    /// Here each key has its whole name in cmap, as in `totem.interface.0.ttl`.
    pub keys: *const totemiba_setting,
    pub key_count: usize,
}

/// Writes a line to the host's log. `level` is syslog's.
pub type totemiba_log_fn = Option<unsafe extern "C" fn(level: c_int, text: *const c_char)>;

/// The host's configuration of one ring. Only `send_failures` is used after the call.
#[repr(C)]
pub struct totemiba_config {
    /// The host's major version: 1, 2 or 3.
    pub host_major: c_uint,
    /// Identifies the node: rings with the same value belong together. It is never dereferenced.
    pub node: *const c_void,
    /// Which of the host's `ring_count` redundant rings this is; 0 of 1 on corosync 3.
    pub ring_number: c_uint,
    pub ring_count: c_uint,
    /// The configured address or network, with the configured node id or 0.
    pub bindnet: *const totem_ip_address,
    pub group: *const totem_ip_address,
    /// `mcastport`, in host order.
    pub port: u16,
    /// Corosync 3's link 1, which is our alternate path. The address is NULL if there is none.
    pub link1_address: *const totem_ip_address,
    pub link1_group: *const totem_ip_address,
    pub link1_port: u16,
    /// Corosync 3's `link_mode`, or NULL.
    pub link_mode: *const c_char,
    /// The `net_mtu` that the transport is given, after totempg has subtracted its headers.
    pub net_mtu: c_uint,
    /// The host's `FRAME_SIZE_MAX`.
    pub frame_size_max: c_uint,
    /// The host's `PROCESSOR_COUNT_MAX`.
    pub processor_count_max: c_uint,
    pub window_size: c_uint,
    pub max_messages: c_uint,
    /// Whether the configuration asks for a cipher or a hash.
    pub protection_requested: bool,
    pub authkey: *const u8,
    pub authkey_length: usize,
    /// Whether to ignore nodes that are not in the nodelist, if there is one.
    pub block_unlisted: bool,
    /// Corosync 3's `totem.iba_*` and `totem.ip_dscp`, and with two links
    /// `totem.interface.N.knet_link_priority`. Older hosts pass none, and a file is read.
    pub settings: *const totemiba_setting,
    pub setting_count: usize,
    /// The host's `continuous_sendmsg_failures`, or NULL if it has none.
    pub send_failures: *mut u32,
}

/// The host's services, none of which may be NULL. Each gets the `glue` pointer that the ring was
/// opened with. All but `log` are called on the loop's thread, unless the host itself sets a token
/// target from another thread.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct totemiba_host {
    /// Calls `totemiba_ring_readable` while `fd` is readable. Returns 0 on success.
    pub watch: Option<unsafe extern "C" fn(glue: *mut c_void, fd: c_int) -> c_int>,
    pub unwatch: Option<unsafe extern "C" fn(glue: *mut c_void, fd: c_int)>,
    /// Calls `totemiba_ring_timer` once. No timer is pending at the call. Returns 0 on success.
    pub start_timer: Option<unsafe extern "C" fn(glue: *mut c_void, ms: c_uint) -> c_int>,
    /// Cancels the timer. It is called only while the timer is pending.
    pub cancel_timer: Option<unsafe extern "C" fn(glue: *mut c_void)>,
    /// `level` is syslog's. `text` is not empty, and shorter than 1024 bytes.
    pub log: Option<unsafe extern "C" fn(glue: *mut c_void, level: c_int, text: *const c_char)>,
    /// Finds this node's address and id, whether or not its interface is up. Returns 0 if the
    /// address exists. It never reports a fallback such as 127.0.0.1.
    pub local_address:
        Option<unsafe extern "C" fn(glue: *mut c_void, address: *mut totem_ip_address) -> c_int>,
    /// Copies up to `room` of the addresses and node ids that are now configured for corosync 3's
    /// `link`, or on older hosts for this ring, where `link` is 0. Returns how many it copied.
    pub nodelist: Option<
        unsafe extern "C" fn(
            glue: *mut c_void,
            link: c_uint,
            nodes: *mut totem_ip_address,
            room: usize,
        ) -> usize,
    >,
    /// The current token timeout, which a reload can change.
    pub token_timeout_ms: Option<unsafe extern "C" fn(glue: *mut c_void) -> c_uint>,
    /// Delivers a message. `from` is the sender if the fabric reports it, and otherwise the group.
    pub deliver: Option<
        unsafe extern "C" fn(
            glue: *mut c_void,
            message: *const c_void,
            length: c_uint,
            from: *const totem_ip_address,
        ),
    >,
    /// Reports this node's address. On corosync 3 the glue reports link 1's configured one too.
    pub iface_change:
        Option<unsafe extern "C" fn(glue: *mut c_void, address: *const totem_ip_address)>,
    pub target_set_completed: Option<unsafe extern "C" fn(glue: *mut c_void)>,
}

/// What RDMA takes over from one of knet's links.
#[repr(C)]
pub struct totemiba_knet_link {
    /// `mcastport`, in host order.
    pub port: u16,
    /// `mcastaddr` as the configuration spells it, or NULL.
    pub mcastaddr: *const c_char,
}

/// The configuration of corosync 3 with `transport: knet`. Nothing in it is used after the call.
#[repr(C)]
pub struct totemiba_knet_config {
    /// Its addresses, groups and ports are ignored.
    pub totem: *const totemiba_config,
    pub node_id: c_uint,
    /// NULL if there is none.
    pub cluster_name: *const c_char,
    /// The links in the order of their numbers, configured or not.
    pub links: *const totemiba_knet_link,
    pub link_count: usize,
}

/// The further services of a host that runs knet, none of which may be NULL. Beside knet,
/// `totemiba_host`'s `nodelist` is asked about any link, and its `local_address`, `iface_change` and
/// `target_set_completed` are never called.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct totemiba_knet_host {
    /// Has knet send a token to its target. It may write to the message.
    pub token_send:
        Option<unsafe extern "C" fn(glue: *mut c_void, message: *mut c_void, length: c_uint)>,
    /// Adds or removes a statistic, which the host may read during the call.
    pub stat_add: Option<unsafe extern "C" fn(name: *const c_char)>,
    pub stat_remove: Option<unsafe extern "C" fn(name: *const c_char)>,
}
