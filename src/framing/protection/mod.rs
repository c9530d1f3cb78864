//! One path's protection: seals what goes out, and lets in only what is authentic and fresh.
//!
//! An authentic frame may be a recording. So a session's frames are dropped until it has echoed a
//! challenge of ours, and only those that it sent after the echo are taken, each once.

mod session;
mod source;
mod window;

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use self::session::Session;
pub(crate) use self::source::{SessionKey, SessionSource};
use crate::fabric::MTU_MAX;
use crate::report::DropCause;
use crate::time::Time;
use crate::wire::hello::{Hello, MAX_NOTES, NOTE_BYTES};
use crate::wire::seal::{Envelope, KeyId, Opener, Scope, Sealer, SessionId, Stream};

/// Room for each of corosync's 384 nodes to be restarting.
const MAX_SESSIONS: usize = 1024;
/// Deriving a key costs more than using it, so keys are cached even for nodes with another authkey.
const MAX_UNCONFIRMED_KEYS: usize = 64;
const HELLO_INTERVAL: Duration = Duration::from_millis(5);
/// The delays before the hellos that follow a group join. Switches may not forward the first yet.
const ANNOUNCEMENT_DELAYS: [Duration; 3] = [
    Duration::from_millis(30),
    Duration::from_millis(60),
    Duration::from_millis(120),
];

/// What an authentic, fresh frame was.
pub(crate) enum Opened {
    Content { envelope: Envelope, sender: IpAddr },
    Hello,
}

/// What shows that a peer has a key.
#[derive(Clone, Copy)]
pub(crate) enum Evidence {
    /// Any fresh frame. A hello shows that the peer can open frames under the key.
    Frame,
    /// A frame other than a hello, which shows that the peer seals with the key.
    Content,
}

pub(crate) struct Protector {
    key: SessionKey,
    scope: Scope,
    sealer: Sealer,
    sealed: Box<[u8; MTU_MAX]>,
    /// Only an authentic frame adds a session, so a node without the authkey cannot fill this map.
    sessions: BTreeMap<SessionId, Session>,
    /// Keys that have opened nothing yet, the oldest first.
    unconfirmed: VecDeque<Opener>,
    /// The sessions for which a hello must carry a note, each listed once.
    queue: VecDeque<SessionId>,
    challenge_count: u64,
    next_hello: Time,
    /// Which of the hellos after a group join is next, and when it is due.
    announcement: Option<(usize, Time)>,
    /// Whether the key only opens frames, and no hello is sent under it.
    pub is_retiring: bool,
    /// OpenSSL's latest error, until it is taken for the log.
    pub failure: Option<String>,
}

impl Protector {
    /// Fails if OpenSSL lacks the algorithms.
    pub fn new(key: SessionKey, port: u16) -> Result<Self, String> {
        let path = key.path;
        let scope = Scope { port, path };
        let sealer = Sealer::new(key.authkey.clone(), scope, key.id).map_err(|error| {
            format!("OpenSSL cannot provide AES-256-GCM with HKDF-SHA-256: {error}")
        })?;
        Ok(Self {
            key,
            scope,
            sealer,
            sealed: Box::new([0; MTU_MAX]),
            sessions: BTreeMap::new(),
            unconfirmed: VecDeque::new(),
            queue: VecDeque::new(),
            challenge_count: 0,
            next_hello: Time::ZERO,
            announcement: None,
            is_retiring: false,
            failure: None,
        })
    }

    pub fn has_key(&self, authkey: &[u8]) -> bool {
        *self.key.authkey == *authkey
    }

    /// Whether the frame names our own session, or one that this key has opened before.
    pub fn knows(&self, frame: &[u8]) -> bool {
        let session = Envelope::read(frame, self.scope).map(|it| it.session);
        session.is_some_and(|id| id == self.key.id || self.sessions.contains_key(&id))
    }

    /// The addresses from which this evidence of the key has come since then.
    pub fn senders(&self, evidence: Evidence, since: Time) -> impl Iterator<Item = IpAddr> {
        let sessions = self.sessions.values();
        sessions
            .filter(move |it| it.admitted_at[evidence as usize] >= Some(since))
            .filter_map(Session::address)
    }

    /// `parts` must fit the port with the overhead.
    pub fn seal(&mut self, stream: Stream, parts: [&[u8]; 2]) -> Option<&[u8]> {
        let sealed = self.sealer.seal(stream, parts, &mut self.sealed[..]);
        record_failure(&mut self.failure, sealed).ok()
    }

    /// Writes the content to the start of `out`. `stream` is the one on which the frame came.
    pub fn open(
        &mut self,
        frame: &[u8],
        stream: Stream,
        out: &mut [u8],
        now: Time,
    ) -> Result<Opened, DropCause> {
        let envelope = Envelope::read(frame, self.scope).ok_or(DropCause::Foreign)?;
        let (id, counter, us) = (envelope.session, envelope.counter, self.key.id);
        if id == us {
            return Err(DropCause::Replayed);
        }
        self.authenticate(&envelope, frame, stream, out)?;
        let session = self.sessions.entry(id).or_default();
        session.last_heard = now;

        let content = &out[..envelope.content_len];
        let hello = Hello::decode(content, self.scope.port).filter(|_| stream == Stream::Multicast);
        let just_proven = hello.is_some_and(|hello| {
            let note = hello.note_to(&us);
            note.is_some_and(|note| session.take_note(note, &hello, counter, now))
        });
        if session.needs_note(now) && !std::mem::replace(&mut session.queued, true) {
            self.queue.push_back(id);
        }
        let sender = session.admit(stream, counter).ok_or(DropCause::Unproven)?;
        session.admitted_at[Evidence::Frame as usize] = Some(now);
        if hello.is_none() {
            session.admitted_at[Evidence::Content as usize] = Some(now);
        }
        if just_proven {
            // One address and port have one listener, so an earlier session there has ended.
            let is_earlier = |(other, session): &(&SessionId, &Session)| {
                **other != id && session.address() == Some(sender)
            };
            self.forget(self.sessions.iter().find(is_earlier).map(|(id, _)| *id));
        }
        Ok(match hello {
            Some(_) => Opened::Hello,
            None => Opened::Content { envelope, sender },
        })
    }

