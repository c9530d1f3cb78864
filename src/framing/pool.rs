//! Heap buffers for messages outside the receive slots, reused so that no frame allocates.

use crate::wire::totem::HOST_READS_BYTES;

pub(crate) struct Pool {
    spare: Vec<Vec<u8>>,
    /// How many more buffers may be allocated.
    allowance: usize,
    limit: usize,
    usual_bytes: usize,
}

impl Pool {
    /// Makes `initial` buffers now, and more when needed, up to `limit`.
    pub fn new(initial: usize, limit: usize, usual_bytes: usize) -> Self {
        let usual_bytes = usual_bytes.max(HOST_READS_BYTES);
        let mut spare = Vec::with_capacity(limit);
        spare.resize_with(initial.min(limit), || vec![0; usual_bytes]);
        Self {
            allowance: limit - spare.len(),
            limit,
            spare,
            usual_bytes,
        }
    }

    /// Does nothing if the limit is already as high.
    pub fn raise_limit(&mut self, limit: usize) {
        self.allowance += limit.saturating_sub(self.limit);
        self.limit = self.limit.max(limit);
        self.spare
            .reserve(self.limit.saturating_sub(self.spare.len()));
    }

    /// A buffer of at least `len` bytes, and of at least [`HOST_READS_BYTES`]. It is not cleared.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut buffer = match self.spare.pop() {
            Some(buffer) => buffer,
            None => {
                self.allowance = self.allowance.checked_sub(1)?;
                vec![0; self.usual_bytes]
            }
        };
        if buffer.len() < len {
            buffer.resize(len, 0);
        }
        Some(buffer)
    }

    #[inline]
    pub fn copy(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        let mut buffer = self.take(message.len())?;
        buffer[..message.len()].copy_from_slice(message);
        Some(buffer)
    }

    /// Every buffer has at least this length.
    pub fn usual_bytes(&self) -> usize {
        self.usual_bytes
    }

    /// How many more buffers can be taken.
    pub fn available(&self) -> usize {
        self.spare.len() + self.allowance
    }

    pub fn give_back(&mut self, buffer: Vec<u8>) {
        self.spare.push(buffer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_keeps_to_its_limit_and_its_buffers_are_long_enough_for_the_host() {
        let mut pool = Pool::new(1, 2, 10);
        let (small, large) = (pool.copy(b"abc").unwrap(), pool.take(5000).unwrap());
        assert_eq!(&small[..3], b"abc");
        assert_eq!((small.len(), large.len()), (HOST_READS_BYTES, 5000));
        assert!(pool.take(1).is_none());
        pool.give_back(large);
        assert_eq!(pool.available(), 1);
        assert_eq!(pool.take(1).map(|buffer| buffer.len()), Some(5000));
        for (limit, available) in [(5, 3), (4, 3), (6, 4)] {
            pool.raise_limit(limit);
            assert_eq!(pool.available(), available);
        }
    }
}
