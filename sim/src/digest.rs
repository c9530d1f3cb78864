//! A hash of all that a run shows to the outside. Equal digests show that a change to the library
//! has not changed its behaviour.

use std::time::Duration;

use xxhash_rust::xxh3::Xxh3Default;

#[derive(Clone, Copy)]
pub enum Observed {
    Datagram,
    Delivery,
    LogLine,
    Status,
}

#[derive(Default)]
pub struct Digest(Xxh3Default);

impl Digest {
    pub fn add(&mut self, time: Duration, path: usize, what: Observed, bytes: &[u8]) {
        let (nanos, len) = (time.as_nanos() as u64, bytes.len() as u64);
        let header = [nanos, path as u64, what as u64, len].map(u64::to_le_bytes);
        self.0.update(header.as_flattened());
        self.0.update(bytes);
    }

    pub fn value(&self) -> u64 {
        self.0.digest()
    }
}
