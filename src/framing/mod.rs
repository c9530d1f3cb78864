//! A message to datagrams and back: splitting and reassembly, sealing and opening.
//!
//! Framing touches no queue. Its caller lends it the datagrams, and takes the ones that it makes.

mod keyring;
mod pack;
mod pool;
mod protection;
mod reassembly;
mod unpack;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};

use self::keyring::Keyring;
pub(crate) use self::pool::Pool;
pub(crate) use self::protection::{Evidence, SessionKey, SessionSource};
use self::reassembly::{MAX_PARTIALS, Reassembly};
pub(crate) use self::unpack::Unpacked;
use crate::config::{Config, Sizes, TOKEN_RESERVE};
use crate::fabric::{MTU_MAX, SourceAddress};
use crate::time::Time;
use crate::wire::relay;
use crate::wire::seal::Protection;

const REASSEMBLY_BUFFERS: usize = MAX_PARTIALS[0] + MAX_PARTIALS[1];
/// The buffers that queued multicasts must leave for reassembly and for tokens.
const POOL_RESERVE: usize = REASSEMBLY_BUFFERS + TOKEN_RESERVE;

pub(crate) struct Framing {
    /// The buffers of received messages that were sealed or split, and of bundled tokens.
    pub pool: Pool,
    reassembly: Reassembly<SourceAddress>,
    /// A frame that must be sealed is dropped until this has a key.
    pub keyring: Keyring,
    protection: Protection,
    /// The path's `mcastport` and IP address.
    port: u16,
    local: IpAddr,
    /// The number of the last message that was split.
    message_number: u32,
}

impl Framing {
    pub fn new(config: &Config, sizes: &Sizes, port: u16) -> Self {
        let (window, limit) = pool_sizes(config, sizes);
        let copies_data = config.protection != Protection::Off || sizes.frame_bytes > MTU_MAX;
        // Even a bare bundle's token is copied.
        let initial = if copies_data { window } else { TOKEN_RESERVE };
        Self {
            pool: Pool::new(initial, limit, sizes.frame_bytes),
            reassembly: Reassembly::new(config.limits.message_bytes() + relay::HEADER_BYTES),
            keyring: Keyring::default(),
            protection: config.protection,
            port,
            local: Ipv4Addr::UNSPECIFIED.into(),
            message_number: 0,
        }
    }

    /// Makes room for a larger window.
    pub fn resize(&mut self, config: &Config, sizes: &Sizes) {
        self.pool.raise_limit(pool_sizes(config, sizes).1);
    }

    /// Fails if OpenSSL lacks the algorithms.
    pub fn add_key(&mut self, key: SessionKey) -> Result<(), String> {
        self.keyring.add(key, self.port)
    }

    /// Receivers know a fragment by its LID, queue pair and message number. The first two can pass
    /// to another node, so with each new queue pair the numbers start far from everyone else's.
    pub fn on_port_opened(&mut self, local: IpAddr, now: Time) {
        let mut hasher = DefaultHasher::new();
        (local, now).hash(&mut hasher);
        (self.local, self.message_number) = (local, hasher.finish() as u32);
    }

    pub fn on_group_joined(&mut self, now: Time) {
        if self.protection.seals()
            && let Some(protector) = self.keyring.sealing()
        {
            protector.announce(now);
        }
    }

    /// The hello that is due for the group, if any. Hellos are sealed even if other frames are not.
    pub fn hello(&mut self, now: Time) -> Option<&[u8]> {
        self.keyring.hello(self.local, now)
    }

    /// Whether a multicast may keep its buffer while it waits for the host.
    pub fn can_spare_buffer(&self) -> bool {
        self.pool.available() >= POOL_RESERVE
    }
}

/// The buffers for one window, and the most that the pool may have.
fn pool_sizes(config: &Config, sizes: &Sizes) -> (usize, usize) {
    let slots = sizes.slabs.least().receive_slots;
    let window = (config.window_size as usize).min(slots.into());
    (window, 2 * window + REASSEMBLY_BUFFERS + POOL_RESERVE)
}
