//! Where a ring's sessions come from.
//!
//! Each sealer counts its nonces from zero, so two with the same session and path would break
//! AES-GCM. A sealer is therefore made from a [`SessionKey`], which only a [`SessionSource`] makes.
//! Neither type can be cloned.

use std::sync::Arc;

use crate::config::Keys;
use crate::wire::path_set::PATHS;
use crate::wire::seal::SessionId;

pub(crate) struct SessionSource {
    authkey: Arc<[u8]>,
    next_id: u128,
    ring_number: u8,
}

/// The right to seal one session's frames on one path.
pub(crate) struct SessionKey {
    pub(super) authkey: Arc<[u8]>,
    pub(super) id: SessionId,
    /// The host's ring number, or 1 for the alternate path, as input to the key derivation.
    pub(super) path: u8,
}

impl SessionSource {
    /// Takes the keys, so that the ring keeps no copy of the random id that seeds the source.
    pub fn new(keys: Keys, ring_number: u8) -> Self {
        Self {
            authkey: keys.authkey,
            next_id: u128::from_be_bytes(keys.session),
            ring_number,
        }
    }

    /// Starts a session with an id that no earlier one had.
    pub fn start_session(&mut self) -> [SessionKey; PATHS] {
        let id = self.next_id.to_be_bytes();
        self.next_id = self.next_id.wrapping_add(1);
        std::array::from_fn(|index| SessionKey {
            authkey: self.authkey.clone(),
            id,
            path: self.ring_number + index as u8,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seed_is_the_first_id_and_no_path_gets_an_id_twice() {
        let (authkey, session) = ([7; 16].into(), [0xFF; 16]);
        let mut source = SessionSource::new(Keys { authkey, session }, 0);
        let keys = (0..300).flat_map(|_| source.start_session());
        let scopes = Vec::from_iter(keys.map(|key| (key.id, key.path)));
        assert_eq!(scopes[..2], [(session, 0), (session, 1)]);
        assert_eq!(std::collections::BTreeSet::from_iter(scopes).len(), 600);
    }
}
