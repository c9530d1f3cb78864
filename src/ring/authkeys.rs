//! Changes the authkey of a running ring.
//!
//! Nodes pass through a reload at different times, and one may fail it. So a node accepts the new
//! key at once, seals with it when every member has proven that it has it too, and drops the old key
//! when no member has needed it for a while.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::peers::Peer;
use super::state::Ring;
use crate::framing::{Evidence, SessionSource};
use crate::path::{PeerId, Worker};
use crate::report::{KeyChange, NodeName, Notice};
use crate::time::Time;
use crate::wire::seal::Protection;

/// The first hello under a new key waits for the other nodes' reloads, or they would log it.
const RELOAD_SPREAD: Duration = Duration::from_millis(300);
/// A member that lacks the new key is named after this long.
const PROOF_TIME: Duration = Duration::from_secs(4);
/// An unused key is kept for this many times the ring's patience. A member can move to it for one
/// of them after our last hello, and its last frame under another key counts for one more.
const LINGER_PATIENCES: u32 = 3;
const MAX_KEYS: usize = 4;

type Authkey = Arc<[u8]>;

pub(super) struct Authkeys {
    sessions: SessionSource,
    /// Each key, and when it was last needed.
    held: Vec<(Authkey, Time)>,
    sealing: Authkey,
    /// The key that the last reload has read, when that was, and the ring's size then.
    wanted: Authkey,
    wanted_at: Time,
    ring_size: usize,
    /// Whether the last review has found every proof. The peers may still have lacked ours then.
    was_proven: bool,
    logged: Option<KeyChange>,
}

impl Authkeys {
    pub fn new(sessions: SessionSource, authkey: Authkey) -> Self {
        Self {
            sessions,
            held: vec![(authkey.clone(), Time::ZERO)],
            sealing: authkey.clone(),
            wanted: authkey,
            wanted_at: Time::ZERO,
            ring_size: 0,
            was_proven: false,
            logged: None,
        }
    }

    pub fn is_changing(&self) -> bool {
        self.held.len() > 1
    }

    fn is_retiring(&self, authkey: &Authkey) -> bool {
        *authkey != self.sealing && *authkey != self.wanted
    }
}

impl<W: Worker> Ring<W> {
    /// Gives a new path a session under each key. Fails if OpenSSL lacks the algorithms.
    pub fn give_keys(&mut self, path: usize) -> Result<(), String> {
        let held = self.authkeys.iter().flat_map(|it| &it.held);
        for authkey in Vec::from_iter(held.map(|it| it.0.clone())) {
            self.start_session(&authkey, path..path + 1)?;
        }
        self.update_keyrings();
        Ok(())
    }

    /// Does nothing without protection. If it fails, the keys are as they were.
    pub fn set_authkey(&mut self, authkey: &Authkey) -> Result<(), String> {
        let Some(keys) = &mut self.authkeys else {
            return Ok(());
        };
        // A repeated reload lets an operator go on without the members that have been lost since.
        keys.ring_size = self.membership.members().len();
        if keys.wanted == *authkey {
            return Ok(());
        }
        if keys.held.iter().all(|it| it.0 != *authkey) {
            self.start_session(authkey, 0..self.routing.paths.len())
                .inspect_err(|_| self.drop_key(authkey))?;
        }
        self.begin_change(authkey);
        self.log_key_change(KeyChange::Loaded);
        self.schedule.next_review = self.now + RELOAD_SPREAD;
        self.update_keyrings();
        Ok(())
    }

    fn begin_change(&mut self, authkey: &Authkey) -> Option<()> {
        let (keys, now) = (self.authkeys.as_mut()?, self.now);
        keys.held.retain(|it| it.0 != *authkey);
        keys.held.push((authkey.clone(), now));
        (keys.wanted, keys.wanted_at) = (authkey.clone(), now);
        (keys.was_proven, keys.logged) = (false, None);
        let retiring = keys.held.iter().filter(|it| keys.is_retiring(&it.0));
        let (surplus, _) = retiring.min_by_key(|it| it.1)?.clone();
        (keys.held.len() > MAX_KEYS).then(|| self.drop_key(&surplus))
    }

    fn start_session(&mut self, authkey: &Authkey, paths: Range<usize>) -> Result<(), String> {
        let sessions = self.authkeys.iter_mut().map(|it| &mut it.sessions);
        let keys = sessions.flat_map(|it| it.start_session(authkey));
        let mut pairs = self.routing.paths[paths.clone()]
            .iter_mut()
            .zip(keys.skip(paths.start));
        pairs.try_for_each(|(it, key)| it.framing.add_key(key))
    }

    fn drop_key(&mut self, authkey: &Authkey) {
        if let Some(keys) = &mut self.authkeys {
            keys.held.retain(|it| it.0 != *authkey);
        }
        let paths = self.routing.paths.iter_mut();
        paths.for_each(|it| it.framing.keyring.remove(authkey));
    }

