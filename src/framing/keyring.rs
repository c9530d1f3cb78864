//! The authkeys that one path holds. There are several only while a reload changes the key, and
//! each has sessions of its own.

use std::net::IpAddr;

use super::protection::{Evidence, Opened, Protector, SessionKey};
use crate::report::DropCause;
use crate::time::Time;
use crate::wire::seal::Stream;

#[derive(Default)]
pub(crate) struct Keyring {
    /// The first one seals. There is none without protection.
    protectors: Vec<Protector>,
    /// The members' addresses on this path, in order.
    members: Vec<IpAddr>,
}

impl Keyring {
    /// The first key that is added seals. Fails if OpenSSL lacks the algorithms.
    pub fn add(&mut self, key: SessionKey, port: u16) -> Result<(), String> {
        self.protectors.push(Protector::new(key, port)?);
        Ok(())
    }

    pub fn remove(&mut self, authkey: &[u8]) {
        self.protectors.retain(|it| !it.has_key(authkey));
    }

    /// Seals with one key, and shakes hands under that and `wanted`. A handshake under any other
    /// would tell peers that they may move to a key that this node is about to drop.
    pub fn choose(&mut self, sealing: &[u8], wanted: &[u8]) {
        self.protectors.sort_by_key(|it| !it.has_key(sealing));
        for it in &mut self.protectors {
            it.is_retiring = !it.has_key(sealing) && !it.has_key(wanted);
        }
    }

    pub fn set_members(&mut self, members: impl Iterator<Item = IpAddr>) {
        self.members = members.collect();
        self.members.sort_unstable();
    }

    #[inline]
    pub fn sealing(&mut self) -> Option<&mut Protector> {
        self.protectors.first_mut()
    }

    pub fn is_empty(&self) -> bool {
        self.protectors.is_empty()
    }

    /// As [`Protector::open`], under whichever key fits. Only a member may send content under a key
    /// that this node does not seal with. Any other node might not hear us, and its Totem joins
    /// would break up the ring again and again.
    pub fn open(
        &mut self,
        frame: &[u8],
        stream: Stream,
        out: &mut [u8],
        now: Time,
    ) -> Result<Opened, DropCause> {
        if let [only] = &mut self.protectors[..] {
            return only.open(frame, stream, out, now);
        }
        // The key that knows the session is only the likeliest: a holder of one key can make up a
        // session there with the id that a peer uses under another.
        let count = self.protectors.len();
        let likeliest = self.protectors.iter().position(|it| it.knows(frame));
        let mut refusal = None;
        for index in (0..count).cycle().skip(likeliest.unwrap_or(0)).take(count) {
            match self.protectors[index].open(frame, stream, out, now) {
                Err(cause @ (DropCause::Forged | DropCause::Replayed)) => {
                    refusal.get_or_insert(cause);
                }
                Ok(Opened::Content { sender, .. })
                    if index > 0 && self.members.binary_search(&sender).is_err() =>
                {
                    return Err(DropCause::Forged);
                }
                result => return result,
            }
        }
        Err(refusal.unwrap_or(DropCause::Sealed))
    }

    /// Has some hellos sent under the key, so that the peers that have it prove that.
    pub fn announce(&mut self, authkey: &[u8], now: Time) {
        let mut protectors = self.protectors.iter_mut();
        if let Some(it) = protectors.find(|it| it.has_key(authkey)) {
            it.announce(now);
        }
    }

    /// As [`Protector::senders`], for this key.
    pub fn senders(
        &self,
        authkey: &[u8],
        evidence: Evidence,
        since: Time,
    ) -> impl Iterator<Item = IpAddr> {
        let protector = self.protectors.iter().find(|it| it.has_key(authkey));
        protector
            .into_iter()
            .flat_map(move |it| it.senders(evidence, since))
    }

    /// When [`Self::hello`] has something to send.
    pub fn deadline(&self) -> Option<Time> {
        self.protectors.iter().filter_map(Protector::deadline).min()
    }

    pub fn hello(&mut self, address: IpAddr, now: Time) -> Option<&[u8]> {
        let mut protectors = self.protectors.iter_mut();
        protectors.find_map(|it| it.hello(address, now))
    }

    /// Takes OpenSSL's latest error, for the log.
    pub fn take_failure(&mut self) -> Option<String> {
        let mut protectors = self.protectors.iter_mut();
        protectors.find_map(|it| it.failure.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fabric::MTU_MAX;
    use crate::framing::protection::SessionSource;

    fn keyring(seed: u8, authkeys: &[u8]) -> Keyring {
        let (mut sessions, mut keyring) = (SessionSource::new([seed; 16], 0), Keyring::default());
        for &byte in authkeys {
            let [key, _] = sessions.start_session(&[byte; 16].into());
            keyring.add(key, 5405).unwrap();
        }
        keyring
    }

    #[test]
    fn a_session_that_is_made_up_under_the_old_key_does_not_hide_the_one_under_the_new() {
        let mut receiver = keyring(1, &[7, 8]);
        for (authkey, cause) in [
            (7, DropCause::Unproven),
            (8, DropCause::Unproven),
            (9, DropCause::Forged),
        ] {
            let mut sender = keyring(2, &[authkey]);
            let frame = sender
                .sealing()
                .unwrap()
                .seal(Stream::Multicast, [b"", b"x"]);
            let out = &mut [0; MTU_MAX];
            let opened = receiver.open(frame.unwrap(), Stream::Multicast, out, Time::ZERO);
            assert_eq!(opened.err(), Some(cause), "under key {authkey}");
        }
    }
}
