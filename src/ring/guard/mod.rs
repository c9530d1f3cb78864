//! One path's protection: seals what goes out, and lets in only what is authentic and fresh.
//!
//! An authentic frame may be a recording. So a session's frames are dropped until it has echoed a
//! challenge of ours, and only those that it sent after the echo are taken, each once.

mod window;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use self::window::Window;
use super::Time;
use super::config::Keys;
use super::status::DropCause;
use crate::fabric::MTU_MAX;
use crate::wire::hello::{self, Challenge, Hello, MAX_ECHOES};
use crate::wire::seal::{Envelope, Opener, Scope, Sealer, SessionId, Stream};

/// Room for each of corosync's 384 nodes to be restarting.
const MAX_SESSIONS: usize = 1024;
const HELLO_INTERVAL: Duration = Duration::from_millis(5);
/// Everyone answers when we ask, so a recording must not make us do it often.
const ASK_INTERVAL: Duration = Duration::from_millis(40);
/// An echo counts for this long, which bounds how old a session's first frames can be.
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(2);

struct Session {
    opener: Opener,
    last_heard: Time,
    proof: Option<Proof>,
}

struct Proof {
    address: IpAddr,
    /// For multicast and for unicast.
    windows: [Window; 2],
}

/// What an authentic, fresh frame was.
pub(super) enum Opened {
    Content { len: usize, sender: IpAddr },
    Hello,
}

pub(super) struct Guard {
    keys: Keys,
    scope: Scope,
    sealer: Sealer,
    sealed: Box<[u8; MTU_MAX]>,
    sessions: BTreeMap<SessionId, Session>,
    /// Numbers our challenge.
    generation: u64,
    challenge_expiry: Time,
    wants_to_ask: bool,
    next_ask: Time,
    owed_echoes: Vec<Challenge>,
    next_hello: Time,
}

impl Guard {
    /// Fails if OpenSSL lacks the algorithms.
    pub fn new(keys: Keys, scope: Scope) -> Result<Self, String> {
        let sealer = Sealer::new(&keys.authkey, scope, keys.session).map_err(|error| {
            format!("OpenSSL cannot provide AES-256-GCM with HKDF-SHA-256: {error}")
        })?;
        Ok(Self {
            keys,
            scope,
            sealer,
            sealed: Box::new([0; MTU_MAX]),
            sessions: BTreeMap::new(),
            generation: 0,
            challenge_expiry: Time::ZERO,
            wants_to_ask: false,
            next_ask: Time::ZERO,
            owed_echoes: Vec::new(),
            next_hello: Time::ZERO,
        })
    }

    /// `parts` must fit the port with the overhead.
    pub fn seal(&mut self, stream: Stream, parts: [&[u8]; 2]) -> Option<&[u8]> {
        self.sealer.seal(stream, parts, &mut self.sealed[..]).ok()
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
        if envelope.session == self.keys.session {
            return Err(DropCause::Replayed);
        }
        self.authenticate(&envelope.session, frame, stream, out, now)?;
        let content = &out[..envelope.content_len];
        let hello = Hello::decode(content, self.scope.port).filter(|_| stream == Stream::Multicast);
        if let Some(hello) = &hello {
            self.check_echo(&envelope, hello, now);
        }
        let proof = self
            .sessions
            .get_mut(&envelope.session)
            .and_then(|session| session.proof.as_mut());
        let verdict = match proof {
            None => Err(DropCause::Unproven),
            Some(proof) => {
                if !proof.windows[stream.index()].admit(envelope.counter) {
                    return Err(DropCause::Replayed);
                }
                Ok(proof.address)
            }
        };
        self.wants_to_ask |= verdict.is_err();
        match hello {
            // An unproven session is answered too, or two new ones would wait for each other.
            Some(hello) => {
                self.owe_echo(hello.asks);
                verdict.map(|_| Opened::Hello)
            }
            None => verdict.map(|sender| Opened::Content {
                len: envelope.content_len,
                sender,
            }),
        }
    }

