//! Authenticated encryption of one datagram: AES-256-GCM under keys from HKDF-SHA-256, both
//! OpenSSL's. docs/protection.md has the threat model.
//!
//! ```text
//! 0..6 header   6 stream   7 path   8..24 session   24..32 counter   32.. ciphertext, 16 tag
//! ```

#[cfg_attr(not(feature = "openssl"), path = "seal/no_cipher.rs")]
mod cipher;

use std::net::IpAddr;
use std::sync::Arc;

pub use self::cipher::Error;
use self::cipher::Gcm;
use super::own::Kind;
use super::{address_bytes, field};

/// False in a build without OpenSSL, where no [`Sealer`] or [`Opener`] can be made.
pub const AVAILABLE: bool = cfg!(feature = "openssl");

const HEADER_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + TAG_BYTES;

const KEY_LABEL: &[u8] = b"totemiba v1 aes-256-gcm";
/// Datagrams per key. That is at most 2^32 blocks, a fifth of TLS 1.3's limit for AES-GCM.
pub const EPOCH_FRAMES: u64 = 1 << 24;

/// A session id is never used twice, so counters can start at zero and no nonce repeats.
pub type SessionId = [u8; 16];

/// The steps by which a live cluster moves from plaintext to protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    Off = 0,
    /// Sends plaintext, and accepts both plaintext and sealed frames.
    Accept = 1,
    /// Sends sealed frames, and accepts both.
    Send = 2,
    Require = 3,
}

impl Protection {
    pub const ALL: [Self; 4] = [Self::Off, Self::Accept, Self::Send, Self::Require];

    /// The value's name in the configuration.
    pub fn name(self) -> &'static str {
        ["off", "accept", "send", "require"][self as usize]
    }

    /// Whether outgoing frames are sealed.
    pub(crate) fn seals(self) -> bool {
        self >= Self::Send
    }
}

/// Each stream has its own counter and keys. A unicast frame opens only for its recipient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Multicast,
    Unicast { to: IpAddr },
}

impl Stream {
    pub fn index(self) -> usize {
        usize::from(self != Self::Multicast)
    }

    fn recipient(self) -> [u8; 16] {
        match self {
            Self::Multicast => [0; 16],
            Self::Unicast { to } => address_bytes(to),
        }
    }
}

/// The inputs to key derivation that separate clusters and paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub port: u16,
    /// The host's ring number, or the number of our own path.
    pub path: u8,
}

/// Identifies one key within a scope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyId {
    pub session: SessionId,
    /// The stream's [`Stream::index`].
    pub stream: usize,
    pub epoch: u64,
}

impl KeyId {
    pub fn new(session: SessionId, stream: Stream, counter: u64) -> Self {
        Self {
            session,
            stream: stream.index(),
            epoch: counter / EPOCH_FRAMES,
        }
    }
}

/// The cleartext header of a sealed frame. It is not authentic until the frame is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub session: SessionId,
    pub counter: u64,
    pub content_len: usize,
}

impl Envelope {
    /// `None` for a frame that is too short, or belongs to another scope.
    pub fn read(frame: &[u8], scope: Scope) -> Option<Self> {
        let envelope = Self {
            session: field(frame, 8)?,
            counter: u64::from_be_bytes(field(frame, 24)?),
            content_len: frame.len().checked_sub(OVERHEAD_BYTES)?,
        };
        (Kind::of(frame, scope.port)? == Kind::Sealed && frame[7] == scope.path).then_some(envelope)
    }
}

/// Seals one session's frames.
pub struct Sealer {
    authkey: Arc<[u8]>,
    scope: Scope,
    session: SessionId,
    counters: [u64; 2],
    /// Each stream's key, once it has been used.
    ciphers: [Option<(KeyId, Gcm)>; 2],
}

impl Sealer {
    /// Fails if OpenSSL lacks the algorithms.
    pub fn new(authkey: Arc<[u8]>, scope: Scope, session: SessionId) -> Result<Self, Error> {
        let first = KeyId::new(session, Stream::Multicast, 0);
        Ok(Self {
            ciphers: [Some((first, encrypter(&authkey, scope, first)?)), None],
            authkey,
            scope,
            session,
            counters: [0; 2],
        })
    }

    /// Advances a stream's counter, as if that many frames had been lost.
    pub fn skip(&mut self, stream: Stream, frames: u32) {
        self.counters[stream.index()] += u64::from(frames);
    }

