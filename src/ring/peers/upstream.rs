//! Whether a node may run upstream's transport, which a SIDR request harms.

use crate::config::{Config, Multicast, Options};
use crate::wire::seal::Protection;
use crate::wire::totem::Dialect;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Presence {
    /// Upstream's transport has no corosync 3 and no IPv6.
    Impossible,
    /// It has no sealed frames and needs multicast, so the configuration keeps it out of this ring. A
    /// listed node may still run it, if this node has been configured too early.
    Excluded,
    #[default]
    Possible,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Upstream {
    presence: Presence,
    /// Whether every message that reaches the ring is sealed, and so comes from one of ours.
    pub is_unheard: bool,
    /// Whether a node that nothing is known of may be sent a SIDR request.
    pub may_ask_unknown: bool,
    /// Whether asking waits for plaintext to stop, and how much had come at the last review.
    listens: bool,
    plaintext_frames: Option<u64>,
    /// Whether the last target that answered runs upstream's transport.
    pub was_met: bool,
}

impl Upstream {
    pub fn new(config: &Config, options: Options) -> Self {
        let is_declared_gone = options.multicast == Multicast::No;
        let presence = if config.dialect == Dialect::V3 || config.group.is_ipv6() {
            Presence::Impossible
        } else if config.protection.seals() || is_declared_gone {
            Presence::Excluded
        } else {
            Presence::Possible
        };
        let is_unheard = config.protection == Protection::Require;
        let listens = presence == Presence::Excluded && is_unheard && !is_declared_gone;
        Self {
            presence,
            is_unheard,
            may_ask_unknown: presence != Presence::Possible && !listens,
            listens,
            ..Self::default()
        }
    }

    /// Whether a listed node can run it at all, if only in another ring.
    pub fn exists(self) -> bool {
        self.presence != Presence::Impossible
    }

    /// Whether the configuration lets a node that runs it into this ring.
    pub fn may_join(self) -> bool {
        self.presence == Presence::Possible
    }

    /// Takes the count of refused plaintext frames at each review. Their sender is not known, and
    /// may be upstream's transport in a ring of its own, so while any come no unknown node is asked.
    pub fn on_review(&mut self, plaintext_frames: u64) {
        if self.listens {
            let before = self.plaintext_frames.replace(plaintext_frames);
            self.may_ask_unknown = before == Some(plaintext_frames);
        }
    }
}
