//! Changes the authkey of a running ring.
//!
//! Nodes pass through a reload at different times, and one may fail it. So a node accepts the new
//! key at once, seals with it when every member has proven that it has it too, and drops the old key
//! when no member has needed it for a while.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::peers::{Peer, Peers};
use super::ring_path::RingPath;
use crate::framing::{Evidence, SessionSource};
use crate::path::{PeerId, Worker};
use crate::report::{KeyChange, NodeName};
use crate::time::Time;
use crate::wire::seal::Protection;

/// A member that lacks the new key is named after this long.
const PROOF_TIME: Duration = Duration::from_secs(4);
/// An unused key is kept for this many times the ring's patience. A member can move to it for one
/// of them after our last hello, and its last frame under another key counts for one more.
const LINGER_PATIENCES: u32 = 3;
const MAX_KEYS: usize = 4;

type Authkey = Arc<[u8]>;

pub(super) struct Authkeys {
    sessions: SessionSource,
    protection: Protection,
    /// Each key, and when it was last needed.
    held: Vec<(Authkey, Time)>,
    sealing: Authkey,
    /// The key that the last reload has read, and when it was read or began to seal.
    wanted: Authkey,
    wanted_at: Time,
    /// The ring's size at the last reload. A repeated reload so gives up members that are lost.
    pub ring_size: usize,
    /// Whether the last review has found every proof. The peers may still have lacked ours then.
    was_proven: bool,
    last_step: Option<KeyChange>,
}

impl Authkeys {
    pub fn new(sessions: SessionSource, authkey: Authkey, protection: Protection) -> Self {
        Self {
            sessions,
            protection,
            held: vec![(authkey.clone(), Time::ZERO)],
            sealing: authkey.clone(),
            wanted: authkey,
            wanted_at: Time::ZERO,
            ring_size: 0,
            was_proven: false,
            last_step: None,
        }
    }

    pub fn is_changing(&self) -> bool {
        self.held.len() > 1
    }

    fn is_retiring(&self, authkey: &Authkey) -> bool {
        *authkey != self.sealing && *authkey != self.wanted
    }

    /// Gives a new path a session under each key. Fails if OpenSSL lacks the algorithms.
    pub fn give_to<W: Worker>(&mut self, index: usize, it: &mut RingPath<W>) -> Result<(), String> {
        for (authkey, _) in &self.held {
            let mut keys = self.sessions.start_session(authkey).into_iter();
            keys.nth(index)
                .map_or(Ok(()), |key| it.framing.add_key(key))?;
        }
        Ok(())
    }

    /// Returns whether a change has begun. If it fails, the keys are as they were.
    pub fn want<W: Worker>(
        &mut self,
        authkey: &Authkey,
        paths: &mut [RingPath<W>],
        now: Time,
    ) -> Result<bool, String> {
        if self.wanted == *authkey {
            return Ok(false);
        }
        if self.held.iter().all(|it| it.0 != *authkey) {
            let mut pairs = paths.iter_mut().zip(self.sessions.start_session(authkey));
            let result = pairs.try_for_each(|(it, key)| it.framing.add_key(key));
            result.inspect_err(|_| self.drop_key(authkey, paths))?;
            self.held.push((authkey.clone(), now));
        }
        (self.wanted, self.wanted_at) = (authkey.clone(), now);
        (self.was_proven, self.last_step) = (false, None);
        let retiring = self.held.iter().filter(|it| self.is_retiring(&it.0));
        let oldest = retiring.min_by_key(|it| it.1).cloned();
        if let Some((surplus, _)) = oldest.filter(|_| self.held.len() > MAX_KEYS) {
            self.drop_key(&surplus, paths);
        }
        Ok(true)
    }

    fn drop_key<W: Worker>(&mut self, authkey: &Authkey, paths: &mut [RingPath<W>]) {
        self.held.retain(|it| it.0 != *authkey);
        for it in paths {
            it.framing.keyring.remove(authkey);
        }
    }

    /// Tells each path what the keys are for, and who the members are.
    pub fn update_keyrings<W: Worker>(&self, paths: &mut [RingPath<W>], peers: &Peers) {
        for (index, it) in paths.iter_mut().enumerate().filter(|_| self.is_changing()) {
            let members = peers.tracked().filter(|it| it.is_member);
            let keyring = &mut it.framing.keyring;
            keyring.set_members(members.filter_map(|it| it.routes[index].address));
            keyring.choose(&self.sealing, &self.wanted);
        }
    }