    /// Tells each path what the keys are for, and who the members are.
    pub fn update_keyrings(&mut self) {
        let Some(keys) = self.authkeys.as_ref().filter(|it| it.is_changing()) else {
            return;
        };
        for (index, it) in self.routing.paths.iter_mut().enumerate() {
            let members = self.peers.tracked().filter(|it| it.is_member);
            let keyring = &mut it.framing.keyring;
            keyring.set_members(members.filter_map(|it| it.routes[index].address));
            keyring.choose(&keys.sealing, &keys.wanted);
        }
    }

    /// Takes the next step of a change, if one is under way. Call it at each review.
    pub fn review_keys(&mut self) -> Option<()> {
        let keys = self.authkeys.as_ref().filter(|it| it.is_changing())?;
        for it in &mut self.routing.paths {
            it.framing.keyring.announce(&keys.wanted, self.now);
        }
        if keys.sealing != keys.wanted {
            self.seal_with_wanted_key();
        }
        self.retire_keys();
        self.update_keyrings();
        Some(())
    }

    fn seal_with_wanted_key(&mut self) -> Option<()> {
        let (keys, now) = (self.authkeys.as_ref()?, self.now);
        // A peer that sends plaintext shows its key only in the handshake.
        let since = match self.config.protection {
            Protection::Require => now.saturating_sub(self.patience()).max(keys.wanted_at),
            _ => keys.wanted_at,
        };
        let holders = self.users_of(&keys.wanted, Evidence::Frame, since);
        let awaited = self.first_member(|it| !holders.contains(&it.id));
        // A node that is cut off has no members to wait for, but the others may still lack the key.
        let ring_size = keys.ring_size.min(self.peers.tracked_count() + 1);
        let is_proven = awaited.is_none() && 2 * (holders.len() + 1) > ring_size;
        let keys = self.authkeys.as_mut()?;
        if std::mem::replace(&mut keys.was_proven, is_proven) && is_proven {
            (keys.sealing, keys.wanted_at) = (keys.wanted.clone(), now);
            self.log_key_change(KeyChange::Sealing);
        } else if !is_proven && now >= keys.wanted_at + PROOF_TIME {
            self.log_key_change(awaited.map_or(KeyChange::AwaitsMajority, KeyChange::Awaits));
        }
        Some(())
    }

    fn retire_keys(&mut self) -> Option<()> {
        let (keys, now, patience) = (self.authkeys.as_ref()?, self.now, self.patience());
        let (since, linger) = (now.saturating_sub(patience), patience * LINGER_PATIENCES);
        // Whoever has stolen the old key could pose as a member for ever, so a member that seals
        // with the new key needs no other.
        let moved = self.users_of(&keys.wanted, Evidence::Content, since);
        let is_late = keys.sealing == keys.wanted && now >= keys.wanted_at + linger;
        for (authkey, needed_at) in keys.held.clone() {
            let users = self.users_of(&authkey, Evidence::Content, since);
            let user = self.first_member(|it| users.contains(&it.id) && !moved.contains(&it.id));
            let keys = self.authkeys.as_mut()?;
            if user.is_some() || !keys.is_retiring(&authkey) {
                keys.held.iter_mut().find(|it| it.0 == authkey)?.1 = now;
            } else if now >= needed_at + linger {
                self.drop_key(&authkey);
            }
            if let Some(user) = user.filter(|_| is_late) {
                self.log_key_change(KeyChange::StillUsedBy(user));
            }
        }
        if !self.authkeys.as_ref()?.is_changing() {
            self.log_key_change(KeyChange::Done);
        }
        Some(())
    }

    /// The peers from which this evidence of the key has come on any path since then.
    fn users_of(&self, authkey: &[u8], evidence: Evidence, since: Time) -> BTreeSet<PeerId> {
        let mut users = BTreeSet::new();
        for (index, it) in self.routing.paths.iter().enumerate() {
            let senders = it.framing.keyring.senders(authkey, evidence, since);
            let senders = BTreeSet::from_iter(senders.map(Some));
            let is_sender = |it: &&Peer| senders.contains(&it.routes[index].address);
            users.extend(self.peers.tracked().filter(is_sender).map(|it| it.id));
        }
        users
    }

    fn first_member(&self, matches: impl Fn(&Peer) -> bool) -> Option<NodeName> {
        let mut members = self.peers.tracked().filter(|it| it.is_member);
        members.find(|it| matches(it)).map(Peer::name)
    }

    fn log_key_change(&mut self, change: KeyChange) {
        let logged = self.authkeys.as_mut().map(|it| it.logged.replace(change));
        if logged != Some(Some(change)) {
            self.log.report(Notice::Key(change), self.now);
        }
    }
}
