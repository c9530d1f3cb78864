//! Authenticated encryption of one datagram: AES-256-GCM under a key from HKDF-SHA-256, both
//! OpenSSL's. docs/protection.md has the threat model.
//!
//! ```text
//! 0..6 header   6 stream   7 path   8..24 session   24..32 counter   32.. ciphertext, 16 tag
//! ```

use std::net::IpAddr;

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;
use openssl::md::Md;
use openssl::pkey::Id;
use openssl::pkey_ctx::PkeyCtx;

use super::own::Kind;
use super::{address_bytes, field};

const HEADER_BYTES: usize = 32;
const TAG_BYTES: usize = 16;
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + TAG_BYTES;

const KEY_LABEL: &[u8] = b"totemiba v1 aes-256-gcm";

/// Drawn at random for each start, so counters can begin at zero and no nonce repeats.
pub type SessionId = [u8; 16];

/// The steps by which a live cluster moves from plaintext to protected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    Off = 0,
    /// Sends plaintext, takes both.
    Accept = 1,
    /// Sends sealed frames, takes both.
    Send = 2,
    Require = 3,
}

impl Protection {
    pub const ALL: [Self; 4] = [Self::Off, Self::Accept, Self::Send, Self::Require];

    /// As the setting spells it.
    pub fn name(self) -> &'static str {
        ["off", "accept", "send", "require"][self as usize]
    }
}

/// Each stream has its own counter. Unicast is bound to its recipient, so no other node takes it.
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

/// What a key is for, beside its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    pub port: u16,
    /// The host's ring number, or the number of our own path.
    pub path: u8,
}

/// The readable part of a sealed frame, which means nothing until the frame is opened.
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
    cipher: CipherCtx,
    scope: Scope,
    session: SessionId,
    counters: [u64; 2],
}

impl Sealer {
    pub fn new(authkey: &[u8], scope: Scope, session: SessionId) -> Result<Self, ErrorStack> {
        let mut cipher = CipherCtx::new()?;
        cipher.encrypt_init(
            Some(Cipher::aes_256_gcm()),
            Some(&derive_key(authkey, scope, &session)?),
            None,
        )?;
        Ok(Self {
            cipher,
            scope,
            session,
            counters: [0; 2],
        })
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
    ) -> Result<&'a [u8], ErrorStack> {
        // Counted first, so that not even a failed attempt can lead to a nonce's reuse.
        let counter = self.counters[stream.index()];
        self.counters[stream.index()] += 1;
        let (header, body) = out.split_at_mut(HEADER_BYTES);
        header[..6].copy_from_slice(&Kind::Sealed.header(self.scope.port));
        header[6..8].copy_from_slice(&[stream.index() as u8, self.scope.path]);
        header[8..24].copy_from_slice(&self.session);
        header[24..].copy_from_slice(&counter.to_be_bytes());

        self.cipher
            .encrypt_init(None, None, Some(&nonce(stream, counter)))?;
        self.cipher
            .cipher_update(&associated_data(header, stream), None)?;
        let mut len = 0;
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            len += self.cipher.cipher_update(part, Some(&mut body[len..]))?;
        }
        self.cipher.cipher_final(&mut [])?;
        self.cipher.tag(&mut body[len..][..TAG_BYTES])?;
        Ok(&out[..len + OVERHEAD_BYTES])
    }
}

/// Opens one session's frames. It knows nothing of replays.
pub struct Opener(CipherCtx);

impl Opener {
    pub fn new(authkey: &[u8], scope: Scope, session: &SessionId) -> Result<Self, ErrorStack> {
        let mut cipher = CipherCtx::new()?;
        cipher.decrypt_init(
            Some(Cipher::aes_256_gcm()),
            Some(&derive_key(authkey, scope, session)?),
            None,
        )?;
        Ok(Self(cipher))
    }

    /// Whether the frame is authentic for the `stream` on which it came. If so its content is at
    /// the start of `out`; if not, `out` holds nothing of use.
    pub fn open(&mut self, frame: &[u8], stream: Stream, out: &mut [u8]) -> bool {
        let parts = frame
            .split_at_checked(HEADER_BYTES)
            .and_then(|(header, body)| {
                let (ciphertext, tag) = body.split_last_chunk::<TAG_BYTES>()?;
                let counter = u64::from_be_bytes(field(header, 24)?);
                Some((
                    header,
                    counter,
                    ciphertext,
                    tag,
                    out.get_mut(..ciphertext.len())?,
                ))
            });
        parts.is_some_and(|(header, counter, ciphertext, tag, out)| {
            let mut decrypt = || {
                self.0
                    .decrypt_init(None, None, Some(&nonce(stream, counter)))?;
                self.0
                    .cipher_update(&associated_data(header, stream), None)?;
                self.0.cipher_update(ciphertext, Some(out))?;
                self.0.set_tag(tag)?;
                self.0.cipher_final(&mut [])
            };
            decrypt().is_ok()
        })
    }
}

