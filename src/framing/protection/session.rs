//! One session of a peer: its keys, its handshake and its replay windows.

use std::net::IpAddr;
use std::time::Duration;

use super::window::Window;
use crate::time::Time;
use crate::wire::hello::{Challenge, Hello, Note};
use crate::wire::seal::{KeyId, Opener, SessionId, Stream};

/// The backoff after a challenge doubles, since a recording never answers.
const FIRST_PAUSE: Duration = Duration::from_millis(40);
const LONGEST_PAUSE: Duration = Duration::from_millis(160);
/// An echo counts for this long, which bounds how old a session's first frames can be.
const CHALLENGE_LIFETIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Session {
    /// Two epochs' keys for each stream, as frames can overtake each other when the epoch changes.
    openers: [[Option<Opener>; 2]; 2],
    pub last_heard: Time,
    standing: Standing,
    owed_echo: Option<Challenge>,
    /// Hellos before this counter have been answered, or overtaken by one that has.
    answered_until: u64,
    /// Whether the session is in the protector's queue for a note.
    pub queued: bool,
}

enum Standing {
    Unproven(Trial),
    Proven {
        address: IpAddr,
        /// One window for each stream.
        windows: [Window; 2],
    },
}

impl Default for Standing {
    fn default() -> Self {
        Self::Unproven(Trial::default())
    }
}

#[derive(Default)]
struct Trial {
    /// No other handshake uses this challenge, so an echo counts once even if the session is
    /// evicted.
    challenge: Option<Challenge>,
    expiry: Time,
    pause: Duration,
    next_challenge: Time,
}

impl Session {
    pub fn opener_slot(&mut self, id: KeyId) -> &mut Option<Opener> {
        &mut self.openers[id.stream][(id.epoch % 2) as usize]
    }

    /// The peer's address, or `None` until the session is proven.
    pub fn address(&self) -> Option<IpAddr> {
        match self.standing {
            Standing::Proven { address, .. } => Some(address),
            Standing::Unproven(_) => None,
        }
    }

    pub fn has_seen(&self, stream: Stream, counter: u64) -> bool {
        matches!(&self.standing, Standing::Proven { windows, .. }
            if !windows[stream.index()].is_new(counter))
    }

    /// The sender's address, if the session is proven and the authentic frame is new.
    pub fn admit(&mut self, stream: Stream, counter: u64) -> Option<IpAddr> {
        let Standing::Proven { address, windows } = &mut self.standing else {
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
        let proves = matches!(&self.standing, Standing::Unproven(trial)
            if now < trial.expiry && note.echo == trial.challenge);
        if proves {
            self.standing = Standing::Proven {
                address: hello.address,
                windows: [counter, hello.unicast_counter].map(Window::starting_at),
            };
        }
        proves
    }

    pub fn needs_note(&self, now: Time) -> bool {
        self.owed_echo.is_some()
            || matches!(&self.standing, Standing::Unproven(trial) if now >= trial.next_challenge)
    }

    /// The note that is due for this session, if any. `challenges_set` is shared by all sessions.
    pub fn note(&mut self, to: SessionId, challenges_set: &mut u64, now: Time) -> Option<Note> {
        self.needs_note(now).then(|| Note {
            to,
            challenge: match &mut self.standing {
                Standing::Unproven(trial) => trial.pose(challenges_set, now),
                Standing::Proven { .. } => None,
            },
            echo: self.owed_echo.take(),
        })
    }
}

impl Trial {
    fn pose(&mut self, challenges_set: &mut u64, now: Time) -> Option<Challenge> {
        if now < self.next_challenge {
            return None;
        }
        if now >= self.expiry {
            *challenges_set += 1;
            self.challenge = Challenge::new(*challenges_set);
            self.expiry = now + CHALLENGE_LIFETIME;
        }
        self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.next_challenge = now + self.pause;
        self.challenge
    }
}
