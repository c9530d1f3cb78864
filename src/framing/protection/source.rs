//! Where a ring's sessions come from.
//!
//! Each sealer counts its nonces from zero, so two with the same session and path would break
//! AES-GCM. A sealer is therefore made from a [`SessionKey`], which only a [`SessionSource`] makes.
//! Neither type can be cloned.

use std::sync::Arc;

use crate::wire::path_set::PATHS;
use crate::wire::seal::SessionId;

pub(crate) struct SessionSource {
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
    /// `seed` must be random, and the caller must keep no copy of it.
    pub fn new(seed: SessionId, ring_number: u8) -> Self {
        let next_id = u128::from_be_bytes(seed);
        Self {
            next_id,
            ring_number,
        }
    }

    /// Starts a session with an id that no earlier one had, whatever its key was.
    pub fn start_session(&mut self, authkey: &Arc<[u8]>) -> [SessionKey; PATHS] {
        let id = self.next_id.to_be_bytes();
        self.next_id = self.next_id.wrapping_add(1);
        std::array::from_fn(|index| SessionKey {
            authkey: authkey.clone(),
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
        let mut source = SessionSource::new(session, 0);
        let keys = (0..300).flat_map(|_| source.start_session(&authkey));
        let scopes = Vec::from_iter(keys.map(|key| (key.id, key.path)));
        assert_eq!(scopes[..2], [(session, 0), (session, 1)]);
        assert_eq!(std::collections::BTreeSet::from_iter(scopes).len(), 600);
    }
}