    /// Takes the next step of a change, if one is under way, and returns it if it is news. Call it at
    /// each review. `patience` is for how long a peer may be silent.
    pub fn review<W: Worker>(
        &mut self,
        paths: &mut [RingPath<W>],
        peers: &Peers,
        patience: Duration,
        now: Time,
    ) -> Option<KeyChange> {
        if !self.is_changing() {
            return None;
        }
        for it in paths.iter_mut() {
            it.framing.keyring.announce(&self.wanted, now);
        }
        let is_pending = self.sealing != self.wanted;
        let sealing = is_pending.then(|| self.seal_if_proven(paths, peers, patience, now));
        let retiring = self.retire(paths, peers, patience, now);
        self.update_keyrings(paths, peers);
        let step = sealing.unwrap_or(retiring)?;
        (self.last_step.replace(step) != Some(step)).then_some(step)
    }

    fn seal_if_proven<W: Worker>(
        &mut self,
        paths: &[RingPath<W>],
        peers: &Peers,
        patience: Duration,
        now: Time,
    ) -> Option<KeyChange> {
        // A peer that sends plaintext shows its key only in the handshake.
        let since = match self.protection {
            Protection::Require => now.saturating_sub(patience).max(self.wanted_at),
            _ => self.wanted_at,
        };
        let holders = users(paths, peers, &self.wanted, Evidence::Frame, since);
        let awaited = first_member(peers, |id| !holders.contains(id));
        // A node that is cut off has no members to wait for, but the others may still lack the key.
        let ring_size = self.ring_size.min(peers.tracked_count() + 1);
        let is_proven = awaited.is_none() && 2 * (holders.len() + 1) > ring_size;
        if std::mem::replace(&mut self.was_proven, is_proven) && is_proven {
            (self.sealing, self.wanted_at) = (self.wanted.clone(), now);
            return Some(KeyChange::Sealing);
        }
        let is_late = !is_proven && now >= self.wanted_at + PROOF_TIME;
        is_late.then(|| awaited.map_or(KeyChange::AwaitsMajority, KeyChange::Awaits))
    }

    fn retire<W: Worker>(
        &mut self,
        paths: &mut [RingPath<W>],
        peers: &Peers,
        patience: Duration,
        now: Time,
    ) -> Option<KeyChange> {
        let (since, linger) = (now.saturating_sub(patience), patience * LINGER_PATIENCES);
        // Whoever has stolen the old key could pose as a member for ever, so a member that seals
        // with the new key needs no other.
        let moved = users(paths, peers, &self.wanted, Evidence::Content, since);
        let mut laggard = None;
        for (authkey, needed_at) in std::mem::take(&mut self.held) {
            let users = users(paths, peers, &authkey, Evidence::Content, since);
            let user = first_member(peers, |id| users.contains(id) && !moved.contains(id));
            laggard = laggard.or(user);
            if user.is_some() || !self.is_retiring(&authkey) {
                self.held.push((authkey, now));
            } else if now < needed_at + linger {
                self.held.push((authkey, needed_at));
            } else {
                self.drop_key(&authkey, paths);
            }
        }
        let laggard = laggard.filter(|_| now >= self.wanted_at + linger);
        match self.is_changing() {
            true => laggard.map(KeyChange::StillUsedBy),
            false => Some(KeyChange::Done),
        }
    }
}

/// The peers from which this evidence of the key has come on any path since then.
fn users<W: Worker>(
    paths: &[RingPath<W>],
    peers: &Peers,
    authkey: &[u8],
    evidence: Evidence,
    since: Time,
) -> BTreeSet<PeerId> {
    let mut users = BTreeSet::new();
    for (index, it) in paths.iter().enumerate() {
        let senders = it.framing.keyring.senders(authkey, evidence, since);
        let senders = BTreeSet::from_iter(senders.map(Some));
        let is_sender = |it: &&Peer| senders.contains(&it.routes[index].address);
        users.extend(peers.tracked().filter(is_sender).map(|it| it.id));
    }
    users
}

fn first_member(peers: &Peers, matches: impl Fn(&PeerId) -> bool) -> Option<NodeName> {
    let mut members = peers.tracked().filter(|it| it.is_member);
    members.find(|it| matches(&it.id)).map(Peer::name)
}
