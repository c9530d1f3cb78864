//! One session of a peer: its keys, its handshake and its replay windows.

use std::net::IpAddr;
use std::time::Duration;

use super::window::ReplayWindow;
use crate::time::Time;
use crate::wire::hello::{Challenge, Hello, Note};
use crate::wire::seal::{KeyId, Opener, SessionId, Stream};

/// The backoff after a challenge doubles, since a recording never answers.
const FIRST_BACKOFF: Duration = Duration::from_millis(40);
const MAX_BACKOFF: Duration = Duration::from_millis(160);
/// An echo counts for this long, which bounds how old a session's first frames can be.
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Session {
    /// Two epochs' keys for each stream, as frames can overtake each other when the epoch changes.
    openers: [[Option<Opener>; 2]; 2],
    pub last_heard: Time,
    /// When each kind of evidence was last admitted.
    pub admitted_at: [Option<Time>; 2],
    state: State,
    owed_echo: Option<Challenge>,
    /// Hellos before this counter have been answered, or overtaken by one that has.
    answered_until: u64,
    /// Whether the session is in the protector's queue for a note.
    pub queued: bool,
}

enum State {
    Unproven(Handshake),
    Proven {
        address: IpAddr,
        /// One window for each stream.
        windows: [ReplayWindow; 2],
    },
}

impl Default for State {
    fn default() -> Self {
        Self::Unproven(Handshake::default())
    }
}

#[derive(Default)]
struct Handshake {
    /// The challenge is unique, so an echo counts only once, even if the session is evicted.
    challenge: Option<Challenge>,
    expiry: Time,
    backoff: Duration,
    next_challenge: Time,
}

impl Session {
    pub fn opener_slot(&mut self, id: KeyId) -> &mut Option<Opener> {
        &mut self.openers[id.stream][(id.epoch % 2) as usize]
    }

    /// The peer's address, or `None` until the session is proven.
    pub fn address(&self) -> Option<IpAddr> {
        match self.state {
            State::Proven { address, .. } => Some(address),
            State::Unproven(_) => None,
        }
    }

    pub fn has_seen(&self, stream: Stream, counter: u64) -> bool {
        matches!(&self.state, State::Proven { windows, .. }
            if !windows[stream.index()].is_new(counter))
    }

    /// The sender's address, if the session is proven and the authentic frame is new.
    pub fn admit(&mut self, stream: Stream, counter: u64) -> Option<IpAddr> {
        let State::Proven { address, windows } = &mut self.state else {
            return None;
        };
        windows[stream.index()].admit(counter).then_some(*address)
    }

    /// Takes our note from the hello with this counter. Returns whether it proves the session.
    pub fn take_note(&mut self, note: Note, hello: &Hello<'_>, counter: u64, now: Time) -> bool {
        // An unproven session is answered too, or two new ones would wait for each other.
        if note.challenge.is_some() && counter >= self.answered_until {
            self.answered_until = counter.saturating_add(1);
            self.owed_echo = note.challenge;
        }
        let proves = matches!(&self.state, State::Unproven(handshake)
            if now < handshake.expiry && note.echo == handshake.challenge);
        if proves {
            self.state = State::Proven {
                address: hello.address,
                windows: [counter, hello.unicast_counter].map(ReplayWindow::starting_at),
            };
        }
        proves
    }

    pub fn needs_note(&self, now: Time) -> bool {
        self.owed_echo.is_some()
            || matches!(&self.state, State::Unproven(handshake) if now >= handshake.next_challenge)
    }

    /// The note that is due for this session, if any. `challenge_count` is shared by all sessions.
    pub fn note(&mut self, to: SessionId, challenge_count: &mut u64, now: Time) -> Option<Note> {
        self.needs_note(now).then(|| Note {
            to,
            challenge: match &mut self.state {
                State::Unproven(handshake) => handshake.challenge_if_due(challenge_count, now),
                State::Proven { .. } => None,
            },
            echo: self.owed_echo.take(),
        })
    }
}

impl Handshake {
    fn challenge_if_due(&mut self, challenge_count: &mut u64, now: Time) -> Option<Challenge> {
        if now < self.next_challenge {
            return None;
        }
        if now >= self.expiry {
            *challenge_count += 1;
            self.challenge = Challenge::new(*challenge_count);
            self.expiry = now + CHALLENGE_LIFETIME;
        }
        self.backoff = (2 * self.backoff).clamp(FIRST_BACKOFF, MAX_BACKOFF);
        self.next_challenge = now + self.backoff;
        self.challenge
    }
}