    /// Only an authentic frame makes a session known, so a stranger cannot fill the table.
    fn authenticate(
        &mut self,
        id: &SessionId,
        frame: &[u8],
        stream: Stream,
        out: &mut [u8],
        now: Time,
    ) -> Result<(), DropCause> {
        if let Some(session) = self.sessions.get_mut(id) {
            if !session.opener.open(frame, stream, out) {
                return Err(DropCause::Forged);
            }
            session.last_heard = now;
            return Ok(());
        }
        let mut opener =
            Opener::new(&self.keys.authkey, self.scope, id).map_err(|_| DropCause::NoBuffer)?;
        if !opener.open(frame, stream, out) {
            return Err(DropCause::Forged);
        }
        if self.sessions.len() >= MAX_SESSIONS {
            let rank = |(_, session): &(&SessionId, &Session)| {
                (session.proof.is_some(), session.last_heard)
            };
            let least_useful = self.sessions.iter().min_by_key(rank).map(|(id, _)| *id);
            self.forget(|id, _| Some(*id) == least_useful);
        }
        self.sessions.insert(
            *id,
            Session {
                opener,
                last_heard: now,
                proof: None,
            },
        );
        Ok(())
    }

    fn check_echo(&mut self, envelope: &Envelope, hello: &Hello<'_>, now: Time) {
        let unproven = self
            .sessions
            .get(&envelope.session)
            .is_some_and(|session| session.proof.is_none());
        let ours = hello::challenge(&self.keys.session, self.generation);
        if !(unproven && now < self.challenge_expiry && hello.echoes.contains(&ours)) {
            return;
        }
        // One address and port have one listener, so an earlier session there has ended.
        self.forget(|_, session| {
            session
                .proof
                .as_ref()
                .is_some_and(|proof| proof.address == hello.address)
        });
        if let Some(session) = self.sessions.get_mut(&envelope.session) {
            let windows = [envelope.counter, hello.unicast_counter].map(Window::starting_at);
            session.proof = Some(Proof {
                address: hello.address,
                windows,
            });
        }
    }

    /// A proven session's window goes with it, so its echo of our challenge must not count again.
    fn forget(&mut self, mut doomed: impl FnMut(&SessionId, &Session) -> bool) {
        self.sessions.retain(|id, session| {
            let doomed = doomed(id, session);
            if doomed && session.proof.is_some() {
                self.challenge_expiry = Time::ZERO;
            }
            !doomed
        });
    }

    fn owe_echo(&mut self, challenge: Option<Challenge>) {
        let is_new = |challenge: &Challenge| !self.owed_echoes.contains(challenge);
        if let Some(challenge) = challenge
            .filter(is_new)
            .filter(|_| self.owed_echoes.len() < MAX_SESSIONS)
        {
            self.owed_echoes.push(challenge);
        }
    }

    pub fn deadline(&self) -> Option<Time> {
        if !self.owed_echoes.is_empty() {
            return Some(self.next_hello);
        }
        self.wants_to_ask
            .then_some(self.next_ask.max(self.next_hello))
    }

    /// The sealed hello that is due, if one is.
    pub fn hello(&mut self, address: IpAddr, now: Time) -> Option<&[u8]> {
        self.deadline().filter(|&due| now >= due)?;
        self.next_hello = now + HELLO_INTERVAL;
        let asks = (self.wants_to_ask && now >= self.next_ask).then(|| self.ask(now));
        let count = self.owed_echoes.len().min(MAX_ECHOES);
        let unicast_counter = self.sealer.unicast_counter();
        let hello = Hello {
            asks,
            unicast_counter,
            address,
            echoes: &self.owed_echoes[..count],
        };
        let (head, echoes) = hello.encode(self.scope.port);
        let sealed = self
            .sealer
            .seal(Stream::Multicast, [&head, echoes], &mut self.sealed[..]);
        self.owed_echoes.drain(..count);
        sealed.ok()
    }

    fn ask(&mut self, now: Time) -> Challenge {
        self.wants_to_ask = false;
        self.next_ask = now + ASK_INTERVAL;
        if now >= self.challenge_expiry {
            self.generation += 1;
            self.challenge_expiry = now + CHALLENGE_LIFETIME;
        }
        hello::challenge(&self.keys.session, self.generation)
    }
}

#[cfg(test)]
mod tests;