    /// The counter of the next unicast.
    pub fn unicast_counter(&self) -> u64 {
        self.counters[1]
    }

    /// Seals `parts`, one after the other, into the start of `out`, and returns the frame.
    ///
    /// # Panics
    /// If `out` has no room for it.
    pub fn seal<'a>(
        &mut self,
        stream: Stream,
        parts: [&[u8]; 2],
        out: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        // The counter advances first, so that not even a failed attempt can reuse a nonce.
        let counter = self.counters[stream.index()];
        self.counters[stream.index()] += 1;
        let (header, body) = out.split_at_mut(HEADER_BYTES);
        header[..6].copy_from_slice(&Kind::Sealed.header(self.scope.port));
        header[6..8].copy_from_slice(&[stream.index() as u8, self.scope.path]);
        header[8..24].copy_from_slice(&self.session);
        header[24..].copy_from_slice(&counter.to_be_bytes());

        let id = KeyId::new(self.session, stream, counter);
        let cipher = match &mut self.ciphers[stream.index()] {
            Some((held, cipher)) if *held == id => cipher,
            stale => {
                &mut stale
                    .insert((id, encrypter(&self.authkey, self.scope, id)?))
                    .1
            }
        };
        let len = parts[0].len() + parts[1].len();
        let (ciphertext, tag) = body[..len + TAG_BYTES].split_at_mut(len);
        let (nonce, associated) = (nonce(stream, counter), associated_data(header, stream));
        cipher.encrypt(&nonce, &associated, parts, ciphertext, tag)?;
        Ok(&out[..len + OVERHEAD_BYTES])
    }
}

/// Decrypts and authenticates the frames of one key. It does not detect replays.
pub struct Opener {
    id: KeyId,
    cipher: Gcm,
}

impl Opener {
    pub fn new(authkey: &[u8], scope: Scope, id: KeyId) -> Result<Self, Error> {
        let cipher = Gcm::decrypter(&derive_key(authkey, scope, id)?)?;
        Ok(Self { id, cipher })
    }

    pub fn id(&self) -> KeyId {
        self.id
    }

    /// Whether the frame is authentic for the `stream` on which it came. If so its content is at
    /// the start of `out`; if not, `out` holds nothing of use.
    pub fn open(&mut self, frame: &[u8], stream: Stream, out: &mut [u8]) -> bool {
        self.try_open(frame, stream, out).unwrap_or(false)
    }

    /// As [`Self::open`], but tells a failure of OpenSSL's own from a forgery.
    pub fn try_open(
        &mut self,
        frame: &[u8],
        stream: Stream,
        out: &mut [u8],
    ) -> Result<bool, Error> {
        let parts = || {
            let (header, body) = frame.split_at_checked(HEADER_BYTES)?;
            let (ciphertext, tag) = body.split_last_chunk::<TAG_BYTES>()?;
            let counter = u64::from_be_bytes(field(header, 24)?);
            Some((header, counter, ciphertext, tag))
        };
        let Some((header, counter, ciphertext, tag)) = parts() else {
            return Ok(false);
        };
        let Some(out) = out.get_mut(..ciphertext.len()) else {
            return Ok(false);
        };
        let (nonce, associated) = (nonce(stream, counter), associated_data(header, stream));
        self.cipher
            .decrypt(&nonce, &associated, ciphertext, tag, out)
    }
}

fn encrypter(authkey: &[u8], scope: Scope, id: KeyId) -> Result<Gcm, Error> {
    Gcm::encrypter(&derive_key(authkey, scope, id)?)
}

fn derive_key(authkey: &[u8], scope: Scope, id: KeyId) -> Result<[u8; 32], Error> {
    let info = [
        KEY_LABEL,
        &scope.port.to_be_bytes(),
        &[scope.path, id.stream as u8],
        &id.epoch.to_be_bytes(),
    ];
    cipher::hkdf(authkey, &id.session, &info.concat())
}

fn nonce(stream: Stream, counter: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[3] = stream.index() as u8;
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    nonce
}

fn associated_data(header: &[u8], stream: Stream) -> [u8; HEADER_BYTES + 16] {
    let mut data = [0; HEADER_BYTES + 16];
    data[..HEADER_BYTES].copy_from_slice(header);
    data[HEADER_BYTES..].copy_from_slice(&stream.recipient());
    data
}

#[cfg(all(test, feature = "openssl"))]
mod tests;