fn derive_key(authkey: &[u8], scope: Scope, session: &SessionId) -> Result<[u8; 32], ErrorStack> {
    let mut hkdf = PkeyCtx::new_id(Id::HKDF)?;
    hkdf.derive_init()?;
    hkdf.set_hkdf_md(Md::sha256())?;
    hkdf.set_hkdf_key(authkey)?;
    hkdf.set_hkdf_salt(session)?;
    // In one call: some versions of OpenSSL 3 keep only the last.
    hkdf.add_hkdf_info(&[KEY_LABEL, &scope.port.to_be_bytes(), &[scope.path]].concat())?;
    let mut key = [0; 32];
    hkdf.derive(Some(&mut key))?;
    Ok(key)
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

#[cfg(test)]
mod tests {
    use super::*;

    const SCOPE: Scope = Scope {
        port: 5405,
        path: 1,
    };
    const SESSION: SessionId = *b"0123456789abcdef";
    const TO_NODE_2: Stream = Stream::Unicast {
        to: IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2)),
    };

    fn authkey() -> Vec<u8> {
        (0..128).collect()
    }

    fn seal(sealer: &mut Sealer, stream: Stream) -> Vec<u8> {
        sealer
            .seal(stream, [b"hello, ", b"ring"], &mut [0; 100])
            .unwrap()
            .to_vec()
    }

    fn open(key: &[u8], scope: Scope, frame: &[u8], stream: Stream) -> Option<Vec<u8>> {
        let envelope = Envelope::read(frame, scope)?;
        let mut content = vec![0; envelope.content_len];
        Opener::new(key, scope, &envelope.session)
            .unwrap()
            .open(frame, stream, &mut content)
            .then_some(content)
    }

    /// These were computed apart from this code, with Python's `cryptography`.
    #[test]
    fn the_test_vectors_hold() {
        let mut sealer = Sealer::new(&authkey(), SCOPE, SESSION).unwrap();
        for (stream, expected) in [
            (
                Stream::Multicast,
                "46011ba7151d0001303132333435363738396162636465660000000000000000\
                 5f30e68961eae18fb4367cdfc22853e9f326f493021e4b30dbdae1",
            ),
            (
                Stream::Multicast,
                "46011ba7151d0001303132333435363738396162636465660000000000000001\
                 4ea2213622e6c9cc608cd45704f96094327cc67fb3a316bb5e88ba",
            ),
            (
                TO_NODE_2,
                "46011ba7151d0101303132333435363738396162636465660000000000000000\
                 226e5150974353527d4dfe3dc80ec4ce651d20965bf8a6c56da8fb",
            ),
        ] {
            let frame = seal(&mut sealer, stream);
            assert_eq!(
                frame
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect::<String>(),
                expected
            );
            assert_eq!(
                open(&authkey(), SCOPE, &frame, stream).unwrap(),
                b"hello, ring"
            );
        }
        assert_eq!(sealer.unicast_counter(), 1);
    }

    #[test]
    fn no_bit_can_be_changed_and_no_byte_cut_or_added() {
        let frame = seal(
            &mut Sealer::new(&authkey(), SCOPE, SESSION).unwrap(),
            TO_NODE_2,
        );
        for bit in 0..frame.len() * 8 {
            let mut altered = frame.clone();
            altered[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(
                open(&authkey(), SCOPE, &altered, TO_NODE_2),
                None,
                "bit {bit}"
            );
        }
        for len in 0..frame.len() {
            assert_eq!(open(&authkey(), SCOPE, &frame[..len], TO_NODE_2), None);
        }
        assert_eq!(
            open(&authkey(), SCOPE, &[&frame[..], &[0]].concat(), TO_NODE_2),
            None
        );
    }

    #[test]
    fn a_frame_opens_only_with_its_key_and_for_its_recipient() {
        let frame = seal(
            &mut Sealer::new(&authkey(), SCOPE, SESSION).unwrap(),
            TO_NODE_2,
        );
        assert_eq!(open(&[1; 128], SCOPE, &frame, TO_NODE_2), None);
        assert_eq!(open(&authkey(), SCOPE, &frame, Stream::Multicast), None);
        assert_eq!(
            open(
                &authkey(),
                SCOPE,
                &frame,
                Stream::Unicast {
                    to: [10, 0, 0, 3].into()
                }
            ),
            None
        );
    }

    #[test]
    fn an_opener_works_again_after_a_forgery() {
        let frame = seal(
            &mut Sealer::new(&authkey(), SCOPE, SESSION).unwrap(),
            Stream::Multicast,
        );
        let mut opener = Opener::new(&authkey(), SCOPE, &SESSION).unwrap();
        assert!(!opener.open(&frame[..frame.len() - 1], Stream::Multicast, &mut [0; 11]));
        assert!(!opener.open(&frame, Stream::Multicast, &mut [0; 10]));
        assert!(opener.open(&frame, Stream::Multicast, &mut [0; 11]));
    }
}
