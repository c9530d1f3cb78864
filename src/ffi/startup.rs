//! Reports each ring's address to the host, which starts after one `iface_change_fn` per ring.
//!
//! Nothing is reported until some ring has joined its group. Then all are, so that a ring without
//! a fabric does not hold up the node. Ring 0 goes first, since it gives the node its identity.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use super::types::{totem_ip_address, totemiba_config};
use crate::os::thread::lock;

pub(super) trait Ring: Sync {
    fn progress(&self) -> &Progress;
    /// Calls the host's `iface_change_fn`.
    fn iface_change(&self, address: &totem_ip_address);
}

/// Every ring that was ever opened.
static RINGS: Mutex<Vec<&'static dyn Ring>> = Mutex::new(Vec::new());

/// One ring's start-up state.
pub(super) struct Progress {
    node: usize,
    ring_number: u32,
    has_sibling: bool,
    pub configured: totem_ip_address,
    pub address: OnceLock<totem_ip_address>,
    joined: AtomicBool,
    reported: AtomicBool,
    reported_own_address: AtomicBool,
    ended: AtomicBool,
}

impl Progress {
    pub fn new(config: &totemiba_config, configured: totem_ip_address) -> Self {
        Self {
            node: config.node.addr(),
            ring_number: config.ring_number,
            has_sibling: config.ring_count > 1,
            configured,
            // Corosync 3 has the address from the nodelist, and may start on link 1 alone.
            address: if config.host_major == 3 {
                configured.into()
            } else {
                OnceLock::new()
            },
            joined: AtomicBool::new(false),
            reported: AtomicBool::new(false),
            reported_own_address: AtomicBool::new(false),
            ended: AtomicBool::new(false),
        }
    }

    /// Whether frames must be withheld, because the host still waits for ring 0's address.
    pub fn must_wait(&self) -> bool {
        self.has_sibling && !self.reported.load(Ordering::Relaxed)
    }

    /// Tells two rings apart in the log.
    pub fn ring_label(&self) -> String {
        if self.has_sibling {
            format!(" ring {}", self.ring_number)
        } else {
            String::new()
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }

    /// Marks the ring as finalized. Returns false if it was already.
    pub fn end(&self) -> bool {
        !self.ended.swap(true, Ordering::Relaxed)
    }
}

pub(super) fn register(ring: &'static dyn Ring) {
    lock(&RINGS).push(ring);
}

pub(super) fn on_address(ring: &'static dyn Ring, address: totem_ip_address) {
    ring.progress().address.get_or_init(|| address);
    report(ring);
}

pub(super) fn on_joined(ring: &'static dyn Ring) {
    ring.progress().joined.store(true, Ordering::Relaxed);
    report(ring);
}

fn report(ring: &'static dyn Ring) {
    let rings = rings_of_node(ring);
    let any_joined = rings
        .iter()
        .any(|ring| ring.progress().joined.load(Ordering::Relaxed));
    let identity = rings
        .first()
        .and_then(|first| first.progress().address.get());
    let Some(identity) = identity.filter(|_| any_joined) else {
        return;
    };
    for ring in rings {
        let progress = ring.progress();
        let first_report = !progress.reported.swap(true, Ordering::Relaxed);
        match progress.address.get() {
            // A second report replaces the configured address, to which no token could be sent.
            Some(own) if !progress.reported_own_address.swap(true, Ordering::Relaxed) => {
                ring.iface_change(own)
            }
            None if first_report => {
                ring.iface_change(&totem_ip_address {
                    nodeid: identity.nodeid,
                    ..progress.configured
                });
            }
            _ => {}
        }
    }
}

/// The node's open rings, in the order in which the host opened them.
fn rings_of_node(ring: &'static dyn Ring) -> Vec<&'static dyn Ring> {
    if !ring.progress().has_sibling {
        return vec![ring];
    }
    let mut rings = lock(&RINGS).clone();
    rings.retain(|other| other.progress().node == ring.progress().node);
    rings.retain(|other| !other.progress().has_ended());
    rings
}