    /// Decrypts the frame, unless its counter shows it to be a replay. If it is authentic, its
    /// session is known afterwards.
    fn authenticate(
        &mut self,
        envelope: &Envelope,
        frame: &[u8],
        stream: Stream,
        out: &mut [u8],
    ) -> Result<(), DropCause> {
        let id = KeyId::new(envelope.session, stream, envelope.counter);
        let mut open = |opener: &mut Opener, failure: &mut Option<String>| {
            let is_authentic = record_failure(failure, opener.try_open(frame, stream, out))?;
            is_authentic.then_some(()).ok_or(DropCause::Forged)
        };
        if let Some(session) = self.sessions.get_mut(&id.session) {
            if session.has_seen(stream, envelope.counter) {
                return Err(DropCause::Replayed);
            }
            if let Some(opener) = session
                .opener_slot(id)
                .as_mut()
                .filter(|held| held.id() == id)
            {
                return open(opener, &mut self.failure);
            }
        }
        let index = self.unconfirmed_key(id)?;
        open(&mut self.unconfirmed[index], &mut self.failure)?;
        if self.sessions.len() >= MAX_SESSIONS && !self.sessions.contains_key(&id.session) {
            let rank = |(_, session): &(&SessionId, &Session)| {
                (session.address().is_some(), session.last_heard)
            };
            self.forget(self.sessions.iter().min_by_key(rank).map(|(id, _)| *id));
        }
        let session = self.sessions.entry(id.session).or_default();
        *session.opener_slot(id) = self.unconfirmed.remove(index);
        Ok(())
    }

    /// The key's index in `unconfirmed`, after deriving the key if need be.
    fn unconfirmed_key(&mut self, id: KeyId) -> Result<usize, DropCause> {
        if let Some(index) = self.unconfirmed.iter().position(|held| held.id() == id) {
            return Ok(index);
        }
        let opener = Opener::new(&self.key.authkey, self.scope, id);
        let opener = record_failure(&mut self.failure, opener)?;
        if self.unconfirmed.len() == MAX_UNCONFIRMED_KEYS {
            self.unconfirmed.pop_front();
        }
        self.unconfirmed.push_back(opener);
        Ok(self.unconfirmed.len() - 1)
    }

    fn forget(&mut self, id: Option<SessionId>) {
        let session = id.and_then(|id| self.sessions.remove(&id));
        if session.is_some_and(|session| session.queued) {
            self.queue.retain(|&queued| Some(queued) != id);
        }
    }

    /// Schedules the hellos that follow a group join. Peers challenge only a session that they
    /// hear, so without these a handshake would wait for the host's next message, and lose that.
    pub fn announce(&mut self, now: Time) {
        self.announcement = Some((0, now + ANNOUNCEMENT_DELAYS[0]));
    }

    pub fn deadline(&self) -> Option<Time> {
        if self.is_retiring {
            return None;
        }
        if !self.queue.is_empty() {
            return Some(self.next_hello);
        }
        self.announcement.map(|(_, due)| due.max(self.next_hello))
    }

    fn take_announcement(&mut self, now: Time) -> bool {
        let Some((index, _)) = self.announcement.filter(|&(_, due)| now >= due) else {
            return false;
        };
        let delay = ANNOUNCEMENT_DELAYS.get(index + 1);
        self.announcement = delay.map(|&delay| (index + 1, now + delay));
        true
    }

    /// The sealed hello that is due, if one is.
    pub fn hello(&mut self, address: IpAddr, now: Time) -> Option<&[u8]> {
        self.deadline().filter(|&due| now >= due)?;
        let (mut notes, mut count) = ([[0; NOTE_BYTES]; MAX_NOTES], 0);
        while count < MAX_NOTES
            && let Some(id) = self.queue.pop_front()
        {
            let session = self.sessions.get_mut(&id)?;
            session.queued = false;
            if let Some(note) = session.note(id, &mut self.challenge_count, now) {
                notes[count] = note.encode();
                count += 1;
            }
        }
        if !self.take_announcement(now) && count == 0 {
            return None;
        }
        self.next_hello = now + HELLO_INTERVAL;
        let hello = Hello {
            unicast_counter: self.sealer.unicast_counter(),
            address,
            notes: &notes[..count],
        };
        let (head, notes) = hello.encode(self.scope.port);
        self.seal(Stream::Multicast, [&head, notes])
    }
}

/// Keeps an error for the log. The cause is `NoBuffer`, as OpenSSL mostly fails for want of memory.
fn record_failure<T>(
    failure: &mut Option<String>,
    result: Result<T, impl Display>,
) -> Result<T, DropCause> {
    result.map_err(|error| {
        *failure = Some(error.to_string());
        DropCause::NoBuffer
    })
}

#[cfg(test)]
mod script;
#[cfg(test)]
mod tests;
